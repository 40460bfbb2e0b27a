import numpy as np
import pytest

from hscdet.evaluation.boundaries import match_boundaries
from hscdet.evaluation.roc import compute_auc_and_eer, compute_best_f1, compute_pixel_level_score
from hscdet.workflows.clip_scores import find_peak_box


def test_anomaly_metrics_match_hand_computed_values():
    is_anomalous, scores = np.array([1, 1, 0, 1, 0, 1, 0, 0], bool), -np.arange(8.0)
    assert compute_auc_and_eer(is_anomalous, scores) == pytest.approx((13 / 16, 0.25))
    assert compute_best_f1(is_anomalous, scores) == pytest.approx(0.8)
    assert compute_best_f1(is_anomalous, np.ones(8)) == pytest.approx(2 / 3)
    assert [compute_pixel_level_score(np.arange(11.0), mask) for mask in (np.ones(11, bool), np.zeros(11, bool))] == [
        6,
        10,
    ]


def test_boundaries_match_one_to_one_within_two_frames():
    assert match_boundaries([8, 9, 33, 50], [(10, 10), (20, 30), (49, 49), (51, 51)]) == 2


def test_peak_box_covers_only_high_cells_connected_to_the_maximum():
    heat_map = np.array([[9, 0, 0, 0], [0, 0, 9, 10], [0, 0, 7, 7], [0, 0, 0, 0]], float)
    assert find_peak_box(heat_map) == (0.5, 0.25, 1, 0.5)
