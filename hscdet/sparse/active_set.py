"""Inline kernels that the greedy coders share.

The Gram matrix of the active atoms is held as `factor`, the inverse of its Cholesky factor. Row k of `factor` combines
the first k + 1 active atoms into a unit vector that is orthogonal to the first k.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from hscdet.runtime.kernel import inline_kernel
from hscdet.runtime.simd import LANES, Tile, Vector, fma, full, lane_max, load, maximum, unstack, where_greater

NEGATED_LANE_INDICES = -np.arange(4 * LANES, dtype=np.int32)


class StripOperations(NamedTuple):
    """Operations on a strip of atoms, which is four SIMD vectors of one float type."""

    tile: Tile
    lanes: int  # atoms in a vector
    width: int  # atoms in a strip
    combine_gram_rows: Callable[..., Vector]
    reduce_argmax: Callable[..., tuple[int, float]]


@cache
def build_strip_operations(bits: int) -> StripOperations:
    lanes = LANES * 32 // bits
    tile, width = Tile(4, lanes, bits=bits), 4 * lanes

    @inline_kernel
    def combine_gram_rows(gram: np.ndarray, active: np.ndarray, weights: np.ndarray, count: int, offset: int) -> Vector:
        """Return the strip of `weights[:count] @ gram[active[:count]]` that starts at atom `offset`."""
        total = full(tile, 0)
        for k in range(count):
            total = fma(load(tile, gram, (active[k], offset), (lanes,)), weights[k], total)
        return total

    @inline_kernel
    def reduce_max(values: Vector) -> float:
        first, second, third, fourth = unstack(values)
        return lane_max(maximum(maximum(first, second), maximum(third, fourth)))

    @inline_kernel
    def reduce_argmax(best_scores: Vector, best_offsets: Vector) -> tuple[int, float]:
        """Return the lowest atom index with the maximum score, and that score, from `update_argmax`'s state."""
        max_score = reduce_max(best_scores)
        negated_atoms = load(tile, NEGATED_LANE_INDICES, (0,), (lanes,)) - best_offsets
        return int(-reduce_max(where_greater(max_score, best_scores, -1e9, negated_atoms))), max_score

    return StripOperations(tile, lanes, width, combine_gram_rows, reduce_argmax)


@inline_kernel
def update_argmax(best_scores: Vector, best_offsets: Vector, scores: Vector, offset: int) -> tuple[Vector, Vector]:
    """Return each lane's maximum score so far, and the offset of the strip that had it."""
    return maximum(scores, best_scores), where_greater(scores, best_scores, offset, best_offsets)


@inline_kernel
def extend_factor(factor: np.ndarray, gram: np.ndarray, active: np.ndarray, count: int, min_pivot: float) -> float:
    """Set row `count` of `factor` for the atom `active[count]`.

    Returns the pivot: that atom's squared distance from the span of the others. The row uses at least `min_pivot`.
    """
    row, atom = factor[count], active[count]
    pivot = np.float64(gram[atom, atom])
    for k in range(count):
        projection = 0.0
        for i in range(k + 1):
            projection += factor[k, i] * gram[atom, active[i]]
        pivot -= projection * projection
        row[k] = 0
        for i in range(k + 1):
            row[i] -= projection * factor[k, i]
    row[count] = 1
    scale = 1 / np.sqrt(max(pivot, min_pivot))
    for i in range(count + 1):
        row[i] *= scale
    return pivot


@inline_kernel
def solve_active_set(factor: np.ndarray, targets: np.ndarray, count: int, out: np.ndarray) -> None:
    """out[:count] = inverse(Gram matrix of the active atoms) @ targets[:count]"""
    for k in range(count):
        projection = 0.0
        for i in range(k + 1):
            projection += factor[k, i] * targets[i]
        out[k] = 0
        for i in range(k + 1):
            out[i] += projection * factor[k, i]


@inline_kernel
def append_code(
    active: np.ndarray, weights: np.ndarray, count: int, out: tuple[np.ndarray, ...], signal: int, n_entries: int
) -> int:
    """Write one signal's code, sorted by atom, after the `n_entries` in `out`. Return the new number of entries."""
    counts, atoms, values = out
    for k in range(count):
        entry = n_entries
        for other in range(count):
            entry += active[other] < active[k]
        atoms[entry], values[entry] = active[k], weights[k]
    counts[signal] = count
    return n_entries + count
