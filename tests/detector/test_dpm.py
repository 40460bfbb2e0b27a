import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hscdet.core.boxes import flip_boxes
from hscdet.detector.dpm import tasks
from hscdet.detector.dpm.correlation import PackedFilters, Windows, correlate_filters, correlate_windows
from hscdet.detector.dpm.distance_transform import PackedParts, find_part_displacements
from hscdet.detector.dpm.fourier import FilterSpectra
from hscdet.detector.dpm.model import Parts
from hscdet.features import HOG
from tests.detector.models import (
    build_detector,
    build_random_scanner,
    compute_reference_response,
    find_reference_displacement,
    score_all_windows,
)

SEEDS = st.integers(0, 9999)
ROOT_SHAPES = (4, 3), (2, 5)


@given(SEEDS, st.integers(1, 4), st.integers(1, 4), st.integers(1, 20), st.sampled_from([16, 48]))
def test_correlation_matches_the_reference(seed, height, width, position_count, depth):
    rng = np.random.default_rng(seed)
    cells = rng.standard_normal((height + 2, width + position_count - 1, depth), np.float32)
    weights, left = rng.standard_normal((height, width, depth), np.float32), int(rng.integers(position_count))
    expected = np.array(
        [[compute_reference_response(cells, weights, y, x) for x in range(left, position_count)] for y in (1, 2)]
    )
    filters, response = PackedFilters.from_stacks([weights[None]], depth), np.zeros((1, 3, position_count), np.float32)
    correlate_filters(cells, filters, np.array([[1, 3, left, position_count]]), response)
    np.testing.assert_allclose(response[0, 1:, left:], expected, atol=1e-4)
    assert np.count_nonzero(response) == expected.size
    window = Windows(*np.array([[0], [2], [left]]))
    np.testing.assert_allclose(correlate_windows(cells, filters, window, 1), expected[1, 0], atol=1e-4)


@given(SEEDS, st.integers(1, 20), st.integers(1, 4), st.sampled_from([16, 48]))
def test_fourier_correlation_matches_direct_correlation(seed, filter_count, level_count, depth):
    rng = np.random.default_rng(seed)
    shapes = rng.integers(1, 21, (filter_count, 2))
    filters = PackedFilters.from_stacks([rng.normal(size=(1, *shape, depth)) for shape in shapes], depth)
    levels = []
    for level_shape in rng.integers(20, 110, (level_count, 2)):
        stops = level_shape - shapes + 1
        bounds = np.stack([rng.integers(0, stops), stops], axis=2).reshape(-1, 4)
        response = np.zeros((filter_count, *stops.max(axis=0)), np.float32)
        levels.append((rng.standard_normal((*level_shape, depth), np.float32), bounds, response))
    FilterSpectra(filters).correlate_levels(levels)
    for cells, bounds, response in levels:
        expected = np.zeros_like(response)
        correlate_filters(cells, filters, bounds, expected)
        np.testing.assert_allclose(response, expected, atol=2e-3)


