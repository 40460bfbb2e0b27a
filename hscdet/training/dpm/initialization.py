"""The first stage: the feature, the component shapes, and roots trained on warped boxes against random windows."""

from dataclasses import replace

import numpy as np

from hscdet.core.boxes import build_boxes, compute_centres, compute_sizes
from hscdet.core.errors import InputError
from hscdet.datasets.dataset import Sample
from hscdet.detector.calibration import Calibration
from hscdet.detector.dpm.filter_bank import ComponentKey
from hscdet.detector.dpm.model import Component, Mixture, SearchOptions, compute_depth
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.object_class import ObjectClass
from hscdet.features.base import Feature
from hscdet.features.grid import Grid
from hscdet.features.pyramid import Level, Pyramid
from hscdet.training.dpm.cell_statistics import compute_cell_statistics, compute_outside_cell, sample_cells
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.mixture import build_blank_components, collect_boxes, compute_best_ious, split_by_orientation
from hscdet.training.dpm.negative_filter import NegativeFilter
from hscdet.training.dpm.positives import assign_positives
from hscdet.training.dpm.state import StageData, TrainingState, add_examples, reset_caches, solve_components
from hscdet.training.dpm.targets import Target, list_objects, map_targets
from hscdet.training.feature_learning import learn_feature

MAX_WARPED_POSITIVES = 800  # of each component
RANDOM_NEGATIVE_COUNT = 400  # of each component, before those that overlap a box are dropped
MAX_NEGATIVE_IMAGES = 100


def train_initial_model(_: None, data: StageData, config: DpmConfig, rng: np.random.Generator) -> TrainingState:
    state = _build_blank_state(data, config, rng)
    if data.teacher:
        state = assign_positives(state, data, config, rng, class_indices=range(len(data.labels)))
    else:
        _add_warped_positives(state, data, config, rng)
    _add_random_negatives(state, data, config, rng)
    return solve_components(state, config, state.list_keys(), rng)


def _build_blank_state(data: StageData, config: DpmConfig, rng: np.random.Generator) -> TrainingState:
    """Build a state whose roots are zero and whose caches are empty."""
    feature = data.feature or learn_feature(config, config.cell_size, data.training_samples, rng)
    depth = compute_depth(feature.channels)
    mixtures, classes, box_counts = [], [], []
    for label in data.labels:
        settings, boxes = config.get_class_settings(label), collect_boxes(data.training_samples, label)
        if data.teacher:
            components = _copy_shapes(data.teacher.get_mixture(label).components, feature, settings.min_size)
        else:
            components = build_blank_components(
                boxes, settings, feature.cell_size, depth, can_mirror=bool(feature.mirror)
            )
        mixtures.append(Mixture(label, components, settings.max_size))
        classes.append(ObjectClass(label, calibration=Calibration(min_margin=settings.floor)))
        box_counts.append(len(boxes))
    search = config.search
    options = SearchOptions(search.levels_per_octave, search.overhang, search.sharp_parts, search.survivors)
    scanner = DpmScanner(feature, np.zeros(depth), tuple(mixtures), options)
    statistics = compute_cell_statistics(*sample_cells(scanner, data.training_samples, data.images, rng), feature)
    scanner = replace(scanner, outside=compute_outside_cell(statistics, feature))
    return reset_caches(TrainingState(scanner, tuple(classes), statistics, box_counts), config)


def _copy_shapes(components: tuple[Component, ...], feature: Feature, min_size: float | None) -> tuple[Component, ...]:
    """Return zero roots on `feature`, with the shapes of a teacher's `components`."""
    if any(component.mirrored for component in components) and not feature.mirror:
        raise InputError("the teacher has mirror pairs, so the dictionary must be closed under flips")
    depth = compute_depth(feature.channels)
    return tuple(
        Component(np.zeros((*source.shape, depth)), 0.0, source.extent, min_size or source.min_size, source.mirrored)
        for source in components
    )


