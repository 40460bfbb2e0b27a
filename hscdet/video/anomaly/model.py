"""An anomaly model: one scene's normal activity, and the score threshold of an event."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from hscdet.core.errors import InputError
from hscdet.core.paths import PathLike
from hscdet.core.validation import check_range, validate_array
from hscdet.media.frames import Frame
from hscdet.media.videos import read_frames
from hscdet.video.anomaly.config import AnomalyConfig
from hscdet.video.anomaly.grid_model import GridModel
from hscdet.video.anomaly.scene_model import SceneModel
from hscdet.video.anomaly.schema import ANOMALY_MODEL_FORMAT, AnomalyModelRecord
from hscdet.video.streams import FrameTimeline, iterate_windows, pair_frames

MIN_SIDE, MAX_SIDE = 32, 8192  # pixels; optical flow needs several of its patches along each axis
MAX_ASPECT_MISMATCH = 1.05
# Limits on a clip's frame rate over the training rate. Below the first, displacements are too large for optical flow.
MIN_RATE_RATIO, MAX_RATE_RATIO = 0.3, 64
RATE_TOLERANCE = 0.035  # timestamps in whole milliseconds misstate a frame rate by up to this fraction
PROBE_FRAMES = 25
STACK_SUFFIXES = {".tif", ".tiff"}  # their pages have no timestamps


class ClipFormat(NamedTuple):
    shape: tuple[int, ...]  # height and width
    interval: float | None  # median seconds between frames; None without timestamps, or for a single frame

    @classmethod
    def from_timeline(cls, clip: Path, timeline: FrameTimeline) -> Self:
        has_timestamps = clip.is_file() and clip.suffix.lower() not in STACK_SUFFIXES and len(timeline.times) > 1
        return cls(timeline.shape, timeline.compute_interval() if has_timestamps else None)


def probe_clip(clip: Path) -> ClipFormat:
    """Measure the format of `clip` on its first `PROBE_FRAMES` frames."""
    timeline = FrameTimeline()
    frames = read_frames(clip, on_problem=lambda _: None, max_side=16)  # the scoring pass reports damaged frames
    for _ in itertools.islice(timeline.record_frames(frames), PROBE_FRAMES):
        pass
    return ClipFormat.from_timeline(clip, timeline)


def check_clip_format(clip: Path, actual: ClipFormat, expected: ClipFormat) -> None:
    """Raise `InputError` if `clip` has another aspect ratio than the scene, or a frame rate beyond the limits."""
    (height, width), (scene_height, scene_width) = actual.shape, expected.shape
    if abs(math.log(width / height * scene_height / scene_width)) > math.log(MAX_ASPECT_MISMATCH):
        raise InputError(
            f"{clip}: is {width}×{height}, not the shape of the scene that was learned ({scene_width}×{scene_height})"
        )
    if actual.interval and expected.interval:
        rate, training_rate = 1 / actual.interval, 1 / expected.interval
        if not MIN_RATE_RATIO <= rate / training_rate <= MAX_RATE_RATIO:
            raise InputError(
                f"{clip}: has {rate:.3g} frames a second, but a scene learned at {training_rate:.3g} needs "
                f"{MIN_RATE_RATIO * training_rate:.3g} to {MAX_RATE_RATIO * training_rate:.4g}"
            )


def _compute_rate_ratio(clip_interval: float | None, training_interval: float | None) -> float:
    """Return the clip's frame rate over the training rate. It is 1 if either is unknown, or if they nearly agree."""
    ratio = training_interval / clip_interval if clip_interval and training_interval else 1.0
    return 1.0 if abs(ratio - 1) < RATE_TOLERANCE else ratio


@dataclass(frozen=True, eq=False)
class AnomalyModel:
    """The normal activity of one fixed camera, from `hscdet.anomaly.fit` or `hscdet.anomaly.load`.

    Attributes:
        config: The config that it was trained with.
        shape: The `(height, width)` that frames are resized to.
        interval: Seconds between training frames, which is the unit of speeds and smoothing windows. `None` if the
            training frames had no timestamps, or if the method ignores motion.
        activity: The learned model of `config.method`.
        threshold: The default score above which a frame belongs to an event.
    """

    config: AnomalyConfig
    shape: tuple[int, int]
    interval: float | None
    activity: SceneModel | GridModel
    threshold: float = math.inf

    def compute_heat_maps(self, frames: Iterable[Frame], clip_interval: float | None) -> Iterator[np.ndarray]:
        """Yield each frame's cell scores, averaged over `config.smoothing` training frames.

        `clip_interval` is the median time between `frames`. With `None`, they are taken to have the training rate.
        """
        rate_ratio = _compute_rate_ratio(clip_interval, self.interval)
        pairs = pair_frames(frames, self.shape, self.interval if clip_interval else None)
        heat_maps = self.activity.compute_heat_maps(pairs, rate_ratio)
        length = math.ceil(self.config.smoothing * rate_ratio)
        for _, window in iterate_windows(heat_maps, length // 2, (length - 1) // 2):
            yield np.mean(window, axis=0)

    def smooth_scores(self, peaks: np.ndarray, clip_interval: float | None) -> np.ndarray:
        """Convert the maximum of each heat map to the frame's score, by a Gaussian filter in time."""
        sigma = self.config.score_smoothing * _compute_rate_ratio(clip_interval, self.interval)
        scores = peaks.astype(float)
        return cv2.GaussianBlur(scores[None], (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)[0] if sigma else scores

    def save(self, path: PathLike) -> None:
        """Write the model to an `.npz` file at `path`, replacing any file there."""
        ANOMALY_MODEL_FORMAT.save(path, self.to_dict())

    @classmethod
    def load(cls, model: PathLike | AnomalyModel) -> AnomalyModel:
        """Read a file written by `hscdet.anomaly.fit` or `save`. An `AnomalyModel` is returned unchanged.

        Raises:
            InputError: The file is missing, damaged, of another kind, or from a newer version.
        """
        return model if isinstance(model, AnomalyModel) else ANOMALY_MODEL_FORMAT.load(model, cls.from_dict)

    def to_dict(self) -> AnomalyModelRecord:
        config = self.config.to_dict()
        if self.config.codebook:  # the atoms are stored, and the path may identify the user
            config["codebook"] = Path(self.config.codebook).name
        return {
            "config": config,
            "frame_shape": list(self.shape),
            "frame_interval": self.interval,
            "threshold": self.threshold,
            "activity": dict(self.activity.to_dict()),
        }

    @classmethod
    def from_dict(cls, record: AnomalyModelRecord) -> Self:
        config = AnomalyConfig.model_validate(record["config"])
        height, width = validate_array(record["frame_shape"], "frame_shape", (2,), int).tolist()
        for side in (height, width):
            check_range(side, "a side of frame_shape", MIN_SIDE, MAX_SIDE)
        check_range(record["threshold"], "threshold", 1e-9, 1e30)
        if record["frame_interval"] is not None:
            check_range(record["frame_interval"], "frame_interval", 1e-9, 1e9)
        activity = get_activity_class(config).from_dict(record["activity"], config, (height, width))
        return cls(config, (height, width), record["frame_interval"], activity, record["threshold"])

    def __reduce__(self) -> tuple[Any, ...]:
        return AnomalyModel.from_dict, (self.to_dict(),)


def get_activity_class(config: AnomalyConfig) -> type[SceneModel | GridModel]:
    return SceneModel if config.method == "scene" else GridModel