@given(SEEDS, st.integers(0, 7), st.integers(0, 12))
def test_the_distance_transform_matches_the_reference(seed, radius, extra_cols):
    rng = np.random.default_rng(seed)
    fine_cells = rng.standard_normal((6 + 2 * radius, 6 + 2 * radius + extra_cols, 16), np.float32)
    costs = rng.uniform((0, -1, 0, -1), 1, (2, 4))
    parts = Parts(rng.normal(size=(2, 3, 2, 16)), rng.integers(0, 4, (2, 2)), costs, radius)
    windows, margins = Windows(np.zeros(3, int), np.zeros(3, int), rng.integers(0, extra_cols // 2 + 1, 3)), np.zeros(3)
    packed_parts = PackedParts.from_parts([parts], 16)
    displacements = find_part_displacements(fine_cells, (-radius, -radius), packed_parts, windows, margins)
    for window, position in enumerate(radius + 2 * np.column_stack([windows.rows, windows.cols])):
        results = [find_reference_displacement(fine_cells, parts, index, position) for index in range(2)]
        assert margins[window] == pytest.approx(sum(score for score, _ in results), abs=1e-3)
        np.testing.assert_array_equal(displacements[window], [displacement for _, displacement in results])


def test_window_margins_match_the_reference(rng, astronaut_image):
    scanner, window_count = build_random_scanner(rng, HOG(), ROOT_SHAPES), 0
    for placements in score_all_windows(scanner, astronaut_image[100:156, 200:264].copy()):
        grid = placements.level.grid
        fine_cells = placements.level.compute_fine_cells(-2, -2, 2 * grid.rows + 4, 2 * grid.cols + 4)
        for template, row, col, margin in zip(*placements.windows, placements.margins, strict=True):
            component, position = scanner.bank.components[template], 2 * np.array([row, col]) + 2
            part_scores = [
                find_reference_displacement(fine_cells, component.parts, index, position)[0] for index in (0, 1)
            ]
            root_score = compute_reference_response(placements.cells, component.root, row, col)
            assert margin == pytest.approx(component.bias + root_score + sum(part_scores), abs=1e-4)
            window_count += 1
    assert window_count > 200


def test_flipping_the_image_flips_a_mirrored_models_detections(rng, astronaut_image):
    detector, image = (
        build_detector(build_random_scanner(rng, HOG(), levels_per_octave=1)),
        astronaut_image[64:192, 128:256],
    )
    original, flipped = detector.detect(image, 0)[:5], detector.detect(image[:, ::-1], 0)[:5]
    assert len(original) == 5
    np.testing.assert_allclose(flipped.margins, original.margins, atol=1e-4)
    np.testing.assert_allclose(flip_boxes(flipped.boxes, 128), original.boxes, atol=1e-2)
    np.testing.assert_allclose(flip_boxes(flipped.parts, 128), original.parts, atol=1e-2)


def test_tiles_cover_every_window_exactly_once(rng, monkeypatch):
    scanner = build_random_scanner(rng, HOG(), ROOT_SHAPES)

    def count_windows():
        tasks._plan_cached_tasks.cache_clear()
        plan, counts = (
            tasks.plan_tasks((150, 210), scanner.bank, scanner.compute_height_ranges(), scanner.search),
            Counter(),
        )
        tasks._plan_cached_tasks.cache_clear()
        for grid, bounds in plan:
            for template, (top, bottom, left, right) in enumerate(bounds):
                for row, col in itertools.product(range(top, bottom), range(left, right)):
                    assert (np.array([row, col]) + scanner.bank.shapes[template] <= (grid.rows, grid.cols)).all()
                    counts[template, *np.round(grid.select_region(row, col, 1, 1), 4)] += 1
        return len(plan), counts

    level_count, expected_counts = count_windows()
    monkeypatch.setattr(tasks, "TILE_SIDE", 7)
    tile_count, counts = count_windows()
    assert tile_count > 2 * level_count
    assert counts == expected_counts
    assert set(counts.values()) == {1}


def convert_to_pixels(positions, shape, grid):
    """Return the boxes of regions of `shape` cells at `(row, col)` positions."""
    cell_boxes = np.hstack([positions[:, ::-1], (positions + shape)[:, ::-1]])
    return cell_boxes * grid.cell_height + np.tile([grid.left, grid.top], 2)


def test_root_object_and_part_boxes_match_the_reference(rng, astronaut_image):
    levels = score_all_windows(build_random_scanner(rng, HOG(), ROOT_SHAPES), astronaut_image[100:156, 200:264].copy())
    assert len(levels) > 2
    for placements in levels:
        placement, grid = placements.select_row(rng.integers(len(placements.margins))), placements.level.grid
        component, displacements = placement.template.component, placement.displacements[0]
        position, regression = placement.get_root_positions(), component.regression
        root_box = convert_to_pixels(position, component.shape, grid)
        offsets = regression.constant + np.tensordot(displacements, regression.displacement_weights, 2)
        offsets += np.tensordot(regression.filters, placement.get_root_cells(), 3)
        object_box = root_box + offsets * np.tile(root_box[:, 2:] - root_box[:, :2], 2)
        part_boxes = convert_to_pixels(position + (component.parts.anchors + displacements) / 2, (1.5, 1), grid)
        np.testing.assert_allclose(placement.compute_root_boxes(), root_box)
        np.testing.assert_allclose(placement.compute_object_boxes(), object_box, atol=1e-3)
        np.testing.assert_allclose(placement.compute_part_boxes()[0], part_boxes)
