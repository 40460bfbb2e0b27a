"""The `Scanner` of a deformable part model."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hscdet.core.boxes import clip_boxes, compute_areas
from hscdet.core.detections import Detections
from hscdet.core.errors import InputError
from hscdet.core.validation import set_frozen_fields
from hscdet.detector.dpm import schema
from hscdet.detector.dpm.cascade import Cascade, scan_tasks
from hscdet.detector.dpm.filter_bank import FilterBank, Template
from hscdet.detector.dpm.model import Component, Mixture, PrefilterFeature, SearchOptions, validate_outside_cell
from hscdet.detector.dpm.placements import Placements
from hscdet.detector.dpm.tasks import plan_tasks
from hscdet.detector.scanner import Scanner
from hscdet.features.base import Feature
from hscdet.features.pyramid import Pyramid
from hscdet.features.stored import build_feature, is_same_feature, serialize_feature
from hscdet.storage.schema import Record, check_schema


@dataclass(frozen=True, eq=False, repr=False)
class DpmScanner:
    """Mixtures of star models, one for each class, that share a feature and therefore a pyramid."""

    kind: ClassVar[str] = "dpm"

    feature: Feature
    outside: np.ndarray  # the value of a cell beyond the image's edges
    mixtures: tuple[Mixture, ...]
    search: SearchOptions = field(default_factory=SearchOptions)
    prefilter_feature: PrefilterFeature | None = None

    def __post_init__(self) -> None:
        set_frozen_fields(self, outside=validate_outside_cell(self.outside, self.feature))
        if not self.mixtures:
            raise InputError("a scanner needs at least one class")
        for component in self.components:
            self._check_component(component)

    def _check_component(self, component: Component) -> None:
        first_stage = self.prefilter_feature or self
        if component.root.shape[2] != len(self.outside):
            raise InputError(f"a root has depth {component.root.shape[2]}, but the feature {len(self.outside)}")
        if component.mirrored and not (self.feature.mirror and first_stage.feature.mirror):
            raise InputError("a component is mirrored, but the feature has no mirror permutation")
        prefilter = component.prefilter
        if (prefilter or self.prefilter_feature) and not (
            prefilter and component.parts and prefilter.filter.shape[2] == len(first_stage.outside)
        ):
            raise InputError(f"a component needs parts, and a prefilter of depth {len(first_stage.outside)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_scanner, (_list_feature_classes(self.feature), self.to_dict())

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(mixture.label for mixture in self.mixtures)

    @property
    def components(self) -> list[Component]:
        """The components of all classes."""
        return [component for mixture in self.mixtures for component in mixture.components]

    @cached_property
    def part_count(self) -> int:
        return max(component.part_count for component in self.components)

    @cached_property
    def bank(self) -> FilterBank:
        """Every component, followed by its horizontal flip if it is mirrored."""
        mirror, prefilter_mirror = self.feature.mirror, (self.prefilter_feature or self).feature.mirror
        templates = []
        for class_index, mixture in enumerate(self.mixtures):
            for component_index, component in enumerate(mixture.components):
                templates.append(Template(component, class_index, component_index, False))
                if component.mirrored and mirror:
                    flipped = component.flip_horizontally(mirror, prefilter_mirror)
                    templates.append(Template(flipped, class_index, component_index, True))
        return FilterBank(templates)

    def get_mixture(self, label: str) -> Mixture:
        return self.mixtures[self.labels.index(label)]

    def select_classes(self, labels: Collection[str]) -> DpmScanner:
        return replace(self, mixtures=tuple(mixture for mixture in self.mixtures if mixture.label in labels))

    def compute_height_ranges(self, min_size: float | None = None, max_size: float | None = None) -> np.ndarray:
        """Return the smallest and the largest object height of each template, `(template_count, 2)`.

        An argument overrides the model's limit. If the two limits then cross, the model's other limit is relaxed.
        """
        max_sizes = np.array([mixture.max_size or math.inf for mixture in self.mixtures])[self.bank.class_indices]
        lower, upper, _ = np.broadcast_arrays(min_size or self.bank.min_sizes, max_size or max_sizes, max_sizes)
        if max_size:
            return np.column_stack([np.where(lower > upper, upper / 2, lower), upper])
        return np.column_stack([lower, np.where(lower > upper, math.inf, upper)])

    def build_pyramid(self, image: np.ndarray, full_shape: tuple[int, int] | None = None) -> Pyramid:
        """Build the pyramid of `image`. If `image` was downscaled, `full_shape` is its original shape."""
        return Pyramid(image, self.feature, self.outside, sharp=self.search.sharp_parts, shape=full_shape)

    def build_cascade(self, min_margins: Sequence[float], *, exhaustive: bool = False) -> Cascade:
        """Build the cascade that finds the windows whose margin reaches their class's entry in `min_margins`."""
        template_margins = np.array(min_margins)[self.bank.class_indices]
        return Cascade(self.bank, self.search, self.prefilter_feature, template_margins, exhaustive)

    def scan(
        self,
        image: np.ndarray,
        min_margins: Sequence[float],
        *,
        min_size: float | None = None,
        max_size: float | None = None,
        exhaustive: bool = False,
    ) -> list[Detections]:
        """See `Scanner.scan`."""
        cascade = self.build_cascade(min_margins, exhaustive=exhaustive)
        results = self.scan_pyramid(self.build_pyramid(image), cascade, self.compute_height_ranges(min_size, max_size))
        return [candidates for candidates, _ in results]

    def scan_pyramid(
        self, pyramid: Pyramid, cascade: Cascade, height_ranges: np.ndarray
    ) -> list[tuple[Detections, np.ndarray]]:
        """Return the candidates of each class, and their prefilter margins."""
        tasks = plan_tasks(pyramid.shape, self.bank, height_ranges, self.search)
        empty = np.empty(0, np.int64), np.empty((0, 4)), np.empty(0), np.empty((0, self.part_count, 4)), np.empty(0)
        columns = zip(empty, *scan_tasks(pyramid, tasks, cascade, _extract_columns), strict=True)
        templates, boxes, margins, part_boxes, prefilter_margins = map(np.concatenate, columns)
        boxes = clip_boxes(boxes, pyramid.shape)
        class_indices = np.where(compute_areas(boxes) > 0, self.bank.class_indices[templates], -1)
        results = []
        for class_index, label in enumerate(self.labels):
            rows = np.flatnonzero(class_indices == class_index)
            class_margins = margins[rows]
            labels = np.full(len(rows), label)
            candidates = Detections(boxes[rows], class_margins, class_margins, labels, part_boxes[rows])
            results.append((candidates, prefilter_margins[rows]))
        return results

    def to_dict(self) -> Record:
        return _serialize_cell_feature(self) | {
            "mixtures": list(map(schema.serialize_mixture, self.mixtures)),
            "search": schema.serialize_search(self.search),
            "prefilter_feature": self.prefilter_feature and _serialize_cell_feature(self.prefilter_feature),
        }

    @classmethod
    def from_dict(cls, record: Record) -> DpmScanner:
        check_schema(record, schema.ScannerRecord, "scanner")
        prefilter_feature = None
        if prefilter_record := record["prefilter_feature"]:
            prefilter_feature = PrefilterFeature(
                build_feature(prefilter_record["feature"]), prefilter_record["outside"]
            )
        mixtures = tuple(map(schema.deserialize_mixture, record["mixtures"]))
        search = schema.deserialize_search(record["search"])
        return cls(build_feature(record["feature"]), record["outside"], mixtures, search, prefilter_feature)


