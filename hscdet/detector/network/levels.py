"""The pyramid levels that the head scans, and the object sizes that each level covers.

A level's *scale* is its pixels per image pixel. An object's *size* is given by `compute_object_sizes`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hscdet.core.boxes import compute_sizes
from hscdet.core.validation import check_range

MIN_CELLS = 4.5  # a level covers objects of this size in cells, up to twice it
FINEST_LEVEL_CELLS = 3.3  # the finest level also covers smaller objects, which saves a larger level
MAX_SCALE = 4.0  # enlarging further adds no detail
MIN_LEVEL_CELLS = 2  # along the longer side
COARSE_MARGIN = 1.42  # levels continue this factor beyond the largest training objects
MAX_SECOND_LEVEL_CELLS = 3000
OCTAVE_BIAS = 0.3  # a level is resized from an octave that is at most 2 ** 0.3 times too small


class Level(NamedTuple):
    """One level to scan."""

    scale: float
    scale_channel: float  # the last input channel, from which the head learns each class's size prior
    min_cells: float  # smaller predictions are dropped, because a finer level covers them


def compute_object_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the geometric mean of each box's sides, moved a quarter of the way to its longer side."""
    sides = compute_sizes(boxes)
    return sides.prod(axis=1) ** 0.375 * sides.max(axis=1, initial=0) ** 0.25


def select_octave(scale: float) -> int:
    """Return how often to halve an image before resizing it linearly to `scale`."""
    return max(math.floor(OCTAVE_BIAS - math.log2(scale)), 0)


@dataclass(frozen=True)
class ScaleRange:
    """The scales that a head was trained on.

    Attributes:
        min_scale: The scale at which the largest training objects fit.
        max_scale: The scale of the finest level.
        min_image_side: The square root of the area of small training images.
        max_image_side: The same for large training images.
        size_per_height: The median ratio of an object's size to its height.
    """

    min_scale: float
    max_scale: float
    min_image_side: float
    max_image_side: float
    size_per_height: float

    def __post_init__(self) -> None:
        check_range(self.min_scale, "min_scale", 1e-6, MAX_SCALE)
        check_range(self.max_scale, "max_scale", self.min_scale, MAX_SCALE)
        check_range(self.min_image_side, "min_image_side", 1, 1e6)
        check_range(self.max_image_side, "max_image_side", self.min_image_side, 1e6)
        check_range(self.size_per_height, "size_per_height", 1e-3, 1e6)

    def compute_scale_channel(self, scale: float) -> float:
        """Return the octaves from the middle of the range to `scale`, clamped to the range."""
        clamped = min(max(scale, self.min_scale), self.max_scale)
        return math.log2(clamped / math.sqrt(self.min_scale * self.max_scale))

    def plan_levels(
        self, shape: tuple[int, ...], cell_size: int, min_size: float | None, max_size: float | None
    ) -> list[Level]:
        """List the levels for an image of `shape`, finest first. `min_size` and `max_size` are object heights.

        An image that is larger or smaller than the training images shows either the same view at another resolution,
        or another field of view at the same resolution. The levels cover both cases, and the scale channel takes the
        case that is nearer to the middle of the training range.
        """
        side = math.sqrt(shape[0] * shape[1])
        resolution = side / min(max(side, self.min_image_side), self.max_image_side)
        finest = min(self.max_scale / min(resolution, 1), MAX_SCALE)
        coarsest = self.min_scale / max(resolution, 1) / COARSE_MARGIN
        if min_size:
            scale_per_cell = cell_size / (min_size * self.size_per_height)
            finest = max(min(finest, MIN_CELLS * scale_per_cell), min(FINEST_LEVEL_CELLS * scale_per_cell, MAX_SCALE))
        if max_size:
            coarsest = MIN_CELLS * cell_size / (max_size * self.size_per_height)
        coarsest = max(coarsest, MIN_LEVEL_CELLS * cell_size / max(shape[:2]))

        # Two levels an octave. The second level costs as much as all later ones together, so a large one is skipped.
        half_octaves = list(range(max(math.floor(2 * math.log2(finest / coarsest)), 2) + 1))
        if (side * finest / cell_size) ** 2 / 2 > MAX_SECOND_LEVEL_CELLS:
            del half_octaves[1]
        levels = []
        for half_octave in half_octaves:
            scale = finest / 2 ** (half_octave / 2)
            low, high = sorted(self.compute_scale_channel(scale * factor) for factor in (1, resolution))
            levels.append(Level(scale, min(max(low, 0), high), 0.65 * MIN_CELLS if half_octave else 0))
        return levels
