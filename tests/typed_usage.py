"""A user's program, which `make check` type-checks but nothing runs. `assert_type` fails where mypy infers `Any`."""

from typing import assert_type

import numpy as np

import hscdet

detector = assert_type(hscdet.load("person"), hscdet.Detector)
detections = assert_type(detector.detect("a.jpg"), hscdet.Detections)
boxes: np.ndarray = detections.boxes
assert_type(detections.boxes.ndim, int)
assert_type(hscdet.features.HSC()(np.zeros((64, 64))).ndim, int)
assert_type(hscdet.train(assert_type(hscdet.read_dataset("my-data"), hscdet.Dataset)), hscdet.Detector)
