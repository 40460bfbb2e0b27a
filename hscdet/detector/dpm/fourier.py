"""Correlating many filters at once, by Fourier transforms of square tiles.

Each tile is transformed once for all filters, and each response once for all channels, so the product of spectra
costs about 5 multiply-adds for each position and channel, whatever the filter's size. Filters are real, so two tiles
share one transform as its real and imaginary parts. Vector lanes hold channels, or filters.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hscdet.detector.dpm.correlation import PackedFilters, get_filter_stack
from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.memory import MAX_LANES, allocate_aligned, round_up
from hscdet.runtime.parallel import map_all
from hscdet.runtime.simd import LANES, REGISTERS, Tile, fma, full, load, store, unstack

SIDE_BITS = 5
SIDE = 1 << SIDE_BITS  # of a tile, in cells
PITCH = SIDE + 1  # the row stride of a plane; with a power of two, a column would map to one cache set
MAX_FILTER_SIDE = 20  # cells; a tile contains too few complete windows of a larger filter
MAX_PAIRS_PER_BATCH = 18  # the filters' spectra are read once for a whole batch of tile pairs
TRANSFORM_COST = 24 * SIDE * SIDE  # of one tile and channel, in multiply-adds

ANGLES = -2 * np.pi * np.arange(SIDE // 2) / SIDE
COSINES, SINES = np.cos(ANGLES).astype(np.float32), np.sin(ANGLES).astype(np.float32)
BIT_REVERSAL = np.array([int(f"{index:0{SIDE_BITS}b}"[::-1], 2) for index in range(SIDE)])

PAIRS_PER_GROUP = 3 * REGISTERS // 16  # multiplied together; their sums fill 3/4 of the registers
BLOCK_TILE = Tile(MAX_LANES)
WEIGHT_TILE = Tile(2, LANES)
SUM_TILE = Tile(PAIRS_PER_GROUP, 2, 2, LANES)
INPUT_TILE = Tile(PAIRS_PER_GROUP, 2, 1, 1)


def _list_frequency_pairs() -> np.ndarray:
    """Return the flat index of each frequency and of its negative, where a real filter is conjugate; `(514, 2)`."""
    indices = np.arange(SIDE * SIDE)
    negated_indices = -(indices // SIDE) % SIDE * SIDE + -indices % SIDE
    return np.column_stack([indices, negated_indices])[indices <= negated_indices]


FREQUENCIES = _list_frequency_pairs()


class LevelTile(NamedTuple):
    """One tile of a level, with that level's arguments of `correlate_filters`."""

    cells: np.ndarray
    bounds: np.ndarray
    out: np.ndarray
    top: int
    left: int


def compute_tile_steps(filter_shapes: np.ndarray) -> tuple[int, int]:
    """Return the number of rows and columns of window positions for which a tile contains every filter."""
    rows, cols = (SIDE + 1 - filter_shapes.max(axis=0)).tolist()
    return rows, cols


