"""`hscdet.anomaly`: learn a fixed camera's normal activity, and score video against it."""

import itertools
import os
import re
from collections.abc import Generator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from hscdet.core.errors import ErrorHandler, InputError, raise_error, wrap_resource_errors
from hscdet.core.paths import PathLike, Paths
from hscdet.core.validation import check_range
from hscdet.datasets.events import list_mask_files, read_events
from hscdet.datasets.tables import write_table
from hscdet.media.inputs import find_clips
from hscdet.runtime.progress import log, track_progress
from hscdet.runtime.scheduler import connect_workers
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.runtime.workers import Scheduler
from hscdet.storage.files import to_path_list
from hscdet.storage.names import NameAllocator
from hscdet.storage.outputs import OutputPlan, plan_output_directory, plan_output_file
from hscdet.storage.settings import Overrides, load_settings
from hscdet.video.anomaly.config import AnomalyConfig
from hscdet.video.anomaly.model import AnomalyModel
from hscdet.video.anomaly.training import fit_anomaly_model
from hscdet.workflows.clip_scores import AnomalyMetrics, ClipScores, Event, compute_anomaly_metrics, score_clip

EVENT_COLUMNS = ["video", "start", "end", "start_time", "end_time", "score", "x1", "y1", "x2", "y2"]
OVERLAY_NAME_PATTERN = re.compile(r".*-scores(-\d+)?\.mp4")

load = AnomalyModel.load


class VideoResult(TypedDict):
    """One clip's path, the score of each frame, and its events."""

    source: str
    scores: list[float]
    events: list[Event]


class AnomalyResult(AnomalyMetrics):
    """The result of `score`. The metrics are present only with ground truth."""

    videos: list[VideoResult]
    threshold: float


class _ClipOutputs(NamedTuple):
    table: Path
    plot: Path
    overlay: Path


def fit(
    normal: Paths,
    out: PathLike | None = None,
    *,
    config: PathLike | Mapping[str, Any] = "anomaly",
    overrides: Overrides = None,
    overwrite: bool = False,
) -> AnomalyModel:
    """Learn the normal activity of one fixed camera, and a threshold just above its scores.

    Args:
        normal: Videos, directories of frames, or directories of those, with no anomalous event.
        out: The `.npz` file to write the model to.
        config: A shipped config's name, a TOML file or a mapping.
        overrides: Changes to the config, as `{"smoothing": 5}` or `["smoothing=5"]`.
        overwrite: Replace an earlier model at `out`.

    Returns:
        The model, for `score`.

    Raises:
        InputError: A clip is unreadable or has another aspect ratio than the first, there are too few frames, the
            config is invalid, or `out` cannot be written.

    Example:
        >>> model = hscdet.anomaly.fit("normal/", "scene.npz")
    """
    settings = load_settings(AnomalyConfig, config, overrides)
    clips = find_clips(normal)
    if not clips:
        raise InputError("normal is empty; give at least one video")
    with plan_output_file(out, inputs=[config, settings.codebook, *clips], overwrite=overwrite):
        with limit_native_threads():
            model = fit_anomaly_model(clips, settings)
        log.info("Frames that score over %.3g will be events.", model.threshold)
        if out is not None:
            model.save(out)
    return model


def score(
    inputs: Paths,
    model: PathLike | AnomalyModel,
    *,
    truth: PathLike | None = None,
    threshold: float | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    on_problem: ErrorHandler = raise_error,
    scheduler: Scheduler = None,
) -> AnomalyResult:
    """Score every frame of each clip on one scale, and list the events: the runs of frames above `threshold`.

    Args:
        inputs: Videos, directories of frames, or directories of those.
        model: The result of `fit`, or its file.
        truth: UCSD's `.m` file, or a CSV of frame ranges.
        threshold: The default is the model's.
        out: A directory for `events.csv` and, for each clip, a table, a plot and a heat-map video.
        overwrite: Replace earlier results in `out`.
        on_problem: Receives the error of a clip or frame that cannot be scored. If it returns, scoring continues.
        scheduler: A Dask scheduler's address or a `Client`, whose workers then score one clip a thread.

    Returns:
        `videos` and `threshold`. With `truth`, also the frame-level `auc` and `eer`, the mean `f1` at each clip's
        best threshold and, over the clips that have masks, `pixel_auc` and `pixel_eer`.

    Raises:
        InputError: The model or truth is unreadable, or `out` cannot be written.

    Example:
        >>> result = hscdet.anomaly.score("today.mp4", "scene.npz")
        >>> [(event["start_time"], event["end_time"]) for event in result["videos"][0]["events"]]
    """
    anomaly_model = load(model)
    threshold = anomaly_model.threshold if threshold is None else threshold
    check_range(threshold, "threshold", 1e-9, 1e30)
    clips = _find_input_clips(inputs, out, on_problem)
    event_ranges = read_events(Path(truth), clips) if truth is not None and clips else None
    mask_paths = [path for clip in clips for path in list_mask_files(clip)] if event_ranges else []

    with plan_output_directory(out, inputs=[model, truth, *clips, *mask_paths], overwrite=overwrite) as plan:
        outputs = _plan_clip_outputs(plan, clips) if plan else None
        events_path = plan.add_file("events.csv") if plan else None
        overlay_paths = [paths.overlay for paths in outputs] if outputs else None
        scored_clips: dict[int, ClipScores] = {}
        truth_masks: dict[int, np.ndarray] = {}
        outcomes = _score_clips(
            anomaly_model, clips, threshold, event_ranges is not None, plan, overlay_paths, scheduler
        )
        with closing(outcomes):
            for index, (clip_scores, problems) in enumerate(outcomes):
                for problem in problems:
                    on_problem(problem)
                if clip_scores is None:
                    continue
                scored_clips[index] = clip_scores
                if event_ranges:
                    truth_masks[index] = clip_scores.build_truth_mask(clips[index], event_ranges[index])
                if outputs:
                    try:
                        _write_clip_outputs(
                            outputs[index], clips[index], clip_scores, threshold, truth_masks.get(index)
                        )
                    except InputError as error:
                        on_problem(error)
        videos = [
            VideoResult(source=str(clips[index]), scores=clip.scores.tolist(), events=clip.find_events(threshold))
            for index, clip in scored_clips.items()
        ]
        if events_path and videos:
            _write_events(events_path, videos)

    metrics = compute_anomaly_metrics(list(scored_clips.values()), list(truth_masks.values())) if truth_masks else {}
    return {"videos": videos, "threshold": threshold, **metrics}


