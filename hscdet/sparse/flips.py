"""Dictionaries of square patches that are closed under flips.

Atoms are stored in consecutive families: a base atom, its left-right flip, and with "both" the up-down flips of those
two. The left-right flip of atom `i` is therefore atom `i ^ 1`.
"""

import math
from typing import Literal

import numpy as np

from hscdet.core.errors import InputError

Flips = Literal["none", "left-right", "both"]

FAMILY_SIZES: dict[str, int] = {"none": 1, "left-right": 2, "both": 4}


def build_flip_permutations(n_features: int, family_size: int) -> np.ndarray:
    """Return the pixel permutation of each family member, `(family_size, n_features)`. All are involutions."""
    if family_size == 1:
        return np.arange(n_features)[None]
    patch_size = math.isqrt(n_features)
    if patch_size**2 != n_features:
        raise InputError(f"flips need square patches, and {n_features} features are not a square number")
    pixels = np.arange(n_features).reshape(patch_size, patch_size)
    permutations = np.array([pixels, pixels[:, ::-1], pixels[::-1], pixels[::-1, ::-1]])
    return permutations[:family_size].reshape(family_size, n_features)


def expand_families(base_atoms: np.ndarray, permutations: np.ndarray) -> np.ndarray:
    """Return the whole dictionary, given the base atom of each family."""
    return np.ascontiguousarray(base_atoms[:, permutations].reshape(-1, base_atoms.shape[1]))


def infer_family_size(atoms: np.ndarray) -> int:
    """Return the largest family size under which `atoms` is exactly closed."""
    for family_size in (4, 2):
        permutations = build_flip_permutations(atoms.shape[1], family_size)
        if np.array_equal(expand_families(atoms[::family_size], permutations), atoms):
            return family_size
    return 1
