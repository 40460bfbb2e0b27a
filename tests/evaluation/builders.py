"""Small ground truths and detections for the metric tests."""

import numpy as np

from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Sample, Truth


def make_box(index):
    return [20 * index, 0, 20 * index + 10, 10]


def make_truth(*boxes, labels=None, difficult=(), crowd=()):
    flags = (np.isin(np.arange(len(boxes)), indices) for indices in (difficult, crowd))
    return Truth(np.array(boxes, float).reshape(-1, 4), np.array(labels or ["a"] * len(boxes), str), *flags)


def make_detections(*boxes, scores=None, labels=None):
    scores = -np.arange(len(boxes)) if scores is None else scores
    labels = np.array(labels or ["a"] * len(boxes), str)
    return Detections.from_scores(np.array(boxes, float).reshape(-1, 4), np.array(scores, float), labels)


def make_sample(truth, **fields):
    return Sample("image", "image", lambda: np.zeros((200, 4000, 3), np.uint8), (200, 4000), truth, **fields)
