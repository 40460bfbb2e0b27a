"""Sparse codes of the patch around every pixel of a grey image.

At sparsity 1, OMP is the arg-max of the correlations, which is computed for a tile of pixels and atoms at a time.
If the dictionary is closed under flips, a patch is first split into its even and odd parts, and a whole family of
atoms then shares one set of multiplications.
"""

import itertools
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.memory import allocate_aligned, round_up
from hscdet.runtime.simd import (
    LANES,
    REGISTERS,
    Tile,
    Vector,
    absolute,
    fma,
    full,
    load,
    maximum,
    store,
    unstack,
    where_greater,
)
from hscdet.sparse.flips import build_flip_permutations, infer_family_size
from hscdet.sparse.pursuit import PursuitCoder

PIXELS_PER_TILE = 2 * LANES
PIXEL_TILE = Tile(PIXELS_PER_TILE)
MIN_CORRELATION = 0.01  # grey levels; a weaker correlation is rounding error on a flat patch
PATCHES_PER_BAND = 1 << 16


class PixelCodes(NamedTuple):
    """Each pixel's histogram votes. Both arrays are `(votes per pixel, height, padded width)`."""

    bins: np.ndarray  # uint16
    weights: np.ndarray  # float32, non-negative
    width: int  # of the image


class FoldedDictionary(NamedTuple):
    """The base atom of each family, split into parts that are even or odd under each flip.

    Pixels that the flips exchange form an orbit. The Hadamard transform of an orbit gives one value, a tap, to each
    part, unless the orbit lies on an axis under which that part is odd.
    """

    orbit_pixels: np.ndarray  # (n_orbits * family_size, 2): y and x in the patch
    tap_offsets: np.ndarray  # (n_orbits * family_size,): in the tap buffer; past the last tap for an unused value
    part_offsets: tuple[int, ...]  # the first tap of each part, and then the number of taps
    weights: np.ndarray  # (n_tiles, n_taps * families per tile)


