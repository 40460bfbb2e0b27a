"""The choice of the frames that an anomaly model learns from, and of those that calibrate its threshold.

All arrays here have a value for each frame of the concatenated training clips.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hscdet.core.errors import InputError
from hscdet.features.base import convert_to_grey
from hscdet.media.frames import Frame
from hscdet.video.anomaly.config import AnomalyConfig
from hscdet.video.streams import pair_frames

HOLDOUT_PERIOD = 5  # one clip, or one part of a clip, in this many is held out
MIN_FRAMES = 10
ACTIVITY_WINDOW = 25  # frames; averaging over it flattens key-frame flicker and a burnt-in clock
MIN_RELATIVE_ACTIVITY = 0.25  # of an active frame, relative to the highest activity
MIN_BUSY_FRACTION = 0.75  # of active frames, in both parts of the regular split

# Factors between the calibration score and the threshold. Training frames score lower than new ones.
HELD_OUT_HEADROOM, IN_SAMPLE_HEADROOM = 1.03, 1.15


class FrameSplit(NamedTuple):
    training_mask: np.ndarray
    calibration_mask: np.ndarray
    active_mask: np.ndarray
    headroom: float


def measure_activity(frames: Iterable[Frame]) -> np.ndarray:
    """Return the moving average of each frame's largest grey-level change. Pass thumbnails, which suppress noise."""
    changes = np.array(
        [
            cv2.absdiff(convert_to_grey(pair.pixels), convert_to_grey(pair.reference)).max()
            for pair in pair_frames(frames)
        ],
        float,
    )
    return cv2.blur(changes[None], (ACTIVITY_WINDOW, 1), borderType=cv2.BORDER_REFLECT)[0]


def split_frames(clip_activities: Sequence[np.ndarray], config: AnomalyConfig) -> FrameSplit:
    """Choose the training and calibration frames, given `measure_activity` of each clip.

    Busy footage gets the regular split. On footage with idle periods, that split could put all activity on one side:
    the threshold would then flag every normal movement, or none. So all active frames calibrate the threshold.

    Raises:
        InputError: There are fewer than `HOLDOUT_PERIOD` clips, and none has `MIN_FRAMES` frames.
    """
    is_held_out = _compute_regular_holdout([len(activity) for activity in clip_activities])
    activity = np.concatenate(clip_activities)
    is_active = activity >= MIN_RELATIVE_ACTIVITY * activity.max()
    if min(is_active[is_held_out].mean(), is_active[~is_held_out].mean()) >= MIN_BUSY_FRACTION:
        return FrameSplit(~is_held_out, is_held_out, np.ones_like(is_active), HELD_OUT_HEADROOM)
    if config.method == "scene":  # with few parameters for each cell, it scores its training frames almost as new ones
        is_training = np.ones_like(is_active)
    else:  # a codebook memorises its training frames, so some active frames must be held out
        is_training = _select_codebook_frames(is_active, is_held_out, config.samples)
    return FrameSplit(is_training, is_active | is_held_out, is_active, IN_SAMPLE_HEADROOM)


def _compute_regular_holdout(frame_counts: list[int]) -> np.ndarray:
    """Mask every fifth clip or, with fewer than five clips, the last fifth of each."""
    if len(frame_counts) >= HOLDOUT_PERIOD:
        return np.repeat(np.arange(len(frame_counts)) % HOLDOUT_PERIOD == HOLDOUT_PERIOD // 2, frame_counts)
    if max(frame_counts) < MIN_FRAMES:
        raise InputError(
            f"{max(frame_counts)} frames are too few to learn from; give at least {MIN_FRAMES}, and preferably minutes"
        )
    return np.concatenate([np.arange(count) >= count - count // HOLDOUT_PERIOD for count in frame_counts])


def _select_codebook_frames(is_active: np.ndarray, is_held_out: np.ndarray, sample_count: int) -> np.ndarray:
    """Mask four of every five blocks of active frames, and few enough idle frames that they cannot fill the sample."""
    active_count = int(is_active.sum())
    block_length = min(max(active_count // HOLDOUT_PERIOD, 1), ACTIVITY_WINDOW)
    active_blocks = (is_active.cumsum() - 1) // block_length
    is_active_training = is_active & (active_blocks % HOLDOUT_PERIOD != HOLDOUT_PERIOD // 2)

    is_idle = ~is_active & ~is_held_out
    idle_stride = int(is_idle.sum()) // max(active_count, sample_count) + 1
    idle_blocks = (is_idle.cumsum() - 1) // ACTIVITY_WINDOW
    return is_active_training | (is_idle & (idle_blocks % idle_stride == 0))
