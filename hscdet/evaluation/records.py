"""The results of `test` and `evaluate`, as JSON values. Metrics are fractions, and intervals are 95% bounds."""

from typing import NotRequired, TypedDict

from hscdet.evaluation.bootstrap import Interval
from hscdet.evaluation.coco import CocoDetails, CocoMetrics


class ApRecord(TypedDict):
    """Both definitions of AP, or two models' differences in them, and the number of ground-truth boxes."""

    ap07: float
    ap: float
    ap07_interval: Interval
    ap_interval: Interval
    boxes: int


class ClassRecord(ApRecord):
    """One model's metrics on one class. Precision and recall are at the model's default threshold."""

    miss_rate: float
    precision: NotRequired[float]
    recall: NotRequired[float]


class ModelRecord(TypedDict):
    """One model's metrics. The means are over `classes`, and are `None` if it is empty."""

    name: str
    map07: float | None
    map: float | None
    map07_interval: Interval | None
    map_interval: Interval | None
    boxes: int
    classes: dict[str, ClassRecord]
    absent: list[str]  # classes of the model that have no ground truth
    untrained: list[str]  # classes of the data that the model lacks
    notes: list[str]
    coco: NotRequired[CocoMetrics]
    coco_details: NotRequired[CocoDetails]


class DifferenceRecord(TypedDict):
    """One model minus the first model, with paired intervals."""

    name: str
    baseline: str
    classes: dict[str, ApRecord]  # the classes of both
    mean: ApRecord | None  # over the classes of all models


class ComparisonRecord(TypedDict):
    """Several models on the same classes."""

    classes: list[str]  # those that every model has
    means: list[ApRecord | None]  # each model's mean over them
    differences: list[DifferenceRecord]


class Scores(TypedDict):
    """The result of `test` and `evaluate`."""

    models: list[ModelRecord]
    images: int
    left_out: int  # images of the data set that were not scored
    comparison: NotRequired[ComparisonRecord]  # with two or more models
