"""A small file of each kind in each format, and the functions that compute a result from one.

`NAME-1.npz` is in format 1, and `NAME-2.npz` is the same model in format 2. `results.json` has the results that version
0.1.0 computed from `inputs.npz`. `run-1/` holds what version 0.1.0 wrote when it trained on `build_dataset()`: the
`config.toml` of the default config, and a checkpoint of `CHECKPOINT_CONFIG` after its sixth stage.

Never replace a file: add new ones when the format changes.
"""

from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

import hscdet
from hscdet.classification.classifier import Classifier

DIRECTORY = Path(__file__).parent
CHECKPOINT_CONFIG = {
    "features": "hog",
    "search": {"levels_per_octave": 3},
    "model": {"window_area": [1024, 1024], "parts": 2, "part_size": 3, "enlargement": 1.5},
    "training": {"positives": 8, "rounds": 1, "part_rounds": 1, "held_out": 0.25, "mining_levels": 1, "cache_mb": 1},
}


def get_path(name):
    return DIRECTORY / f"{name}.npz"


@cache
def load_input(name):
    with np.load(DIRECTORY / "inputs.npz") as inputs:
        return inputs[name]


def build_dataset(seeds=range(4)):
    """Draw one hollow square on noise for each seed. Only integer operations are used, so the hashes are portable."""
    images, boxes = [], []
    for seed in seeds:
        rng = np.random.RandomState(seed)  # unlike `Generator`, its streams are frozen
        image = rng.randint(30, 150, (12, 12, 3)).astype(np.uint8).repeat(6, axis=0).repeat(6, axis=1)
        x, y = rng.randint(2, 36, 2)
        image[y : y + 34, x : x + 34][np.pad(np.zeros((28, 28), bool), 3, constant_values=True)] = 250
        images.append(image)
        boxes.append([[x, y, x + 34, y + 34]])
    return hscdet.Dataset.from_arrays(images, boxes, "square")


def compute_detections(model_path, _temporary_directory):
    detections = hscdet.load(model_path).detect(load_input("scene"))
    return np.column_stack([detections.boxes, detections.margins, detections.scores]).ravel().tolist()


def compute_mean_cell(dictionary_path, _temporary_directory):
    return hscdet.features.HSC(dictionary_path)(load_input("scene")).mean(axis=(0, 1)).tolist()


def compute_prediction(model_path, _temporary_directory):
    classifier = Classifier.load(model_path)
    label, score = classifier.predict(load_input("crop"))
    return [classifier.labels.index(label), score]


def compute_anomaly_scores(model_path, temporary_directory):
    clip_directory = temporary_directory / "clip"
    if not clip_directory.exists():
        clip_directory.mkdir()
        for index, frame in enumerate(load_input("frames")):
            Image.fromarray(frame).save(clip_directory / f"{index}.png")
    return hscdet.anomaly.score(clip_directory, model_path)["videos"][0]["scores"]


FUNCTIONS_BY_PREFIX = {
    "detector": compute_detections,
    "dictionary": compute_mean_cell,
    "classifier": compute_prediction,
    "scene": compute_anomaly_scores,
    "grid": compute_anomaly_scores,
}
RESULT_FUNCTIONS = {
    path.stem: FUNCTIONS_BY_PREFIX[path.stem.split("-")[0]] for path in sorted(DIRECTORY.glob("*-[0-9].npz"))
}
