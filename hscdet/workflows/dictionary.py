"""`hscdet.dictionary`: learning a dictionary of patches or SIFT descriptors from images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hscdet.core.errors import wrap_resource_errors
from hscdet.core.images import reduce_image
from hscdet.core.paths import PathLike
from hscdet.features.dense_sift import dense_sift
from hscdet.features.dictionary import (
    DICTIONARY_FORMAT,
    MAX_PATCH_ATOMS,
    MAX_PATCH_SIZE,
    compress_patch_norms,
    normalize_patch_atoms,
    sample_patches,
)
from hscdet.media.images import read_image
from hscdet.media.inputs import find_images
from hscdet.runtime.parallel import map_ordered
from hscdet.runtime.progress import track_progress
from hscdet.runtime.thread_limits import limit_opencv_threads
from hscdet.sparse.codebooks import CodebookSettings, learn_codebook
from hscdet.sparse.flips import Flips
from hscdet.storage.outputs import plan_output_file
from hscdet.storage.settings import Overrides, load_settings

SIFT_LONGEST_SIDE = 400  # pixels; a larger image is reduced before SIFT is sampled from it

# The learning methods that use each key.
METHODS_BY_KEY = {
    "sparsity": ("ksvd",),
    "flips": ("ksvd",),
    "alpha": ("online",),
    "positive": ("online",),
    "iterations": ("ksvd", "online", "kmeans", "nmf"),
}


class DictionaryConfig(CodebookSettings):
    seed: int = Field(default=0, ge=0, lt=2**32)
    descriptor: Literal["patches", "sift"] = "patches"
    patch_size: int = Field(default=5, ge=3, le=MAX_PATCH_SIZE)
    flips: Flips = "both"
    images: int = Field(default=400, ge=1)

    @model_validator(mode="after")
    def _check_patch_settings(self) -> Self:
        if self.patch_size % 2 == 0:
            raise ValueError(f"patch_size must be odd, not {self.patch_size}")
        if self.descriptor == "patches" and self.atoms > MAX_PATCH_ATOMS:
            raise ValueError(f"a dictionary of patches can have at most {MAX_PATCH_ATOMS} atoms, not {self.atoms}")
        return self

    def get_unused_keys(self) -> dict[str, str]:
        unused_keys = {
            key: f"method = {self.method!r} does not use it"
            for key, methods in METHODS_BY_KEY.items()
            if self.method not in methods
        }
        if self.descriptor == "sift":
            unused_keys |= dict.fromkeys(("patch_size", "flips"), "descriptor = 'sift' does not use it")
        return unused_keys


def dictionary(
    images: PathLike,
    out: PathLike | None = None,
    *,
    config: PathLike | Mapping[str, Any] = "patches-5x5",
    overrides: Overrides = None,
    overwrite: bool = False,
) -> np.ndarray:
    """Learn a dictionary of grey patches, or of dense SIFT descriptors.

    Args:
        images: An image, or a directory that is searched recursively.
        out: The `.npz` file to write, if any.
        config: A shipped name ("patches-5x5" or "sift-1024"), a TOML file or a mapping.
        overrides: Config values to replace, as a mapping or as "key=value" strings.
        overwrite: Whether `out` may replace a file that hscdet wrote.

    Returns:
        The atoms, float32: `(atoms, patch_size ** 2)` for patches, and `(atoms, 128)` for SIFT.

    Raises:
        InputError: The config is invalid, `out` cannot be replaced, an image is unreadable, or the images give fewer
            signals than atoms.

    Example:
        >>> atoms = hscdet.dictionary("images", "atoms.npz", overrides={"patch_size": 7})
        >>> feature = hscdet.features.HSC("atoms.npz")
    """
    settings = load_settings(DictionaryConfig, config, overrides)
    image_paths = find_images(images)
    with plan_output_file(out, inputs=[config, *image_paths], overwrite=overwrite), limit_opencv_threads():
        signals = _sample_signals(image_paths, settings)
        if settings.descriptor == "sift":
            atoms = learn_codebook(signals, settings, settings.seed)
        else:
            atoms = normalize_patch_atoms(
                learn_codebook(compress_patch_norms(signals), settings, settings.seed, settings.flips)
            )
        if out is not None:
            DICTIONARY_FORMAT.save(out, {"atoms": atoms, "config": settings.to_dict()})
    return atoms


def _sample_signals(image_paths: list[Path], settings: DictionaryConfig) -> np.ndarray:
    """Return about `settings.samples` patches or SIFT descriptors as rows, from `settings.images` random images."""
    rng = np.random.default_rng(settings.seed)
    sampled_paths = [image_paths[index] for index in np.sort(rng.permutation(len(image_paths))[: settings.images])]
    signals_per_image = -(-settings.samples // len(sampled_paths))

    def sample_image(task: tuple[Path, np.random.Generator]) -> np.ndarray:
        path, image_rng = task
        with wrap_resource_errors(path):
            image = read_image(path)
            if settings.descriptor == "sift":
                return dense_sift(reduce_image(image, SIFT_LONGEST_SIDE)).sample_descriptors(
                    signals_per_image, image_rng
                )
            return sample_patches(image, settings.patch_size, signals_per_image, image_rng)

    signal_batches = map_ordered(sample_image, zip(sampled_paths, rng.spawn(len(sampled_paths)), strict=True))
    return np.concatenate(list(track_progress(signal_batches, "Sampling", len(sampled_paths))))
