"""Generate montages with known cuts, fades and dissolves, on which the weights of `hscdet label` are fitted.

usage: montage.py FOOTAGE OUT

FOOTAGE holds videos of one continuous shot each. OUT receives the montages and `changes.json`. Three kinds alternate:
shots of different videos; crops of one video, which are as similar as the cameras at one sports event; and small
crops that each track a moving object in one video. Even and odd montages share no footage.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np

from hscdet.media.frames import Frame
from hscdet.media.inputs import find_clips
from hscdet.media.video_writer import open_video_writer
from hscdet.media.videos import read_frames
from hscdet.runtime.parallel import map_ordered
from hscdet.storage import files

MONTAGE_COUNT, SHOT_COUNT, FRAME_RATE = 144, 12, 25
LANDSCAPE_SIZE, PORTRAIT_SIZE = (160, 120), (64, 112)  # width and height
TRANSITIONS_BY_KIND = {
    "different": ["cut"] * 4 + ["dissolve"] * 3 + ["fade"],
    "similar": ["cut"] * 5 + ["dissolve"] * 3,
    "tracked": ["cut"],
}
DISTRACTORS = ["none"] * 8 + ["caption", "lighting", "camera move", "repeated frames", "occluder", "flash"]


def sample_frames(source, rng):
    """Sample a run of frames at normal or double speed, reflecting at the ends of `source`."""
    positions = rng.integers(len(source)) + rng.choice([1, 1, 1, 2]) * np.arange(rng.integers(20, 120))
    last_index = len(source) - 1
    return [source[index] for index in np.abs((positions + last_index) % (2 * last_index) - last_index)]


def crop_frame(frame, centre, crop_size, output_size):
    """Crop at subpixel precision, with 2× supersampling."""
    (left, top), (x_step, y_step) = centre - crop_size / 2, crop_size / output_size * 0.5
    matrix = np.array([[x_step, 0, left], [0, y_step, top]])
    flags, supersampled_size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (2 * output_size[0], 2 * output_size[1])
    supersampled = cv2.warpAffine(frame, matrix, supersampled_size, flags=flags, borderMode=cv2.BORDER_REFLECT)
    return cv2.resize(supersampled, output_size, interpolation=cv2.INTER_AREA)


def simulate_pan_and_zoom(frames, rng, scale_range):
    frame_size = np.array(frames[0].shape[1::-1])
    first_scale = rng.uniform(*scale_range)
    last_scale = rng.choice([first_scale, first_scale, rng.uniform(*scale_range)])
    scales = np.linspace(first_scale, last_scale, len(frames))
    progress = np.linspace(0, 1, len(frames))[:, None] ** rng.uniform(0.5, 3)
    displacements = progress * rng.uniform(-1, 1, 2) * rng.integers(2)
    positions = np.abs((displacements + rng.random(2) + 1) % 2 - 1)  # reflected into 0–1
    return [
        crop_frame(frame, frame_size * (scale / 2 + position * (1 - scale)), frame_size * scale, LANDSCAPE_SIZE)
        for frame, scale, position in zip(frames, scales, positions, strict=True)
    ]


def simulate_tracking(frames, rng, relative_height):
    """Crop around a moving point, with the jitter of a tracker's box."""
    grey_frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    frame_size = np.array(frames[0].shape[1::-1])
    motion = cv2.blur(cv2.absdiff(grey_frames[0], grey_frames[2]).astype(float), (9, 9)).ravel() ** 3 + 1e-9
    start_index = rng.choice(len(motion), p=motion / motion.sum())
    centre = np.array(np.unravel_index(start_index, grey_frames[0].shape)[::-1], float)
    size = relative_height * frame_size[1] * rng.uniform(0.7, 1.3) * np.divide(PORTRAIT_SIZE, PORTRAIT_SIZE[1])
    jitter = rng.uniform(0, 0.03)
    crops = []
    for frame, grey, next_grey in zip(frames, grey_frames, grey_frames[1:], strict=False):
        centre = centre.clip(size / 2, frame_size - size / 2)
        jittered_centre = centre + size * rng.normal(0, jitter, 2)
        crops.append(crop_frame(frame, jittered_centre, size * rng.normal(1, jitter), PORTRAIT_SIZE))
        points = (centre + size * rng.uniform(-0.15, 0.15, (5, 2))).astype(np.float32)
        displacements = cv2.calcOpticalFlowPyrLK(grey, next_grey, points, None, winSize=(11, 11))[0] - points
        centre += np.median(displacements, axis=0).clip(-size / 10, size / 10)  # a lost track's jump would be a cut
    return crops


