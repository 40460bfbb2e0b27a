"""Bilinear voting of pixels into cells.

A pixel between the centres of four cells votes for all four. The pixels that share those cells form a block, so a
grid has one more block than cells along each axis. Histograms have one padding cell on every side.
"""

import math

import numpy as np

from hscdet.features.grid import Grid
from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.memory import allocate_aligned
from hscdet.runtime.simd import LANES, Tile, full, store

VECTOR = Tile(LANES)

AxisBlocks = tuple[np.ndarray, np.ndarray]  # each block's first pixel; each pixel's weight for the later of its cells
GridGeometry = tuple[float, float, float, float]  # a grid's top, left, cell_height and cell_width


def allocate_histograms(grid: Grid, n_bins: int) -> np.ndarray:
    """Return an uninitialised `(rows + 2, cols + 2, n_bins)` array. `n_bins` must be a multiple of the SIMD width."""
    return allocate_aligned((grid.rows + 2, grid.cols + 2, n_bins))


@kernel
def _compute_axis_blocks(start: float, cell_length: float, n_cells: int, image_length: int) -> AxisBlocks:
    edges, weights = np.empty(n_cells + 2, np.uint32), np.empty(image_length, np.float32)
    for block in range(n_cells + 2):
        edges[block] = min(max(math.ceil(start + (block - 0.5) * cell_length - 0.5), 0), image_length)
    for block in range(n_cells + 1):
        for pixel in range(edges[block], edges[block + 1]):
            weights[pixel] = max((pixel + 0.5 - start) / cell_length + 0.5 - block, 0.0)
    return edges, weights


@kernel
def compute_blocks(
    geometry: GridGeometry, histograms: np.ndarray, height: int, width: int
) -> tuple[AxisBlocks, AxisBlocks]:
    """Return the vertical and the horizontal blocks of an image of `height` × `width` pixels."""
    top, left, cell_height, cell_width = geometry
    vertical_blocks = _compute_axis_blocks(top, cell_height, histograms.shape[0] - 2, height)
    horizontal_blocks = _compute_axis_blocks(left, cell_width, histograms.shape[1] - 2, width)
    return vertical_blocks, horizontal_blocks


@inline_kernel
def clear_row(histograms: np.ndarray, row: int) -> None:
    for col in range(histograms.shape[1]):
        for i in range(0, histograms.shape[2], LANES):
            store(histograms, (row, col, i), (), full(VECTOR, 0))


@kernel
def accumulate_votes(codes: tuple[np.ndarray, np.ndarray, int], geometry: GridGeometry, histograms: np.ndarray) -> None:
    """Overwrite `histograms` with the sums of the votes in `codes`.

    The inner loop covers a whole row of pixels, since the overhead of a loop per block would exceed its work.
    """
    bins, weights, width = codes
    n_bins = np.uint64(histograms.shape[2])
    (tops, lower_weights), (lefts, right_weights) = compute_blocks(geometry, histograms, bins.shape[1], width)
    histogram_rows = histograms.reshape(len(histograms), -1)
    cell_offsets = np.empty(width, np.uint64)  # of each pixel's left cell in a histogram row
    for col in range(histograms.shape[1] - 1):
        for x in range(lefts[col], lefts[col + 1]):
            cell_offsets[x] = col * n_bins
    clear_row(histograms, 0)
    for row in range(len(histograms) - 1):
        clear_row(histograms, row + 1)
        upper_row, lower_row = histogram_rows[row], histogram_rows[row + 1]
        for k in range(len(bins)):
            for y in range(tops[row], tops[row + 1]):
                row_bins, row_weights, lower_weight = bins[k, y], weights[k, y], lower_weights[y]
                for x in range(lefts[0], lefts[-1]):
                    left_index, right_weight = cell_offsets[x] + np.uint64(row_bins[x]), right_weights[x]
                    lower_vote = row_weights[x] * lower_weight
                    upper_vote = row_weights[x] - lower_vote
                    upper_row[left_index + n_bins] += upper_vote * right_weight
                    lower_row[left_index + n_bins] += lower_vote * right_weight
                    upper_row[left_index] += upper_vote - upper_vote * right_weight
                    lower_row[left_index] += lower_vote - lower_vote * right_weight
