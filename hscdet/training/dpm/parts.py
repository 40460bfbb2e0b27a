"""Initialising parts from trained roots, and the prefilters that come with them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hscdet.core.errors import InputError
from hscdet.detector.dpm.model import Component, Parts, Prefilter
from hscdet.training.dpm.config import DpmConfig, ModelSettings
from hscdet.training.dpm.positives import assign_positives
from hscdet.training.dpm.state import StageData, TrainingState, reset_caches

INITIAL_COSTS = 0.01, 0.0, 0.01, 0.0  # voc-release5's, for parts whose total norm is about that of the root
INITIAL_SCALE = 1e-3  # new parts choose their displacements, but hardly change the margins until they are trained
MINING_TOLERANCE = 0.3  # how far a prefilter margin may be below the minimum margin during training
ENERGY_DECAY = 0.1  # of the cells under a new part; it is above 0 so that surplus parts still spread out


def add_parts(
    state: TrainingState, data: StageData, config: DpmConfig, rng: np.random.Generator, *, class_indices: Sequence[int]
) -> TrainingState:
    """Give parts to the components of `class_indices`, and empty their caches, whose vectors lack parts."""
    components = {}
    for key in state.list_keys(class_indices):
        label = data.labels[key[0]]
        teacher_parts = data.teacher.get_mixture(label).components[key[1]].parts if data.teacher else None
        if data.teacher and not teacher_parts:
            raise InputError(f"the teacher has no parts for {label!r}")
        settings, channel_count = config.get_class_settings(label), state.scanner.feature.channels
        components[key] = _initialize_parts(state.get_component(key), settings, channel_count, teacher_parts)
    state = reset_caches(state.replace_components(components), config, components)
    return assign_positives(state, data, config, rng, class_indices=class_indices) if data.teacher else state


def _initialize_parts(
    component: Component, settings: ModelSettings, channel_count: int, teacher_parts: Parts | None
) -> Component:
    """Crop parts from the root at twice its resolution, and retain a copy of the root as the prefilter."""
    fine_root = component.root.repeat(2, axis=0).repeat(2, axis=1) / 4
    if teacher_parts:
        rows, cols = teacher_parts.filters.shape[1:3]
        anchors, max_displacement = teacher_parts.anchors, teacher_parts.max_displacement
    else:
        rows, cols = (min(settings.part_size, side) for side in fine_root.shape[:2])
        energy = np.square(fine_root[..., :channel_count]).sum(axis=2)
        anchors, max_displacement = _choose_anchors(energy, (rows, cols), settings.parts), settings.reach
    filters = np.stack([fine_root[top : top + rows, left : left + cols] for top, left in anchors])
    costs = np.tile(INITIAL_COSTS, (len(anchors), 1))
    parts = Parts(INITIAL_SCALE * filters, anchors, INITIAL_SCALE * costs, max_displacement)
    return replace(component, parts=parts, prefilter=Prefilter(component.root, component.bias, 1.0, 0.0))


def _choose_anchors(energy: np.ndarray, part_shape: tuple[int, int], part_count: int) -> np.ndarray:
    """Greedily place each part on the rectangle with the most remaining `energy`, which is modified."""
    anchors = []
    for _ in range(part_count):
        totals = sliding_window_view(energy, part_shape).sum(axis=(2, 3))
        top, left = np.unravel_index(totals.argmax(), totals.shape)
        energy[top : top + part_shape[0], left : left + part_shape[1]] *= ENERGY_DECAY
        anchors.append((top, left))
    return np.array(anchors)


def relax_prefilters(
    state: TrainingState,
    _data: StageData,
    _config: DpmConfig,
    _rng: np.random.Generator,
    *,
    class_indices: Sequence[int],
) -> TrainingState:
    """Lower the prefilters' thresholds: once parts are trained, a window just below them can be a hard negative."""
    components = {}
    for key in state.list_keys(class_indices):
        component = state.get_component(key)
        prefilter = component.prefilter and replace(component.prefilter, slope=1.0, intercept=-MINING_TOLERANCE)
        components[key] = replace(component, prefilter=prefilter)
    return state.replace_components(components)


def replace_prefilter(component: Component, source: Component) -> Component:
    """Use the root of `source`, on another feature, as the prefilter. Until it is tuned, its tolerance is doubled."""
    return replace(component, prefilter=Prefilter(source.root, source.bias, 1.0, -2 * MINING_TOLERANCE))
