"""The training function of the convolutional head.

One descent runs in three phases. The first uses no mirroring or 90° rotations that the config leaves open, and the
head that results shows whether they preserve the classes. After the second, the head is scored and calibrated on the
validation split. The third adds those images to the training data.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hscdet.datasets.dataset import Sample
from hscdet.detector.network.head import Head
from hscdet.detector.network.levels import COARSE_MARGIN
from hscdet.detector.network.scanner import NetworkScanner
from hscdet.runtime.memory import pad_last_axis, raise_allocator_threshold
from hscdet.runtime.progress import log
from hscdet.training.feature_learning import learn_feature
from hscdet.training.job import TrainingJob, TrainingResult
from hscdet.training.network.auto import build_scale_range, resolve_config, select_truths
from hscdet.training.network.config import NetworkConfig
from hscdet.training.network.crops import MOSAIC_CROPS, SCALE_JITTER, CropSampler
from hscdet.training.network.descent import Schedule, run_steps
from hscdet.training.network.images import ImageStore, ImageWindow
from hscdet.training.network.progress import Progress, parse_progress, serialize_progress
from hscdet.training.network.start import initialize_state, load_source
from hscdet.training.network.symmetry import detect_symmetries
from hscdet.training.network.validation import build_detector, calibrate_detector, detect_samples

PROBE_FRACTION, VALIDATION_FRACTION = 0.12, 0.85  # of the steps, at which the first and the second phase end
VALIDATION_REPEATS = 3  # the weight of a validation image in the third phase
PROBE_IMAGES = 200  # the most that the whitening and the symmetries are measured on
CHECKPOINT_STEPS, REPORT_COUNT = 250, 10
FEATURE_STREAM, START_STREAM, WINDOW_STREAM, SYMMETRY_STREAM = range(4)  # ids of independent random streams


@dataclass(frozen=True)
class Run:
    """What is constant during one training."""

    job: TrainingJob[NetworkConfig]  # with a resolved config
    schedule: Schedule
    sampler: CropSampler
    store: ImageStore
    start_time: float

    def create_rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.schedule.seed, spawn_key=stream))

    def build_scanner(self, head: Head) -> NetworkScanner:
        """Return a scanner of `head`, with its weights rounded to the float16 of a model file."""
        layers = [
            replace(layer, weights=pad_last_axis(layer.weights.astype(np.float16), layer.output_count))
            for layer in head.layers
        ]
        return NetworkScanner(self.job.labels, self.sampler.feature, Head(layers), self.sampler.scales)


def train_network(job: TrainingJob[NetworkConfig]) -> TrainingResult:
    """Choose the open settings, start or resume the descent, and return the calibrated detector."""
    raise_allocator_threshold()
    source = load_source(job)
    run = _plan_run(job, source)
    config, step_count = run.job.config, run.schedule.step_count
    training_indices = list(range(len(job.training_samples)))
    validation_indices = [len(training_indices) + index for index in range(len(job.validation_samples))]
    log.info("%s", _describe_run(run, source))

    initial = initialize_state(
        source,
        config.network,
        job.labels,
        _load_probe_window(run, job.training_samples),
        run.sampler,
        run.create_rng(START_STREAM),
    )
    progress = job.checkpoint.restore_state(
        lambda record, _: parse_progress(record, initial, step_count, len(validation_indices))
    )
    if progress:
        log.info("Resuming after step %d.", len(progress.descent.losses))
    else:
        progress = Progress(initial, config.network.flip, config.network.rotate)

    probe_step = round(PROBE_FRACTION * step_count)
    validation_step = (
        round(VALIDATION_FRACTION * step_count) if config.training.refit and validation_indices else step_count
    )
    _run_phase(run, progress, training_indices, range(probe_step))
    if progress.flip is None or progress.rotate is None:
        _choose_symmetries(run, progress)
    _run_phase(run, progress, training_indices, range(probe_step, validation_step))
    if progress.validation_detections is None:
        detector = build_detector(run.build_scanner(progress.descent.head), config)
        progress.validation_detections = detect_samples(detector, job.validation_samples, job.images.workers)
    _run_phase(
        run, progress, training_indices + VALIDATION_REPEATS * validation_indices, range(validation_step, step_count)
    )

    detector = build_detector(run.build_scanner(progress.descent.head), config)
    detector, detections = calibrate_detector(detector, config, job.validation_samples, progress.validation_detections)
    config = config.merge_table({"network": {"flip": progress.flip, "rotate": progress.rotate}})
    return TrainingResult(detector, config, detections, {"loss": _average_losses(progress.descent.losses)})


def _plan_run(job: TrainingJob[NetworkConfig], source: NetworkScanner | None) -> Run:
    samples, config = [*job.training_samples, *job.validation_samples], job.config
    truths = select_truths(samples, job.labels)
    feature = source.feature if source and config.network.init_from else job.feature
    if feature:
        config = config.merge_table({"cell_size": feature.cell_size})
    config = resolve_config(config, samples, truths, is_fine_tuning=source is not None)
    settings = config.network
    assert config.cell_size and settings.steps and settings.learning_rate
    rng = np.random.default_rng(np.random.SeedSequence(config.seed, spawn_key=(FEATURE_STREAM,)))
    feature = feature or learn_feature(config, config.cell_size, job.training_samples, rng)
    scales = build_scale_range(config, samples, truths)
    store = ImageStore(
        samples,
        job.labels,
        (scales.min_scale / COARSE_MARGIN, scales.max_scale * SCALE_JITTER),
        config.training.cache_mb << 20,
    )
    step_count = max(round(settings.steps * settings.schedule), 1)
    schedule = Schedule(config.seed, step_count, settings.mosaics, settings.learning_rate, settings.weight_decay)
    return Run(replace(job, config=config), schedule, CropSampler(feature, scales), store, time.perf_counter())


def _describe_run(run: Run, source: NetworkScanner | None) -> str:
    config = run.job.config
    origin = config.network.init_from or ("the pretrained base" if source else "random weights")
    return (
        f"Training a head from {origin} for {run.schedule.step_count} steps: cells of {config.cell_size} px, "
        f"objects of {config.network.min_size:.0f} to {config.network.max_size:.0f} px"
        + ("" if config.network.exclusive else "; an object may have several classes")
    )


def _load_probe_window(run: Run, samples: Sequence[Sample], first_index: int = 0) -> ImageWindow:
    """Load as many as fit in the cache of those `samples` that have objects; `first_index` is their offset."""
    truths = select_truths(samples, run.job.labels)
    indices = [index for index, truth in enumerate(truths, first_index) if len(truth.boxes)]
    rng = run.create_rng(WINDOW_STREAM)
    return run.store.load_window(run.store.plan_windows(rng.permutation(indices)[:PROBE_IMAGES].tolist(), 0, rng)[0])


def _choose_symmetries(run: Run, progress: Progress) -> None:
    job, rng = run.job, run.create_rng(SYMMETRY_STREAM)
    training = _load_probe_window(run, job.training_samples)
    validation = _load_probe_window(run, job.validation_samples, len(job.training_samples))
    flip, rotate = detect_symmetries(progress.descent.head, training, validation, run.sampler, len(job.labels), rng)
    progress.flip = flip if progress.flip is None else progress.flip
    progress.rotate = rotate if progress.rotate is None else progress.rotate
    log.info(
        "Augmenting with mirror images: %s; with 90° rotations: %s",
        *("yes" if choice else "no" for choice in (progress.flip, progress.rotate)),
    )


def _run_phase(run: Run, progress: Progress, indices: Sequence[int], steps: range) -> None:
    """Run those of `steps` that `progress` lacks, on the samples at `indices`, with regular checkpoints."""
    descent, schedule = progress.descent, run.schedule
    sampler = replace(run.sampler, flip=bool(progress.flip), rotate=bool(progress.rotate))
    crop_count = len(steps) * schedule.mosaic_count * MOSAIC_CROPS**2
    windows = run.store.plan_windows(indices, crop_count, run.create_rng(WINDOW_STREAM, steps.start))
    for number, window_indices in enumerate(windows, 1):
        end_step = steps.start + number * len(steps) // len(windows)
        if len(descent.losses) < end_step:
            _run_window(run, progress, run.store.load_window(window_indices), sampler, end_step)


def _run_window(run: Run, progress: Progress, window: ImageWindow, sampler: CropSampler, end_step: int) -> None:
    losses, step_count = progress.descent.losses, run.schedule.step_count
    report_interval = CHECKPOINT_STEPS * max(round(step_count / REPORT_COUNT / CHECKPOINT_STEPS), 1)
    while len(losses) < end_step:
        next_checkpoint = (len(losses) // CHECKPOINT_STEPS + 1) * CHECKPOINT_STEPS
        run_steps(progress.descent, window, sampler, len(run.job.labels), run.schedule, min(next_checkpoint, end_step))
        if len(losses) == next_checkpoint:
            run.job.checkpoint.save_state(partial(serialize_progress, progress))
        if len(losses) % report_interval == 0:
            loss, seconds = np.mean(losses[-report_interval:]), time.perf_counter() - run.start_time
            log.info("[%d/%d] loss %.3f: %.0f s", len(losses), step_count, loss, seconds)


def _average_losses(losses: Sequence[float], point_count: int = 100) -> tuple[list[float], list[float]]:
    """Return the steps and the mean losses of at most `point_count` intervals."""
    intervals = np.array_split(np.arange(len(losses)), min(point_count, len(losses)))
    return [float(steps[-1] + 1) for steps in intervals], [
        float(np.mean(losses[steps[0] : steps[-1] + 1])) for steps in intervals
    ]
