"""A trained detector: scan, suppress, rescore, calibrate."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NotRequired, TypedDict

from numpy.typing import ArrayLike

from hscdet.core.detections import Detections
from hscdet.core.errors import InputError, build_unknown_name_error
from hscdet.core.paths import PathLike
from hscdet.core.validation import check_range
from hscdet.detector.dpm.migration import DetectorRecordV1, migrate_detector
from hscdet.detector.kinds import RESCORER_KINDS, SCANNER_KINDS
from hscdet.detector.object_class import ObjectClass, ObjectClassRecord
from hscdet.detector.scanner import MAX_OBJECT_SIZE, Rescorer, Scanner
from hscdet.media.images import load_pixels
from hscdet.storage.archive import ArchiveFormat
from hscdet.storage.schema import Record, check_schema


class TaggedRecord(TypedDict):
    """A scanner or a rescorer. The implementation that `kind` names defines the schema of `parameters`."""

    kind: str
    parameters: Record


class DetectorRecord(TypedDict):
    """The content of a format-2 model file."""

    scanner: TaggedRecord
    classes: list[ObjectClassRecord]
    rescorer: TaggedRecord | None
    provenance: Record
    hidden_labels: NotRequired[list[str]]


class ProvenanceRecord(TypedDict):
    """The keys of `Detector.provenance` that hscdet reads. Others are retained unchecked."""

    identity: NotRequired[Record]  # what a repeated `train` call is compared with
    config: NotRequired[Record]
    held_out: NotRequired[dict[str, Record]]  # metrics by label
    images: NotRequired[list[str]]  # the digests of the training images
    signatures: NotRequired[list[str]]  # their near-copy signatures


DETECTOR_FORMAT = ArchiveFormat("detector", DetectorRecord, migrate_detector, DetectorRecordV1)


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """A trained model of one or more classes. It is immutable and thread-safe.

    `hscdet.load` and `hscdet.train` return one.

    Attributes:
        scanner: Finds the candidates in an image.
        classes: The suppression and the calibration of each class, in the order of `scanner.labels`.
        rescorer: If present, adjusts the margins after suppression.
        provenance: The training config, the held-out metrics and the hashes of the training images.
        hidden_labels: Classes that `select_classes` removed, but that the rescorer still compares the others with.

    Example:
        >>> detector = hscdet.load("person")
        >>> detector.detect("street.jpg").boxes
    """

    scanner: Scanner
    classes: tuple[ObjectClass, ...]
    rescorer: Rescorer | None = None
    provenance: Record = field(default_factory=dict)
    hidden_labels: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        labels = [object_class.label for object_class in self.classes]
        if not self.labels or len(set(labels)) < len(labels):
            raise InputError(f"a detector needs at least one class and distinct labels, not {self.labels}")
        if labels != list(self.scanner.labels):
            raise InputError(f"the labels {labels} differ from the scanner's labels {list(self.scanner.labels)}")

    def __repr__(self) -> str:
        return f"<Detector ({self.scanner.kind}) of {', '.join(self.labels)}>"

    @property
    def labels(self) -> list[str]:
        """The class names."""
        return list(self.thresholds)

    @property
    def thresholds(self) -> dict[str, float]:
        """The default score threshold of each class, by label."""
        return {
            object_class.label: object_class.calibration.threshold
            for object_class in self.classes
            if object_class.label not in self.hidden_labels
        }

    def select_classes(self, labels: Collection[str]) -> Detector:
        """Return a detector of the classes that are in `labels`, in their original order.

        Raises:
            InputError: `labels` contains none of this detector's classes.
        """
        if set(labels).isdisjoint(self.labels):
            raise InputError(f"the model has none of the classes {sorted(labels)}; it has {self.labels}")
        if self.rescorer and self.rescorer.compares_classes:
            return replace(self, hidden_labels=self.hidden_labels | (set(self.labels) - set(labels)))
        classes = tuple(object_class for object_class in self.classes if object_class.label in labels)
        rescorer = self.rescorer.select_classes(labels) if self.rescorer else None
        return replace(self, scanner=self.scanner.select_classes(labels), classes=classes, rescorer=rescorer)

    def detect(
        self,
        image: ArrayLike | PathLike,
        threshold: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        *,
        exhaustive: bool = False,
    ) -> Detections:
        """Find the objects in one image.

        Args:
            image: An RGB or grey array, `(height, width[, 3])`, or the path of an image file.
            threshold: The lowest score to return. The default is from `thresholds`; 0 returns every candidate.
            min_size: The smallest object height in pixels. The image is enlarged if this requires it.
            max_size: The largest object height in pixels.
            exhaustive: Whether to disable the cascade, and score every window in full.

        Returns:
            The detections, in order of descending score.

        Raises:
            InputError: `image` is unreadable, or an option is out of range.

        Example:
            >>> detections = hscdet.load("person").detect("street.jpg", min_size=60)
            >>> detections.boxes, detections.scores, detections.labels
        """
        check_options(threshold, min_size, max_size)
        pixels = load_pixels(image)
        thresholds = [
            object_class.calibration.threshold if threshold is None else threshold for object_class in self.classes
        ]
        min_margins = self._compute_scan_margins(thresholds)

        candidates = self.scanner.scan(pixels, min_margins, min_size=min_size, max_size=max_size, exhaustive=exhaustive)
        detections = list(map(ObjectClass.suppress_candidates, self.classes, candidates, strict=True))
        if self.rescorer:
            detections = self.rescorer.rescore(pixels, detections)
        detections = [
            object_class.calibrate_scores(class_detections, class_threshold)
            for object_class, class_detections, class_threshold in zip(
                self.classes, detections, thresholds, strict=True
            )
            if object_class.label not in self.hidden_labels
        ]
        return Detections.concatenate(detections, self.scanner.part_count)

    def _compute_scan_margins(self, thresholds: list[float]) -> list[float]:
        """Return each class's lowest margin that can affect a detection whose score reaches its threshold."""
        if self.rescorer is None:
            return list(map(ObjectClass.compute_scan_margin, self.classes, thresholds, strict=True))
        floors = [object_class.compute_scan_margin(0) for object_class in self.classes]
        if not self.rescorer.compares_classes:  # it can raise any candidate above the threshold
            return floors
        lowest_margin = min(map(ObjectClass.compute_scan_margin, self.classes, thresholds, strict=True))
        return [max(floor, lowest_margin) for floor in floors]

    def save(self, path: PathLike) -> None:
        """Write one self-contained `.npz` file, which `hscdet.load` opens.

        Example:
            >>> hscdet.train("my-data").save("model.npz")
        """
        DETECTOR_FORMAT.save(path, self.to_dict())

    def to_dict(self) -> DetectorRecord:
        """Return the content of a model file, as JSON values and arrays."""
        return {
            "scanner": _serialize_tagged(self.scanner),
            "classes": [object_class.to_dict() for object_class in self.classes],
            "rescorer": _serialize_tagged(self.rescorer) if self.rescorer else None,
            "provenance": self.provenance,
            "hidden_labels": sorted(self.hidden_labels),
        }

    @classmethod
    def from_dict(cls, record: DetectorRecord) -> Detector:
        """Build a detector from the result of `to_dict`."""
        scanner = _look_up_kind(SCANNER_KINDS, record["scanner"]["kind"]).from_dict(record["scanner"]["parameters"])
        rescorer = None
        if tagged := record["rescorer"]:
            rescorer = _look_up_kind(RESCORER_KINDS, tagged["kind"]).from_dict(tagged["parameters"], scanner)
        provenance = dict(record["provenance"])
        check_schema(provenance, ProvenanceRecord, "provenance", allow_unknown_keys=True)
        classes = tuple(map(ObjectClass.from_dict, record["classes"]))
        return cls(scanner, classes, rescorer, provenance, frozenset(record.get("hidden_labels", [])))


def _serialize_tagged(stage: Scanner | Rescorer) -> TaggedRecord:
    return {"kind": stage.kind, "parameters": stage.to_dict()}


def _look_up_kind[T](implementations: dict[str, T], kind: str) -> T:
    if kind not in implementations:
        raise build_unknown_name_error("model type", kind, implementations)
    return implementations[kind]


def check_options(threshold: float | None, min_size: float | None, max_size: float | None) -> None:
    """Raise an `InputError` if one of these options of `Detector.detect` is out of range."""
    if threshold is not None:
        check_range(threshold, "threshold", 0, 1)
    if min_size is not None:
        check_range(min_size, "min_size", 1, MAX_OBJECT_SIZE)
    if max_size is not None:
        check_range(max_size, "max_size", min_size or 1, math.inf)