@lru_cache(256)
def build_tie_breakers(width: int, padded_width: int) -> np.ndarray:
    """Return +1 or -1 for each column: alternating, and opposite in mirrored columns.

    A left-right symmetric patch fits a bin and its mirror bin equally. Choosing by these signs divides such votes
    between the two, and keeps the codes of a flipped image equal to the flipped codes.
    """
    signs = np.ones(padded_width, np.float32)
    signs[1 : width // 2 : 2] = -1
    signs[width - width // 2 : width] = -signs[: width // 2][::-1]
    return signs


class PatchCoder:
    """Codes images on zero-mean unit `atoms`, `(n_atoms, patch_size ** 2)` with an odd `patch_size`.

    A positive coefficient of atom `i` votes for bin `i`, and a negative one for bin `negative_offset + i`.
    """

    def __init__(self, atoms: np.ndarray, n_nonzero: int = 1) -> None:
        self.atoms, self.n_nonzero = atoms, n_nonzero
        self.patch_size = round(atoms.shape[1] ** 0.5)
        self.negative_offset = round_up(len(atoms))
        self.family_size = infer_family_size(atoms)
        self._folded = _fold_dictionary(atoms, self.family_size)

    def __call__(self, grey: np.ndarray) -> PixelCodes:
        """Code an 8-bit grey image. Patches that cross its border replicate the border pixels."""
        height, width = grey.shape
        radius, padded_width = self.patch_size // 2, round_up(width, PIXELS_PER_TILE)
        padded = cv2.copyMakeBorder(grey, radius, radius, radius, radius + padded_width - width, cv2.BORDER_REPLICATE)
        shape = min(self.n_nonzero, *self.atoms.shape), height, padded_width
        codes = PixelCodes(np.empty(shape, np.uint16), np.empty(shape, np.float32), width)
        if self.n_nonzero == 1:
            orbit_pixels, tap_offsets, part_offsets, weights = self._folded
            tables = orbit_pixels, tap_offsets, weights, build_tie_breakers(width, padded_width)
            taps = allocate_aligned(((self.patch_size**2 + 1) * PIXELS_PER_TILE,))
            _build_argmax_kernel(part_offsets)(padded, tables, taps, self.negative_offset, codes[:2])
        else:
            self._encode_by_pursuit(padded, codes)
        return codes

    @cached_property
    def _pursuit_coder(self) -> PursuitCoder:
        return PursuitCoder(self.atoms, self.n_nonzero)

    def _encode_by_pursuit(self, padded: np.ndarray, out: PixelCodes) -> None:
        patches = np.lib.stride_tricks.sliding_window_view(padded, (self.patch_size, self.patch_size))
        height, padded_width = patches.shape[:2]
        out.bins[:], out.weights[:] = 0, 0
        band_height = max(PATCHES_PER_BAND // padded_width, 1)
        for top in range(0, height, band_height):
            signals = patches[top : top + band_height].astype(np.float32).reshape(-1, self.patch_size**2)
            signals -= signals.mean(axis=1, keepdims=True)
            band_codes = self._pursuit_coder.encode_signals(signals)
            signal_indices = band_codes.compute_signal_indices()
            first_entries = band_codes.counts.cumsum() - band_codes.counts
            vote_indices = np.arange(len(signal_indices)) - first_entries[signal_indices]
            ys, xs = np.divmod(signal_indices + top * padded_width, padded_width)
            out.bins[vote_indices, ys, xs] = band_codes.atoms + self.negative_offset * (band_codes.values < 0)
            out.weights[vote_indices, ys, xs] = np.abs(band_codes.values)


def _count_families_per_tile(family_size: int) -> int:
    """Half of the registers hold accumulators; the rest hold operands and the running arg-max."""
    return REGISTERS // 2 // (PIXELS_PER_TILE // LANES) // family_size


def _fold_dictionary(atoms: np.ndarray, family_size: int) -> FoldedDictionary:
    n_features = atoms.shape[1]
    permutations = build_flip_permutations(n_features, family_size)
    orbits = permutations[:, permutations.min(axis=0) == permutations[0]].T
    hadamard = np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]])[:family_size, :family_size]
    tap_filters = np.einsum("pm,omf->pof", hadamard, np.eye(n_features)[orbits])  # (part, orbit, feature)
    is_tap = tap_filters.any(axis=2)
    tap_indices = np.where(is_tap, is_tap.cumsum().reshape(is_tap.shape) - 1, n_features).T
    basis = tap_filters[is_tap]
    weights = np.einsum("af,tf->at", atoms[::family_size], basis) / (basis**2).sum(axis=1)
    families_per_tile = _count_families_per_tile(family_size)
    weights = np.pad(weights, ((0, -len(weights) % families_per_tile), (0, 0)))
    tiled_weights = weights.reshape(-1, families_per_tile, n_features).transpose(0, 2, 1)
    return FoldedDictionary(
        orbit_pixels=np.stack(np.divmod(orbits, round(n_features**0.5)), axis=2).reshape(-1, 2).copy(),
        tap_offsets=tap_indices.ravel() * PIXELS_PER_TILE,
        part_offsets=(0, *is_tap.sum(axis=1).cumsum().tolist()),
        weights=np.ascontiguousarray(tiled_weights, np.float32).reshape(len(tiled_weights), -1),
    )


@inline_kernel
def _update_best_pair(best: Vector, even: Vector, odd: Vector, atom: int) -> Vector:
    """Update `best`, a tuple `(magnitude, even, odd, atom)`, with the mirror pair `atom` and `atom + 1`.

    Their correlations are even + odd and even - odd, so the larger magnitude is |even| + |odd|.
    """
    magnitude = absolute(even) + absolute(odd)
    return (
        maximum(magnitude, best[0]),
        where_greater(magnitude, best[0], even, best[1]),
        where_greater(magnitude, best[0], odd, best[2]),
        where_greater(magnitude, best[0], atom, best[3]),
    )


def _build_part_correlator(start: int, stop: int, families_per_tile: int) -> Callable[..., Vector]:
    """Build the kernel for the part with taps `start:stop`. As constants, the bounds let the loop be unrolled."""
    sum_tile, weight_tile = Tile(families_per_tile, PIXELS_PER_TILE), Tile(families_per_tile, 1)

    @inline_kernel
    def correlate_part(taps: np.ndarray, weights: np.ndarray) -> Vector:
        total = full(sum_tile, 0)
        for tap in range(start, stop):
            tap_weights = load(weight_tile, weights, (tap * families_per_tile,), (1,))
            total = fma(tap_weights, load(PIXEL_TILE, taps, (tap * PIXELS_PER_TILE,), ()), total)
        return unstack(total)

    return correlate_part


