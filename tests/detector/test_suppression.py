import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hscdet.detector.suppression import FULL_SUPPORT, Suppression, suppress_boxes
from tests.detector.models import find_reference_retained_boxes


@given(st.integers(0, 9999), st.sampled_from(["iou", "covered"]), st.floats(0, 0.9))
def test_suppression_matches_the_reference(seed, rule, overlap):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 200, (80, 2))
    boxes, margins = np.hstack([corners, corners + rng.lognormal(3, 0.8, (80, 2))]), rng.normal(size=80).round(1)
    suppression = Suppression(rule, overlap)
    indices, _, _ = suppress_boxes(boxes, margins, suppression)
    assert indices.tolist() == find_reference_retained_boxes(boxes, margins, suppression)


def test_voting_weights_boxes_by_their_distance_in_margin():
    boxes = np.array([[0, 0, 10, 10], [3, 0, 13, 10], [1, 0, 11, 10]], float)
    indices, voted_boxes, _ = suppress_boxes(boxes, np.array([1.0, 0.5, -0.5]), Suppression("iou", 0.3, voting=1.0))
    assert indices.tolist() == [0]
    np.testing.assert_allclose(voted_boxes, [[1, 0, 11, 10]])


def test_the_penalty_grows_with_the_coverage_by_a_stronger_box():
    boxes = np.array([[0, 0, 100, 100], [0, 0, 10, 10], [95, 0, 105, 10], [99, 50, 109, 60]], float)
    _, _, margins = suppress_boxes(boxes, np.array([1.0, 0.9, 0.8, 0.7]), Suppression("iou", 0.3, penalty=2))
    np.testing.assert_allclose(margins, [1, 0.9 - 2, 0.8 - 1, 0.7])


def test_a_box_with_few_votes_loses_margin():
    boxes = np.repeat([[0.0, 0, 10, 10], [50, 0, 60, 10], [90, 0, 100, 10]], [FULL_SUPPORT + 5, 3, 1], axis=0)
    _, _, margins = suppress_boxes(boxes, np.ones(len(boxes)), Suppression("iou", 0.4, voting=1.5, support=0.5))
    np.testing.assert_allclose(margins, 1 - 0.5 * np.log([1, FULL_SUPPORT / 3, FULL_SUPPORT]))
