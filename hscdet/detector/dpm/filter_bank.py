"""A scanner's templates as parallel arrays, so that the Python overhead does not grow with their number."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hscdet.detector.dpm import fourier
from hscdet.detector.dpm.correlation import PackedFilters, correlate_filters
from hscdet.detector.dpm.distance_transform import PackedParts
from hscdet.detector.dpm.model import BoxRegression, Component, Prefilter
from hscdet.runtime.kernel import gil_kernel

type ComponentKey = tuple[int, int]  # the index of a class, and the index of a component within it


class Template(NamedTuple):
    """A component in one orientation."""

    component: Component  # already flipped, if `flipped`
    class_index: int
    component_index: int
    flipped: bool

    @property
    def key(self) -> ComponentKey:
        return self.class_index, self.component_index


class FirstStage:
    """The filters that are scored at every window: for each template its prefilter, or else its root."""

    def __init__(self, prefilters: Sequence[Prefilter], passes_all: np.ndarray) -> None:
        """`passes_all` is a mask of the templates whose first stage rejects no window."""
        depth = prefilters[0].filter.shape[2]
        self.filters = PackedFilters.from_stacks([prefilter.filter[None] for prefilter in prefilters], depth)
        parameters = np.array(
            [
                (prefilter.bias, prefilter.slope, prefilter.intercept, prefilter.exempt_margin)
                for prefilter in prefilters
            ]
        )
        parameters[passes_all, 2:] = -np.inf
        self.biases, self.slopes, self.intercepts, self.exempt_margins = parameters.T

    @cached_property
    def _spectra(self) -> fourier.FilterSpectra:
        return fourier.FilterSpectra(self.filters)

    def compute_responses(self, level_cells: Sequence[np.ndarray], level_bounds: list[np.ndarray]) -> list[np.ndarray]:
        """Return the responses on each level, `(template_count, rows, cols)`, with −∞ outside a template's bounds."""
        responses = [_allocate_response(bounds) for bounds in level_bounds]
        levels = list(zip(level_cells, level_bounds, responses, strict=True))
        if len(levels) > 1 and self.is_fourier_faster(level_bounds):
            self._spectra.correlate_levels(levels)
        else:
            for cells, bounds, response in levels:
                correlate_filters(cells, self.filters, bounds, response)
        return responses

    def is_fourier_faster(self, level_bounds: Sequence[np.ndarray]) -> bool:
        """Return whether Fourier transforms take less time than direct correlation on levels with these bounds."""
        bounds = np.array(level_bounds)
        shapes, depth = self.filters.layout[:, 2:], self.filters.cells.shape[1]
        window_counts = (bounds[..., 1::2] - bounds[..., ::2]).prod(axis=2).sum(axis=0)
        direct_cost = depth * window_counts @ shapes.prod(axis=1)
        return bool(fourier.estimate_cost(shapes, depth, bounds[..., 1::2].max(axis=1).tolist()) < direct_cost)


@gil_kernel
def _allocate_response(bounds: np.ndarray) -> np.ndarray:
    rows = cols = 0
    for template in range(len(bounds)):
        rows, cols = max(rows, bounds[template, 1]), max(cols, bounds[template, 3])
    return np.full((len(bounds), rows, cols), -np.inf, np.float32)


class FilterBank:
    """The first axis of every array runs over `templates`. Coordinate pairs are `(y, x)`."""

    def __init__(self, templates: Sequence[Template]) -> None:
        self.templates = list(templates)
        self.components = components = [template.component for template in templates]
        depth = components[0].root.shape[2]
        self.class_indices, self.component_indices = np.array([template.key for template in templates]).T
        self.shapes = np.array([component.shape for component in components])
        self.extents = np.array([component.extent for component in components])
        self.part_counts = np.array([component.part_count for component in components])
        self.biases = np.array([component.bias for component in components])
        self.min_sizes = np.array([component.min_size for component in components])
        self.small_sizes = np.array([component.small_size for component in components])
        self.small_biases = np.array([component.small_bias for component in components])
        self.roots = PackedFilters.from_stacks([component.root[None] for component in components], depth)
        self.parts = PackedParts.from_parts([component.parts for component in components], depth)

        identity = BoxRegression(np.zeros(4), np.zeros((0, 2, 4)))
        regressions = [component.regression or identity for component in components]
        self.box_filters = PackedFilters.from_stacks([regression.filters for regression in regressions], depth)
        self.box_constants = np.array([regression.constant for regression in regressions])
        self.box_weights = np.zeros((len(components), self.part_counts.max(), 2, 4), np.float32)
        for weights, regression in zip(self.box_weights, regressions, strict=True):
            weights[: len(regression.displacement_weights)] = regression.displacement_weights

    def __len__(self) -> int:
        return len(self.templates)

    def compute_scale_biases(self, cell_height: float) -> np.ndarray:
        """Return the additional bias of each template on a level whose cells are `cell_height` pixels tall."""
        return self.small_biases * (self.extents[:, 0] * cell_height < self.small_sizes)

    @cached_property
    def cascade_stage(self) -> FirstStage:
        """The first stage of a normal scan."""
        return self._build_first_stage([component.prefilter for component in self.components])

    @cached_property
    def exhaustive_stage(self) -> FirstStage:
        """The first stage of a scan that ignores the prefilters."""
        if any(component.prefilter for component in self.components):
            return self._build_first_stage([None] * len(self))
        return self.cascade_stage

    def _build_first_stage(self, prefilters: Sequence[Prefilter | None]) -> FirstStage:
        """A root replaces a missing prefilter. If it has parts, it does not predict the margin, and rejects nothing."""
        pairs = list(zip(prefilters, self.components, strict=True))
        return FirstStage(
            [prefilter or Prefilter(component.root, component.bias, 1.0, 0.0) for prefilter, component in pairs],
            np.array([bool(component.parts and not prefilter) for prefilter, component in pairs]),
        )
