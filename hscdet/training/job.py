"""The arguments and the result of a model type's training function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from numpy.typing import ArrayLike

from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Sample
from hscdet.detector.detector import Detector
from hscdet.features.base import Feature
from hscdet.training.checkpoint import Checkpoint
from hscdet.training.config import TrainingConfig
from hscdet.training.image_cache import ImageCache


@dataclass(frozen=True)
class TrainingJob[Config: TrainingConfig]:
    config: Config
    labels: list[str]  # the classes to learn
    training_samples: list[Sample]
    validation_samples: list[Sample]  # may be empty
    images: ImageCache
    checkpoint: Checkpoint
    feature: Feature | None = None  # the caller's feature, which replaces the one that `config` describes
    overridden_keys: Sequence[str] = ()  # those of `--set`, as "table.key"; one that has no effect must be reported


@dataclass(frozen=True)
class TrainingResult:
    detector: Detector  # with `provenance["held_out"]`, the metrics of each class
    config: TrainingConfig  # with the choices of `auto` filled in
    validation_detections: Sequence[Detections]  # of each validation sample, from before any training on it
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]] = field(default_factory=dict)  # steps and values, for the report
