"""Normal motion stays below the threshold, and fast motion exceeds it, on idle footage and at other frame rates."""

import cv2
import numpy as np
import pytest

import hscdet
from hscdet.video.anomaly.config import AnomalyConfig
from hscdet.video.anomaly.frame_split import split_frames
from tests import synthetic

HEIGHT, WIDTH = 48, 64
SUPERSAMPLING = 4
NORMAL_SPEED = 20  # pixels a second; on frames this small, optical flow fails above 4 pixels a frame
CANVAS = synthetic.make_scene(1, [], (SUPERSAMPLING * HEIGHT, SUPERSAMPLING * WIDTH))[0]
SPRITE = synthetic.make_scene(2, ["ring"], (64, 64), (56, 60))[0]


def write_clip(path, times, entry_times, speed=NORMAL_SPEED, noise=0):
    """At each entry time, a sprite enters on the left and crosses the frame."""
    rng = np.random.default_rng(0)

    def render_frame(time):
        padded = np.pad(CANVAS, ((0, 0), (len(SPRITE), len(SPRITE)), (0, 0)))
        for entry_time in entry_times:
            left = round(SUPERSAMPLING * speed * (time - entry_time))
            if 0 <= left <= padded.shape[1] - len(SPRITE):
                padded[64:128, left : left + len(SPRITE)] = SPRITE
        frame = cv2.resize(padded[:, len(SPRITE) : -len(SPRITE)], (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
        return (frame + rng.normal(0, noise, frame.shape)).clip(0, 255).astype(np.uint8)

    return synthetic.write_video(path, map(render_frame, times), times=times)


def compute_flagged_fraction(clip, model):
    return np.mean(np.greater(hscdet.anomaly.score(clip, model)["videos"][0]["scores"], model.threshold))


def make_times(seconds, rate=25):
    return np.arange(round(seconds * rate)) / rate


@pytest.mark.parametrize(
    ("clip_entry_times", "seconds", "options"),
    [
        ([[1]], 14, {}),
        ([[11]], 15, {}),
        ([[0], [-1], [], [], []], 3, {}),
        ([[], [], [-0.5], [], []], 3, {}),
        ([[0, 4.02]], 16, {"config": "thesis-anomaly", "overrides": {"descriptor": "hof"}}),
    ],
    ids=["idle-end", "active-end", "idle-held-out-clip", "active-held-out-clip", "grid-model"],
)
def test_threshold_separates_normal_from_fast_motion_after_idle_footage(tmp_path, clip_entry_times, seconds, options):
    clips = [
        write_clip(tmp_path / f"{index}.mp4", make_times(seconds), entry_times, noise=2)
        for index, entry_times in enumerate(clip_entry_times)
    ]
    model = hscdet.anomaly.fit(clips, **options)
    normal_clip = write_clip(tmp_path / "normal.mp4", make_times(3), [-0.5], noise=2)
    fast_clip = write_clip(tmp_path / "fast.mp4", make_times(2), [0, 1], 3 * NORMAL_SPEED, noise=2)
    assert compute_flagged_fraction(normal_clip, model) < 0.05
    assert compute_flagged_fraction(fast_clip, model) > 0.3


@pytest.fixture(scope="module")
def busy_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("busy") / "normal.mp4"
    return hscdet.anomaly.fit(write_clip(path, make_times(10), np.arange(-2, 10, 2), noise=2))


@pytest.mark.parametrize(
    "times",
    [
        *(make_times(4, rate) for rate in (12, 20, 30, 60)),
        np.concatenate([make_times(2), 2 + make_times(2, 15)]),
        np.delete(make_times(4), np.s_[::4]),
    ],
    ids=["12", "20", "30", "60", "rate-change", "dropped-frames"],
)
def test_speed_is_measured_per_second_and_not_per_frame(busy_model, tmp_path, times):
    normal_clip = write_clip(tmp_path / "normal.mp4", times, np.arange(-2, 4, 2), noise=2)
    fast_clip = write_clip(tmp_path / "fast.mp4", times, np.arange(-1, 4), 2 * NORMAL_SPEED, noise=2)
    assert compute_flagged_fraction(normal_clip, busy_model) < 0.1
    assert compute_flagged_fraction(fast_clip, busy_model) > 0.8


def test_training_clips_may_have_different_frame_rates(busy_model, tmp_path):
    clips = [
        write_clip(tmp_path / f"{rate}.mp4", make_times(5, rate), np.arange(-2, 5, 2), noise=2) for rate in (50, 25)
    ]
    model = hscdet.anomaly.fit(clips)
    assert model.interval == pytest.approx(1 / 25)
    assert model.activity.reference_speeds.max() == pytest.approx(busy_model.activity.reference_speeds.max(), rel=0.05)


def test_busy_footage_holds_out_every_fifth_clip_or_the_last_fifth():
    split = split_frames([np.ones(2)] * 8, AnomalyConfig())
    assert np.flatnonzero(split.calibration_mask).tolist() == [4, 5, 14, 15]
    split = split_frames([np.ones(10), np.ones(5)], AnomalyConfig())
    assert np.flatnonzero(split.calibration_mask).tolist() == [8, 9, 14]
    assert (split.training_mask != split.calibration_mask).all()


def test_rare_activity_is_both_learned_and_held_out_by_a_grid_model():
    activity = np.zeros(100_000)
    activity[500:750] = 1
    split = split_frames([activity], AnomalyConfig(method="kmeans", samples=1000))
    assert split.training_mask[500:750].sum() == 200
    assert split.calibration_mask[500:750].all()
    assert 900 < split.training_mask[activity == 0].sum() <= 1000
