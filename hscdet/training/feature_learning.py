"""Building the feature that a config describes."""

from collections.abc import Sequence

import numpy as np

from hscdet.core.errors import InputError
from hscdet.datasets.dataset import Sample
from hscdet.features.base import Feature
from hscdet.features.colour import Colour
from hscdet.features.concatenation import Concatenation
from hscdet.features.dictionary import compress_patch_norms, sample_patches
from hscdet.features.hog import HOG
from hscdet.features.hsc import HSC
from hscdet.runtime.parallel import map_ordered
from hscdet.sparse.ksvd import ksvd
from hscdet.training.config import HSCSettings, TrainingConfig

PATCH_COUNT = 100_000
KSVD_ITERATIONS = 30
MAX_SAMPLED_IMAGES = 100  # for patches, and for cells


def learn_feature(
    config: TrainingConfig, cell_size: int, samples: Sequence[Sample], rng: np.random.Generator
) -> Feature:
    """Build `config.features`. Dictionaries are learned from `samples`, unless `hsc.dictionary` names them."""
    features: list[Feature] = []
    hsc = config.hsc
    for kind in config.features:
        if kind == "hsc":
            dictionaries = hsc.dictionary or [_learn_dictionary(samples, side, hsc, rng) for side in hsc.patch_size]
            features += [
                HSC(dictionary, n_nonzero=hsc.sparsity, cell_size=cell_size, power=hsc.power, softening=hsc.softening)
                for dictionary in dictionaries
            ]
        else:
            features.append({"hog": HOG, "colour": Colour}[kind](cell_size=cell_size))
    return Concatenation(features) if len(features) > 1 else features[0]


def draw_samples(samples: Sequence[Sample], rng: np.random.Generator) -> list[tuple[Sample, np.random.Generator]]:
    """Draw at most `MAX_SAMPLED_IMAGES` of `samples`, each with a separate generator."""
    indices = np.sort(rng.permutation(len(samples))[:MAX_SAMPLED_IMAGES])
    return [(samples[index], sample_rng) for index, sample_rng in zip(indices, rng.spawn(len(indices)), strict=True)]


def _learn_dictionary(
    samples: Sequence[Sample], patch_size: int, settings: HSCSettings, rng: np.random.Generator
) -> np.ndarray:
    items = draw_samples(samples, rng)

    def draw_patches(item: tuple[Sample, np.random.Generator]) -> np.ndarray:
        sample, sample_rng = item
        return sample_patches(sample.pixels(), patch_size, PATCH_COUNT // len(items), sample_rng)

    signals = compress_patch_norms(np.concatenate(list(map_ordered(draw_patches, items))))
    if len(signals) < settings.atoms:
        raise InputError(f"the images are too flat or too small to learn hsc.atoms = {settings.atoms} atoms from")
    return ksvd(
        signals,
        settings.atoms,
        n_nonzero=settings.sparsity,
        n_iterations=KSVD_ITERATIONS,
        flips=settings.flips,
        rng=rng,
    )[0]
