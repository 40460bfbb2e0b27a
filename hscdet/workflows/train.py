"""`hscdet.train`: from a data set to a finished detector, for every model type."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from hscdet.core.errors import InputError
from hscdet.core.paths import PathLike
from hscdet.datasets.dataset import Dataset, Sample
from hscdet.datasets.layouts import read_dataset
from hscdet.detector.detector import Detector
from hscdet.detector.loading import load
from hscdet.evaluation.bootstrap import compute_ap_interval
from hscdet.evaluation.matching import rank_detections
from hscdet.features.base import Feature
from hscdet.report.table import format_held_out_summary
from hscdet.runtime.progress import log
from hscdet.runtime.scheduler import connect_workers
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.runtime.workers import Scheduler
from hscdet.storage.schema import Record
from hscdet.storage.settings import Overrides
from hscdet.training.checkpoint import Checkpoint
from hscdet.training.config import TrainingConfig
from hscdet.training.image_cache import ImageCache
from hscdet.training.job import TrainingJob, TrainingResult
from hscdet.training.model_types import MODEL_TYPES, load_training_config
from hscdet.training.provenance import find_trained_samples, record_images
from hscdet.training.run_directory import compute_identity, open_run_directory, redact_config
from hscdet.training.validation_split import split_validation


def train(
    data: PathLike | Dataset,
    out: PathLike | None = None,
    *,
    classes: str | Sequence[str] | None = None,
    split: str | None = None,
    format: str | None = None,
    config: PathLike | Mapping[str, Any] = "auto",
    overrides: Overrides = None,
    schedule: float | None = None,
    init_from: PathLike | None = None,
    feature: Feature | None = None,
    overwrite: bool = False,
    scheduler: Scheduler = None,
) -> Detector:
    """Train a detector.

    Args:
        data: A data set's directory, its annotation file, or a `Dataset`.
        out: A run directory. It receives regular checkpoints, and finally `model.npz`, `config.toml` and
            `report.html`. Repeating an interrupted call resumes it, and gives the same model.
        classes: The labels to learn, as a list or joined by commas. The default is all.
        split: The split to train on. The default is the data set's training split.
        format: The annotation format, if `data` holds several.
        config: The name of a shipped config, a TOML file, or a nested mapping.
        overrides: Config keys to change, as `{"model.parts": 8}` or `["model.parts=8"]`.
        schedule: A factor on a head's number of training steps.
        init_from: A trained head to continue from, with the same or other classes: a run directory or a model file.
        feature: An instance of any `Feature` subclass, which replaces the config's `features`, `cell_size` and `hsc`.
            A user's class must be defined or imported before such a model is loaded.
        overwrite: Whether to replace another run's results in `out`.
        scheduler: The address of a Dask scheduler, or a `Client`, whose workers scan the images.

    Returns:
        The detector. `provenance["held_out"]` has the validation AP of each class, with its 95% interval.

    Raises:
        InputError: The data or the config is unusable, or `out` is in use or holds another run.

    Example:
        >>> detector = hscdet.train("my-data", "run")
        >>> detector.detect("image.jpg").boxes
    """
    if not isinstance(feature, Feature | None):
        raise InputError(f"feature must be an instance of hscdet.features.Feature, not {feature!r}")
    network_options = {"schedule": schedule, "init_from": init_from and os.fspath(init_from)}
    settings, overridden_keys = load_training_config(
        config, overrides, {key: value for key, value in network_options.items() if value is not None}
    )
    source_name = settings.get_source_model()
    source = load(source_name) if source_name else None
    source_provenance = source.provenance if source else {}
    with connect_workers(scheduler) as workers, limit_native_threads():
        dataset = read_dataset(data, split, training=True, format=format)
        workers.resolve_shared_paths(dataset.files)
        if not (labels := dataset.resolve_labels(classes)):
            raise InputError(f"{dataset.name}: has no boxes to learn from")
        dataset.resolve_labels(list(settings.classes) or None)  # rejects a misspelled [classes.NAME]
        log.info("%s", dataset.summary())

        identity = compute_identity(settings, dataset, labels, feature, source)
        inputs = [config, *settings.list_paths(), *dataset.input_files]
        with open_run_directory(out, settings, identity, inputs=inputs, overwrite=overwrite) as run:
            if run and (detector := run.load_finished_model()):
                log.info("This run has finished already.")
            else:
                checkpoint = run.begin_training() if run else Checkpoint()
                training, validation = _split_samples(dataset, labels, settings, source_provenance)
                images = ImageCache(workers)
                job = TrainingJob(settings, labels, training, validation, images, checkpoint, feature, overridden_keys)
                result = MODEL_TYPES[settings.model_type].train(job)
                provenance = _build_provenance(job, result, identity) | record_images(
                    dataset.samples, source_provenance
                )
                detector = replace(result.detector, provenance=provenance)
                if run:
                    run.write_results(detector, result.config, _render_report(job, result))
    _log_summary(detector)
    return detector


def _split_samples(
    dataset: Dataset, labels: list[str], settings: TrainingConfig, source_provenance: Record
) -> tuple[list[Sample], list[Sample]]:
    """Split into training and validation images. The latter exclude what the model to continue from has seen."""
    is_trained = np.logical_or(*find_trained_samples(dataset.samples, [source_provenance]))
    trained, untrained = list(compress(dataset, is_trained)), list(compress(dataset, ~is_trained))
    if not untrained:
        log.warning("No validation split: the model of init_from was trained on every image")
        return trained, []
    fraction = (
        min(settings.training.held_out * len(dataset) / len(untrained), 0.5) if trained else settings.training.held_out
    )
    training, validation = split_validation(untrained, labels, fraction, settings.seed)
    return trained + training, validation


def _build_provenance(job: TrainingJob, result: TrainingResult, identity: Record) -> Record:
    truths = [sample.truth for sample in job.validation_samples]
    held_out = {}
    for label, metrics in result.detector.provenance["held_out"].items():
        interval = None
        if result.validation_detections:
            interval = compute_ap_interval(rank_detections(truths, result.validation_detections, label))
        held_out[label] = metrics | {"ap_interval": interval}
    return result.detector.provenance | {
        "held_out": held_out,
        "identity": identity,
        "config": redact_config(result.config),
    }


def _render_report(job: TrainingJob, result: TrainingResult) -> str | None:
    """Return `None` if the run resumed after tuning from a format-1 checkpoint, which has no validation detections."""
    from hscdet.report.training_report import render_training_report  # imports matplotlib, which is slow

    if len(result.validation_detections) != len(job.validation_samples):
        return None
    return render_training_report(
        "model",
        job.validation_samples,
        result.validation_detections,
        result.detector.thresholds,
        training_samples=job.training_samples,
        curves=result.curves,
    )


def _log_summary(detector: Detector) -> None:
    for object_class in detector.classes:
        label, suppression = object_class.label, object_class.suppression
        log.info(
            "%s: suppression %s %g, voting %g, penalty %g; threshold %.2f",
            *(label, suppression.rule, suppression.overlap, suppression.voting, suppression.penalty),
            object_class.calibration.threshold,
        )
        log.info("%s", format_held_out_summary(label, detector.provenance["held_out"][label]))