def _warp_box(pyramid: Pyramid, box: np.ndarray, component: Component) -> np.ndarray:
    """Return the root cells of `box`, stretched to the component's extent."""
    (x, y), (width, height) = compute_centres(box).tolist(), compute_sizes(box).tolist()
    rows, cols = component.shape
    cell_height, cell_width = height / component.extent[0], width / component.extent[1]
    grid = Grid(y - rows * cell_height / 2, x - cols * cell_width / 2, cell_height, cell_width, rows, cols)
    return Level(pyramid, grid).compute_cells()


def _add_warped_positives(state: TrainingState, data: StageData, config: DpmConfig, rng: np.random.Generator) -> None:
    """Assign each box to the component that fits it best. A mirror pair's examples are flipped to one orientation."""
    scanner, mirror = state.scanner, state.scanner.feature.mirror

    def warp_target(pyramid: Pyramid, target: Target) -> list[tuple[ComponentKey, np.ndarray]]:
        components = scanner.mixtures[target.class_index].components
        ious = compute_best_ious(target.box[None], components)[0]
        best_indices = np.flatnonzero(ious >= ious.max() - 1e-6)
        index = int(best_indices[target.seed % len(best_indices)])
        return [((target.class_index, index), _warp_box(pyramid, target.box, components[index]))]

    for class_index, mixture in enumerate(scanner.mixtures):
        objects = list_objects(scanner, data, config, class_index)
        indices = np.sort(rng.permutation(len(objects))[: MAX_WARPED_POSITIVES * len(mixture.components)])
        targets = [(objects[index][0], Target(class_index, objects[index][1], index)) for index in indices.tolist()]
        for key, windows in map_targets(warp_target, targets, scanner, data.images, "Warping boxes").items():
            if state.get_component(key).mirrored and mirror:
                differences = np.stack([(cells - mirror(cells)).ravel() for cells in windows])
                orientations = split_by_orientation(differences, rng)
                windows = [
                    cells if is_unflipped else mirror(cells)
                    for cells, is_unflipped in zip(windows, orientations, strict=True)
                ]
            add_examples(state, config, key, list(map(state.vectorizers[key].vectorize_cells, windows)), 1, rng)


def _add_random_negatives(state: TrainingState, data: StageData, config: DpmConfig, rng: np.random.Generator) -> None:
    scanner, vectorizers = state.scanner, state.vectorizers
    sample_indices = np.sort(rng.permutation(len(data.training_samples))[:MAX_NEGATIVE_IMAGES])
    box_count = -(-RANDOM_NEGATIVE_COUNT // len(sample_indices))
    only_near = [config.get_class_settings(label).negatives == "near" for label in data.labels]

    def draw_targets(sample: Sample, key: ComponentKey) -> list[tuple[Sample, Target]]:
        """Return random negative boxes of a component. A target's `seed` holds the component's index."""
        (class_index, component_index), component, image_size = key, state.get_component(key), sample.shape[::-1]
        heights = component.min_size * 2 ** rng.uniform(0, 2, (box_count, 1))
        centres = rng.uniform(0, 1, (box_count, 2)) * image_size
        sizes = np.minimum(heights, sample.shape[0]) * (component.extent[1] / component.extent[0], 1)
        boxes = build_boxes(np.clip(centres, sizes / 2, image_size - sizes / 2), sizes)
        class_filter = NegativeFilter(
            sample, scanner.mixtures[class_index], config.training.negative_overlap, only_near=only_near[class_index]
        )
        return [
            (sample, Target(class_index, box, component_index)) for box in boxes[class_filter.find_negatives(boxes)]
        ]

    def warp_target(pyramid: Pyramid, target: Target) -> list[tuple[ComponentKey, np.ndarray]]:
        key, component = (target.class_index, target.seed), scanner.mixtures[target.class_index].components[target.seed]
        return [(key, vectorizers[key].vectorize_cells(_warp_box(pyramid, target.box, component)))]

    targets = [
        target
        for index in sample_indices
        for key in state.list_keys()
        for target in draw_targets(data.training_samples[index], key)
    ]
    for key, examples in map_targets(warp_target, targets, scanner, data.images, "Sampling background").items():
        add_examples(state, config, key, examples, -1, rng)