@cache
def _build_argmax_kernel(part_offsets: tuple[int, ...]) -> Callable[..., None]:
    """Build the sparsity-1 coder for one patch size and family size."""
    family_size, n_orbits = len(part_offsets) - 1, part_offsets[1]
    families_per_tile = _count_families_per_tile(family_size)
    tap_ranges = itertools.pairwise(part_offsets + part_offsets[-1:] * (4 - family_size))  # absent parts are empty
    correlate_even_even, correlate_odd_even, correlate_even_odd, correlate_odd_odd = (
        _build_part_correlator(start, stop, families_per_tile) for start, stop in tap_ranges
    )

    @inline_kernel
    def compute_taps(
        pixels: np.ndarray, origin: int, pixel_offsets: np.ndarray, tap_offsets: np.ndarray, taps: np.ndarray
    ) -> None:
        """Write the Hadamard transform of each orbit to `taps`, for a tile of patches that starts at `origin`."""
        for i in range(0, n_orbits * family_size, family_size):
            even = load(PIXEL_TILE, pixels, (origin + pixel_offsets[i],), ())
            if family_size > 1:
                right = load(PIXEL_TILE, pixels, (origin + pixel_offsets[i + 1],), ())
                even, odd = even + right, even - right
                if family_size > 2:
                    lower_left = load(PIXEL_TILE, pixels, (origin + pixel_offsets[i + 2],), ())
                    lower_right = load(PIXEL_TILE, pixels, (origin + pixel_offsets[i + 3],), ())
                    lower_even, lower_odd = lower_left + lower_right, lower_left - lower_right
                    store(taps, (tap_offsets[i + 2],), (), even - lower_even)
                    store(taps, (tap_offsets[i + 3],), (), odd - lower_odd)
                    even, odd = even + lower_even, odd + lower_odd
                store(taps, (tap_offsets[i + 1],), (), odd)
            store(taps, (tap_offsets[i],), (), even)

    @kernel
    def find_best_atoms(
        padded: np.ndarray,
        tables: tuple[np.ndarray, ...],
        taps: np.ndarray,
        negative_offset: int,
        out: tuple[np.ndarray, ...],
    ) -> None:
        orbit_pixels, tap_offsets, weights, tie_breakers = tables
        bins, magnitudes = out
        stride, pixels = padded.shape[1], padded.reshape(-1)
        pixel_offsets = np.empty(len(orbit_pixels), np.int64)
        zero = full(PIXEL_TILE, 0)
        for i in range(len(orbit_pixels)):
            pixel_offsets[i] = orbit_pixels[i, 0] * stride + orbit_pixels[i, 1]
        for y in range(bins.shape[1]):
            for x in range(0, bins.shape[2], PIXELS_PER_TILE):
                compute_taps(pixels, y * stride + x, pixel_offsets, tap_offsets, taps)
                best = zero, zero, zero, zero
                for tile in range(len(weights)):
                    tile_weights = weights[tile]
                    even_even = correlate_even_even(taps, tile_weights)
                    odd_even = correlate_odd_even(taps, tile_weights)
                    even_odd = correlate_even_odd(taps, tile_weights)
                    odd_odd = correlate_odd_odd(taps, tile_weights)
                    for k in range(families_per_tile):
                        atom = (tile * families_per_tile + k) * family_size
                        if family_size == 4:
                            best = _update_best_pair(best, even_even[k] + even_odd[k], odd_even[k] + odd_odd[k], atom)
                            best = _update_best_pair(
                                best, even_even[k] - even_odd[k], odd_even[k] - odd_odd[k], atom + 2
                            )
                        else:
                            best = _update_best_pair(best, even_even[k], odd_even[k], atom)
                magnitude, even, odd, best_atom = best
                correlation = even
                if family_size > 1:  # where `selector` is positive, the first atom of the mirror pair is the better
                    tie_breaker = load(PIXEL_TILE, tie_breakers, (x,), ())
                    selector = where_greater(absolute(even * odd), 0, even * odd, tie_breaker)
                    best_atom = where_greater(selector, 0, best_atom, best_atom + 1)
                    correlation = where_greater(selector, 0, even + odd, even - odd)
                store(bins, (0, y, x), (), where_greater(0, correlation, best_atom + negative_offset, best_atom))
                store(magnitudes, (0, y, x), (), where_greater(magnitude, MIN_CORRELATION, magnitude, 0))

    return find_best_atoms