def estimate_cost(filter_shapes: np.ndarray, depth: int, response_shapes: Sequence[Sequence[int]]) -> float:
    """Estimate the time to compute responses of these `(rows, cols)`, in multiply-adds."""
    if filter_shapes.max() > MAX_FILTER_SIDE:
        return np.inf
    row_step, col_step = compute_tile_steps(filter_shapes)
    filter_count = round_up(len(filter_shapes))
    tile_count = sum(-(-rows // row_step) * -(-cols // col_step) for rows, cols in response_shapes)
    tile_cost = 4 * len(FREQUENCIES) * depth * filter_count + TRANSFORM_COST * (depth + filter_count)
    return round_up(tile_count, 2 * PAIRS_PER_GROUP) * tile_cost


class FilterSpectra:
    """The Fourier transforms of one filter for each template."""

    def __init__(self, filters: PackedFilters) -> None:
        filter_count, self.depth = len(filters.layout), filters.cells.shape[1]
        self.steps = compute_tile_steps(filters.layout[:, 2:])
        empty_filter = np.empty((0, 0, self.depth), np.float32)
        block_count = round_up(filter_count) // MAX_LANES
        self._weights = allocate_aligned((block_count, len(FREQUENCIES), self.depth, 2, MAX_LANES))
        spectra = allocate_aligned((len(FREQUENCIES), 1, 2, MAX_LANES, 2, self.depth))
        for block, weights in enumerate(self._weights):
            for lane, template in enumerate(range(block * MAX_LANES, (block + 1) * MAX_LANES)):
                cells = get_filter_stack(filters, template)[0] if template < filter_count else empty_filter
                _transform_tiles(cells, empty_filter, (0, 0, 0, 0), spectra, (0, lane), _allocate_plane())
            np.multiply(spectra[:, 0, 0].transpose(0, 3, 2, 1), 1 / SIDE**2, out=weights)

    def correlate_levels(self, levels: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> None:
        """Do what `correlate_filters` does, for the `cells`, `bounds` and `out` of several levels."""
        tiles = [
            LevelTile(cells, bounds, out, top, left)
            for cells, bounds, out in levels
            for top in range(0, out.shape[1], self.steps[0])
            for left in range(0, out.shape[2], self.steps[1])
        ]
        pairs = list(zip(tiles[::2], tiles[1::2] + tiles[-1:], strict=False))  # an odd tile is paired with itself
        batch_count = -(-len(pairs) // MAX_PAIRS_PER_BATCH)
        batch_size = round_up(-(-len(pairs) // batch_count), PAIRS_PER_GROUP)
        for start in range(0, len(pairs), batch_size):
            self._correlate_batch(pairs[start : start + batch_size])

    def _correlate_batch(self, pairs: list[tuple[LevelTile, LevelTile]]) -> None:
        group_count = -(-len(pairs) // PAIRS_PER_GROUP)
        spectra = allocate_aligned((len(FREQUENCIES), group_count, 2, PAIRS_PER_GROUP, 2, self.depth))
        spectra[:, -1, :, len(pairs) - (group_count - 1) * PAIRS_PER_GROUP :] = 0

        def transform_pair(index: int) -> None:
            first, second = pairs[index]
            origins, slot = (first.top, first.left, second.top, second.left), divmod(index, PAIRS_PER_GROUP)
            _transform_tiles(first.cells, second.cells, origins, spectra, slot, _allocate_plane())

        def correlate_block(block: int) -> None:
            products = allocate_aligned((group_count, len(FREQUENCIES), 2, PAIRS_PER_GROUP, 2, MAX_LANES))
            plane, templates = _allocate_plane(), slice(block * MAX_LANES, (block + 1) * MAX_LANES)
            multiply_spectra(spectra, self._weights[block], products)
            for index, pair in enumerate(pairs):
                _invert_products(products[index // PAIRS_PER_GROUP], index % PAIRS_PER_GROUP, plane)
                for part, (_, bounds, out, top, left) in enumerate(pair):
                    _copy_responses(plane, part, (top, left, *self.steps), bounds[templates], out[templates])

        map_all(transform_pair, range(len(pairs)))
        map_all(correlate_block, range(len(self._weights)))


def _allocate_plane() -> np.ndarray:
    """Allocate the work buffer of one transform: `(positions, real and imaginary parts, lanes)`."""
    return allocate_aligned((SIDE * PITCH, 2, MAX_LANES))


@inline_kernel
def _transform_line(plane: np.ndarray, first: int, stride: int, sign: float) -> None:
    """Run a radix-2 decimation-in-time FFT on one line of `plane`, whose input is in bit-reversed order."""
    for stage in range(SIDE_BITS):
        half = 1 << stage
        for offset in range(half):
            twiddle_index = offset << (SIDE_BITS - 1 - stage)
            cosine = full(BLOCK_TILE, COSINES[twiddle_index])
            sine = full(BLOCK_TILE, sign * SINES[twiddle_index])
            for start in range(offset, SIDE, 2 * half):
                low, high = first + start * stride, first + (start + half) * stride
                real = load(BLOCK_TILE, plane, (high, 0, 0), ())
                imaginary = load(BLOCK_TILE, plane, (high, 1, 0), ())
                for part, odd in enumerate((real * cosine - imaginary * sine, fma(real, sine, imaginary * cosine))):
                    even = load(BLOCK_TILE, plane, (low, part, 0), ())
                    store(plane, (low, part, 0), (), even + odd)
                    store(plane, (high, part, 0), (), even - odd)


@kernel
def _transform_plane(plane: np.ndarray, sign: float) -> None:
    for line in range(SIDE):
        _transform_line(plane, line * PITCH, 1, sign)
    for line in range(SIDE):
        _transform_line(plane, line, PITCH, sign)


@inline_kernel
def _reverse_bits(index: int) -> int:
    """Return the position in a plane of a tile's flat `index`, with its row and its column bit-reversed."""
    return BIT_REVERSAL[index >> SIDE_BITS] * PITCH + BIT_REVERSAL[index & (SIDE - 1)]


@kernel
def _transform_tiles(
    real: np.ndarray,
    imaginary: np.ndarray,
    origins: tuple[int, int, int, int],
    spectra: np.ndarray,
    slot: tuple[int, int],
    plane: np.ndarray,
) -> None:
    """Transform a pair of tiles into one `slot` of `spectra`, `(frequencies, groups, signs, pairs, parts, depth)`."""
    for channel in range(0, real.shape[2], MAX_LANES):
        for part, cells in enumerate((real, imaginary)):
            for index in range(SIDE * SIDE):
                row, col = origins[2 * part] + (index >> SIDE_BITS), origins[2 * part + 1] + (index & (SIDE - 1))
                is_inside = row < cells.shape[0] and col < cells.shape[1]
                values = load(BLOCK_TILE, cells, (row, col, channel), ()) if is_inside else full(BLOCK_TILE, 0)
                store(plane, (_reverse_bits(index), part, 0), (), values)
        _transform_plane(plane, 1.0)
        for frequency in range(len(FREQUENCIES)):
            for sign in range(2):
                index = FREQUENCIES[frequency, sign]
                for part in range(2):
                    values = load(BLOCK_TILE, plane, (index + (index >> SIDE_BITS), part, 0), ())
                    store(spectra, (frequency, slot[0], sign, slot[1], part, channel), (), values)


@kernel
def multiply_spectra(spectra: np.ndarray, weights: np.ndarray, products: np.ndarray) -> None:
    """Sum tile × conjugate(filter) over the channels. The four real products are accumulated separately."""
    depth = spectra.shape[5]
    for frequency in range(len(spectra)):
        for group in range(spectra.shape[1]):
            for sign in range(2):
                for lane in range(0, MAX_LANES, LANES):
                    sums = full(SUM_TILE, 0)
                    for channel in range(depth):
                        factors = load(WEIGHT_TILE, weights, (frequency, channel, 0, lane), (MAX_LANES,))
                        index = frequency, group, sign, 0, 0, channel
                        sums = fma(load(INPUT_TILE, spectra, index, (2 * depth, depth, 0)), factors, sums)
                    for pair, pair_sums in enumerate(unstack(sums)):
                        real_real, real_imag = unstack(unstack(pair_sums)[0])
                        imag_real, imag_imag = unstack(unstack(pair_sums)[1])
                        factor = 1 - 2 * sign
                        real, imaginary = fma(imag_imag, factor, real_real), fma(real_imag, -factor, imag_real)
                        store(products, (group, frequency, sign, pair, 0, lane), (), real)
                        store(products, (group, frequency, sign, pair, 1, lane), (), imaginary)


@kernel
def _invert_products(products: np.ndarray, pair: int, plane: np.ndarray) -> None:
    """Fill `plane` with the inverse transform of one pair's products."""
    for frequency in range(len(FREQUENCIES)):
        for sign in range(2):
            for part in range(2):
                values = load(BLOCK_TILE, products, (frequency, sign, pair, part, 0), ())
                store(plane, (_reverse_bits(FREQUENCIES[frequency, sign]), part, 0), (), values)
    _transform_plane(plane, -1.0)


@kernel
def _copy_responses(
    plane: np.ndarray, part: int, tile: tuple[int, int, int, int], bounds: np.ndarray, out: np.ndarray
) -> None:
    """Copy the responses of one `tile`, given as top, left, rows and columns, to each template's output."""
    top, left, rows, cols = tile
    for row in range(top, top + rows):
        for lane in range(len(bounds)):
            if bounds[lane, 0] <= row < bounds[lane, 1]:
                for col in range(max(left, bounds[lane, 2]), min(left + cols, bounds[lane, 3])):
                    out[lane, row, np.uint64(col)] = plane[np.uint64((row - top) * PITCH + col - left), part, lane]
