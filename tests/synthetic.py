"""Synthetic images, data sets and videos for the tests."""

from fractions import Fraction
from xml.sax.saxutils import escape

import av
import cv2
import numpy as np
from PIL import Image

import hscdet
from hscdet.core import boxes as geometry

QUICK_CONFIG = {
    "features": ["hsc", "hog", "colour"],
    "hsc": {"dictionary": "patches-5x5"},
    "projection": {"channels": 31},
    "search": {"levels_per_octave": 4},
    "model": {"window_area": [1024, 1024], "part_size": 4, "context": 1, "enlargement": 2},
    "training": {"positives": 60, "rounds": 1, "part_rounds": 1, "held_out": 0.25, "mining_levels": 2, "cache_mb": 40},
}


def draw_shape(image, label, box, colour):
    x1, y1, x2, y2 = (int(value) for value in box)
    x, y, thickness = (x1 + x2) // 2, (y1 + y2) // 2, max((y2 - y1) // 10, 1)
    if label in ("left", "right"):
        tip, tail = ((x1, y), (x2, y)) if label == "left" else ((x2, y), (x1, y))
        for end in (tail, (x, y1), (x, y2)):
            cv2.line(image, tip, end, colour, thickness)
    elif label == "cross":
        cv2.line(image, (x1, y1), (x2, y2), colour, thickness)
        cv2.line(image, (x2, y1), (x1, y2), colour, thickness)
    else:
        cv2.ellipse(
            image,
            (x, y),
            ((x2 - x1) // 2 - thickness // 2, (y2 - y1) // 2 - thickness // 2),
            0,
            0,
            360,
            colour,
            thickness,
        )
        cv2.circle(image, (x, y), thickness, colour, -1)


def make_scene(seed, labels=("ring", "ring"), shape=(120, 160), sizes=(32, 52)):
    """Draw non-overlapping shapes on low-frequency noise. Return the image, the boxes and the labels."""
    rng = np.random.default_rng(seed)
    noise = rng.integers(30, 150, (shape[0] // 12 + 1, shape[1] // 12 + 1, 3), dtype=np.uint8)
    image = cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC)
    boxes, drawn_labels = np.empty((0, 4)), []
    for label in labels:
        for _ in range(20):
            size = int(rng.integers(*sizes))
            x, y = rng.integers(shape[1] - size + 1), rng.integers(shape[0] - size + 1)
            box = np.array([x, y, x + size, y + size], float)
            if not geometry.compute_intersections(boxes, box).any():
                draw_shape(image, label, box, rng.integers(190, 256, 3).tolist())
                boxes, drawn_labels = np.vstack([boxes, box]), [*drawn_labels, label]
                break
    return image, boxes, drawn_labels


def make_dataset(count, first_seed=0, **options):
    return hscdet.Dataset.from_arrays(
        *zip(*(make_scene(first_seed + index, **options) for index in range(count)), strict=True)
    )


def format_voc_xml(boxes, labels, shape=None, extra=""):
    size = f"<size><width>{shape[1]}</width><height>{shape[0]}</height></size>" if shape else ""
    objects = "".join(
        f"<object><name>{escape(label)}</name>{extra}<bndbox><xmin>{x1 + 1:g}</xmin><ymin>{y1 + 1:g}</ymin>"
        f"<xmax>{x2:g}</xmax><ymax>{y2:g}</ymax></bndbox></object>"
        for (x1, y1, x2, y2), label in zip(boxes, labels, strict=True)
    )
    return f"<annotation><filename>stale.jpg</filename>{size}{objects}</annotation>"


def write_file(path, content):
    """Write text or an image, creating its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    else:
        Image.fromarray(content).save(path)
    return path


def write_labelled_directory(directory, count, first_seed=0, **options):
    """Write images with a VOC XML file beside each, as labelImg does."""
    for index in range(count):
        image, boxes, labels = make_scene(first_seed + index, **options)
        write_file(directory / f"{index}.png", image)
        write_file(directory / f"{index}.xml", format_voc_xml(boxes, labels, image.shape))
    return directory


def write_video(path, frames, times=None, codec="libx264", rotation=0, **container_options):
    """Encode frames at `times`, in seconds, or else at 25 frames per second."""
    with av.open(str(path), "w", options=container_options) as container:
        quality = {"libx264": {"crf": "12", "preset": "veryfast"}, "png": {}}.get(codec, {"qmax": "3"})
        stream = container.add_stream(codec, 25, options=quality | {"g": "10"})
        encoder = stream.codec_context
        encoder.pix_fmt = {"libx264": "yuv444p", "mjpeg": "yuvj420p", "png": "rgb24"}.get(codec, "yuv420p")
        time_base = Fraction(1, 25 if times is None else 1000)
        stream.time_base = encoder.time_base = time_base
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            if index == 0:
                encoder.height, encoder.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts, frame.time_base = index if times is None else round(times[index] / time_base), time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
