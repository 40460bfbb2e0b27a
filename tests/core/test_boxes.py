import numpy as np

from hscdet.core.boxes import clip_boxes, compute_coverage, compute_iou, flip_boxes

BOXES = np.array([[10.0, 20, 30, 60], [20, 20, 100, 40]])


def test_flip_mirrors_boxes_about_the_image_centre():
    assert flip_boxes(BOXES, 100).tolist() == [[70, 20, 90, 60], [0, 20, 80, 40]]


def test_flip_without_width_mirrors_edge_offsets_along_any_axis():
    assert flip_boxes(BOXES.T, axis=0).T.tolist() == [[-30, 20, -10, 60], [-100, 20, -20, 40]]


def test_overlaps_broadcast_over_all_pairs():
    np.testing.assert_allclose(compute_iou(BOXES[:, None], BOXES), [[1, 1 / 11], [1 / 11, 1]])
    np.testing.assert_allclose(compute_coverage(BOXES[:, None], BOXES), [[1, 1 / 4], [1 / 8, 1]])


def test_clip_uses_height_then_width():
    assert clip_boxes(BOXES - 15, (30, 50)).tolist() == [[0, 5, 15, 30], [5, 5, 50, 25]]
