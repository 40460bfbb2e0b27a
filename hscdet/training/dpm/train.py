"""The training function of the deformable part model."""

import time
from functools import partial

import numpy as np

from hscdet.core.errors import InputError
from hscdet.core.validation import check_range
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.loading import load
from hscdet.runtime.progress import log
from hscdet.storage.schema import Record
from hscdet.training.dpm import pipeline
from hscdet.training.dpm.auto import choose_geometry, resolve_auto_config
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.mixture import build_blank_components, collect_boxes, find_usable_boxes
from hscdet.training.dpm.rounding import round_weights
from hscdet.training.dpm.saved_state import Progress, deserialize_progress, serialize_progress
from hscdet.training.dpm.state import StageData
from hscdet.training.dpm.unused_keys import explain_unused_keys
from hscdet.training.job import TrainingJob, TrainingResult


def train_dpm(job: TrainingJob[DpmConfig]) -> TrainingResult:
    """Resolve `auto` or resume from the checkpoint, and run the remaining stages, with a checkpoint after each."""
    config = job.config
    if job.feature:
        config = config.merge_table({"cell_size": job.feature.cell_size})
    labels = _select_trainable_labels(job, config)
    teacher = _load_teacher(config.training.teacher, labels) if config.training.teacher else None
    data = StageData(labels, job.training_samples, job.validation_samples, job.images, teacher, job.feature)

    state, completed_stages = None, 0
    if progress := job.checkpoint.restore_state(partial(_restore_progress, config, data)):
        config, completed_stages, state = progress
        del progress  # it would retain the caches that later stages replace
        log.info("Resuming after stage %d.", completed_stages)
    elif config.auto:
        config = resolve_auto_config(config, data, resize_cache="training.cache_mb" not in job.overridden_keys)
    unused_keys = explain_unused_keys(config, labels, job.overridden_keys, has_custom_feature=bool(job.feature))
    for key, reason in unused_keys.items():
        log.warning("The setting %s has no effect: %s.", key, reason)

    stages = pipeline.list_stages(data, config)
    for number, stage in enumerate(stages[completed_stages:], completed_stages + 1):
        start_time = time.perf_counter()
        state = pipeline.run_stage(stage, state, data, config)
        job.checkpoint.save_state(partial(serialize_progress, config, number, state))
        log.info("[%d/%d] %s: %.1f s", number, len(stages), stage.title, time.perf_counter() - start_time)
    assert state is not None
    return TrainingResult(round_weights(state).build_detector(), config, state.validation_detections)


def _restore_progress(config: DpmConfig, data: StageData, record: Record, state_format: int) -> Progress:
    progress = deserialize_progress(record, state_format, config, data)
    check_range(progress.completed_stages, "completed_stages", 1, len(pipeline.list_stages(data, progress.config)))
    return progress


def _load_teacher(name: str, labels: list[str]) -> DpmScanner:
    scanner = load(name).scanner
    if not isinstance(scanner, DpmScanner):
        raise InputError(f"training.teacher = {name!r}: its model type is {scanner.kind}, not {DpmScanner.kind}")
    if missing_labels := set(labels) - set(scanner.labels):
        raise InputError(f"training.teacher = {name!r}: it lacks the classes {', '.join(sorted(missing_labels))}")
    return scanner


def _select_trainable_labels(job: TrainingJob[DpmConfig], config: DpmConfig) -> list[str]:
    """Return the classes that have a usable box, and log the number of boxes that are not usable."""
    labels, problems = [], []
    for label in job.labels:
        boxes, settings = collect_boxes(job.training_samples, label), config.get_class_settings(label)
        if config.auto:
            geometry = choose_geometry(boxes, config.cell_size, config.get_explicit_settings(label))
            settings = settings.model_copy(update=geometry)
        components = build_blank_components(boxes, settings, config.cell_size)
        is_usable = find_usable_boxes(boxes, components) | bool(config.training.teacher)
        if is_usable.any():
            labels.append(label)
            if not is_usable.all():
                log.info("%s: %d boxes are too small or too oddly shaped to use", label, np.sum(~is_usable))
        else:
            min_size = min(component.min_size for component in components)
            problems.append(f"every {label!r} is too small or too thin for a model that starts at {min_size:.0f} px")
    if not labels:
        raise InputError(f"{problems[0]}; lower model.min_size or raise model.enlargement")
    for problem in problems:
        log.warning("Skipped a class: %s", problem)
    return labels
