"""Dictionary files, and the sampling and validation of patches for HSC."""

import math
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from hscdet.core.errors import InputError
from hscdet.core.paths import PathLike
from hscdet.core.validation import validate_array
from hscdet.features.base import convert_to_grey
from hscdet.features.pyramid import halve_image
from hscdet.sparse.flips import build_flip_permutations, expand_families, infer_family_size
from hscdet.storage import files
from hscdet.storage.archive import ArchiveFormat
from hscdet.storage.schema import Record

KIND = "dictionary"
MAX_PATCH_ATOMS = 4096
MAX_PATCH_SIZE = 15
MIN_CONTRAST = 4.0  # a patch's standard deviation in grey levels; flatter patches are mostly compression noise


class DictionaryRecord(TypedDict):
    atoms: np.ndarray  # (n_atoms, n_features)
    config: NotRequired[Record]  # how the atoms were learned; informative only


DICTIONARY_FORMAT = ArchiveFormat(KIND, DictionaryRecord)


def list_shipped_dictionaries() -> dict[str, Path]:
    """Return the paths of the dictionaries that come with the package, by name."""
    return files.list_shipped_files("weights/dictionaries", ".npz")


def load_dictionary(name: PathLike) -> np.ndarray:
    """Return the float32 atoms, `(n_atoms, n_features)`, of a shipped dictionary or a dictionary file."""
    return DICTIONARY_FORMAT.load(files.resolve_name(name, KIND, list_shipped_dictionaries()), _validate_stored_atoms)


def _validate_stored_atoms(record: DictionaryRecord) -> np.ndarray:
    atoms = validate_array(record["atoms"], "atoms", (None, None))
    if not atoms.size:
        raise InputError(f"atoms is empty: it has shape {atoms.shape}")
    return atoms


def normalize_patch_atoms(atoms: ArrayLike) -> np.ndarray:
    """Validate `atoms` for HSC, and return them with zero mean and unit norm. Such atoms are returned unchanged."""
    array = validate_array(atoms, "the dictionary", (None, None))
    n_atoms, n_features = array.shape
    patch_size = math.isqrt(n_features)
    is_odd_square = patch_size**2 == n_features and patch_size % 2 == 1
    if not (is_odd_square and 3 <= patch_size <= MAX_PATCH_SIZE and 0 < n_atoms <= MAX_PATCH_ATOMS):
        raise InputError(
            f"HSC needs 1 to {MAX_PATCH_ATOMS} atoms that are square patches with an odd side "
            f"from 3 to {MAX_PATCH_SIZE}, not an array of shape {array.shape}"
        )
    if np.allclose(array.sum(axis=1), 0, atol=1e-5) and np.allclose((array**2).sum(axis=1), 1, atol=1e-5):
        return array
    family_size = infer_family_size(array)  # only base atoms are normalised, so that the flips stay exact
    base_atoms = array[::family_size].astype(np.float64)
    base_atoms -= base_atoms.mean(axis=1, keepdims=True)
    base_atoms /= np.maximum(np.linalg.norm(base_atoms, axis=1, keepdims=True), 1e-6)
    return expand_families(base_atoms.astype(np.float32), build_flip_permutations(n_features, family_size))


def sample_patches(image: np.ndarray, patch_size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `count` random grey patches of at least `MIN_CONTRAST`, as zero-mean rows.

    They come from the image at half size, whose statistics are closer to those of a pyramid's levels.
    """
    image = halve_image(image)
    if min(image.shape[:2]) < patch_size:
        return np.empty((0, patch_size**2), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(convert_to_grey(image), (patch_size, patch_size))
    rows, cols = (rng.integers(length, size=count) for length in windows.shape[:2])
    patches = windows[rows, cols].reshape(count, -1).astype(np.float32)
    patches -= patches.mean(axis=1, keepdims=True)
    return patches[patches.std(axis=1) >= MIN_CONTRAST]


def compress_patch_norms(patches: np.ndarray) -> np.ndarray:
    """Scale each patch to the square root of its norm, with a mean norm of 1.

    Without this, the few strongest edges would determine every atom.
    """
    root_norms = np.sqrt(np.linalg.norm(patches, axis=1, keepdims=True))
    return patches / (root_norms * root_norms.mean()) if len(patches) else patches
