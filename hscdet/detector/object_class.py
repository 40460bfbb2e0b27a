"""The settings of one class that apply after scanning, for every model type."""

from dataclasses import dataclass, field, replace
from typing import NotRequired, TypedDict

from hscdet.core.detections import Detections
from hscdet.core.errors import InputError
from hscdet.detector.calibration import Calibration
from hscdet.detector.suppression import Suppression, suppress_overlaps

MARGIN_TOLERANCE = 1e-6  # covers the rounding error of converting a score to a margin


class SuppressionRecord(TypedDict):
    rule: str
    overlap: float
    voting: float
    penalty: float
    support: NotRequired[float]


class CalibrationRecord(TypedDict):
    slope: float
    offset: float
    threshold: float
    min_margin: float


class ObjectClassRecord(TypedDict):
    """An `ObjectClass` in a format-2 file."""

    label: str
    suppression: SuppressionRecord
    calibration: CalibrationRecord


@dataclass(frozen=True)
class ObjectClass:
    """A class name, with the suppression and the calibration of its candidates."""

    label: str
    suppression: Suppression = field(default_factory=Suppression)
    calibration: Calibration = field(default_factory=Calibration)

    def __post_init__(self) -> None:
        if not isinstance(self.label, str):
            raise InputError(f"a class label must be a string, not {self.label!r}")

    def compute_scan_margin(self, threshold: float) -> float:
        """Return the lowest margin of a candidate that can affect a detection whose score reaches `threshold`."""
        voting_margin = self.calibration.compute_margin(threshold) - self.suppression.voting
        return max(voting_margin - MARGIN_TOLERANCE, self.calibration.min_margin)

    def suppress_candidates(self, candidates: Detections) -> Detections:
        """Apply non-maximum suppression, and drop the detections whose margin falls below `min_margin`."""
        if not len(candidates):
            return candidates
        detections = suppress_overlaps(candidates, self.suppression)
        return detections[detections.margins >= self.calibration.min_margin]

    def calibrate_scores(self, detections: Detections, threshold: float) -> Detections:
        """Compute scores from margins, and return the detections whose score reaches `threshold`."""
        if not len(detections):
            return detections
        scores = self.calibration.compute_scores(detections.margins)
        return replace(detections, scores=scores)[scores >= threshold]

    def to_dict(self) -> ObjectClassRecord:
        suppression, calibration = self.suppression, self.calibration
        return {
            "label": self.label,
            "suppression": {
                "rule": suppression.rule,
                "overlap": suppression.overlap,
                "voting": suppression.voting,
                "penalty": suppression.penalty,
                "support": suppression.support,
            },
            "calibration": {
                "slope": calibration.slope,
                "offset": calibration.offset,
                "threshold": calibration.threshold,
                "min_margin": calibration.min_margin,
            },
        }

    @classmethod
    def from_dict(cls, record: ObjectClassRecord) -> ObjectClass:
        suppression, calibration = record["suppression"], record["calibration"]
        return cls(
            record["label"],
            Suppression(
                suppression["rule"],
                suppression["overlap"],
                suppression["voting"],
                suppression["penalty"],
                suppression.get("support", 0.0),
            ),
            Calibration(
                calibration["slope"], calibration["offset"], calibration["threshold"], calibration["min_margin"]
            ),
        )
