"""Hashes of the shipped models' detections, and of a model trained with each of seven small configs.

usage: regression.py [NAME...] > after.txt && diff before.txt after.txt

A change that must not alter results leaves every line as it was, on one machine. The script uses only the public API,
and no hash depends on the file schema, so it also runs on other versions of hscdet that have these configs.
"""

import hashlib
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from skimage import data

import hscdet

SHIPPED_MODELS = ["person", "person-fast", "person-hog", "voc"]
BASE_CONFIG = {
    "features": ["hsc", "hog", "colour"],
    "hsc": {"dictionary": "patches-5x5"},
    "search": {"levels_per_octave": 4},
    "model": {"window_area": [1024, 1024], "part_size": 4, "context": 1, "enlargement": 2},
    "training": {"positives": 60, "rounds": 1, "part_rounds": 1, "held_out": 0.25, "mining_levels": 2, "cache_mb": 40},
}
SMOKE_OVERRIDES = {
    "root": {"features": "hog", "model.components": 2, "training.rounds": 2, "training.cache_mb": 1},
    "parts": {"features": "hog", "classes.ring.parts": 3, "training.part_rounds": 2, "model.negatives": "near"},
    "projection": {"hsc.dictionary": [], "hsc.atoms": 12, "projection.channels": 31, "model.mirror": "positives"},
    "scout": {"projection.channels": 31, "projection.source": "data", "model.parts": 2, "training.scout": "person-hog"},
    "context": {"features": "hog", "context.words": 4, "context.axes": 8, "model.floor": -1.3},
}
SHIPPED_CONFIG_OPTIONS = {"auto-dpm": {"classes": "ring"}, "hsc-net": {"overrides": {"network.steps": 100}}}


def generate_scene(seed):
    """Return a noisy image with a faint ring and a faint cross, their boxes and their labels."""
    rng = np.random.default_rng(seed)
    image = cv2.resize(rng.integers(30, 200, (21, 27, 3), np.uint8), (160, 120), interpolation=cv2.INTER_CUBIC)
    boxes, labels = [], rng.permutation(["ring", "cross"]).tolist()
    for index, label in enumerate(labels):
        width, height = rng.integers(30, 52, 2).tolist()
        x1, y1 = 80 * index + int(rng.integers(80 - width)), int(rng.integers(120 - height))
        x2, y2, colour = x1 + width, y1 + height, rng.integers(110, 220, 3).tolist()
        if label == "ring":
            cv2.ellipse(image, ((x1 + x2) // 2, (y1 + y2) // 2), (width // 2, height // 2), 0, 0, 360, colour, 1)
        else:
            cv2.line(image, (x1, y1), (x2, y2), colour, 1)
            cv2.line(image, (x2, y1), (x1, y2), colour, 1)
        boxes.append([x1, y1, x2, y2])
    return image, boxes, labels


def hash_bytes(chunks):
    return hashlib.sha256(b"".join(chunks)).hexdigest()[:16]


def hash_detections(detector, images):
    """Hash the detections at the default threshold and at 0, and with size limits and no cascade."""
    results = [detector.detect(image, threshold) for image in images for threshold in (None, 0)]
    results.append(detector.detect(images[0][:200, :200], 0, min_size=90, max_size=150, exhaustive=True))
    chunks = [
        chunk
        for result in results
        for chunk in (
            *(np.ascontiguousarray(values) for values in (result.boxes, result.scores, result.margins, result.parts)),
            ",".join(result.labels).encode(),
        )
    ]
    return f"{sum(map(len, results))} detections {hash_bytes(chunks)}"


def hash_parameters(detector):
    """Hash the float arrays of a model's file, regardless of their names and order."""
    with tempfile.TemporaryDirectory() as directory:
        detector.save(Path(directory, "model.npz"))
        with np.load(Path(directory, "model.npz")) as arrays:
            return hash_bytes(sorted(array.tobytes() for array in arrays.values() if array.dtype.kind == "f"))


def train_smoke_model(name):
    dataset = hscdet.Dataset.from_arrays(*zip(*map(generate_scene, range(12)), strict=True))
    if name in SHIPPED_CONFIG_OPTIONS:
        return hscdet.train(dataset, config=name, **SHIPPED_CONFIG_OPTIONS[name])
    return hscdet.train(dataset, config=BASE_CONFIG, overrides=SMOKE_OVERRIDES[name])


for name in sys.argv[1:] or [*SHIPPED_MODELS, *SMOKE_OVERRIDES, *SHIPPED_CONFIG_OPTIONS]:
    if name in SHIPPED_MODELS:
        model, test_images = hscdet.load(name), [data.astronaut(), data.stereo_motorcycle()[0][::2, ::2].copy()]
    else:
        model, test_images = train_smoke_model(name), [generate_scene(seed)[0] for seed in (100, 101)]
    print(f"{name}: {hash_detections(model, test_images)}, parameters {hash_parameters(model)}", flush=True)
