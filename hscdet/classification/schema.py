"""The content of a classifier file, and its migration from format 1."""

from typing import TypedDict

import numpy as np

from hscdet.storage.archive import ArchiveFormat
from hscdet.storage.schema import Record


class CellsRecord(TypedDict):
    feature: Record  # see `features.stored`
    mean: np.ndarray


class EncoderRecord(TypedDict):
    config: Record  # the keys of `ClassifierConfig`
    codebooks: dict[str, np.ndarray]
    cells: CellsRecord | None


class ClassifierRecord(TypedDict):
    encoder: EncoderRecord
    labels: list[str]
    weights: np.ndarray
    biases: np.ndarray
    softmax_scale: float
    image_digests: list[str]
    image_signatures: dict[str, list[str]]  # by label


class _LinearRecordV1(TypedDict):
    weights: np.ndarray
    biases: np.ndarray
    sharpness: float


class _RecordV1(TypedDict):
    encoder: EncoderRecord
    labels: list[str]
    linear: _LinearRecordV1
    images: list[str]


def _migrate_v1(content: _RecordV1) -> ClassifierRecord:
    return {
        "encoder": content["encoder"],
        "labels": content["labels"],
        "weights": content["linear"]["weights"],
        "biases": content["linear"]["biases"],
        "softmax_scale": content["linear"]["sharpness"],
        "image_digests": content["images"],
        "image_signatures": {},  # format 1 recognises only exact copies
    }


CLASSIFIER_FORMAT = ArchiveFormat("classifier", ClassifierRecord, _migrate_v1, _RecordV1, compress=False)
