"""What a training starts from: a feature, and a trained head or random weights."""

from collections.abc import Sequence

import numpy as np

from hscdet.core.errors import InputError
from hscdet.detector.loading import load
from hscdet.detector.network.head import Head
from hscdet.detector.network.scanner import NetworkScanner
from hscdet.features.base import Feature
from hscdet.features.concatenation import Concatenation
from hscdet.runtime.progress import log
from hscdet.training.job import TrainingJob
from hscdet.training.network.config import BASE_MODEL, NetworkConfig, NetworkSettings
from hscdet.training.network.crops import CropSampler
from hscdet.training.network.descent import DescentState
from hscdet.training.network.images import ImageWindow
from hscdet.training.network.initialization import adapt_head, build_random_head
from hscdet.training.network.optimizer import fit_whitening, fold_whitening, initialize_moments

WHITENING_MOSAICS = 8
FEATURE_KEYS = "features", "cell_size", "hsc"


def load_source(job: TrainingJob[NetworkConfig]) -> NetworkScanner | None:
    """Return the trained scanner to continue from: `network.init_from`, the shipped base if it fits, or none."""
    config, settings = job.config, job.config.network
    if job.feature and (settings.init_from or any(key.startswith(FEATURE_KEYS) for key in job.overridden_keys)):
        raise InputError(f"the argument `feature` excludes init_from and the settings {', '.join(FEATURE_KEYS)}")
    if settings.init_from:
        scanner = load(settings.init_from).scanner
        if not isinstance(scanner, NetworkScanner):
            raise InputError(f"{settings.init_from}: init_from needs a convolutional head, not a {scanner.kind} model")
        return scanner
    if not settings.pretrained:
        return None
    defaults = NetworkConfig(network=NetworkSettings(**settings.model_dump(exclude={"widths", "blocks"})))
    if job.feature or (config.features, config.hsc, settings) != (defaults.features, defaults.hsc, defaults.network):
        log.warning("Training from random weights, because the pretrained base has another feature or architecture.")
        return None
    scanner = load(BASE_MODEL).scanner
    assert isinstance(scanner, NetworkScanner)
    return scanner


def initialize_state(
    source: NetworkScanner | None,
    settings: NetworkSettings,
    labels: Sequence[str],
    window: ImageWindow,
    sampler: CropSampler,
    rng: np.random.Generator,
) -> DescentState:
    """Measure the cells of `window`, and return the state before the first step."""
    mosaics = [sampler.render_mosaic(sampler.draw_crops(window, [], rng))[0] for _ in range(WHITENING_MOSAICS)]
    cells = np.concatenate(mosaics).reshape(-1, mosaics[0].shape[2])
    whitening = fit_whitening(cells, _list_channel_counts(sampler.feature))
    if source:
        head = adapt_head(source.head, source.labels, labels, rng)
    else:
        stem, *layers = build_random_head(cells.shape[1], settings.widths, settings.blocks, len(labels), rng).layers
        head = Head([fold_whitening(stem, whitening), *layers])
    return DescentState(head, whitening, [initialize_moments(layer) for layer in head.layers])


def _list_channel_counts(feature: Feature) -> list[int]:
    return [part.channels for part in (feature.features if isinstance(feature, Concatenation) else [feature])]
