"""`hscdet.label`: split a video where its subject changes, and label every frame."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from hscdet.core.errors import ErrorHandler, InputError, raise_error, wrap_resource_errors
from hscdet.core.paths import PathLike
from hscdet.datasets.tables import write_table
from hscdet.media.frames import Frame
from hscdet.media.images import write_image
from hscdet.media.urls import get_display_name, is_stream
from hscdet.media.videos import count_frames, read_frames
from hscdet.runtime.parallel import map_ordered
from hscdet.runtime.progress import log, track_progress
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.storage.outputs import OutputPlan, plan_output_directory
from hscdet.storage.settings import Overrides, get_override_keys, load_settings
from hscdet.video.interruption import consume_until_interrupted
from hscdet.video.segmentation import labeling
from hscdet.video.segmentation.config import LabelConfig
from hscdet.video.segmentation.labeling import Segment
from hscdet.video.streams import FrameTimeline, StridedSample

MAX_SAMPLED_THUMBNAILS = 256  # kept during decoding; the timeline shows one for each long segment
RESULT_NAMES = "segments.csv", "frames.csv", "timeline.png"
FRAME_PATTERN = "frames/subject-[0-9]*/frame-*.jpg"


class LabelResult(TypedDict):
    """The result of `label`: consecutive segments that cover every frame."""

    segments: list[Segment]


class StreamInterrupt(KeyboardInterrupt):
    """The interruption that ended a stream. `result` covers the frames before it."""

    def __init__(self, result: LabelResult) -> None:
        super().__init__()
        self.result = result


def label(
    video: PathLike,
    segments: int | None = None,
    *,
    config: PathLike | Mapping[str, Any] = "label",
    overrides: Overrides = None,
    out: PathLike | None = None,
    frames: int | None = None,
    overwrite: bool = False,
    on_problem: ErrorHandler = raise_error,
) -> LabelResult:
    """Split a video at its cuts, dissolves and fades, and give segments with the same subject the same label.

    Args:
        video: A video file, a directory of frames, or a stream.
        segments: The number of segments. By default, every change above the config's `threshold` starts one.
        config: A shipped config's name, a TOML file or a mapping.
        overrides: Changes to the config, as `{"threshold": 0.6}` or `["threshold=0.6"]`.
        out: A directory for `segments.csv`, `frames.csv` and `timeline.png`.
        frames: Also write every n-th frame to `out/frames/LABEL/`, which `hscdet.classify.fit` reads.
        overwrite: Replace earlier results in `out`.
        on_problem: Receives the error of an undecodable frame. If it returns, the other frames keep their numbers.

    Returns:
        `segments`, each with half-open frame numbers `start` and `end`, a `label` such as "subject-1", and
        `start_time` and `end_time` in seconds.

    Raises:
        InputError: The video is unreadable, an option or the config is invalid, or `out` cannot be written.
        KeyboardInterrupt: On a stream, only after the frames so far are labelled and `out` is written. The
            exception's `result` attribute then has their segments.

    Example:
        >>> [(segment["start"], segment["label"]) for segment in hscdet.label("talk.mp4")["segments"]]
        [(0, 'subject-1'), (128, 'subject-2'), (198, 'subject-1')]
    """
    settings = load_settings(LabelConfig, config, overrides)
    _check_options(video, segments, frames, out)
    if segments:
        _check_overrides(settings, overrides)
    video_name = get_display_name(video)
    if not is_stream(video) and not Path(video).exists():
        raise InputError(f"{video_name}: no such file or directory")

    inputs, is_read_once = [video, config, settings.codebook], _is_read_once(video)
    with plan_output_directory(out, inputs=inputs, overwrite=overwrite) as plan, wrap_resource_errors(video_name):
        if plan:
            segments_path, frames_path, timeline_path = (
                plan.add_file(name, recording=is_read_once) for name in RESULT_NAMES
            )
            plan.remove_stale(FRAME_PATTERN)  # their labels may now denote other subjects
            if frames:
                plan.check_pattern(FRAME_PATTERN)

        timeline, thumbnails = FrameTimeline(), StridedSample[Frame](MAX_SAMPLED_THUMBNAILS)
        n_signals = max(segments - 1, 1) if segments and settings.rule == "third-difference" else settings.signals

        def analyse_video(video_frames: Iterator[Frame]) -> labeling.Analysis:
            recorded_frames = thumbnails.record_items(timeline.record_frames(video_frames))
            progress = track_progress(recorded_frames, "Labelling", count_frames(video), "frame")
            return labeling.analyse_frames(progress, settings, n_signals)

        video_frames = read_frames(video, on_problem=on_problem, max_side=settings.longest_side)
        with limit_native_threads():
            if is_read_once:
                analysis, was_interrupted = consume_until_interrupted(analyse_video, video_frames)
            else:
                analysis, was_interrupted = analyse_video(video_frames), False
        boundary_count = segments - 1 if segments else None
        boundaries = labeling.select_boundaries(analysis.change_scores, settings.threshold, boundary_count)
        if segments and len(boundaries) + 1 < segments:
            log.warning("%s: has only %d distinguishable segments, not %d", video_name, len(boundaries) + 1, segments)
        subject_ids = labeling.assign_subject_ids(analysis.signatures, boundaries, settings.same_subject)
        labelled_segments = _build_segments(boundaries, subject_ids, timeline)

        if plan:
            from hscdet.report import plots, timelines

            frame_labels = [
                segment["label"] for segment in labelled_segments for _ in range(segment["start"], segment["end"])
            ]
            frame_rows = zip(itertools.count(), timeline.compute_boundary_times().tolist(), frame_labels)
            write_table(segments_path, list(Segment.__annotations__), (row.values() for row in labelled_segments))
            write_table(frames_path, ["frame", "time", "label"], frame_rows)
            figure = timelines.plot_segments(
                subject_ids,
                [segment["label"] for segment in labelled_segments],
                np.array([labelled_segments[0]["start_time"], *(segment["end_time"] for segment in labelled_segments)]),
                frame_times=np.array(timeline.times),
                slow_signals=analysis.slow_signals,
                strengths=analysis.strengths,
                threshold=None if segments else settings.threshold,
                thumbnails=thumbnails.items,
            )
            plots.save_figure(figure, timeline_path)
            if frames:
                _write_frames(plan, video, frame_labels, frames)
        if was_interrupted:
            raise StreamInterrupt({"segments": labelled_segments})
    return {"segments": labelled_segments}


def _is_read_once(video: PathLike) -> bool:
    return is_stream(video) or Path(video).is_fifo()


def _check_options(video: PathLike, segment_count: int | None, frame_step: int | None, out: PathLike | None) -> None:
    for name, value in (("segments", segment_count), ("frames", frame_step)):
        if value is not None and value < 1:
            raise InputError(f"{name} must be at least 1, not {value}")
    if frame_step and out is None:
        raise InputError("--frames needs --out")
    if frame_step and _is_read_once(video):
        raise InputError(f"{get_display_name(video)}: --frames reads the video twice; save the stream to a file first")


def _check_overrides(settings: LabelConfig, overrides: Overrides) -> None:
    """Refuse an override of a key that a given segment count supersedes."""
    superseded_keys = {"threshold", "signals"} if settings.rule == "third-difference" else {"threshold"}
    if unused_keys := superseded_keys.intersection(get_override_keys(overrides)):
        raise InputError(f"{min(unused_keys)} would have no effect: --segments supersedes it")


def _build_segments(boundaries: list[int], subject_ids: list[int], timeline: FrameTimeline) -> list[Segment]:
    """`boundaries` index the decoded frames. Segments use frame numbers, which also count undecodable frames."""
    times = timeline.compute_boundary_times().tolist()
    frame_numbers = [0, *(timeline.numbers[index] for index in boundaries), len(times) - 1]
    return [
        Segment(start=start, end=end, label=f"subject-{subject_id + 1}", start_time=times[start], end_time=times[end])
        for (start, end), subject_id in zip(itertools.pairwise(frame_numbers), subject_ids, strict=True)
    ]


def _write_frames(plan: OutputPlan, video: PathLike, frame_labels: list[str], step: int) -> None:
    frames = read_frames(video, step, on_problem=lambda _: None)  # the first pass reported damaged frames
    tasks = (
        (plan.add_file(f"frames/{frame_labels[frame.number]}/frame-{frame.number:06d}.jpg"), frame.pixels)
        for frame in frames
        if frame.number < len(frame_labels)  # a recording in progress may have grown
    )
    writes = map_ordered(lambda task: write_image(*task), tasks)
    for _ in track_progress(writes, "Writing frames", len(frame_labels[::step]), "frame"):
        pass
