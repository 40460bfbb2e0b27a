"""Rounding a finished model's weights to a few bits, which makes its compressed file a quarter of the size."""

from dataclasses import replace

import numpy as np

from hscdet.detector.dpm.model import Component, PrefilterFeature
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.training.dpm.state import TrainingState

# At least this many steps fit in the root-mean-square weight. The error, under 5% of it, moves a margin by about 0.01.
MIN_STEPS_PER_RMS = 6


def round_weights(state: TrainingState) -> TrainingState:
    """Round every filter, and the context weights."""
    scanner = state.scanner
    mean_cell, prefilter_mean_cell = _get_mean_cell(scanner), _get_mean_cell(scanner.prefilter_feature or scanner)
    state = state.replace_components(
        {key: _round_component(state.get_component(key), mean_cell, prefilter_mean_cell) for key in state.list_keys()}
    )
    if not state.rescorer:
        return state
    class_weights = tuple(
        replace(context, weights=np.stack(list(map(_round_array, context.weights))))
        for context in state.rescorer.class_weights
    )
    return replace(state, rescorer=replace(state.rescorer, class_weights=class_weights))


def _get_mean_cell(source: DpmScanner | PrefilterFeature) -> np.ndarray:
    """Return the outside cell without the channel that marks it."""
    return source.outside * (np.arange(len(source.outside)) < source.feature.channels)


def _round_array(weights: np.ndarray) -> np.ndarray:
    """Round to a step that is a power of two, which leaves most bytes of each float zero."""
    step = 2.0 ** np.frexp(np.sqrt(np.square(weights).mean()) / MIN_STEPS_PER_RMS / 2)[1]
    return np.rint(weights / step) * step + 0.0  # adding 0 turns −0 into 0


def _compute_rounding_error(filters: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """Return the response that each filter loses by rounding, on a window of identical cells."""
    return ((filters - _round_array(filters)) @ cell).sum(axis=(-2, -1))


def _round_component(component: Component, mean_cell: np.ndarray, prefilter_mean_cell: np.ndarray) -> Component:
    """Each bias compensates for the error on the mean cell, which is most of the error on any cell."""
    parts, prefilter, regression = component.parts, component.prefilter, component.regression
    error = _compute_rounding_error(component.root, mean_cell)
    if parts:
        error = error + _compute_rounding_error(parts.filters, mean_cell).sum()
        parts = replace(parts, filters=_round_array(parts.filters))
    if prefilter:
        bias = prefilter.bias + float(_compute_rounding_error(prefilter.filter, prefilter_mean_cell))
        prefilter = replace(prefilter, filter=_round_array(prefilter.filter), bias=bias)
    if regression and regression.filters is not None:
        constant = regression.constant + _compute_rounding_error(regression.filters, mean_cell)
        regression = replace(regression, filters=_round_array(regression.filters), constant=constant)
    root, bias = _round_array(component.root), component.bias + float(error)
    return replace(component, root=root, bias=bias, parts=parts, prefilter=prefilter, regression=regression)