def add_distractor(frames, rng):
    """Add an effect that occurs within real shots, and is not a change of subject."""
    kind = rng.choice(DISTRACTORS)
    start, (height, width) = int(len(frames) * rng.uniform(0.3, 0.6)), frames[0].shape[:2]
    if kind == "camera move":  # static, except for ten frames
        return [frames[min(max(index, start), start + 10)] for index in range(len(frames))]
    if kind == "repeated frames":
        return [frames[index // 3 * 3] for index in range(len(frames))]
    colour = rng.integers(0, 256, 3).tolist()
    size = int(rng.integers(12, 26))
    gain = rng.uniform(-0.3, 0.3)
    for offset, frame in enumerate(frames[start:]):
        if kind == "caption" and offset < 30:
            draw_caption(frame, colour, size)
        elif kind == "lighting":
            cv2.convertScaleAbs(frame, frame, 1 + gain * min((offset + 1) / (size - 11), 1))
        elif kind == "occluder":
            cv2.ellipse(frame, (width * offset // size - 25, height - 30), (size, 70), 0, 0, 360, colour, cv2.FILLED)
        elif kind == "flash" and offset == 0:
            cv2.convertScaleAbs(frame, frame, 2, 10 * size)
    return frames


def draw_caption(frame, colour, caption_height):
    height, width = frame.shape[:2]
    cv2.rectangle(frame, (8, height - 5 - caption_height), (width - 8, height - 5), colour, cv2.FILLED)
    cv2.putText(frame, "A name and a place", (12, height - 9), cv2.FONT_HERSHEY_SIMPLEX, 0.35, (255, 255, 255))


def generate_shots(sources, kind, rng):
    relative_height = rng.uniform(0.2, 0.5)
    if kind == "different":
        source_indices = rng.permutation(len(sources))[:SHOT_COUNT]
    else:
        source_indices = [rng.integers(len(sources))] * SHOT_COUNT
    for source_index in source_indices:
        frames = sample_frames(sources[source_index], rng)
        if kind == "tracked":
            frames = simulate_tracking(frames, rng, relative_height)
        else:
            frames = simulate_pan_and_zoom(frames, rng, (0.7, 1) if kind == "different" else (0.3, 0.7))
        yield add_distractor(frames, rng)


def generate_montage(sources, kind, rng):
    """Return the frames, and the first and last frame of each transition."""
    frames, *later_shots = generate_shots(sources, kind, rng)
    transitions, shot_start = [], 0
    for shot in later_shots:
        transition = rng.choice(TRANSITIONS_BY_KIND[kind])
        length = 0
        if transition != "cut":
            length = min(int(rng.integers(4, 30)), len(shot) // 3, (len(frames) - shot_start) // 2)
        for offset in range(length):
            progress = (offset + 1) / (length + 1)
            if transition == "dissolve":
                old_weight, new_weight = 1 - progress, progress
            else:
                old_weight, new_weight = max(1 - 2 * progress, 0), max(2 * progress - 1, 0)
            frames[offset - length] = cv2.addWeighted(frames[offset - length], old_weight, shot[offset], new_weight, 0)
        shot_start = len(frames)
        transitions.append((shot_start - length, shot_start))
        frames += shot[length:]
    if kind != "tracked" and rng.random() < 0.4:  # a letterbox or banner, which persists across shots
        has_letterbox = rng.integers(2)
        for frame in frames:
            if has_letterbox:
                frame[:15] = frame[-15:] = 0
            else:
                draw_caption(frame, (20, 30, 120), 16)
    return frames, transitions


def main(footage_directory, output_directory):
    sources = [[frame.pixels for frame in read_frames(clip, max_side=400)] for clip in find_clips(footage_directory)]

    def write_montage(index):
        kind = list(TRANSITIONS_BY_KIND)[index % 3]
        frames, transitions = generate_montage(sources[index % 2 :: 2], kind, np.random.default_rng(index))
        with open_video_writer(output_directory / f"{index}.mp4") as append_frame:
            for number, pixels in enumerate(frames):
                append_frame(Frame(number, number / FRAME_RATE, pixels, pixels.shape[:2]))
        return f"{index}.mp4", transitions

    truth = dict(map_ordered(write_montage, range(MONTAGE_COUNT)))
    files.write_text(output_directory / "changes.json", json.dumps(truth))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
