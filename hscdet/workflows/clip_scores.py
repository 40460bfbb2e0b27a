"""The anomaly scores of one clip: their computation, the events in them, and metrics against ground truth."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

import cv2
import numpy as np

from hscdet.core.errors import ErrorHandler, InputError
from hscdet.media.images import read_image
from hscdet.media.videos import count_frames, read_frames
from hscdet.report.drawing import draw_heat_map
from hscdet.runtime.progress import track_progress
from hscdet.video.anomaly.model import AnomalyModel, ClipFormat, check_clip_format, probe_clip
from hscdet.video.streams import FrameTimeline, find_runs

MAX_OVERLAY_SIDE = 960
PEAK_FRACTION = 0.8  # an event's box covers the cells connected to the peak that reach this fraction of it


class Event(TypedDict):
    """A run of frames above the threshold.

    `start` and `end` are half-open frame numbers, and the times are in seconds. `score` is the highest score, at frame
    `peak`, and `box` is `[x1, y1, x2, y2]` around the highest cells of that frame, in the video's pixels.
    """

    start: int
    end: int
    score: float
    box: list[float]
    peak: int
    start_time: float
    end_time: float


class AnomalyMetrics(TypedDict):
    """Fractions. A value is `None` if the truth lacks the normal or anomalous frames that define it."""

    auc: NotRequired[float | None]
    eer: NotRequired[float | None]
    f1: NotRequired[float | None]
    pixel_auc: NotRequired[float | None]
    pixel_eer: NotRequired[float | None]


@dataclass(frozen=True)
class ClipScores:
    """All that is kept of one clip. An undecodable frame has the values of the next decoded one."""

    scores: np.ndarray  # (n_frames,)
    boxes: np.ndarray  # (n_frames, 4), around each frame's peak
    boundary_times: np.ndarray  # (n_frames + 1,)
    localized_scores: list[tuple[bool, float]]  # for each frame with a mask: whether it has an event, and its score

    def find_events(self, threshold: float) -> list[Event]:
        events = []
        for start, end in find_runs(self.scores > threshold):
            peak = start + int(self.scores[start:end].argmax())
            start_time, end_time = self.boundary_times[[start, end]].tolist()
            score, box = float(self.scores[peak]), self.boxes[peak].tolist()
            events.append(
                Event(start=start, end=end, score=score, box=box, peak=peak, start_time=start_time, end_time=end_time)
            )
        return events

    def build_truth_mask(self, clip: Path, event_ranges: list[range]) -> np.ndarray:
        """Return whether each frame lies in one of `event_ranges`."""
        mask = np.zeros(len(self.scores), bool)
        for frames in event_ranges:
            if frames and frames.start >= len(mask):
                raise InputError(
                    f"{clip}: has {len(mask)} frames, but the truth has an event from frame {frames.start}"
                )
            mask[frames.start : frames.stop] = True
        return mask


def score_clip(
    model: AnomalyModel,
    clip: Path,
    *,
    mask_paths: Sequence[Path],
    overlay_path: Path | None,
    threshold: float,
    on_problem: ErrorHandler,
) -> ClipScores:
    """Score every frame of `clip`. With `overlay_path`, also write the video with heat maps scaled to `threshold`."""
    clip_format = probe_clip(clip)
    check_clip_format(clip, clip_format, ClipFormat(model.shape, model.interval))
    timeline = FrameTimeline()
    frames = timeline.record_frames(read_frames(clip, on_problem=on_problem, max_side=max(model.shape)))
    heat_maps = model.compute_heat_maps(frames, clip_format.interval)
    if overlay_path:
        heat_maps = _write_overlay(heat_maps, clip, overlay_path, threshold)

    peaks, relative_corners, localized_scores = array("d"), array("d"), []
    for index, heat_map in enumerate(track_progress(heat_maps, clip.name, count_frames(clip), "frame")):
        peaks.append(heat_map.max())
        relative_corners.extend(find_peak_box(heat_map))
        if (frame_number := timeline.numbers[index]) < len(mask_paths):
            localized_scores.append(_score_against_mask(heat_map, mask_paths[frame_number]))

    boundary_times = timeline.compute_boundary_times()
    decoded_indices = np.searchsorted(timeline.numbers, np.arange(len(boundary_times) - 1))
    scores = model.smooth_scores(np.array(peaks), clip_format.interval)
    height, width = timeline.shape
    boxes = np.array(relative_corners).reshape(-1, 4) * (width, height, width, height)
    return ClipScores(scores[decoded_indices], boxes[decoded_indices], boundary_times, localized_scores)


def find_peak_box(heat_map: np.ndarray) -> tuple[float, float, float, float]:
    """Return the box of the connected region around the maximum, as fractions of the map's width and height."""
    is_high = heat_map >= PEAK_FRACTION * heat_map.max()
    _, component_ids, statistics, _ = cv2.connectedComponentsWithStats(is_high.astype(np.uint8))
    left, top, width, height = statistics[component_ids.flat[heat_map.argmax()], :4].tolist()
    rows, columns = heat_map.shape
    return left / columns, top / rows, (left + width) / columns, (top + height) / rows


def _score_against_mask(heat_map: np.ndarray, mask_path: Path) -> tuple[bool, float]:
    from hscdet.evaluation.roc import compute_pixel_level_score

    mask = read_image(mask_path)[..., 0] > 127
    pixel_scores = cv2.resize(heat_map, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return bool(mask.any()), compute_pixel_level_score(pixel_scores, mask)


def _write_overlay(heat_maps: Iterator[np.ndarray], clip: Path, path: Path, threshold: float) -> Iterator[np.ndarray]:
    """Yield `heat_maps` unchanged, and write them over the clip, which is decoded again at a higher resolution."""
    from hscdet.media.video_writer import open_video_writer

    frames = read_frames(clip, on_problem=lambda _: None, max_side=MAX_OVERLAY_SIDE)  # scoring reports damaged frames
    with open_video_writer(path) as append_frame:
        for heat_map, frame in zip(heat_maps, frames, strict=False):
            append_frame(frame._replace(pixels=draw_heat_map(frame.pixels, heat_map / threshold)))
            yield heat_map


def compute_anomaly_metrics(clips: Sequence[ClipScores], truth_masks: Sequence[np.ndarray]) -> AnomalyMetrics:
    """Compute frame-level metrics over all clips, and pixel-level metrics over the frames that have masks."""
    from hscdet.evaluation.roc import compute_auc_and_eer, compute_best_f1

    auc, eer = compute_auc_and_eer(np.concatenate(truth_masks), np.concatenate([clip.scores for clip in clips]))
    clip_f1_scores = [compute_best_f1(mask, clip.scores) for clip, mask in zip(clips, truth_masks, strict=True)]
    defined_f1_scores = [f1 for f1 in clip_f1_scores if f1 is not None]
    metrics = AnomalyMetrics(auc=auc, eer=eer, f1=float(np.mean(defined_f1_scores)) if defined_f1_scores else None)
    if localized_scores := [pair for clip in clips for pair in clip.localized_scores]:
        has_event, scores = map(np.array, zip(*localized_scores, strict=True))
        metrics["pixel_auc"], metrics["pixel_eer"] = compute_auc_and_eer(has_event, scores)
    return metrics
