"""The parameters of a deformable part model.

Each class validates its arrays on construction, so that no kernel can index out of bounds. Filters have the shape
`(rows, cols, depth)`, where depth is that of a pyramid level. Coordinate pairs are `(y, x)`. A fine cell is a cell at
twice the root's resolution.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hscdet.core.boxes import flip_boxes
from hscdet.core.errors import InputError
from hscdet.core.validation import check_range, set_frozen_fields, validate_array
from hscdet.detector.scanner import MAX_OBJECT_SIZE
from hscdet.features.base import Feature, Mirror
from hscdet.runtime.memory import pad_last_axis, round_up

MAX_WINDOW_CELLS = 64  # along one side of a filter
MAX_DISPLACEMENT = 7  # a part's 15 displacements along one axis fit in one SIMD vector
MAX_MAGNITUDE = 1e9  # of a scalar parameter


def compute_depth(channel_count: int) -> int:
    """Return a level's depth: `channel_count`, one channel that marks cells outside the image, and vector padding."""
    return round_up(channel_count + 1)


def validate_outside_cell(values: Any, feature: Feature) -> np.ndarray:
    return validate_array(values, "the outside cell", (compute_depth(feature.channels),))


def _validate_filters(values: Any, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    """Return an aligned copy of `values`, whose last three axes are those of a filter."""
    filters = validate_array(values, name, shape)
    if not filters.size or max(filters.shape[-3:-1]) > MAX_WINDOW_CELLS:
        raise InputError(f"{name} must have sides of 1 to {MAX_WINDOW_CELLS} cells, not shape {filters.shape}")
    return pad_last_axis(filters, filters.shape[-1])


@dataclass(frozen=True, eq=False)
class Parts:
    """Filters on fine cells, each of which may be displaced from its anchor at a cost."""

    filters: np.ndarray  # (part_count, rows, cols, depth)
    anchors: np.ndarray  # (part_count, 2): fine cells from the root's top left corner
    costs: np.ndarray  # (part_count, 4): the weights of dy², dy, dx², dx
    max_displacement: int = 4  # in fine cells

    def __post_init__(self) -> None:
        filters = _validate_filters(self.filters, "the part filters", (None,) * 4)
        check_range(self.max_displacement, "max_displacement", 0, MAX_DISPLACEMENT)
        set_frozen_fields(
            self,
            filters=filters,
            anchors=validate_array(self.anchors, "the anchors", (len(filters), 2), np.int64),
            costs=validate_array(self.costs, "the deformation costs", (len(filters), 4)),
            max_displacement=int(self.max_displacement),
        )

    def flip_horizontally(self, mirror: Mirror, root_cols: int) -> Parts:
        anchors = self.anchors * (1, -1) + (0, 2 * root_cols - self.filters.shape[2])
        return Parts(mirror(self.filters), anchors, self.costs * (1, 1, 1, -1), self.max_displacement)


@dataclass(frozen=True, eq=False)
class Prefilter:
    """The cascade's first stage: a root-sized filter that selects the windows whose parts are scored.

    In a search for margins of at least `m`, a window passes if its prefilter margin exceeds `slope * m + intercept`.
    `SearchOptions.pass_fraction` limits the number that pass with a prefilter margin below `exempt_margin`.
    """

    filter: np.ndarray
    bias: float
    slope: float
    intercept: float
    exempt_margin: float = -0.5

    def __post_init__(self) -> None:
        check_range(self.slope, "the prefilter slope", 1e-3, MAX_MAGNITUDE)
        for name in ("bias", "intercept", "exempt_margin"):
            check_range(getattr(self, name), f"the prefilter {name}", -MAX_MAGNITUDE, MAX_MAGNITUDE)
        set_frozen_fields(self, filter=_validate_filters(self.filter, "the prefilter", (None,) * 3))


@dataclass(frozen=True, eq=False)
class PrefilterFeature:
    """A cheaper feature for all prefilters. Its cells lie on the same grid, but may have fewer pixels."""

    feature: Feature
    outside: np.ndarray  # the value of a cell beyond the image's edges

    def __post_init__(self) -> None:
        set_frozen_fields(self, outside=validate_outside_cell(self.outside, self.feature))


@dataclass(frozen=True, eq=False)
class BoxRegression:
    """A linear model of the offsets of `x1, y1, x2, y2`, in units of the box's width and height."""

    constant: np.ndarray  # (4,)
    displacement_weights: np.ndarray  # (part_count, 2, 4)
    filters: np.ndarray | None = None  # (4, rows, cols, depth): the weights of the root's cells

    def __post_init__(self) -> None:
        set_frozen_fields(
            self,
            constant=validate_array(self.constant, "the box offsets", (4,)),
            displacement_weights=validate_array(self.displacement_weights, "the box weights", (None, 2, 4)),
        )
        if self.filters is not None:
            set_frozen_fields(self, filters=_validate_filters(self.filters, "the box filters", (4, None, None, None)))

    def flip_horizontally(self, mirror: Mirror) -> BoxRegression:
        filters = None if self.filters is None else flip_boxes(mirror(self.filters), axis=0)
        displacement_weights = flip_boxes(self.displacement_weights) * [[1], [-1]]
        return BoxRegression(flip_boxes(self.constant), displacement_weights, filters)


@dataclass(frozen=True, eq=False)
class Component:
    """One view of a class: margin = bias + root · cells + the sum over parts of max(filter · fine cells − cost)."""

    root: np.ndarray
    bias: float
    extent: tuple[float, float]  # the object's size in cells; the object is centred in the root
    min_size: float  # the default smallest object height, in pixels
    mirrored: bool = False  # whether its horizontal flip is scanned too
    parts: Parts | None = None
    prefilter: Prefilter | None = None
    regression: BoxRegression | None = None
    small_size: float = 0.0  # `small_bias` is added for objects below this height, as in voc-release5
    small_bias: float = 0.0

    def __post_init__(self) -> None:
        extent = tuple(validate_array(self.extent, "the extent", (2,), float).tolist())
        set_frozen_fields(self, root=_validate_filters(self.root, "the root", (None,) * 3), extent=extent)
        for name in ("bias", "small_size", "small_bias"):
            check_range(getattr(self, name), name, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        check_range(self.min_size, "min_size", 1, MAX_OBJECT_SIZE)
        for length, cell_count in zip(self.extent, self.shape, strict=True):
            check_range(length, "the extent", 0.5, cell_count + 1)
        if self.prefilter and self.prefilter.filter.shape[:2] != self.shape:
            raise InputError(f"the prefilter has shape {self.prefilter.filter.shape}, but the root {self.root.shape}")
        if parts := self.parts:
            max_anchor = 2 * np.array(self.shape) - parts.filters.shape[1:3]
            anchors_are_inside = ((parts.anchors >= 0) & (parts.anchors <= max_anchor)).all()
            if not anchors_are_inside or parts.filters.shape[3] != self.root.shape[2]:
                raise InputError(f"the part filters or their anchors do not fit a root of shape {self.root.shape}")
        if regression := self.regression:
            filters_match = regression.filters is None or regression.filters.shape[1:] == self.root.shape
            if not filters_match or len(regression.displacement_weights) != self.part_count:
                raise InputError(f"the box regression does not fit the parts and a root of shape {self.root.shape}")

    @property
    def shape(self) -> tuple[int, int]:
        """The root's rows and columns."""
        return self.root.shape[0], self.root.shape[1]

    @property
    def part_count(self) -> int:
        return len(self.parts.filters) if self.parts else 0

    def flip_horizontally(self, mirror: Mirror, prefilter_mirror: Mirror | None = None) -> Component:
        prefilter_mirror = prefilter_mirror or mirror
        return replace(
            self,
            root=mirror(self.root),
            parts=self.parts and self.parts.flip_horizontally(mirror, self.shape[1]),
            prefilter=self.prefilter and replace(self.prefilter, filter=prefilter_mirror(self.prefilter.filter)),
            regression=self.regression and self.regression.flip_horizontally(mirror),
        )


@dataclass(frozen=True, eq=False)
class Mixture:
    """The components of one class."""

    label: str
    components: tuple[Component, ...]
    max_size: float | None = None  # the default largest object height, in pixels

    def __post_init__(self) -> None:
        if not isinstance(self.label, str) or not self.components:
            raise InputError("a class needs a label and at least one component")
        if self.max_size is not None:
            check_range(self.max_size, "max_size", 1, MAX_OBJECT_SIZE)


@dataclass(frozen=True)
class SearchOptions:
    """Which windows of an image are scored."""

    levels_per_octave: int = 8
    overhang: float = 0.25  # the fraction of an object's height or width that may lie beyond the image's edge
    sharp_parts: bool = False  # whether parts get a separate level, twice as large, where the image has the pixels
    pass_fraction: float = 1.0  # of a template's windows, that may pass its prefilter below `exempt_margin`

    def __post_init__(self) -> None:
        check_range(self.levels_per_octave, "levels_per_octave", 1, 40)
        check_range(self.overhang, "overhang", 0, 1)
        check_range(self.pass_fraction, "pass_fraction", 0, 1)
        set_frozen_fields(self, sharp_parts=bool(self.sharp_parts))
