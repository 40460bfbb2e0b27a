import numpy as np
import pytest

from hscdet.core.boxes import build_boxes, compute_coverage, compute_iou
from hscdet.training.dpm.negative_filter import MAX_IGNORED_COVERAGE, MIN_NEAR_COVERAGE, _find_negatives


@pytest.mark.parametrize("only_near", [False, True])
@pytest.mark.parametrize("box_count", [0, 1, 6])
def test_negative_windows_match_the_reference(rng, only_near, box_count):
    windows, boxes = (
        build_boxes(rng.uniform(0, 99, (count, 2)), rng.uniform(5, 60, (count, 2))) for count in (500, box_count)
    )
    is_ignored = np.arange(box_count) % 3 == 2
    window_coverage, box_coverage = compute_coverage(windows[:, None], boxes), compute_coverage(boxes, windows[:, None])
    expected = (compute_iou(windows[:, None], boxes) < 0.3).all(axis=1)
    expected &= (window_coverage[:, is_ignored] < MAX_IGNORED_COVERAGE).all(axis=1)
    if only_near and box_count:
        expected &= (np.maximum(window_coverage, box_coverage) > MIN_NEAR_COVERAGE).any(axis=1)
    assert expected.any()
    np.testing.assert_array_equal(_find_negatives(windows, boxes, is_ignored, 0.3, only_near), expected)
