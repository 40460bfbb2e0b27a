"""The matrix product and the activation behind every layer of the head, in the forward and the backward pass."""

import numpy as np

from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.memory import MAX_LANES
from hscdet.runtime.simd import LANES, REGISTERS, Tile, Vector, fma, full, load, maximum, store, unstack

TILE_ROWS = min(3 * REGISTERS * LANES // (4 * MAX_LANES), 12)  # the sums fill up to three quarters of the registers
SUMS, COLUMN, ROW = Tile(TILE_ROWS, MAX_LANES), Tile(TILE_ROWS, 1), Tile(MAX_LANES)

Activation = tuple[np.ndarray, float]  # the bias, and the slope of a leaky ReLU below zero; 1 makes it linear


@inline_kernel
def apply_activation(vector: Vector, activation: Activation, channel: int) -> Vector:
    """Add the bias of the channels from `channel` on, and apply the leaky ReLU."""
    bias, slope = activation
    total = vector + load(ROW, bias, (channel,), ())
    return maximum(total, total * slope)


@kernel
def multiply_matrices(
    left: np.ndarray, right: np.ndarray, out: np.ndarray, transposed: bool | np.bool_, accumulate: bool | np.bool_
) -> None:
    """Compute `out = left @ right`, or `left.T @ right` if `transposed`; with `accumulate`, add it to `out`.

    All are C-contiguous. `out` has at least `TILE_ROWS` rows, and a multiple of `MAX_LANES` columns.
    Kernels pass the flags as `np.bool_`, since Numba would compile another copy for each literal.
    """
    (row_count, column_count), depth, values = out.shape, len(right), left.reshape(-1)
    row_step, depth_step = (1, left.shape[1]) if transposed else (left.shape[1], 1)
    for next_row in range(0, row_count, TILE_ROWS):
        first_row = min(next_row, row_count - TILE_ROWS)  # the last tile overlaps the previous one
        for column in range(0, column_count, MAX_LANES):
            sums = full(SUMS, 0)
            for k in range(depth):
                factors = load(COLUMN, values, (first_row * row_step + k * depth_step,), (row_step,))
                sums = fma(factors, load(ROW, right, (k, column), ()), sums)
            if first_row == next_row:
                if accumulate:
                    sums = sums + load(SUMS, out, (first_row, column), (column_count,))
                store(out, (first_row, column), (column_count,), sums)
                continue
            for row, vector in enumerate(unstack(sums), first_row):
                if row >= next_row:
                    total = vector + load(ROW, out, (row, column), ()) if accumulate else vector
                    store(out, (row, column), (), total)
