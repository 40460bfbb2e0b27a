"""The content of an anomaly model file, and its migration from format 1."""

from typing import TypedDict

import numpy as np

from hscdet.storage.archive import ArchiveFormat
from hscdet.storage.schema import Record, check_schema
from hscdet.video.anomaly.config import MAX_SAMPLES


class SceneRecord(TypedDict):
    reference_speeds: np.ndarray
    dictionary: np.ndarray
    projection: np.ndarray
    centres: np.ndarray
    distance_moments: np.ndarray


class GridRecord(TypedDict):
    atoms: np.ndarray | None
    codebooks: np.ndarray
    scale: float


class AnomalyModelRecord(TypedDict):
    config: Record  # the keys of `AnomalyConfig`
    frame_shape: list[int]
    frame_interval: float | None
    threshold: float
    activity: Record  # a `SceneRecord` if config.method is "scene", or else a `GridRecord`


class _RecordV1(TypedDict):
    config: Record
    shape: list[int]
    interval: float | None
    threshold: float
    activity: Record


ACTIVITY_KEYS_V1 = {"usual_speed": "reference_speeds", "distances": "distance_moments"}


def _migrate_v1(content: _RecordV1) -> AnomalyModelRecord:
    config = dict(content["config"])
    if "samples" in config:  # format 1 had no upper limit, and scoring does not use the value
        check_schema(config["samples"], int, "content.config.samples")
        config["samples"] = min(config["samples"], MAX_SAMPLES)
    return {
        "config": config,
        "frame_shape": content["shape"],
        "frame_interval": content["interval"],
        "threshold": content["threshold"],
        "activity": {ACTIVITY_KEYS_V1.get(key, key): value for key, value in content["activity"].items()},
    }


ANOMALY_MODEL_FORMAT = ArchiveFormat("anomaly model", AnomalyModelRecord, _migrate_v1, _RecordV1)
