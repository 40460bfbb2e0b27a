"""The one result type, from a scanner to files, drawing and evaluation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from hscdet.core.errors import InputError


class DetectionRecord(TypedDict):
    """One detection as JSON values."""

    label: str
    score: float
    box: list[float]


class ResultRecord(TypedDict):
    """One line of `detect --json`: the detections of an image or of a video frame."""

    source: str
    frame: int | None
    time: float | None
    detections: list[DetectionRecord]


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in one image, as parallel arrays. A detector returns them in order of descending score.

    Indexing with a mask, a slice or indices gives a smaller `Detections`.

    Attributes:
        boxes: `(n, 4)` pixels: x1, y1, x2, y2, 0-based, with the right and bottom edges exclusive.
        scores: `(n,)` confidences from 0 to 1.
        margins: `(n,)` raw classifier outputs, before calibration.
        labels: `(n,)` class names.
        parts: `(n, max_part_count, 4)` boxes of a deformable model's parts, padded with NaN.

    Example:
        >>> detections = hscdet.load("person").detect("street.jpg")
        >>> detections[detections.scores > 0.9].boxes
    """

    boxes: np.ndarray
    scores: np.ndarray
    margins: np.ndarray
    labels: np.ndarray
    parts: np.ndarray

    def __post_init__(self) -> None:
        count = len(self.boxes)
        shapes = [self.boxes.shape, self.scores.shape, self.margins.shape, self.labels.shape, self.parts.shape[::2]]
        if shapes != [(count, 4), (count,), (count,), (count,), (count, 4)]:
            raise InputError(f"the arrays of Detections have inconsistent shapes: {shapes}")

    @classmethod
    def from_scores(cls, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Detections:
        """Build detections that have no parts, and whose margins equal `scores`."""
        return cls(boxes, scores, scores, labels, np.empty((len(boxes), 0, 4)))

    @classmethod
    def concatenate(cls, groups: Sequence[Detections], part_count: int = 0) -> Detections:
        """Merge `groups`, whose `parts` have `part_count` columns, in order of descending score."""
        empty = cls(np.empty((0, 4)), np.empty(0), np.empty(0), np.empty(0, str), np.empty((0, part_count, 4)))
        merged = cls(*(np.concatenate([vars(group)[name] for group in (empty, *groups)]) for name in vars(empty)))
        return merged[np.lexsort((-merged.margins, -merged.scores))]

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Any) -> Detections:
        index = [index] if isinstance(index, int | np.integer) else index
        return Detections(*(values[index] for values in vars(self).values()))

    def select_label(self, label: str) -> Detections:
        """Return the detections of the class `label`."""
        return self[self.labels == label]

    def iterate_rows(self) -> Iterator[tuple[list[float], float, str]]:
        """Yield the box, score and label of each detection as Python values."""
        return zip(self.boxes.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True)

    def to_record(self, source: str, frame: int | None, time: float | None) -> ResultRecord:
        """Build the JSON line of the image `source`, or of its `frame` at `time` seconds."""
        records = [DetectionRecord(label=label, score=score, box=box) for box, score, label in self.iterate_rows()]
        return ResultRecord(source=source, frame=frame, time=time, detections=records)
