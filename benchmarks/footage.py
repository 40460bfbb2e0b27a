"""Collect the single-shot clips that montage.py uses.

usage: footage.py OMNIMATTE OMNIMOTION SAMPLE_VIDEOS PED1 OUT

The first three are checkouts of the GitHub repositories omnimatte/omnimatte.github.io,
omnimotion/omnimotion.github.io and intel-iot-devkit/sample-videos.
"""

import itertools
import shutil
import sys
from pathlib import Path

import av

from hscdet.core.images import resize_image
from hscdet.media.frames import Frame
from hscdet.media.video_writer import open_video_writer

MAX_FRAMES, MAX_WIDTH, FRAME_RATE = 300, 480, 25
EXCLUDED_CLIPS = {"s-peopleInShade", "P-twoPositionPTZCam2", "dog-agility"}


def crop_first_panel(pixels):
    """Omnimatte's videos are a row of panels, of which the first is the original footage."""
    height, width = pixels.shape[:2]
    if width == 2264:
        return pixels[4:252, 4:444]
    return pixels[4 : 476 if height == 580 else 236, 4 : width // 4 - 10]


def transcode_clip(source, destination, has_panels):
    with av.open(str(source)) as container, open_video_writer(destination) as append_frame:
        for number, frame in enumerate(itertools.islice(container.decode(video=0), MAX_FRAMES)):
            pixels = frame.to_ndarray(format="rgb24")
            if has_panels:
                pixels = crop_first_panel(pixels)
            height, width = pixels.shape[:2]
            if width > MAX_WIDTH:
                pixels = resize_image(pixels, (round(MAX_WIDTH * height / width), MAX_WIDTH))
            append_frame(Frame(number, number / FRAME_RATE, pixels, pixels.shape[:2]))


def main(omnimatte, omnimotion, sample_videos, ped1, output_directory):
    assets = omnimatte / "supplementary" / "assets"
    panel_paths = [*assets.glob("omnimatte_results/*.mp4"), *assets.glob("background_sub/*.mp4")]
    plain_paths = [path for path in omnimotion.glob("static/videos/*.mp4") if "_p" not in path.name]
    plain_paths += [sample_videos / "bottle-detection.mp4", sample_videos / "one-by-one-person-detection.mp4"]
    skipped_names = set(EXCLUDED_CLIPS)
    for path in panel_paths + plain_paths:
        if (name := path.stem.removesuffix("_pad")) not in skipped_names:
            skipped_names.add(name)
            transcode_clip(path, output_directory / f"{name}.mp4", path in panel_paths)
    for path in sorted((ped1 / "Train").iterdir())[::6]:
        shutil.copy(path, output_directory)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
