"""Histograms of oriented gradients, as Felzenszwalb, Girshick, McAllester and Ramanan define them (PAMI 2010)."""

import cv2
import numpy as np

from hscdet.features.base import Feature, Mirror
from hscdet.features.grid import Grid
from hscdet.features.voting import VECTOR, GridGeometry, accumulate_votes, allocate_histograms
from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.memory import round_up
from hscdet.runtime.simd import (
    LANES,
    Tile,
    Vector,
    absolute,
    fma,
    full,
    lane_sum,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    store_first,
    unstack,
    where_greater,
)
from hscdet.sparse.patches import PixelCodes, build_tie_breakers

N_ORIENTATIONS = 9  # over 180°
MAX_NORMALIZED_VALUE = 0.2
TEXTURE_GAIN = 0.2357  # 1 / sqrt(18)
EPSILON = 1e-4
COSINES = np.cos(np.arange(N_ORIENTATIONS) * np.pi / N_ORIENTATIONS).astype(np.float32)
SINES = np.sin(np.arange(N_ORIENTATIONS) * np.pi / N_ORIENTATIONS).astype(np.float32)
TIE_BREAK_GRADIENT = 0.001  # grey levels; selects one of the two bins nearest to an exactly vertical gradient

NEGATIVE_OFFSET = 16  # the bin of the direction 180°; the nine bins before it are padded to whole vectors
ORIENTATION_TILE = Tile(NEGATIVE_OFFSET)
BLOCK_TILE = Tile(4, 1)


class HOG(Feature):
    """31 channels a cell: 18 signed orientations, 9 unsigned orientations, and 4 block energies.

    It departs from voc-release5 in two ways. Border cells are kept, so that HOG aligns with the other features.
    Exactly vertical gradients are divided between their two nearest bins, so that mirroring is exact.

    Args:
        cell_size: The side of a cell in pixels, from 2 to 64.

    Example:
        >>> HOG()(np.zeros((48, 64, 3), np.uint8)).shape
        (6, 8, 31)
    """

    channels = 31

    def __init__(self, *, cell_size: int = 8) -> None:
        super().__init__(cell_size)
        signed_order = (9 - np.arange(18)) % 18
        unsigned_order = 18 + -np.arange(9) % 9
        self.mirror = Mirror.from_permutation([*signed_order, *unsigned_order, 29, 30, 27, 28])

    def encode(self, image: np.ndarray) -> PixelCodes:
        height, width = image.shape[:2]
        padded_width = round_up(width)
        planes = cv2.split(cv2.copyMakeBorder(image, 1, 1, 1, 1 + padded_width - width, cv2.BORDER_REPLICATE))
        shape = 1, height, padded_width
        codes = PixelCodes(np.empty(shape, np.uint16), np.empty(shape, np.float32), width)
        _quantize_gradients(tuple(planes), build_tie_breakers(width, padded_width), codes.bins, codes.weights)
        return codes

    def pool(self, codes: PixelCodes, grid: Grid, out: np.ndarray) -> None:
        padded_grid = grid.add_margin(1)
        _pool_gradients(codes[:], padded_grid[:4], allocate_histograms(padded_grid, 2 * NEGATIVE_OFFSET), out)


