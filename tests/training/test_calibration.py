import numpy as np
import pytest

import hscdet
from hscdet import Detections
from hscdet.training.calibration import select_strongest_candidates, tune_class
from hscdet.training.config import ClassSettings


@pytest.mark.parametrize(("object_count", "expected_count"), [(0, 3000), (30, 18_000), (50, 20_000)])
def test_tuning_retains_the_strongest_candidates_and_more_in_a_crowd(rng, object_count, expected_count):
    margins = rng.permutation(20_000)
    indices = select_strongest_candidates(margins, object_count)
    np.testing.assert_array_equal(indices, np.flatnonzero(margins >= 20_000 - expected_count))


def test_tuning_recovers_a_planted_calibration_and_retains_explicit_settings(rng):
    corners = 4.0 * np.indices((50, 50)).reshape(2, -1).T
    boxes, margins = np.hstack([corners, corners + 3]), rng.uniform(-1, 1, 2500)
    is_object = rng.random(2500) < 1 / (1 + np.exp(-(3 * margins - 0.5)))
    (sample,) = hscdet.Dataset.from_arrays([np.zeros((200, 200), np.uint8)], [boxes[is_object]], "dot")
    candidates = Detections.from_scores(boxes, margins, np.full(2500, "dot"))
    object_class, metrics = tune_class("dot", [candidates], [sample.truth], ClassSettings(overlap=0.25, threshold=0.7))
    calibration = object_class.calibration
    assert (calibration.slope, calibration.offset) == pytest.approx((3, -0.5), abs=0.25)
    assert (object_class.suppression.overlap, calibration.threshold, metrics["boxes"]) == (0.25, 0.7, is_object.sum())
