"""Histograms of Sparse Codes (Ren and Ramanan, CVPR 2013)."""

import os
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from hscdet.core.paths import PathLike
from hscdet.core.validation import check_range
from hscdet.features.base import Feature, Mirror, convert_to_grey
from hscdet.features.dictionary import load_dictionary, normalize_patch_atoms
from hscdet.features.grid import Grid
from hscdet.features.voting import VECTOR, GridGeometry, accumulate_votes, allocate_histograms
from hscdet.runtime import simd
from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.simd import LANES, Vector, fma, full, lane_sum, load, sqrt, store_first
from hscdet.sparse.patches import PatchCoder, PixelCodes
from hscdet.storage.schema import Record


class HSC(Feature):
    """Sparse codes of the grey patch around every pixel, pooled into cells by bilinear voting.

    A cell has `3 * n_atoms` channels: the sums of |x| for all atoms, then of max(x, 0), then of max(-x, 0). It is
    divided by its L2 norm and raised to `power`. The feature has a mirror if the dictionary is closed under flips.

    Args:
        dictionary: A shipped name, a dictionary file, or an array `(n_atoms, patch_size ** 2)` with an odd patch size.
        n_nonzero: The number of atoms in each pixel's code, from 1 to 32.
        cell_size: The side of a cell in pixels, from 2 to 64.
        power: The exponent of the power transform, from 0.01 to 2.
        softening: Added to the norm, in grey levels per pixel, so that noise in flat areas is not amplified. The
            paper has no such term.

    Raises:
        InputError: The dictionary cannot be read or has the wrong shape, or an argument is out of range.

    Example:
        >>> HSC("patches-5x5")(np.zeros((48, 64), np.uint8)).shape
        (6, 8, 300)
    """

    uses_colour = False

    def __init__(
        self,
        dictionary: PathLike | ArrayLike = "patches-5x5",
        *,
        n_nonzero: int = 1,
        cell_size: int = 8,
        power: float = 0.25,
        softening: float = 0.2,
    ) -> None:
        super().__init__(cell_size)
        check_range(n_nonzero, "n_nonzero", 1, 32)
        check_range(power, "power", 0.01, 2)
        check_range(softening, "softening", 1e-6, 1000)
        atoms = load_dictionary(dictionary) if isinstance(dictionary, str | os.PathLike) else dictionary
        self.atoms = normalize_patch_atoms(atoms)
        self.n_nonzero = int(n_nonzero)
        self.power = float(power)
        self.softening = float(softening)
        self.coder = PatchCoder(self.atoms, self.n_nonzero)
        self.channels = 3 * len(self.atoms)
        if self.coder.family_size > 1:
            self.mirror = Mirror.from_permutation(np.arange(self.channels) ^ 1)

    def encode(self, image: np.ndarray) -> PixelCodes:
        return self.coder(convert_to_grey(image))

    def pool(self, codes: PixelCodes, grid: Grid, out: np.ndarray) -> None:
        histograms = allocate_histograms(grid, 2 * self.coder.negative_offset)
        norm_offset = self.softening * grid.cell_height * grid.cell_width
        _build_pooling_kernel(self.power)(codes[:], grid[:4], histograms, norm_offset, out)

    def get_settings(self) -> Record:
        return {
            "dictionary": self.atoms,
            "n_nonzero": self.n_nonzero,
            "cell_size": self.cell_size,
            "power": self.power,
            "softening": self.softening,
        }


@cache
def _build_pooling_kernel(exponent: float) -> Callable[..., None]:
    @inline_kernel
    def apply_power(values: Vector) -> Vector:
        if exponent == 0.25:
            return sqrt(sqrt(values))
        if exponent == 0.5:
            return sqrt(values)
        return simd.power(values, exponent)

    @kernel
    def pool_codes(
        codes: tuple[np.ndarray, np.ndarray, int],
        geometry: GridGeometry,
        histograms: np.ndarray,
        norm_offset: float,
        out: np.ndarray,
    ) -> None:
        accumulate_votes(codes, geometry, histograms)
        n_atoms, negative_offset = out.shape[2] // 3, histograms.shape[2] // 2
        for row in range(out.shape[0]):
            for col in range(out.shape[1]):
                histogram, energy = histograms[row + 1, col + 1], full(VECTOR, 0)
                for i in range(0, n_atoms, LANES):
                    positive = load(VECTOR, histogram, (i,), ())
                    negative = load(VECTOR, histogram, (negative_offset + i,), ())
                    energy = fma(positive, positive, fma(negative, negative, energy))
                    energy = fma(positive + negative, positive + negative, energy)
                scale = 1 / (np.sqrt(lane_sum(energy)) + norm_offset)
                for i in range(0, n_atoms, LANES):
                    positive = load(VECTOR, histogram, (i,), ()) * scale
                    negative = load(VECTOR, histogram, (negative_offset + i,), ()) * scale
                    store_first(out, (row, col, i), n_atoms - i, apply_power(positive + negative))
                    store_first(out, (row, col, n_atoms + i), n_atoms - i, apply_power(positive))
                    store_first(out, (row, col, 2 * n_atoms + i), n_atoms - i, apply_power(negative))

    return pool_codes
