from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hscdet
from hscdet.core.boxes import compute_iou, compute_sizes
from hscdet.detector.exclusion import ExclusionRescorer
from hscdet.detector.network import tiles
from hscdet.detector.network.levels import FINEST_LEVEL_CELLS, MIN_CELLS, Level, ScaleRange
from hscdet.detector.network.scanner import NetworkScanner

SCALES = ScaleRange(min_scale=0.25, max_scale=1.0, min_image_side=400, max_image_side=400, size_per_height=1)
ASTRONAUT_BOX = np.array([20, 15, 365, 512])


@pytest.fixture(scope="module")
def detector():
    return hscdet.load("voc-net")


def test_shipped_head_finds_the_astronaut(detector, astronaut_image):
    detections = detector.detect(astronaut_image)
    assert detections.labels[0] == "person"
    assert compute_iou(detections.boxes[0], ASTRONAUT_BOX) > 0.6
    assert detections.parts.shape == (len(detections), 0, 4)


def test_results_do_not_depend_on_threads_or_on_saving(detector, astronaut_image, tmp_path):
    hscdet.set_threads(1)
    expected = detector.detect(astronaut_image, 0)
    hscdet.set_threads(3)
    detector.save(tmp_path / "copy.npz")
    actual = hscdet.load(tmp_path / "copy.npz").detect(astronaut_image, 0, exhaustive=True)
    np.testing.assert_array_equal(actual.boxes, expected.boxes)
    np.testing.assert_array_equal(actual.scores, expected.scores)


@pytest.mark.parametrize("rescorer", [None, ExclusionRescorer([-3.5] * 20, overlap=0.1)])
def test_selected_classes_keep_their_detections(detector, astronaut_image, rescorer):
    detector = replace(detector, rescorer=rescorer)
    detections = detector.detect(astronaut_image, 0)
    label = detections.labels[detections.labels != "person"][0]
    selected = hscdet.Detector.from_dict(detector.select_classes([label]).to_dict())
    actual, expected = selected.detect(astronaut_image, 0), detections.select_label(label)
    assert selected.labels == [label]
    np.testing.assert_array_equal(actual.boxes, expected.boxes)
    np.testing.assert_array_equal(actual.scores, expected.scores)


def test_a_higher_threshold_gives_a_subset(detector, astronaut_image):
    detections = detector.detect(astronaut_image, 0)
    expected = detections[detections.scores >= 0.1]
    assert 0 < len(expected) < len(detections)
    np.testing.assert_allclose(detector.detect(astronaut_image, 0.1).boxes, expected.boxes)


def test_tiles_give_the_outputs_of_a_whole_level(detector, astronaut_image, monkeypatch):
    scanner, level = detector.scanner, Level(1.0, 0.0, 0)
    image = astronaut_image[: 100 * scanner.feature.cell_size, : 60 * scanner.feature.cell_size]
    (whole,) = tiles.plan_tiles(level, image.shape, scanner.feature.cell_size)
    expected = tiles.run_tile(scanner.feature, scanner.head, image, whole)
    monkeypatch.setattr(tiles, "MAX_TILE_SIDE", 56)
    top_left, top_right, bottom_left, bottom_right = (
        tiles.run_tile(scanner.feature, scanner.head, image, tile)
        for tile in tiles.plan_tiles(level, image.shape, scanner.feature.cell_size)
    )
    actual = np.vstack([np.hstack([top_left, top_right]), np.hstack([bottom_left, bottom_right])])
    np.testing.assert_allclose(actual, expected, atol=0.05)


@given(st.integers(1, 40), st.integers(1, 900), st.booleans())
def test_boxes_lie_inside_an_image_of_any_shape(detector, height, width, is_transposed):
    shape = (width, height) if is_transposed else (height, width)
    image = np.random.default_rng(width).integers(0, 256, (*shape, 3), np.uint8)
    for candidates in detector.scanner.select_classes(["person"]).scan(image, [-12]):
        assert (candidates.boxes >= 0).all()
        assert (candidates.boxes <= shape[::-1] * 2).all()
        assert (compute_sizes(candidates.boxes) > 0).all()


def test_size_limits_bound_the_heights(detector, astronaut_image):
    heights = compute_sizes(detector.detect(astronaut_image, 0, min_size=40, max_size=150).boxes)[:, 1]
    assert 40 <= heights.min() < heights.max() <= 150


def test_levels_cover_the_training_scales_and_skip_a_large_second_level():
    levels = SCALES.plan_levels((400, 400), 4, None, None)
    np.testing.assert_allclose([level.scale for level in levels], 2.0 ** -np.array([0, 1, 1.5, 2, 2.5]))
    np.testing.assert_allclose([level.scale_channel for level in levels], [1, 0, -0.5, -1, -1], atol=1e-9)
    assert SCALES.plan_levels((400, 400), 8, None, None)[1].scale == pytest.approx(2**-0.5)


@pytest.mark.parametrize(("side", "finest", "coarsest"), [(800, 1, 2**-3.5), (200, 2, 2**-2.5)])
def test_levels_cover_another_resolution_and_another_field_of_view(side, finest, coarsest):
    levels = SCALES.plan_levels((side, side), 4, None, None)
    assert (levels[0].scale, levels[-1].scale) == pytest.approx((finest, coarsest))


@pytest.mark.parametrize(("min_size", "cells"), [(6, FINEST_LEVEL_CELLS), (72, MIN_CELLS)])
def test_min_size_sets_the_finest_level(min_size, cells):
    assert SCALES.plan_levels((400, 400), 4, min_size, None)[0].scale * min_size / 4 == pytest.approx(cells)


def test_a_head_that_does_not_fit_its_feature_or_labels_is_refused(detector):
    with pytest.raises(hscdet.InputError, match="does not fit its feature"):
        replace(detector.scanner, feature=hscdet.features.HOG())
    with pytest.raises(hscdet.InputError, match="too few for 40 classes"):
        NetworkScanner.from_dict(detector.scanner.to_dict() | {"labels": list(map(str, range(40)))})


def test_exclusion_leaves_one_confident_box_for_an_object():
    boxes = np.array([[0, 0, 10, 10], [50, 0, 60, 10]], float)
    cats = hscdet.Detections.from_scores(boxes, np.array([2.0, 0.5]), np.array(["cat"] * 2))
    dogs = hscdet.Detections.from_scores(boxes + np.c_[[0.5, 6]], np.array([1.0, 3.0]), np.array(["dog"] * 2))
    rescorer = ExclusionRescorer([-1.0, -0.5])
    cats, dogs = rescorer.rescore(np.empty(0), [cats, dogs])
    assert cats.margins.tolist() == [2.0, 0.5]
    assert -0.55 < dogs.margins[0] < -0.5
    assert dogs.margins[1] == 3.0
