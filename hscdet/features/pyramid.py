"""Features of one image at any scale.

A level is given by a `Grid` in the image's pixel coordinates: the image under it is resized until the grid's cells have
the feature's cell size. A pyramid level, a tile of a large image and a warped training window are all such grids.
"""

import math
import threading
from typing import NamedTuple

import cv2
import numpy as np

from hscdet.features.base import CONTEXT_CELLS, Feature, convert_to_grey, crop_to_grid
from hscdet.features.grid import Grid
from hscdet.runtime.kernel import gil_kernel
from hscdet.runtime.memory import MAX_LANES, allocate_aligned
from hscdet.runtime.simd import Tile, full, load, store

MAX_FINE_MARGIN = 7  # fine cells that may be requested beyond a grid
CHANNEL_TILE = Tile(MAX_LANES)


def halve_image(image: np.ndarray) -> np.ndarray:
    """Return the next octave. At this ratio linear interpolation averages areas, which limits a level's aliasing."""
    return cv2.resize(image, ((image.shape[1] + 1) // 2, (image.shape[0] + 1) // 2), interpolation=cv2.INTER_LINEAR)


class Pyramid:
    """An image and its octaves, which are computed on first use.

    Args:
        image: A uint8 RGB array.
        feature: The feature that levels compute.
        outside: The value of a cell beyond the image's border. Its length is the depth of every level: the feature's
            channels, one channel that is 1 outside and 0 inside, and zero padding to whole vectors.
        sharp: Whether fine cells come from twice as many pixels, where the image has them.
        shape: The original `(height, width)`, which grids refer to, if `image` was reduced by a power of two.
    """

    def __init__(
        self,
        image: np.ndarray,
        feature: Feature,
        outside: np.ndarray,
        *,
        sharp: bool = False,
        shape: tuple[int, int] | None = None,
    ) -> None:
        self.image, self.feature, self.sharp = image, feature, sharp
        self.shape = shape or image.shape[:2]
        self.outside = np.asarray(outside, np.float32)
        self._skipped_octaves = round(math.log2(self.shape[0] / len(image)))
        self._octaves = [image if feature.uses_colour else convert_to_grey(image)]
        self._lock = threading.Lock()

    def replace_feature(self, feature: Feature, outside: np.ndarray) -> Pyramid:
        """Return a pyramid of the same image with another feature. The two share their octaves if they can."""
        pyramid = Pyramid(self.image, feature, outside, shape=self.shape)
        if feature.uses_colour == self.feature.uses_colour:
            pyramid._octaves, pyramid._lock = self._octaves, self._lock
        return pyramid

    def get_octave(self, index: int) -> np.ndarray:
        """Return the image reduced by `2 ** index`."""
        if index >= len(self._octaves):
            with self._lock:
                while index >= len(self._octaves):
                    self._octaves.append(halve_image(self._octaves[-1]))
        return self._octaves[index]

    def resample(self, grid: Grid) -> tuple[np.ndarray, Grid]:
        """Return the pixels that `grid` depends on, resized, and `grid` in their coordinates."""
        cell_size = self.feature.cell_size
        downscale = min(grid.cell_height, grid.cell_width) / cell_size
        octave = self.get_octave(max(math.floor(math.log2(downscale) + 1e-6) - self._skipped_octaves, 0))
        y_axis = _plan_axis(grid.top, grid.cell_height, grid.rows, self.shape[0], octave.shape[0], cell_size)
        x_axis = _plan_axis(grid.left, grid.cell_width, grid.cols, self.shape[1], octave.shape[1], cell_size)
        crop = octave[y_axis.crop, x_axis.crop]
        pixels = cv2.resize(crop, (x_axis.length, y_axis.length), interpolation=cv2.INTER_LINEAR)
        return pixels, Grid(y_axis.start, x_axis.start, y_axis.cell_length, x_axis.cell_length, grid.rows, grid.cols)


class _AxisPlan(NamedTuple):
    """The resampling of one axis."""

    crop: slice  # in the octave
    length: int  # of the resized crop
    start: float  # of the grid, in the resized crop
    cell_length: float  # in the resized crop


def _plan_axis(
    start: float, cell_length: float, n_cells: int, image_length: int, octave_length: int, cell_size: int
) -> _AxisPlan:
    start, cell_length = start * octave_length / image_length, cell_length * octave_length / image_length
    crop_start = min(max(math.floor(start - CONTEXT_CELLS * cell_length), 0), octave_length - 1)
    crop_stop = max(min(math.ceil(start + (n_cells + CONTEXT_CELLS) * cell_length), octave_length), crop_start + 1)
    resized_length = max(round((crop_stop - crop_start) * cell_size / cell_length), 1)
    scale = resized_length / (crop_stop - crop_start)
    return _AxisPlan(slice(crop_start, crop_stop), resized_length, (start - crop_start) * scale, cell_length * scale)


class Level:
    """The image under one grid. Its codes are computed on first use, and pooled at its resolution or twice it."""

    def __init__(self, pyramid: Pyramid, grid: Grid, resampled: tuple[np.ndarray, Grid] | None = None) -> None:
        self.pyramid, self.grid = pyramid, grid
        self._resampled = resampled
        self._codes = None
        self._fine_level: Level | None = None

    def select_region(self, row: int, col: int, rows: int, cols: int, margin: int) -> Level:
        """Return a level with the same cells in one region, which codes only that region and `margin` cells more."""
        pixels, resampled_grid = self._get_resampled()
        crop = crop_to_grid(pixels, resampled_grid.select_region(row, col, rows, cols), margin + CONTEXT_CELLS)
        return Level(self.pyramid, self.grid.select_region(row, col, rows, cols), crop)

    def compute_cells(self) -> np.ndarray:
        """Return all cells, `(rows, cols, depth)`."""
        _, resampled_grid = self._get_resampled()
        return self._pool_cells(resampled_grid)

    def compute_fine_cells(self, row: int, col: int, rows: int, cols: int) -> np.ndarray:
        """Return a region of the cells at twice the resolution. The arguments count those fine cells."""
        if self.pyramid.sharp and self.grid.cell_height > 1.99 * self.pyramid.feature.cell_size:
            self._fine_level = self._fine_level or Level(
                self.pyramid, self.grid.subdivide_cells().add_margin(MAX_FINE_MARGIN)
            )
            return self._fine_level.select_region(
                row + MAX_FINE_MARGIN, col + MAX_FINE_MARGIN, rows, cols, 0
            ).compute_cells()
        _, resampled_grid = self._get_resampled()
        return self._pool_cells(resampled_grid.subdivide_cells().select_region(row, col, rows, cols))

    def _get_resampled(self) -> tuple[np.ndarray, Grid]:
        self._resampled = self._resampled or self.pyramid.resample(self.grid)
        return self._resampled

    def _pool_cells(self, grid: Grid) -> np.ndarray:
        feature, outside = self.pyramid.feature, self.pyramid.outside
        pixels, _ = self._get_resampled()
        if self._codes is None:
            self._codes = feature.encode(pixels)
        cells = allocate_aligned((grid.rows, grid.cols, len(outside)))
        rows, cols = grid.find_inside_ranges(pixels.shape)
        _fill_padding(cells, outside, (rows.start, rows.stop, cols.start, cols.stop))
        if rows and cols:
            inside_cells = cells[rows.start : rows.stop, cols.start : cols.stop, : feature.channels]
            feature.pool(self._codes, grid.select_region(rows.start, cols.start, len(rows), len(cols)), inside_cells)
        return cells


@gil_kernel
def _fill_padding(cells: np.ndarray, outside: np.ndarray, inside_bounds: tuple[int, int, int, int]) -> None:
    """Set the cells beyond the image to `outside`. In the others, clear the last vector, which holds the padding."""
    top, bottom, left, right = inside_bounds
    depth = len(outside)
    for row in range(cells.shape[0]):
        for col in range(cells.shape[1]):
            if top <= row < bottom and left <= col < right:
                store(cells, (row, col, depth - MAX_LANES), (), full(CHANNEL_TILE, 0))
            else:
                for channel in range(0, depth, MAX_LANES):
                    store(cells, (row, col, channel), (), load(CHANNEL_TILE, outside, (channel,), ()))
