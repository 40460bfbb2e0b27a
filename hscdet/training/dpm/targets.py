"""Choosing the boxes that become examples, and processing them image by image."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hscdet.datasets.dataset import Sample
from hscdet.detector.dpm.filter_bank import ComponentKey
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.features.pyramid import Pyramid
from hscdet.runtime.progress import track_progress
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.mixture import find_usable_boxes
from hscdet.training.dpm.state import StageData, TrainingState, build_sample_pyramid
from hscdet.training.image_cache import ImageCache

MAX_COPIES = 12  # of one box
TARGETS_PER_TASK = 16  # so that a crowded image, or a set of very few images, still uses every thread


class Target(NamedTuple):
    """A box to make an example of. `seed` determines the grid's offset, so that each copy gives another example."""

    class_index: int
    box: np.ndarray
    seed: int


def list_objects(
    scanner: DpmScanner, data: StageData, config: DpmConfig, class_index: int
) -> list[tuple[Sample, np.ndarray]]:
    """Return the usable training boxes of a class. A symmetric class without mirror pairs gets the flipped ones too."""
    mixture = scanner.mixtures[class_index]
    add_flips = config.get_class_settings(mixture.label).mirror != "none" and not mixture.components[0].mirrored
    objects = []
    for sample in data.training_samples:
        if len(sample.get_boxes(mixture.label)):
            for view in (sample, data.images.get_flipped_sample(sample)) if add_flips else (sample,):
                boxes = view.get_boxes(mixture.label)
                objects += [(view, box) for box in boxes[find_usable_boxes(boxes, mixture.components)]]
    return objects


def sample_targets(
    state: TrainingState,
    data: StageData,
    config: DpmConfig,
    class_index: int,
    rng: np.random.Generator,
    *,
    max_per_component: float = math.inf,
    fraction: float = 1,
) -> Iterator[tuple[Sample, Target]]:
    """Yield the boxes of a class, repeated until there are about `fraction * training.positives`.

    If they exceed `fraction` of half the caches' capacity, or of `max_per_component`, they are subsampled.
    """
    objects, keys = list_objects(state.scanner, data, config, class_index), state.list_keys([class_index])
    capacity = min(sum(state.caches[key].capacity for key in keys) // 2, max_per_component * len(keys))
    copy_count = round(fraction * config.training.positives / max(len(objects), 1))
    indices = np.repeat(np.arange(len(objects)), min(max(copy_count, 1), MAX_COPIES))
    for index in np.sort(rng.permutation(indices)[: math.ceil(fraction * capacity)]):
        sample, box = objects[index]
        yield sample, Target(class_index, box, int(rng.integers(2**62)))


def map_targets[T](
    function: Callable[[Pyramid, Target], list[tuple[ComponentKey, T]]],
    targets: Iterable[tuple[Sample, Target]],
    scanner: DpmScanner,
    images: ImageCache,
    description: str,
) -> dict[ComponentKey, list[T]]:
    """Apply `function` to each target on the workers, and group its results by component."""
    targets_by_sample = defaultdict(list)
    for sample, target in targets:
        targets_by_sample[sample].append(target)
    items = [
        (sample, batch)
        for sample, image_targets in targets_by_sample.items()
        for batch in itertools.batched(image_targets, TARGETS_PER_TASK, strict=False)
    ]

    def process_batch(item: tuple[Sample, tuple[Target, ...]]) -> list[tuple[ComponentKey, T]]:
        sample, batch = item
        pyramid = build_sample_pyramid(sample, scanner, images)
        return [pair for target in batch for pair in function(pyramid, target)]

    results = defaultdict(list)
    for pairs in track_progress(images.workers.map(process_batch, items), description, len(items)):
        for key, result in pairs:
            results[key].append(result)
    return results
