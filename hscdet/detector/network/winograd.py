"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), with a quarter of the multiplications.

A 4×4 tile of outputs is `A.T @ ((G @ filter @ G.T) * (B.T @ patch @ B)) @ A`, where `patch` is its 6×6 inputs.
Summed over input channels, each of the 36 elementwise products is one matrix product over a block of tiles.
Maps are `(rows, cols, channels)` float32, with a multiple of `MAX_LANES` channels, and zeros beyond their edges.
"""

from collections.abc import Callable

import numpy as np

from hscdet.detector.network.matmul import ROW, TILE_ROWS, Activation, apply_activation, multiply_matrices
from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.memory import MAX_LANES, allocate_aligned
from hscdet.runtime.simd import LANES, Tile, build_linear_map, full, load, store

FILTER_SIDE, TILE_SIDE, PATCH_SIDE = 3, 4, 6
POSITION_COUNT = PATCH_SIDE**2
BLOCK_TILES = 36  # transformed together; a block stays in the second-level cache

# For the interpolation points 0, ±1, ±2 and infinity.
POINTS = np.array([0, 1, -1, 2, -2])
INPUT_MATRIX = np.array(  # B.T
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
FILTER_MATRIX = np.vstack([np.vander(POINTS, 3, increasing=True) / np.c_[[4, -6, -6, 24, 24]], [0, 0, 1]])  # G
OUTPUT_MATRIX = np.vstack([np.vander(POINTS, 4, increasing=True), [0, 0, 0, 1]]).T  # A.T


def build_transform(matrix: np.ndarray) -> Callable[..., None]:
    """Build the kernel `target[:, target_index] = matrix @ source[:, source_index] @ matrix.T`.

    `source` and `target` are `(side * side, count, channels)`, and each channel is transformed separately.
    """
    target_side, source_side = matrix.shape
    square = Tile(source_side, source_side, LANES)
    map_rows, map_cols = build_linear_map(matrix, 0), build_linear_map(matrix, 1)

    @kernel
    def transform_square(source: np.ndarray, source_index: int, target: np.ndarray, target_index: int) -> None:
        source_step, target_step = source.shape[1] * source.shape[2], target.shape[1] * target.shape[2]
        for channel in range(0, source.shape[2], LANES):
            values = load(square, source, (0, source_index, channel), (source_side * source_step, source_step))
            result = map_rows(map_cols(values))
            store(target, (0, target_index, channel), (target_side * target_step, target_step), result)

    return transform_square


transform_input, transform_filter, transform_output = map(build_transform, (INPUT_MATRIX, FILTER_MATRIX, OUTPUT_MATRIX))


def count_tiles(shape: tuple[int, ...]) -> int:
    """Count the tiles that cover a map of this `shape`."""
    return -(-shape[0] // TILE_SIDE) * -(-shape[1] // TILE_SIDE)


def allocate_block(channel_count: int) -> np.ndarray:
    """Allocate a block of transformed tiles. The spare tile keeps the 36 positions in different cache sets."""
    return allocate_aligned((POSITION_COUNT, BLOCK_TILES + 1, channel_count))


def transform_filters(filters: np.ndarray) -> np.ndarray:
    """Map `(9, inputs, outputs)` filters to the `(36, inputs, outputs)` that `convolve_tiles` takes."""
    transformed = allocate_aligned((POSITION_COUNT, *filters.shape[1:]))
    transform_filter(filters.reshape(len(filters), 1, -1), 0, transformed.reshape(POSITION_COUNT, 1, -1), 0)
    return transformed


@inline_kernel
def locate_tile(values: np.ndarray, tile: int) -> tuple[int, int]:
    """Return the first row and column of a tile of the map `values`."""
    row, col = divmod(tile, (values.shape[1] + TILE_SIDE - 1) // TILE_SIDE)
    return row * TILE_SIDE, col * TILE_SIDE


@kernel
def gather_patch(values: np.ndarray, tile: int, margin: np.int64, patch: np.ndarray) -> None:
    """Copy a tile of the map `values`, and `margin` cells around it, to `patch`: `(side * side, 1, channels)`."""
    (top, left), side = locate_tile(values, tile), TILE_SIDE + 2 * margin
    for y in range(side):
        for x in range(side):
            row, col = top - margin + y, left - margin + x
            inside = 0 <= row < values.shape[0] and 0 <= col < values.shape[1]
            for channel in range(0, values.shape[2], MAX_LANES):
                vector = load(ROW, values, (row, col, channel), ()) if inside else full(ROW, 0)
                store(patch, (y * side + x, 0, channel), (), vector)


@kernel
def convolve_tiles(
    inputs: np.ndarray,
    filters: np.ndarray,
    activation: Activation,
    skip: np.ndarray,
    tiles: tuple[int, int],
    blocks: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Compute `out = activation(correlate(inputs, filters)) + skip` on the half-open range `tiles`.

    An empty `skip` adds nothing. `blocks` are two results of `allocate_block`.
    """
    (patches, products), (first_tile, end_tile) = blocks, tiles
    patch = np.empty((POSITION_COUNT, 1, inputs.shape[2]), np.float32)
    result = np.empty((TILE_SIDE**2, 1, out.shape[2]), np.float32)
    for start in range(first_tile, end_tile, BLOCK_TILES):
        tile_count = min(BLOCK_TILES, end_tile - start)
        row_count = max(tile_count, TILE_ROWS)  # a shorter block repeats its last tile
        for index in range(row_count):
            gather_patch(inputs, min(start + index, end_tile - 1), np.int64(1), patch)
            transform_input(patch, np.int64(0), patches, index)
        for position in range(POSITION_COUNT):
            multiply_matrices(
                patches[position], filters[position], products[position, :row_count], np.bool_(False), np.bool_(False)
            )
        for index in range(tile_count):
            transform_output(products, index, result, np.int64(0))
            _store_tile(result, activation, skip, start + index, out)


@inline_kernel
def _store_tile(result: np.ndarray, activation: Activation, skip: np.ndarray, tile: int, out: np.ndarray) -> None:
    top, left = locate_tile(out, tile)
    for y in range(min(TILE_SIDE, out.shape[0] - top)):
        for x in range(min(TILE_SIDE, out.shape[1] - left)):
            for channel in range(0, out.shape[2], MAX_LANES):
                vector = apply_activation(load(ROW, result, (y * TILE_SIDE + x, 0, channel), ()), activation, channel)
                if len(skip):
                    vector = vector + load(ROW, skip, (top + y, left + x, channel), ())
                store(out, (top + y, left + x, channel), (), vector)
