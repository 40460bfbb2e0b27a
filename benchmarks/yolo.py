"""Ultralytics' nano model on one CPU thread, trained for a given time on sets of the suite.

usage: yolo.py SUITE SECONDS WEIGHTS SET...      (needs ultralytics)

WEIGHTS is a checkpoint such as yolo11n.pt, or yolo11n.yaml for random weights.
Every other setting is Ultralytics' default. Its predictions are scored by hscdet's AP, as hscdet's are.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from ultralytics import YOLO

import hscdet
from hscdet.core.boxes import compute_centres, compute_sizes
from hscdet.evaluation.scorecard import score_detections

MIN_SCORE = 0.001  # as in Ultralytics' own validation
VALIDATION_IMAGES = 4  # it validates after its last epoch; a few training images keep that short


def write_split(samples, labels, directory):
    (directory / "images").mkdir(parents=True)
    (directory / "labels").mkdir()
    for index, sample in enumerate(samples):
        source, truth = Path(sample.source).resolve(), sample.truth
        (directory / "images" / f"{index}{source.suffix}").symlink_to(source)
        boxes = np.hstack([compute_centres(truth.boxes), compute_sizes(truth.boxes)]) / (sample.shape[::-1] * 2)
        rows = np.column_stack([[labels.index(label) for label in truth.labels], boxes])
        np.savetxt(directory / "labels" / f"{index}.txt", rows, "%g")


def train_model(weights, dataset, seconds, directory):
    write_split(dataset.samples, dataset.labels, directory / "train")
    write_split(dataset.samples[:VALIDATION_IMAGES], dataset.labels, directory / "val")
    description = {"path": str(directory), "train": "train", "val": "val", "names": dataset.labels}
    (directory / "data.yaml").write_text(json.dumps(description))
    model = YOLO(weights)
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(1))
    model.train(
        data=directory / "data.yaml", time=seconds / 3600, device="cpu", project=directory, val=False, plots=False
    )
    return YOLO(model.trainer.last)


def detect_objects(model, labels, path):
    boxes = model.predict(path, conf=MIN_SCORE, device="cpu", verbose=False)[0].boxes.numpy()
    return hscdet.Detections.from_scores(
        boxes.xyxy.astype(float), boxes.conf.astype(float), np.array(labels)[boxes.cls.astype(int)]
    )


def main(suite, seconds, weights, *names):
    for name in names:
        training, test = (hscdet.read_dataset(Path(suite, name), split) for split in ("train", "test"))
        with tempfile.TemporaryDirectory() as directory:
            start = time.process_time()
            model = train_model(weights, training, float(seconds), Path(directory))
            training_seconds = time.process_time() - start
        detect_objects(model, training.labels, test.samples[0].source)
        torch.set_num_threads(1)
        start = time.process_time()
        detections = [detect_objects(model, training.labels, sample.source) for sample in test]
        detection_seconds = (time.process_time() - start) / len(test)
        scores = score_detections(weights, test.samples, detections, dict.fromkeys(training.labels)).to_dict()
        print(
            f"{name}: mAP50 {100 * scores['map']:.1f}, training {training_seconds:.0f} s, "
            f"{1000 * detection_seconds:.0f} ms an image",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
