import numpy as np
import pytest

import hscdet
from hscdet.detector.network.cells import COLOUR_GAIN, COLOUR_OFFSET
from hscdet.detector.network.levels import ScaleRange, compute_object_sizes
from hscdet.features import HOG
from hscdet.training.network import targets
from hscdet.training.network.crops import CROP_CELLS, CropSampler, split_mosaic
from hscdet.training.network.images import ImageStore

SCALES = ScaleRange(0.2, 1.0, 200, 200, 1)


def assign_plainly(boxes, box_classes, min_sizes, side):
    """Return each cell's class index and distances, by the rule of `assign_targets` on whole arrays."""
    y, x = np.mgrid[:side, :side] + 0.5
    classes, distances, nearest = np.full(x.shape, targets.BACKGROUND), np.zeros((*x.shape, 4)), np.ones(x.shape)
    is_ignored = np.zeros(x.shape, bool)
    for (left, top, right, bottom), size, box_class in zip(
        boxes, compute_object_sizes(boxes), box_classes, strict=True
    ):
        radii = np.clip(np.array([right - left, bottom - top]) / 4, targets.MIN_RADIUS, targets.MAX_RADIUS)
        distance = ((x - (left + right) / 2) / radii[0]) ** 2 + ((y - (top + bottom) / 2) / radii[1]) ** 2
        edge_distances = np.dstack([x - left, y - top, right - x, bottom - y])
        if box_class == targets.CROWD:
            is_ignored |= (edge_distances > 0).all(axis=2)
        elif min_sizes[0] < size < targets.MAX_IGNORED_CELLS:
            is_ignored |= distance < targets.IGNORED_RING
            if box_class >= 0 and min_sizes[1] < size < targets.MAX_POSITIVE_CELLS:
                mask = distance < nearest
                classes[mask], distances[mask], nearest[mask] = box_class, edge_distances[mask], distance[mask]
    return np.where(is_ignored & (classes < 0), targets.IGNORED, classes), distances


@pytest.mark.parametrize("min_sizes", [(1.3, 1.3), (3.0, 4.0)])
def test_targets_match_the_reference(rng, min_sizes):
    corners = rng.uniform(-8, 30, (40, 2))
    boxes = np.hstack([corners, corners + 2 ** rng.uniform(0, 4.2, (40, 2))])
    box_classes = rng.choice([0, 1, 2, targets.DIFFICULT, targets.CROWD], 40, p=[0.3, 0.3, 0.2, 0.15, 0.05])
    actual = np.zeros((32, 32, 5), np.float32)
    targets.assign_targets(boxes, compute_object_sizes(boxes), box_classes, min_sizes, actual)
    expected_classes, expected_distances = assign_plainly(boxes, box_classes, min_sizes, 32)
    assert set(expected_classes.flat) == {targets.IGNORED, targets.BACKGROUND, 0, 1, 2}
    np.testing.assert_array_equal(actual[..., 4], expected_classes)
    np.testing.assert_allclose(actual[..., :4], expected_distances, atol=1e-5)


def test_target_boxes_follow_the_pixels_through_every_augmentation(rng):
    image = np.zeros((180, 240, 3), np.uint8)
    image[40:100, 130:160, 0] = 180
    dataset = hscdet.Dataset.from_arrays([image], [[[130, 40, 160, 100]]])
    window = ImageStore(dataset.samples, ["object"], (0.2, 1.2), 1 << 20).load_window([0])
    sampler, checked_count = CropSampler(HOG(cell_size=4), SCALES, flip=True, rotate=True), 0
    for _ in range(6):
        cells, mosaic_targets = sampler.render_mosaic(sampler.draw_crops(window, [], rng))
        for crop_cells, crop_targets in zip(split_mosaic(cells), split_mosaic(mosaic_targets), strict=True):
            red, green = np.moveaxis((crop_cells[..., -4:-2] - COLOUR_OFFSET) / COLOUR_GAIN, 2, 0)
            for row, col in np.argwhere(crop_targets[..., 4] == 0)[:1]:
                box = np.array([col, row] * 2) + 0.5 + crop_targets[row, col, :4] * (-1, -1, 1, 1)
                rows, cols = np.nonzero(red - green > (red - green).max() / 2)
                expected = np.array([cols.min(), rows.min(), cols.max() + 1, rows.max() + 1])
                np.testing.assert_allclose(box.clip(0, CROP_CELLS), expected, atol=1)
                checked_count += 1
    assert checked_count > 15


def test_windows_stay_within_the_cache_and_cover_every_image(rng):
    dataset = hscdet.Dataset.from_arrays([np.full((50, 50), index, np.uint8) for index in range(40)], [[]] * 40)
    store = ImageStore(dataset.samples, ["object"], (0.2, 1.0), 100_000)
    windows = store.plan_windows(range(40), 1000, rng)
    assert sorted(index for window in windows for index in window) == list(range(40))
    for indices in windows:
        images = store.load_window(indices).images
        assert [image.octaves[0][0, 0, 0] for image in images] == indices
        assert sum(pixels.nbytes for image in store._decoded.values() for pixels in image.octaves.values()) <= 100_000
