"""The progress of a deformable model's training, as a checkpoint holds it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from hscdet.core.detections import Detections
from hscdet.core.errors import InputError
from hscdet.core.validation import check_range, validate_array
from hscdet.detector.detector import Detector, DetectorRecord
from hscdet.detector.dpm.context import ContextRescorer
from hscdet.detector.dpm.migration import DetectorRecordV1, migrate_detector
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.storage.schema import Record, check_schema
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.state import StageData, TrainingState, reset_caches
from hscdet.training.dpm.svm import ExampleCache
from hscdet.training.dpm.vectors import CellStatistics


class Progress(NamedTuple):
    config: DpmConfig  # with the choices of `auto` filled in
    completed_stages: int
    state: TrainingState


class StatisticsRecord(TypedDict):
    means: np.ndarray
    spread: float


class CacheRecord(TypedDict):
    examples: np.ndarray
    labels: np.ndarray
    alphas: np.ndarray


class ProgressRecord(TypedDict):
    class_settings: Record  # this and `cache_mb` are what `auto` changes in the config
    cache_mb: int
    completed_stages: int
    detector: DetectorRecord
    statistics: StatisticsRecord
    box_counts: list[int]
    caches: list[CacheRecord]  # in the order of `TrainingState.list_keys`
    validation_detections: list[np.ndarray]  # for each image, rows of x1, y1, x2, y2, score and class index


class TrainerRecordV1(TypedDict):
    detector: DetectorRecordV1
    statistics: Any
    n_boxes: Any
    caches: list[list[np.ndarray]]


class ConfigRecordV1(TypedDict):
    classes: Any
    training: Record


class ProgressRecordV1(TypedDict):
    config: ConfigRecordV1
    stages: Any
    trainer: TrainerRecordV1


def serialize_progress(config: DpmConfig, completed_stages: int, state: TrainingState) -> Record:
    caches = [state.caches[key].get_contents() for key in state.list_keys()]
    return {
        "class_settings": config.to_dict()["classes"],
        "cache_mb": config.training.cache_mb,
        "completed_stages": completed_stages,
        "detector": state.build_detector().to_dict(),
        "statistics": {"means": state.statistics.means, "spread": state.statistics.spread},
        "box_counts": list(state.box_counts),
        "caches": [{"examples": examples, "labels": labels, "alphas": alphas} for examples, labels, alphas in caches],
        "validation_detections": [
            _serialize_detections(detections, state.scanner.labels) for detections in state.validation_detections
        ],
    }


def deserialize_progress(record: Record, state_format: int, config: DpmConfig, data: StageData) -> Progress:
    """Validate and restore the result of `serialize_progress`. `record` loses its caches, to save memory."""
    if state_format == 1:
        record = _migrate_progress(record)
    check_schema(record, ProgressRecord, "state")
    choices = {"auto": False, "classes": record["class_settings"], "training": {"cache_mb": record["cache_mb"]}}
    config = config.merge_table(choices)
    detector = Detector.from_dict(record["detector"])
    scanner, rescorer = detector.scanner, detector.rescorer
    if not isinstance(scanner, DpmScanner) or not isinstance(rescorer, ContextRescorer | None):
        raise InputError(f"its model type is {scanner.kind}, not {DpmScanner.kind}")
    if detector.labels != list(data.labels):
        raise InputError(f"its classes are {detector.labels}, not {list(data.labels)}")
    if len(record["validation_detections"]) not in (0, len(data.validation_samples)):
        raise InputError(f"it does not have the detections of {len(data.validation_samples)} validation images")
    if len(record["box_counts"]) != len(data.labels) or min(record["box_counts"]) < 1:
        raise InputError("box_counts must have one positive count for each class")
    check_range(record["statistics"]["spread"], "statistics.spread", 0.01, 1e9)
    means = validate_array(record["statistics"]["means"], "statistics.means", (2, len(scanner.outside)))

    state = TrainingState(
        scanner,
        detector.classes,
        CellStatistics(means, record["statistics"]["spread"]),
        record["box_counts"],
        rescorer=rescorer,
        held_out_metrics=detector.provenance.get("held_out", {}),
        validation_detections=[_deserialize_detections(rows, data.labels) for rows in record["validation_detections"]],
    )
    state = reset_caches(state, config)
    if len(record["caches"]) != len(state.caches):
        raise InputError(f"it has {len(record['caches'])} example caches for {len(state.caches)} components")
    for key in state.list_keys():
        _fill_cache(state.caches[key], record["caches"].pop(0))
    return Progress(config, record["completed_stages"], state)


def _fill_cache(cache: ExampleCache, record: CacheRecord) -> None:
    examples = record["examples"]
    if examples.dtype != np.int8 or examples.shape[1:] != (cache.length,) or len(examples) > cache.capacity:
        raise InputError(
            f"a cache's examples are {examples.dtype} of shape {examples.shape}, "
            f"not int8 of shape (at most {cache.capacity}, {cache.length})"
        )
    labels = validate_array(record["labels"], "a cache's labels", (len(examples),), float)
    alphas = validate_array(record["alphas"], "a cache's dual variables", (len(examples),), float)
    if (np.abs(labels) != 1).any() or (alphas < 0).any():
        raise InputError("a cache's labels must be 1 or -1, and its dual variables non-negative")
    cache.add_examples(examples, labels, alphas)


def _serialize_detections(detections: Detections, labels: Sequence[str]) -> np.ndarray:
    class_indices = (detections.labels[:, None] == np.array(labels)).argmax(axis=1)
    return np.column_stack([detections.boxes, detections.scores, class_indices])


def _deserialize_detections(values: np.ndarray, labels: Sequence[str]) -> Detections:
    rows = validate_array(values, "validation_detections", (None, 6), float)
    if not np.isin(rows[:, 5], range(len(labels))).all():
        raise InputError(f"validation_detections has a class index outside 0 to {len(labels) - 1}")
    return Detections.from_scores(rows[:, :4], rows[:, 4], np.array(labels)[rows[:, 5].astype(int)])


def _migrate_progress(record: Record) -> Record:
    check_schema(record, ProgressRecordV1, "state", allow_unknown_keys=True)
    trainer = record["trainer"]
    return {
        "class_settings": record["config"]["classes"],
        "cache_mb": record["config"]["training"]["cache_mb"],
        "completed_stages": record["stages"],
        "detector": migrate_detector(trainer["detector"]),
        "statistics": trainer["statistics"],
        "box_counts": trainer["n_boxes"],
        "caches": [
            dict(zip(("examples", "labels", "alphas"), arrays, strict=True)) for arrays in trainer.pop("caches")
        ],
        "validation_detections": [],
    }
