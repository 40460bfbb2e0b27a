"""Planning a scan: the levels of an image's pyramid, cut into tiles of bounded size."""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hscdet.core.errors import InputError
from hscdet.detector.dpm.filter_bank import FilterBank
from hscdet.detector.dpm.model import SearchOptions
from hscdet.features.grid import Grid

TILE_SIDE = 192  # window positions along a side; bounds the memory of one task
MAX_CELLS = 32_000_000  # on the finest level: 2 gigapixels at 8 pixels a cell
CELLS_PER_BATCH = 60_000  # bounds the memory of tasks that are scored together
MIN_FOURIER_TEMPLATES = 8  # with fewer templates, direct correlation is always faster


class Task(NamedTuple):
    """A grid of cells, and the window positions of each template on it."""

    grid: Grid
    bounds: np.ndarray  # (template_count, 4): first row, stop row, first column, stop column; zeros skip a template


def plan_tasks(
    image_shape: tuple[int, ...], bank: FilterBank, height_ranges: np.ndarray, search: SearchOptions, phase: float = 0.0
) -> list[Task]:
    """Return the tasks that cover an image, finest level first.

    Args:
        height_ranges: `(template_count, 2)`: the smallest and the largest object height of each template, in pixels.
            An infinite smallest height skips the template.
        phase: Shifts the scale of every level by this fraction of a step.
    """
    geometry = np.hstack([bank.shapes, bank.extents, height_ranges]).tobytes()
    return list(_plan_cached_tasks(image_shape[:2], geometry, search, phase))


def group_tasks(tasks: list[Task], bank: FilterBank, search: SearchOptions) -> list[list[Task]]:
    """Group `tasks` if they can share Fourier transforms or must share `pass_fraction`; otherwise separate them."""
    if len(tasks) == 1 or (len(bank) < MIN_FOURIER_TEMPLATES and search.pass_fraction == 1):
        return [[task] for task in tasks]
    return batch_tasks(tasks)


def batch_tasks(tasks: list[Task]) -> list[list[Task]]:
    """Split `tasks` into consecutive batches of about `CELLS_PER_BATCH` cells, counted from the coarsest level."""
    cell_totals = list(itertools.accumulate(task.grid.rows * task.grid.cols for task in reversed(tasks)))
    batch_indices = [total // CELLS_PER_BATCH for total in reversed(cell_totals)]
    batches = itertools.groupby(zip(batch_indices, tasks, strict=True), lambda pair: pair[0])
    return [[task for _, task in batch] for _, batch in batches]


@lru_cache(16)  # the frames of a video share one plan
def _plan_cached_tasks(
    image_shape: tuple[int, ...], geometry: bytes, search: SearchOptions, phase: float
) -> list[Task]:
    root_shapes, extents, height_ranges = np.split(np.frombuffer(geometry).reshape(-1, 6), 3, axis=1)
    root_shapes = root_shapes.astype(np.int64)
    min_heights, max_heights = height_ranges.T
    height, width = image_shape
    min_cell_size = float((min_heights / extents[:, 0]).min())
    if height * width / min_cell_size**2 > MAX_CELLS:
        min_size = math.ceil(min_heights.min() * math.sqrt(height * width / MAX_CELLS) / min_cell_size)
        raise InputError(f"a {width}×{height} image would be enlarged too far; use a min_size of at least {min_size}")

    step = 2 ** (1 / search.levels_per_octave)
    max_cell_sizes = (image_shape / extents).min(axis=1) / max(1 - search.overhang, 0.25)
    max_cell_sizes = np.where(min_heights < np.inf, max_cell_sizes, 0)
    level_count = math.ceil(math.log(max(max_cell_sizes.max() / min_cell_size, 1), step)) + 1
    cell_sizes = min_cell_size * step ** (np.arange(level_count)[:, None] + phase)
    grids = [Grid.cover_image(image_shape, cell_size) for cell_size in cell_sizes.ravel().tolist()]

    overhangs = np.rint(search.overhang * extents + (root_shapes - extents) / 2).astype(np.int64)  # in cells
    grid_shapes = np.array([(grid.rows, grid.cols) for grid in grids], np.int64).reshape(-1, 1, 2)
    starts, stops = -overhangs, overhangs - root_shapes + 1 + grid_shapes
    object_heights = extents[:, 0] * cell_sizes  # (level_count, template_count)
    is_scanned = (starts < stops).all(axis=2) & (cell_sizes <= max_cell_sizes)
    is_scanned &= (min_heights <= object_heights * step**0.5) & (object_heights / step**0.5 <= max_heights)
    return _split_into_tiles(grids, starts, stops, is_scanned, root_shapes)


def _split_into_tiles(
    grids: list[Grid], starts: np.ndarray, stops: np.ndarray, is_scanned: np.ndarray, root_shapes: np.ndarray
) -> list[Task]:
    """Split each level's window positions, which may be negative, into tiles. A tile's grid covers all its windows.

    Args:
        starts: `(template_count, 2)`: the first position of each template.
        stops: `(level_count, template_count, 2)`: the stop position of each template on each level.
        is_scanned: `(level_count, template_count)` mask.
    """
    level_starts = np.where(is_scanned[..., None], starts, MAX_CELLS).min(axis=1).tolist()
    level_stops = np.where(is_scanned[..., None], stops, -MAX_CELLS).max(axis=1).tolist()
    tiles = []
    for level in np.flatnonzero(is_scanned.any(axis=1)).tolist():
        row_ranges, col_ranges = map(_split_range, level_starts[level], level_stops[level], strict=True)
        tiles += [(level, top, left, bottom, right) for top, bottom in row_ranges for left, right in col_ranges]

    tile_table = np.array(tiles, np.int64).reshape(-1, 5)
    levels, tile_starts, tile_stops = tile_table[:, 0], tile_table[:, None, 1:3], tile_table[:, None, 3:]
    local_starts = np.maximum(starts, tile_starts) - tile_starts
    local_stops = np.minimum(stops[levels], tile_stops) - tile_starts
    has_windows = (is_scanned[levels] & (local_starts < local_stops).all(axis=2))[..., None]
    tile_bounds = np.stack([local_starts, local_stops], axis=3).reshape(len(tiles), len(root_shapes), 4) * has_windows
    tile_shapes = ((local_stops + root_shapes - 1) * has_windows).max(axis=1).tolist()
    return [
        Task(grids[level].select_region(top, left, rows, cols), bounds)
        for (level, top, left, *_), (rows, cols), bounds in zip(tiles, tile_shapes, tile_bounds, strict=True)
        if rows
    ]


def _split_range(start: int, stop: int) -> list[tuple[int, int]]:
    """Split a range into the fewest equal ranges of at most `TILE_SIDE`."""
    count = -(-(stop - start) // TILE_SIDE)
    return list(itertools.pairwise(start + (stop - start) * index // count for index in range(count + 1)))