@kernel
def _quantize_gradients(
    planes: tuple[np.ndarray, ...], tie_breakers: np.ndarray, bins: np.ndarray, weights: np.ndarray
) -> None:
    """Assign the gradient of the strongest colour channel to the nearest of 18 directions."""
    zero = full(VECTOR, 0)
    for y in range(bins.shape[1]):
        for x in range(0, bins.shape[2], LANES):
            energy, dx, dy = zero, zero, zero
            for plane in planes:
                plane_dx = load(VECTOR, plane, (y + 1, x + 2), ()) - load(VECTOR, plane, (y + 1, x), ())
                plane_dy = load(VECTOR, plane, (y + 2, x + 1), ()) - load(VECTOR, plane, (y, x + 1), ())
                plane_energy = fma(plane_dx, plane_dx, plane_dy * plane_dy)
                dx = where_greater(plane_energy, energy, plane_dx, dx)
                dy = where_greater(plane_energy, energy, plane_dy, dy)
                energy = maximum(plane_energy, energy)
            dx = where_greater(absolute(dx), 0, dx, load(VECTOR, tie_breakers, (x,), ()) * TIE_BREAK_GRADIENT)
            max_projection, best_bin = zero, zero
            for i in range(N_ORIENTATIONS):
                projection = fma(dx, COSINES[i], dy * SINES[i])
                signed_bin = where_greater(projection, 0, full(VECTOR, i), i + NEGATIVE_OFFSET)
                best_bin = where_greater(absolute(projection), max_projection, signed_bin, best_bin)
                max_projection = maximum(absolute(projection), max_projection)
            store(bins, (0, y, x), (), best_bin)
            store(weights, (0, y, x), (), sqrt(energy))


@inline_kernel
def _load_signed_histograms(histograms: np.ndarray, row: int, col: int) -> tuple[Vector, Vector]:
    positive = load(ORIENTATION_TILE, histograms, (row + 1, col + 1, 0), ())
    negative = load(ORIENTATION_TILE, histograms, (row + 1, col + 1, NEGATIVE_OFFSET), ())
    return positive, negative


@inline_kernel
def _combine_blocks(normalized: Vector) -> Vector:
    """Project a cell's four normalisations on the unit vector (0.5, 0.5, 0.5, 0.5)."""
    first, second, third, fourth = unstack(normalized)
    return ((first + second) + (third + fourth)) * 0.5


@kernel
def _pool_gradients(
    codes: tuple[np.ndarray, np.ndarray, int], geometry: GridGeometry, histograms: np.ndarray, out: np.ndarray
) -> None:
    """Normalise each cell by each 2×2 block that contains it. `geometry` has one more cell on each side than `out`."""
    accumulate_votes(codes, geometry, histograms)
    rows, cols = out.shape[:2]
    scales = np.empty((rows + 2, cols + 2), np.float32)  # first the cells' energies, then the blocks' inverse norms
    for row in range(rows + 2):
        for col in range(cols + 2):
            positive, negative = _load_signed_histograms(histograms, row, col)
            scales[row, col] = lane_sum((positive + negative) * (positive + negative))
    for row in range(rows + 1):
        for col in range(cols + 1):
            energy = scales[row, col] + scales[row, col + 1] + scales[row + 1, col] + scales[row + 1, col + 1]
            scales[row, col] = np.float32(1) / np.sqrt(energy + np.float32(EPSILON))
    block_scales = np.empty(4, np.float32)
    for row in range(rows):
        for col in range(cols):
            for block in range(4):  # lower right, upper right, lower left, upper left
                block_scales[block] = scales[row + 1 - block % 2, col + 1 - block // 2]
            scale = load(BLOCK_TILE, block_scales, (0,), (1,))
            positive, negative = _load_signed_histograms(histograms, row + 1, col + 1)
            normalized_positive = minimum(positive * scale, MAX_NORMALIZED_VALUE)
            normalized_negative = minimum(negative * scale, MAX_NORMALIZED_VALUE)
            normalized_unsigned = minimum((positive + negative) * scale, MAX_NORMALIZED_VALUE)
            store_first(out, (row, col, 0), N_ORIENTATIONS, _combine_blocks(normalized_positive))
            store_first(out, (row, col, N_ORIENTATIONS), N_ORIENTATIONS, _combine_blocks(normalized_negative))
            store_first(out, (row, col, 2 * N_ORIENTATIONS), N_ORIENTATIONS, _combine_blocks(normalized_unsigned))
            for block, block_values in enumerate(unstack(normalized_positive + normalized_negative)):
                out[row, col, 3 * N_ORIENTATIONS + block] = TEXTURE_GAIN * lane_sum(block_values)