def _find_input_clips(inputs: Paths, out: PathLike | None, on_problem: ErrorHandler) -> list[Path]:
    """Expand `inputs`, without the heat-map videos that an earlier run wrote below an input directory."""
    output_directory = None if out is None else Path(out).resolve()
    named_paths = set(map(Path, to_path_list(inputs)))

    def is_earlier_overlay(clip: Path) -> bool:
        has_overlay_name = clip not in named_paths and OVERLAY_NAME_PATTERN.fullmatch(clip.name)
        return bool(has_overlay_name) and clip.parent.resolve() == output_directory

    return [clip for clip in find_clips(inputs, on_problem) if not is_earlier_overlay(clip)]


def _plan_clip_outputs(plan: OutputPlan, clips: list[Path]) -> list[_ClipOutputs]:
    allocator = NameAllocator()
    stems = [allocator.allocate_name(f"{clip.absolute().stem}-scores") for clip in clips]
    return [_ClipOutputs(*(plan.add_file(f"{stem}{suffix}") for suffix in (".csv", ".png", ".mp4"))) for stem in stems]


def _score_clips(
    model: AnomalyModel,
    clips: list[Path],
    threshold: float,
    uses_masks: bool,
    plan: OutputPlan | None,
    overlay_paths: list[Path] | None,
    scheduler: Scheduler,
) -> Generator[tuple[ClipScores | None, list[InputError]]]:
    """Yield each clip's scores, or `None` if it failed, with its errors."""

    def score_task(task: tuple[Path, Path | None]) -> tuple[ClipScores | None, list[InputError]]:
        clip, overlay_path = task
        problems: list[InputError] = []
        try:
            with wrap_resource_errors(clip):
                clip_scores = score_clip(
                    model,
                    clip,
                    mask_paths=list_mask_files(clip) if uses_masks else [],
                    overlay_path=overlay_path,
                    threshold=threshold,
                    on_problem=problems.append,
                )
        except InputError as error:
            if overlay_path:  # an incomplete video must not replace an earlier result
                overlay_path.unlink(missing_ok=True)
            return None, [*problems, error]
        return clip_scores, problems

    with connect_workers(scheduler) as workers, limit_native_threads():
        if plan:
            workers.resolve_shared_paths([plan.directory])
        absolute_overlay_paths = [path.absolute() for path in overlay_paths] if overlay_paths else [None] * len(clips)
        tasks = zip(workers.resolve_shared_paths(clips), absolute_overlay_paths, strict=True)
        # Locally, clips are scored in turn, and the thread pool works within each.
        outcomes = workers.map(score_task, tasks) if workers.is_remote else map(score_task, tasks)
        yield from track_progress(outcomes, "Scoring", len(clips), "clip")


def _write_clip_outputs(
    paths: _ClipOutputs, clip: Path, clip_scores: ClipScores, threshold: float, truth_mask: np.ndarray | None
) -> None:
    from hscdet.report import plots, timelines

    times, scores = clip_scores.boundary_times[:-1], clip_scores.scores
    with wrap_resource_errors(paths.table):
        write_table(paths.table, ["frame", "time", "score"], zip(itertools.count(), times.tolist(), scores.tolist()))
    with wrap_resource_errors(paths.plot):
        plots.save_figure(timelines.plot_anomaly_scores(clip.name, times, scores, threshold, truth_mask), paths.plot)


def _write_events(path: Path, videos: list[VideoResult]) -> None:
    """Write a row for each event. Absolute video paths become relative to their common directory."""
    sources = [Path(video["source"]) for video in videos]
    absolute_parents = [source.parent for source in sources if source.is_absolute()]
    common_directory = os.path.commonpath(absolute_parents) if absolute_parents else ""
    names = [source.relative_to(common_directory) if source.is_absolute() else source for source in sources]
    rows = (
        [str(name), event["start"], event["end"], event["start_time"], event["end_time"], event["score"], *event["box"]]
        for name, video in zip(names, videos, strict=True)
        for event in video["events"]
    )
    write_table(path, EVENT_COLUMNS, rows)
