"""The inputs and OpenCV baselines of speed.py, made from its arguments IMAGES and VIDEO. `size` is 1 or 10."""

import itertools
import sys
from functools import cache

import av
import cv2
import numpy as np
from common import build_opencv_person_detector, read_sample_images
from PIL import Image
from workspace import allocate_path

import hscdet
from hscdet.features.dense_sift import dense_sift
from hscdet.media.video_writer import open_video_writer
from hscdet.media.videos import read_frames
from hscdet.workflows.demo import build_face_dataset

IMAGES = read_sample_images(sys.argv[1], 100)
rng = np.random.default_rng(0)
detect_with_opencv = build_opencv_person_detector()


def build_mosaic(size):
    return np.vstack([np.hstack(IMAGES[start : min(start + 5, size)]) for start in range(0, size, 5)])


@cache
def write_images(size):
    """Write `10 * size` JPEG files into two class directories, and return their parent."""
    directory = allocate_path()
    for index, image in enumerate(IMAGES[: 10 * size]):
        path = directory / "ab"[index % 2] / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path, quality=90)
    return directory


def list_images(size):
    return sorted(write_images(size).rglob("*.jpg"))


def write_video(frames):
    with open_video_writer(path := allocate_path(".mp4")) as append_frame:
        for frame in frames:
            append_frame(frame)
    return path


@cache
def write_clip(size):
    return write_video(itertools.islice(read_frames(sys.argv[2], max_side=480), 50 * size))


def decode_clip(size, pixel_format="rgb24"):
    with av.open(str(write_clip(size))) as container:
        yield from (frame.to_ndarray(format=pixel_format) for frame in container.decode(video=0))


def build_face_variants(size):
    """Return 40 images of the demo's data set, at `size` brightness levels."""
    samples = list(build_face_dataset("train"))[:40]
    images = [cv2.subtract(sample.pixels(), (offset,) * 3) for offset in range(size) for sample in samples]
    return hscdet.Dataset.from_arrays(images, [sample.truth.boxes for sample in samples] * size, "person")


def generate_detections(count):
    """Return random detections, whose density does not depend on `count`."""
    corners = rng.uniform(0, 15 * count**0.5, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(30, 60, (count, 2))])
    return hscdet.Detections.from_scores(boxes, rng.random(count), np.full(count, "person"))


@cache
def sample_sift(size):
    return np.concatenate([dense_sift(image).sample_descriptors(500, rng) for image in IMAGES[: 4 * size]])


def read_with_opencv(size):
    return [cv2.imread(str(path)) for path in list_images(size)]


def write_with_opencv(frames):
    first_frame = next(frames)
    size = first_frame.shape[1::-1]  # the writer drops frames of any other size
    writer = cv2.VideoWriter(str(allocate_path(".mp4")), cv2.VideoWriter.fourcc(*"mp4v"), 25, size)
    for frame in itertools.chain([first_frame], frames):
        writer.write(frame)
    writer.release()


def scan_with_opencv(dataset):
    return [detect_with_opencv(sample.pixels()) for sample in dataset]


def compute_opencv_flow(size):
    for pair in itertools.pairwise(cv2.resize(frame, (240, 180)) for frame in decode_clip(size, "gray")):
        cv2.calcOpticalFlowFarneback(*pair, None, 0.5, 3, 15, 3, 5, 1.2, 0)


def compute_opencv_sift(size):
    keypoints = [cv2.KeyPoint(x, y, 3) for x in range(8, 300, 8) for y in range(8, 225, 8)]
    return [cv2.SIFT_create().compute(cv2.resize(image, (300, 225)), keypoints) for image in read_with_opencv(size)]
