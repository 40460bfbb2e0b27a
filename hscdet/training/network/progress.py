"""The progress of a head's training, and what a checkpoint holds of it."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from hscdet.core.detections import Detections
from hscdet.core.errors import InputError
from hscdet.core.validation import validate_array
from hscdet.detector.network.schema import LayerRecord, parse_layers, serialize_layers
from hscdet.storage.schema import Record, check_schema
from hscdet.training.network.crops import Location
from hscdet.training.network.descent import DescentState
from hscdet.training.network.optimizer import Moments, Whitening


@dataclass
class Progress:
    """The descent, and the results of the phases that have finished.

    Attributes:
        flip: Whether crops are mirrored; `None` until it is measured.
        rotate: The same for 90° rotations.
        validation_detections: Of each validation image, from before any training on it.
    """

    descent: DescentState
    flip: bool | None
    rotate: bool | None
    validation_detections: list[Detections] | None = None


class DetectionsRecord(TypedDict):
    boxes: np.ndarray
    margins: np.ndarray
    labels: list[str]


class ProgressRecord(TypedDict):
    layers: list[LayerRecord]
    whitening: list[np.ndarray]  # the mean and the matrix
    moments: list[list[np.ndarray]]  # of each layer: the weights' mean and mean square, then the bias's
    hard_negatives: np.ndarray  # rows of image index, x, y, scale
    losses: np.ndarray
    flip: bool | None
    rotate: bool | None
    validation_detections: list[DetectionsRecord] | None


def serialize_progress(progress: Progress) -> Record:
    """Return the `ProgressRecord` of `progress`."""
    descent, image_detections = progress.descent, progress.validation_detections
    return {
        "layers": serialize_layers(descent.head),
        "whitening": list(descent.whitening),
        "moments": [list(moments) for moments in descent.moments],
        "hard_negatives": np.array(descent.hard_negatives, float).reshape(-1, 4),
        "losses": np.array(descent.losses, float),
        "flip": progress.flip,
        "rotate": progress.rotate,
        "validation_detections": image_detections
        and [
            DetectionsRecord(boxes=item.boxes, margins=item.margins, labels=item.labels.tolist())
            for item in image_detections
        ],
    }


def parse_progress(record: Record, initial: DescentState, step_count: int, validation_count: int) -> Progress:
    """Validate a `ProgressRecord` against the shapes of this run's `initial` state, and return its progress."""
    check_schema(record, ProgressRecord, "state")
    head = parse_layers(record["layers"])
    if [(layer.kind, layer.weights.shape) for layer in head.layers] != [
        (layer.kind, layer.weights.shape) for layer in initial.head.layers
    ]:
        raise InputError("the layers differ from those of this run")
    whitening = Whitening(*_parse_arrays(record["whitening"], initial.whitening, "the whitening"))
    moments = [
        Moments(*_parse_arrays(arrays, expected, "the moments"))
        for arrays, expected in zip(record["moments"], initial.moments, strict=True)
    ]
    rows = validate_array(record["hard_negatives"], "the hard negatives", (None, 4), float)
    losses = validate_array(record["losses"], "the losses", (None,), float).tolist()
    if len(losses) > step_count or (rows[:, 3] <= 0).any():
        raise InputError("the step count or a hard negative's scale is out of range")
    hard_negatives = [Location(int(index), x, y, scale) for index, x, y, scale in rows.tolist()]

    image_detections = record["validation_detections"]
    if image_detections is not None:
        if len(image_detections) != validation_count:
            raise InputError(f"it has detections of {len(image_detections)} validation images, not {validation_count}")
        image_detections = [_parse_detections(item) for item in image_detections]
    descent = DescentState(head, whitening, moments, hard_negatives, losses)
    return Progress(descent, record["flip"], record["rotate"], image_detections)


def _parse_arrays(arrays: list[np.ndarray], expected: tuple[np.ndarray, ...], name: str) -> list[np.ndarray]:
    return [validate_array(values, name, template.shape) for values, template in zip(arrays, expected, strict=True)]


def _parse_detections(record: DetectionsRecord) -> Detections:
    count = len(record["labels"])
    boxes = validate_array(record["boxes"], "the validation boxes", (count, 4), float)
    margins = validate_array(record["margins"], "the validation margins", (count,), float)
    return Detections.from_scores(boxes, margins, np.array(record["labels"], str))