def _list_feature_classes(value: Any) -> list[type[Feature]]:
    """Return the classes of a feature and of the features nested in its settings."""
    if isinstance(value, Feature):
        return [type(value), *_list_feature_classes(list(value.get_settings().values()))]
    return [cls for item in value for cls in _list_feature_classes(item)] if isinstance(value, list | tuple) else []


def _unpickle_scanner(_: list[type[Feature]], record: Record) -> DpmScanner:
    """Unpickling the first argument defines a user's `Feature` subclasses here, so that `record` can name them."""
    return DpmScanner.from_dict(record)


def _serialize_cell_feature(source: DpmScanner | PrefilterFeature) -> Record:
    return {"feature": serialize_feature(source.feature), "outside": source.outside}


def _extract_columns(placements: Placements) -> tuple[np.ndarray, ...]:
    """Copy the results out of `placements`, so that its cells can be freed."""
    return (
        placements.windows.templates,
        placements.compute_object_boxes(),
        placements.margins,
        placements.compute_part_boxes(),
        placements.prefilter_margins,
    )


def merge_scanners(scanners: Sequence[Scanner]) -> DpmScanner | None:
    """Return one scanner with the classes of all `scanners`, or `None` if they cannot share a pyramid."""
    first, mixtures = scanners[0], list[Mixture]()
    if not isinstance(first, DpmScanner):
        return None
    for scanner in scanners:
        if not isinstance(scanner, DpmScanner) or scanner.prefilter_feature:
            return None
        if not is_same_feature(first.feature, scanner.feature) or not np.array_equal(first.outside, scanner.outside):
            return None
        mixtures += scanner.mixtures
    # The models share the budget of windows, if there is one.
    pass_fraction = first.search.pass_fraction / len(scanners) if first.search.pass_fraction < 1 else 1.0
    return replace(first, mixtures=tuple(mixtures), search=replace(first.search, pass_fraction=pass_fraction))
