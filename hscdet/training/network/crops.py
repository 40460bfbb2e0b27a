"""Drawing augmented crops, and laying them out as a mosaic of cells with its targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from hscdet.core.boxes import build_boxes, compute_centres, compute_sizes
from hscdet.detector.network.cells import PADDING_COLOUR, compute_cells
from hscdet.detector.network.head import BOX_CHANNELS
from hscdet.detector.network.levels import COARSE_MARGIN, MIN_CELLS, ScaleRange, compute_object_sizes, select_octave
from hscdet.features.base import Feature
from hscdet.training.network.images import ImageWindow, TrainingImage
from hscdet.training.network.targets import assign_targets

CROP_CELLS, MOSAIC_CROPS = 16, 3  # the side of a crop in cells, and of a mosaic in crops
OBJECT_FRACTION, HARD_NEGATIVE_FRACTION = 0.5, 0.25  # of crops; the rest are at random locations
SCALE_JITTER = 2**0.25  # a factor
FINEST_LEVEL_RANGE = 1.3  # crops within this factor of the finest scale treat small objects as positive
TRANSITION_RANGE = 1.4  # those within this factor ignore them
TINY_CELLS, MIN_IGNORED_CELLS, MIN_POSITIVE_CELLS = 0.3 * MIN_CELLS, MIN_CELLS / 1.4, MIN_CELLS / 1.2
MAX_SHIFT_CELLS = 4.8  # from an object or a false positive to the crop's centre
OBJECT_CLEARANCE = 0.6  # of an object's size: its centre stays this far from the crop's edges
ASPECT_JITTER, TILT_DEVIATION = 0.15, math.radians(3)  # octaves; radians
GAIN_JITTER, COLOUR_JITTER, BRIGHTNESS_JITTER = 0.3, 0.05, 15
SCALE_CHANNEL_NOISE = 0.3  # octaves


class Location(NamedTuple):
    """A point of a training image, and a scale to view it at."""

    image_index: int
    x: float
    y: float
    scale: float


class Crop(NamedTuple):
    """A square view of a training image."""

    image: TrainingImage
    location: Location  # of its centre
    linear: np.ndarray  # (2, 2): maps an offset in image pixels to one in crop pixels
    colour: np.ndarray  # (3, 4): an affine map of RGB
    scale_channel: float


@dataclass(frozen=True, eq=False)
class CropSampler:
    """Draws crops for one head.

    Attributes:
        feature: The cells' feature.
        scales: The scales to cover.
        flip: Whether to mirror half of the crops.
        rotate: Whether to rotate crops by random multiples of 90 degrees.
    """

    feature: Feature
    scales: ScaleRange
    flip: bool = False
    rotate: bool = False

    def draw_crops(
        self, window: ImageWindow, hard_negatives: Sequence[Location], rng: np.random.Generator
    ) -> list[Crop]:
        """Draw the crops of one mosaic. `hard_negatives` are recent false positives in `window`."""
        locations = [self._draw_location(window, hard_negatives, rng) for _ in range(MOSAIC_CROPS**2)]
        return [
            self._augment_location(window.images_by_index[location.image_index], location, rng)
            for location in locations
        ]

    def _draw_location(
        self, window: ImageWindow, hard_negatives: Sequence[Location], rng: np.random.Generator
    ) -> Location:
        cell_size, scales, choice = self.feature.cell_size, self.scales, rng.random()
        jitter, shift_cells = SCALE_JITTER ** rng.uniform(-1, 1), MAX_SHIFT_CELLS
        if choice < OBJECT_FRACTION and window.objects:
            object_index = window.draw_object(rng)
            image, row = window.objects[object_index]
            image_index, (x, y) = image.index, compute_centres(image.boxes[row]).tolist()
            size_in_cells = MIN_CELLS * 2 ** rng.uniform(-0.1, 1.1)
            scale = min(size_in_cells * cell_size / window.object_sizes[object_index], scales.max_scale * jitter)
            clearance = OBJECT_CLEARANCE * window.object_sizes[object_index] * scale / cell_size
            shift_cells = min(shift_cells, CROP_CELLS / 2 - clearance)
        elif choice < OBJECT_FRACTION + HARD_NEGATIVE_FRACTION and hard_negatives:
            image_index, x, y, scale = hard_negatives[int(rng.integers(len(hard_negatives)))]
            scale = min(scale, scales.max_scale) * jitter
        else:
            image = window.images[rng.integers(len(window.images))]
            x, y = (rng.random(2) * image.size).tolist()
            if rng.random() < 0.5:  # fine levels have most of the cells
                return Location(image.index, x, y, rng.uniform(scales.min_scale, scales.max_scale))
            coarsest = scales.min_scale / COARSE_MARGIN
            return Location(image.index, x, y, coarsest * (scales.max_scale / coarsest) ** rng.random())
        max_shift = shift_cells * cell_size / scale
        return Location(
            image_index, x + rng.uniform(-max_shift, max_shift), y + rng.uniform(-max_shift, max_shift), scale
        )

    def _augment_location(self, image: TrainingImage, location: Location, rng: np.random.Generator) -> Crop:
        aspect = 2 ** rng.uniform(-ASPECT_JITTER, ASPECT_JITTER)
        is_flipped = self.flip and rng.random() < 0.5
        angle = rng.normal(0, TILT_DEVIATION) + (rng.integers(4) * math.pi / 2 if self.rotate else 0)
        linear = build_rotation(angle) * (location.scale * aspect * (-1 if is_flipped else 1), location.scale / aspect)
        gains = rng.uniform(1 - GAIN_JITTER, 1 + GAIN_JITTER) * rng.uniform(1 - COLOUR_JITTER, 1 + COLOUR_JITTER, 3)
        colour = np.eye(3, 4) * gains[:, None]
        colour[:, 3] = rng.uniform(-BRIGHTNESS_JITTER, BRIGHTNESS_JITTER)
        scale_channel = self.scales.compute_scale_channel(location.scale) + rng.normal(0, SCALE_CHANNEL_NOISE)
        return Crop(image, location, linear, colour, scale_channel)

    def render_mosaic(self, crops: Sequence[Crop]) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells and the targets of `MOSAIC_CROPS ** 2` crops, laid out in row-major order."""
        side, cell_size = MOSAIC_CROPS * CROP_CELLS, self.feature.cell_size
        pixels = np.empty((side * cell_size, side * cell_size, 3), np.uint8)
        targets, scale_channel = (
            np.zeros((side, side, BOX_CHANNELS + 1), np.float32),
            np.empty((side, side), np.float32),
        )
        for crop, crop_pixels, crop_targets, crop_scale in zip(
            crops, split_mosaic(pixels), split_mosaic(targets), split_mosaic(scale_channel), strict=True
        ):
            crop_pixels[:] = _warp_pixels(crop, len(crop_pixels))
            crop_scale[:] = crop.scale_channel
            boxes = _transform_boxes(crop) / cell_size + CROP_CELLS / 2
            min_sizes = self._get_min_sizes(crop.location.scale)
            assign_targets(boxes, compute_object_sizes(boxes), crop.image.class_indices, min_sizes, crop_targets)
        return compute_cells(self.feature, pixels, scale_channel, range(side)), targets

    def _get_min_sizes(self, scale: float) -> tuple[float, float]:
        """Return the smallest object size, in cells, that is not background at `scale`, and that is positive.

        Only the finest level detects small objects. Coarser ones must learn that they are background, or they
        predict a large box around each.
        """
        reduction = self.scales.max_scale / scale
        if reduction < FINEST_LEVEL_RANGE:
            return TINY_CELLS, TINY_CELLS
        return TINY_CELLS if reduction < TRANSITION_RANGE else MIN_IGNORED_CELLS, MIN_POSITIVE_CELLS

    def locate_cell(self, crop: Crop, row: int, col: int) -> Location:
        """Return the location in the image of a cell of `crop`."""
        offset = (np.array([col, row]) + 0.5 - CROP_CELLS / 2) * self.feature.cell_size
        dx, dy = np.linalg.solve(crop.linear, offset).tolist()
        return crop.location._replace(x=crop.location.x + dx, y=crop.location.y + dy)


