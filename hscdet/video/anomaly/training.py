"""Training of an anomaly model: survey the clips, learn the normal activity, and calibrate the threshold."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hscdet.core.errors import InputError
from hscdet.core.images import compute_reduced_shape
from hscdet.media.frames import Frame
from hscdet.media.videos import read_frames
from hscdet.runtime.progress import log, track_progress
from hscdet.video.anomaly.config import AnomalyConfig
from hscdet.video.anomaly.frame_split import FrameSplit, measure_activity, split_frames
from hscdet.video.anomaly.model import MIN_SIDE, AnomalyModel, ClipFormat, check_clip_format, get_activity_class
from hscdet.video.streams import FrameTimeline, pair_frames

SURVEY_SIDE = 64  # pixels on the longest side of the thumbnails that activity is measured on
CALIBRATION_QUANTILE = 0.995


class ClipSurvey(NamedTuple):
    path: Path
    format: ClipFormat
    activity: np.ndarray  # (n_frames,)


def fit_anomaly_model(clips: Sequence[Path], config: AnomalyConfig) -> AnomalyModel:
    """Learn the normal activity in `clips`, and a threshold just above the scores of normal frames."""
    surveys = [_survey_clip(clip) for clip in track_progress(clips, "Measuring activity", len(clips), "clip")]
    shape = _compute_model_shape(surveys[0].format.shape, config.longest_side)
    # Faster clips can be subsampled to the slowest clip's rate, but not the reverse.
    intervals = [survey.format.interval for survey in surveys if survey.format.interval]
    interval = max(intervals) if intervals and config.uses_motion else None
    for survey in surveys:
        check_clip_format(survey.path, survey.format, ClipFormat(shape, interval))
    try:
        split = split_frames([survey.activity for survey in surveys], config)
    except InputError as error:
        raise InputError(f"{clips[0]}: {error}") from None
    if not split.active_mask.all():
        log.info(
            "%d of %d frames have activity; they set the threshold.", split.active_mask.sum(), len(split.active_mask)
        )

    sequences = (
        pair_frames(frames, shape, interval if clip_interval else None)
        for frames, clip_interval in _read_runs(surveys, split.training_mask, max(shape), "Learning")
    )
    activity = get_activity_class(config).fit(config, shape, sequences, int(split.training_mask.sum()))
    model = AnomalyModel(config, shape, interval, activity)
    return replace(model, threshold=_calibrate_threshold(model, surveys, split))


def _survey_clip(clip: Path) -> ClipSurvey:
    timeline = FrameTimeline()
    activity = measure_activity(timeline.record_frames(read_frames(clip, max_side=SURVEY_SIDE)))
    return ClipSurvey(clip, ClipFormat.from_timeline(clip, timeline), activity)


def _compute_model_shape(frame_shape: tuple[int, ...], longest_side: int) -> tuple[int, int]:
    height, width = compute_reduced_shape(frame_shape, longest_side)
    scale = max(MIN_SIDE / min(height, width), 1)
    return round(height * scale), round(width * scale)


def _read_runs(
    surveys: list[ClipSurvey], mask: np.ndarray, longest_side: int, description: str
) -> Iterator[tuple[Iterator[Frame], float | None]]:
    """Yield each run of consecutive frames in `mask`, with its clip's frame interval. A clip is decoded once."""
    clip_ends = np.cumsum([len(survey.activity) for survey in surveys])
    clip_masks = zip(surveys, np.split(mask, clip_ends[:-1]), strict=True)
    selected_clips = [(survey, np.trim_zeros(clip_mask, "b")) for survey, clip_mask in clip_masks if clip_mask.any()]
    for survey, clip_mask in track_progress(selected_clips, description, len(selected_clips), "clip"):
        masked_frames = zip(clip_mask.tolist(), read_frames(survey.path, max_side=longest_side), strict=False)
        for is_selected, run in itertools.groupby(masked_frames, lambda masked_frame: masked_frame[0]):
            if is_selected:
                yield (frame for _, frame in run), survey.format.interval


def _calibrate_threshold(model: AnomalyModel, surveys: list[ClipSurvey], split: FrameSplit) -> float:
    run_scores = []
    for frames, clip_interval in _read_runs(surveys, split.calibration_mask, max(model.shape), "Calibrating"):
        peaks = np.array([heat_map.max() for heat_map in model.compute_heat_maps(frames, clip_interval)])
        run_scores.append(model.smooth_scores(peaks, clip_interval))
    scores = np.concatenate(run_scores)
    # Each group has its own quantile, so that many idle frames cannot hide a few active ones.
    is_active = split.active_mask[split.calibration_mask]
    groups = [group for group in (scores[is_active], scores[~is_active]) if len(group)]
    normal_score = max(float(np.quantile(group, CALIBRATION_QUANTILE)) for group in groups)
    return max(split.headroom * normal_score, model.activity.MIN_THRESHOLD)
