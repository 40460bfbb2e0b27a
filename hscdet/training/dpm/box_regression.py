"""Learning the offsets from a window's edges to the object's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hscdet.core.boxes import compute_sizes, flip_boxes
from hscdet.detector.dpm.filter_bank import ComponentKey
from hscdet.detector.dpm.model import BoxRegression, Component
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.features.pyramid import Pyramid
from hscdet.runtime.parallel import map_ordered
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.positives import find_overlapping_placements
from hscdet.training.dpm.state import StageData, TrainingState
from hscdet.training.dpm.targets import Target, map_targets, sample_targets
from hscdet.training.dpm.vectors import unflip_cells, unflip_displacements

MIN_EXAMPLES, MAX_EXAMPLES = 10, 1500  # of a component; the time is cubic in their number
EXAMPLES_PER_TARGET = 2
MIN_IOU = 0.5  # the windows that detection returns overlap their object less than latent positives do
RIDGE = 1.0  # relative to the mean energy of an example's cells
DISPLACEMENT_ENERGY = 0.3  # relative to the same


class BoxExample(NamedTuple):
    """A window, in the orientation of its stored component."""

    cells: np.ndarray
    displacements: np.ndarray
    offsets: np.ndarray  # of the object's edges from the window's, in units of the window's size


def train_box_regression(
    state: TrainingState, data: StageData, config: DpmConfig, rng: np.random.Generator
) -> TrainingState:
    for class_index, label in enumerate(data.labels):
        if not config.get_class_settings(label).box_regression:
            continue
        targets = sample_targets(
            state, data, config, class_index, rng, max_per_component=MAX_EXAMPLES // EXAMPLES_PER_TARGET
        )
        examples = map_targets(
            partial(_build_examples, state.scanner), targets, state.scanner, data.images, "Box regression"
        )
        items = [(state.get_component(key), component_examples) for key, component_examples in examples.items()]
        components = map_ordered(lambda item: replace(item[0], regression=fit_box_regression(*item)), items)
        state = state.replace_components(dict(zip(examples, components, strict=True)))
    return state


def _build_examples(scanner: DpmScanner, pyramid: Pyramid, target: Target) -> list[tuple[ComponentKey, BoxExample]]:
    examples = []
    for placement in find_overlapping_placements(pyramid, scanner, target, MIN_IOU)[:EXAMPLES_PER_TARGET]:
        window = placement.compute_root_boxes()[0]
        offsets = (target.box - window) / np.tile(compute_sizes(window), 2)
        if placement.template.flipped:
            offsets = flip_boxes(offsets)
        cells = unflip_cells(placement.get_root_cells(), placement, scanner.feature.mirror).astype(np.float16)
        examples.append((placement.template.key, BoxExample(cells, unflip_displacements(placement), offsets)))
    return examples


def fit_box_regression(component: Component, examples: Sequence[BoxExample]) -> BoxRegression | None:
    """Fit a ridge regression on the root's cells and the parts' displacements, in its dual form."""
    if len(examples) < MIN_EXAMPLES:
        return None
    columns = [np.array(column, np.float32).reshape(len(examples), -1) for column in zip(*examples, strict=True)]
    means = [column.mean(axis=0) for column in columns]
    for column, mean in zip(columns, means, strict=True):
        column -= mean
    (cells, displacements, offsets), (mean_cells, mean_displacements, mean_offsets) = columns, means

    cell_gram, displacement_gram = cells @ cells.T, displacements @ displacements.T
    energy = cell_gram.diagonal().mean() + 1e-6
    gain = DISPLACEMENT_ENERGY * energy / max(displacement_gram.diagonal().mean(), 1)
    gram = cell_gram + gain * displacement_gram + RIDGE * energy * np.eye(len(examples), dtype=np.float32)
    duals = np.linalg.solve(gram, offsets)
    filters, displacement_weights = duals.T @ cells, gain * displacements.T @ duals
    constant = mean_offsets - filters @ mean_cells - mean_displacements @ displacement_weights
    return BoxRegression(constant, displacement_weights.reshape(-1, 2, 4), filters.reshape(4, *component.root.shape))
