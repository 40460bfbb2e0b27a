"""Pooling of the codes of an image's descriptors, over the whole image or a spatial pyramid."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from hscdet.core.errors import InputError, build_unknown_name_error
from hscdet.core.validation import validate_array
from hscdet.sparse.batches import SparseCodes, check_count

Pooling = Literal["max", "min", "mean", "random", "max-abs", "rms", "mean-abs"]

# The function that is applied to the coefficients before their mean or maximum is taken.
TRANSFORMS: dict[str, np.ufunc] = {"min": np.negative, "max-abs": np.abs, "rms": np.square, "mean-abs": np.abs}


def pool(
    codes: Any, how: Pooling = "max", *, positions: ArrayLike | None = None, levels: Sequence[int] = (1,)
) -> np.ndarray:
    """Reduce the codes of each region of an image to one row. Zeros count as values.

    Args:
        codes: A sparse or dense matrix, `(n_descriptors, n_atoms)`.
        how: "max", "min", "mean", "max-abs", "rms", "mean-abs" or "random". "random" takes each atom's coefficient
            from one descriptor of the region, chosen with a fixed seed.
        positions: Each descriptor's `x, y` as fractions of the image's size, `(n_descriptors, 2)`.
        levels: The number of regions along each axis, for each level of a spatial pyramid.

    Returns:
        A float32 array, `(n_regions, n_atoms)`. The levels are in order, and each level's regions in row-major order.
        A region with no descriptors gives zeros.

    Raises:
        InputError: `how` is unknown, a level is under 1, or a level above 1 has no `positions`.

    Example:
        >>> pool(np.array([[1.0, -3.0], [2.0, 0.0]]), "max-abs")
        array([[2., 3.]], dtype=float32)
    """
    from scipy.sparse import csr_matrix

    matrix = csr_matrix(codes)
    levels = [check_count(level, "a level") for level in levels]
    if positions is None and set(levels) != {1}:
        raise InputError(f"levels = {levels} needs the descriptors' positions")
    shape = matrix.shape[0], 2
    coordinates = np.zeros(shape) if positions is None else validate_array(positions, "positions", shape)
    entries = SparseCodes(np.diff(matrix.indptr), matrix.indices, matrix.data)
    return np.concatenate(pool_pyramid(entries, matrix.shape[1], coordinates, levels, how))


def pool_pyramid(
    codes: SparseCodes, n_atoms: int, positions: np.ndarray, levels: Sequence[int], how: Pooling
) -> list[np.ndarray]:
    """Return a `(level ** 2, n_atoms)` array for each of `levels`."""
    return [pool_regions(codes, n_atoms, assign_regions(positions, (level, level)), level**2, how) for level in levels]


def assign_regions(positions: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the row-major index, in a `(rows, cols)` grid, of each fractional `x, y`."""
    cols, rows = np.clip((positions * shape[::-1]).astype(np.int64), 0, (shape[1] - 1, shape[0] - 1)).T
    return rows * shape[1] + cols


def pool_regions(codes: SparseCodes, n_atoms: int, regions: np.ndarray, n_regions: int, how: Pooling) -> np.ndarray:
    """Return `(n_regions, n_atoms)` pooled codes. `regions` has each descriptor's region index."""
    if how not in get_args(Pooling):
        raise build_unknown_name_error("pooling", how, get_args(Pooling))
    signal_indices = codes.compute_signal_indices()
    values = codes.values.astype(np.float32, copy=False)
    if how in TRANSFORMS:
        values = TRANSFORMS[how](values)
    output_indices = regions[signal_indices] * n_atoms + codes.atoms
    region_sizes = np.bincount(regions, minlength=n_regions)[:, None]

    def sum_entries(weights: np.ndarray | None) -> np.ndarray:
        sums = np.bincount(output_indices, weights, n_regions * n_atoms)
        return sums.reshape(n_regions, n_atoms).astype(np.float32)

    if how in ("mean", "mean-abs", "rms"):
        means = sum_entries(values) / np.maximum(region_sizes, 1, dtype=np.float32)
        return np.sqrt(means) if how == "rms" else means
    if how == "random":
        region_offsets = region_sizes.cumsum() - region_sizes[:, 0]
        ranks_in_region = np.argsort(np.argsort(regions, kind="stable")) - region_offsets[regions]
        sampled_ranks = (np.random.default_rng(0).random((n_regions, n_atoms)) * region_sizes).astype(np.int64)
        return sum_entries(values * (sampled_ranks.ravel()[output_indices] == ranks_in_region[signal_indices]))
    maxima = np.zeros((n_regions, n_atoms), np.float32)
    if values.min(initial=0) < 0:  # an atom that every descriptor of a region uses has no implicit zero
        maxima[(sum_entries(None) == region_sizes) & (region_sizes > 0)] = -np.inf
    np.maximum.at(maxima.ravel(), output_indices, values)
    return -maxima if how == "min" else maxima
