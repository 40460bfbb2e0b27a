"""Direct correlation of filters with cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.memory import allocate_aligned
from hscdet.runtime.simd import LANES, Tile, fma, full, lane_sum, load, slide_window, unstack

RUN_LENGTH = 9  # adjacent positions that share each load of the filter; a part's usual range of displacements
TAP_COUNT = 3  # adjacent cells of a filter that share each load of the image's cells
SUM_TILE = Tile(RUN_LENGTH, LANES)
CELL_TILE = Tile(RUN_LENGTH + TAP_COUNT - 1, LANES)
VECTOR_TILE = Tile(LANES)


class PackedFilters(NamedTuple):
    """A stack of filters for each template, in one array, so that one kernel call serves all templates."""

    cells: np.ndarray  # (cell_count, depth)
    layout: np.ndarray  # (template_count, 4): a stack's first cell, its filter count, and their rows and columns

    @classmethod
    def from_stacks(cls, stacks: Sequence[np.ndarray | None], depth: int) -> PackedFilters:
        """Pack arrays of shape `(filter_count, rows, cols, depth)`. `None` is an empty stack."""
        shapes = np.array([(0, 0, 0) if stack is None else stack.shape[:3] for stack in stacks], np.int64)
        sizes = shapes.prod(axis=1)
        starts = sizes.cumsum() - sizes
        cells = allocate_aligned((int(sizes.sum()), depth))
        for stack, start, size in zip(stacks, starts, sizes, strict=True):
            if stack is not None:
                cells[start : start + size] = stack.reshape(size, depth)
        return cls(cells, np.column_stack([starts, shapes]))


class Windows(NamedTuple):
    """Each window's template index, and the top left cell of its root. The windows of one template are contiguous."""

    templates: np.ndarray
    rows: np.ndarray
    cols: np.ndarray


@kernel
def get_filter_stack(filters: PackedFilters, template: int) -> np.ndarray:
    """Return a view of one template's filters, `(filter_count, rows, cols, depth)`."""
    start, count, rows, cols = filters.layout[template]
    return filters.cells[start : start + count * rows * cols].reshape(count, rows, cols, filters.cells.shape[1])


@inline_kernel
def _score_position(cells: np.ndarray, weights: np.ndarray, row: int, col: int) -> float:
    total = full(VECTOR_TILE, 0)
    for i in range(weights.shape[0]):
        for j in range(weights.shape[1]):
            cell_sum = full(VECTOR_TILE, 0)
            for k in range(0, weights.shape[2], LANES):
                values = load(VECTOR_TILE, cells, (row + i, col + j, k), ())
                cell_sum = fma(values, load(VECTOR_TILE, weights, (i, j, k), ()), cell_sum)
            total = total + cell_sum
    return lane_sum(total)


@inline_kernel
def score_run(cells: np.ndarray, weights: np.ndarray, row: int, col: int, out: np.ndarray) -> None:
    """Set `out[col : col + RUN_LENGTH]` to the filter's responses in `row`.

    A run that would extend past the last position is shifted left.
    """
    height, width, depth = weights.shape
    position_count = cells.shape[1] - width + 1
    if position_count < RUN_LENGTH:
        for x in range(position_count):
            out[x] = _score_position(cells, weights, row, x)
        return
    col = min(col, position_count - RUN_LENGTH)
    sums = full(SUM_TILE, 0)
    unrolled_width = width - width % TAP_COUNT
    for i in range(height):
        for j in range(0, unrolled_width, TAP_COUNT):
            for k in range(0, depth, LANES):
                values = load(CELL_TILE, cells, (row + i, col + j, k), (depth,))
                for tap, run in enumerate(slide_window(SUM_TILE, values)):
                    sums = fma(run, load(VECTOR_TILE, weights, (i, j + tap, k), ()), sums)
        for j in range(unrolled_width, width):
            for k in range(0, depth, LANES):
                run = load(SUM_TILE, cells, (row + i, col + j, k), (depth,))
                sums = fma(run, load(VECTOR_TILE, weights, (i, j, k), ()), sums)
    for x, vector in enumerate(unstack(sums)):
        out[col + x] = lane_sum(vector)


@kernel
def correlate_filters(cells: np.ndarray, filters: PackedFilters, bounds: np.ndarray, out: np.ndarray) -> None:
    """Fill `out[template]` with the responses of the template's filter at the positions in `bounds[template]`.

    A row of `bounds` is: first row, stop row, first column, stop column.
    """
    row_buffer = np.empty(cells.shape[1], np.float32)
    for template in range(len(bounds)):
        top, bottom, left, right = bounds[template]
        weights = get_filter_stack(filters, template)[0]
        for row in range(top, bottom):
            for col in range(left, right, RUN_LENGTH):
                score_run(cells, weights, row, col, row_buffer)
            for col in range(left, right):
                out[template, row, col] = row_buffer[col]


@kernel
def correlate_windows(cells: np.ndarray, filters: PackedFilters, windows: Windows, filter_count: int) -> np.ndarray:
    """Return the responses of each window's filter stack, `(window_count, filter_count)`, padded with zeros."""
    responses = np.zeros((len(windows.rows), filter_count), np.float32)
    for window in range(len(responses)):
        stack = get_filter_stack(filters, windows.templates[window])
        for index in range(len(stack)):
            responses[window, index] = _score_position(cells, stack[index], windows.rows[window], windows.cols[window])
    return responses
