"""The rescorer of classes that exclude each other: one object keeps one confident box."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypedDict

import numpy as np

from hscdet.core.detections import Detections
from hscdet.core.validation import check_range, validate_array
from hscdet.detector.scanner import Scanner
from hscdet.detector.suppression import Suppression, suppress_boxes
from hscdet.storage.schema import Record, check_schema

ORDER_MARGIN = 0.05  # capped margins keep their order within this distance below the cap


class ExclusionRecord(TypedDict):
    overlap: float
    max_margins: list[float]


@dataclass(frozen=True)
class ExclusionRescorer:
    """Caps the margin of a detection that a stronger one of another class overlaps.

    The weaker class remains as an alternative, just below its default threshold.

    Attributes:
        max_margins: Each class's cap.
        overlap: The IoU above which two boxes are the same object.
    """

    kind: ClassVar[str] = "exclusion"
    compares_classes: ClassVar[bool] = True

    max_margins: Sequence[float]
    overlap: float = 0.7

    def __post_init__(self) -> None:
        check_range(self.overlap, "the exclusion overlap", 0, 1)

    def rescore(self, image: np.ndarray, class_detections: Sequence[Detections]) -> list[Detections]:
        """See `Rescorer.rescore`."""
        boxes = np.concatenate([detections.boxes for detections in class_detections])
        margins = np.concatenate([detections.margins for detections in class_detections])
        strongest, _, _ = suppress_boxes(boxes, margins, Suppression("iou", self.overlap))
        counts = list(map(len, class_detections))
        caps = np.repeat(self.max_margins, counts)
        capped = np.minimum(margins, caps - ORDER_MARGIN * np.exp(np.minimum(caps - margins, 0)))
        capped[strongest] = margins[strongest]
        class_margins = np.split(capped, np.cumsum(counts)[:-1])
        return [
            replace(detections, margins=margins)
            for detections, margins in zip(class_detections, class_margins, strict=True)
        ]

    def select_classes(self, labels: Collection[str]) -> Self:
        """Return this rescorer: a detector keeps scanning every class that it compares."""
        return self

    def to_dict(self) -> Record:
        """See `Rescorer.to_dict`."""
        return {"overlap": self.overlap, "max_margins": list(self.max_margins)}

    @classmethod
    def from_dict(cls, record: Record, scanner: Scanner) -> Self:
        """See `Rescorer.from_dict`."""
        check_schema(record, ExclusionRecord, "rescorer")
        max_margins = validate_array(record["max_margins"], "max_margins", (len(scanner.labels),), float)
        return cls(max_margins.tolist(), record["overlap"])
