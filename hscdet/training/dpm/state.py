"""What a training stage reads and returns.

A stage is a function `(state, data, config, rng) -> state`. The example caches are too large to copy, so a stage
consumes its input state: it modifies the caches in place, and only the returned state is valid afterwards.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hscdet.core.detections import Detections
from hscdet.core.errors import ResourceError
from hscdet.datasets.dataset import Sample
from hscdet.detector.detector import Detector
from hscdet.detector.dpm.context import ContextRescorer
from hscdet.detector.dpm.filter_bank import ComponentKey
from hscdet.detector.dpm.model import Component
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.object_class import ObjectClass
from hscdet.features.base import Feature
from hscdet.features.pyramid import Pyramid
from hscdet.runtime.parallel import map_ordered
from hscdet.training.calibration import HeldOutMetrics
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.svm import ExampleCache
from hscdet.training.dpm.vectors import CellStatistics, Vectorizer
from hscdet.training.image_cache import ImageCache

MIN_CACHE_CAPACITY = 400  # examples of one component


@dataclass(frozen=True)
class StageData:
    """The inputs that no stage changes."""

    labels: Sequence[str]
    training_samples: Sequence[Sample]
    validation_samples: Sequence[Sample]
    images: ImageCache
    teacher: DpmScanner | None = None  # determines the shapes, and the placements of the positives
    feature: Feature | None = None  # replaces the feature that the config describes


@dataclass(frozen=True, eq=False)
class TrainingState:
    """A model in training. Each component is a separate SVM; only the choice of positives links them."""

    scanner: DpmScanner
    classes: tuple[ObjectClass, ...]
    statistics: CellStatistics
    box_counts: Sequence[int]  # of each class; the classes share the cache by their square roots
    vectorizers: Mapping[ComponentKey, Vectorizer] = field(default_factory=dict)
    caches: Mapping[ComponentKey, ExampleCache] = field(default_factory=dict)
    rescorer: ContextRescorer | None = None
    held_out_metrics: Mapping[str, HeldOutMetrics] = field(default_factory=dict)
    validation_detections: Sequence[Detections] = ()

    def list_keys(self, class_indices: Iterable[int] | None = None) -> list[ComponentKey]:
        """Return the keys of the components of these classes; by default, of all."""
        mixtures = self.scanner.mixtures
        return [
            (class_index, component_index)
            for class_index in (range(len(mixtures)) if class_indices is None else class_indices)
            for component_index in range(len(mixtures[class_index].components))
        ]

    def get_component(self, key: ComponentKey) -> Component:
        return self.scanner.mixtures[key[0]].components[key[1]]

    def replace_components(self, components: Mapping[ComponentKey, Component]) -> TrainingState:
        mixtures = tuple(
            replace(mixture, components=tuple(components.get((i, j), old) for j, old in enumerate(mixture.components)))
            for i, mixture in enumerate(self.scanner.mixtures)
        )
        return replace(self, scanner=replace(self.scanner, mixtures=mixtures))

    def build_detector(self) -> Detector:
        rescorer = self.rescorer and replace(self.rescorer, scanner=self.scanner)
        return Detector(self.scanner, self.classes, rescorer, {"held_out": dict(self.held_out_metrics)})


def compute_min_cell_size(scanner: DpmScanner) -> float:
    """Return the side of a cell, in image pixels, on the finest level that `scanner` scans by default."""
    return min(component.min_size / component.extent[0] for component in scanner.components)


def build_sample_pyramid(sample: Sample, scanner: DpmScanner, images: ImageCache) -> Pyramid:
    """Build the pyramid of `sample`, from a cached image that is no larger than `scanner` can use."""
    unused_octaves = math.floor(math.log2(compute_min_cell_size(scanner) / scanner.feature.cell_size))
    octave = max(unused_octaves - scanner.search.sharp_parts, 0)
    return scanner.build_pyramid(images.read_pixels(sample, octave), sample.shape)


def reset_caches(state: TrainingState, config: DpmConfig, keys: Iterable[ComponentKey] | None = None) -> TrainingState:
    """Give the components `keys` (by default, all) an empty cache, and a vectorizer for their current shape."""
    vectorizers, caches = dict(state.vectorizers), dict(state.caches)
    class_fractions = np.sqrt(state.box_counts) / np.sqrt(state.box_counts).sum()
    cache_mb = config.training.cache_mb
    for key in state.list_keys() if keys is None else keys:
        vectorizer = vectorizers[key] = Vectorizer(state.get_component(key), state.scanner.feature, state.statistics)
        byte_count = (cache_mb << 20) * class_fractions[key[0]] / len(state.scanner.mixtures[key[0]].components)
        try:
            caches[key] = ExampleCache(vectorizer.length, max(int(byte_count / vectorizer.length), MIN_CACHE_CAPACITY))
        except MemoryError:
            raise ResourceError(f"training.cache_mb = {cache_mb}: that much memory cannot be allocated") from None
    return replace(state, vectorizers=vectorizers, caches=caches)


def copy_state(state: TrainingState, config: DpmConfig) -> TrainingState:
    """Return a state with copies of the caches, on which other settings can be tried."""
    copy = reset_caches(state, config)
    for key, cache in state.caches.items():
        copy.caches[key].add_examples(*cache.get_contents())
    return copy


def add_examples(
    state: TrainingState,
    config: DpmConfig,
    key: ComponentKey,
    examples: Sequence[np.ndarray],
    label: int,
    rng: np.random.Generator,
    alpha: float = 0.0,
) -> None:
    """Add `examples`, whose `label` is ±1, to a component's cache. Positives may fill two thirds of it.

    A full cache is solved and pruned, which evicts the easy negatives. `alpha` is the initial dual variable.
    """
    cache = state.caches[key]
    if label > 0:
        examples = examples[: max(cache.capacity * 2 // 3 - cache.count_positives(), 0)]
    while len(examples):
        if cache.count == cache.capacity:
            _solve_component(state, config, key, rng)
        free_count = cache.capacity - cache.count
        cache.add_examples(examples[:free_count], label, alpha)
        examples = examples[free_count:]


def solve_components(
    state: TrainingState, config: DpmConfig, keys: Sequence[ComponentKey], rng: np.random.Generator
) -> TrainingState:
    """Solve the SVM of each component in `keys`. A trained one that lacks positives or negatives is unchanged."""

    def solve_if_possible(item: tuple[ComponentKey, np.random.Generator]) -> Component:
        key, component_rng = item
        cache, component = state.caches[key], state.get_component(key)
        if cache.count_positives() in (0, cache.count) and component.root.any():
            return component
        return _solve_component(state, config, key, component_rng)

    components = map_ordered(solve_if_possible, list(zip(keys, rng.spawn(len(keys)), strict=True)))
    return state.replace_components(dict(zip(keys, components, strict=True)))


def _solve_component(state: TrainingState, config: DpmConfig, key: ComponentKey, rng: np.random.Generator) -> Component:
    cache, vectorizer, component = state.caches[key], state.vectorizers[key], state.get_component(key)
    settings = config.get_class_settings(state.scanner.labels[key[0]])
    solution = cache.solve_svm(settings.parts_C if component.parts else settings.C, vectorizer.lower_bounds, rng)
    cache.prune_negatives()
    return vectorizer.build_component(solution.weights, component)