def build_rotation(angle: float) -> np.ndarray:
    """Return the `(2, 2)` matrix that rotates by `angle` radians."""
    cosine, sine = math.cos(angle), math.sin(angle)
    return np.array([[cosine, -sine], [sine, cosine]])


def split_mosaic(mosaic: np.ndarray) -> list[np.ndarray]:
    """Return a view of each crop's square of `mosaic`."""
    side = len(mosaic) // MOSAIC_CROPS
    starts = range(0, len(mosaic), side)
    return [mosaic[top : top + side, left : left + side] for top in starts for left in starts]


def _transform_boxes(crop: Crop) -> np.ndarray:
    """Return the image's boxes in crop pixels from the crop's centre: the bounds of their inscribed ellipses."""
    centres = (compute_centres(crop.image.boxes) - (crop.location.x, crop.location.y)) @ crop.linear.T
    return build_boxes(centres, np.sqrt(compute_sizes(crop.image.boxes) ** 2 @ (crop.linear**2).T))


def _warp_pixels(crop: Crop, side: int) -> np.ndarray:
    octaves = crop.image.octaves
    source = octaves[min(max(select_octave(crop.location.scale), min(octaves)), max(octaves))]
    reduction = crop.image.size / source.shape[1::-1]
    matrix = np.empty((2, 3))
    matrix[:, :2] = crop.linear * reduction
    # OpenCV puts a pixel's centre at its index, and boxes put it half a pixel further.
    matrix[:, 2] = crop.linear @ (reduction / 2 - (crop.location.x, crop.location.y)) + side / 2 - 0.5
    return cv2.transform(cv2.warpAffine(source, matrix, (side, side), borderValue=PADDING_COLOUR), crop.colour)
