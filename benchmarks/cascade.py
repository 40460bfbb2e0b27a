"""A model's cascade against an exhaustive scan: AP, and the detections that are retained at the default threshold.

usage: cascade.py DATA MODEL
"""

import sys

import numpy as np

import hscdet
from hscdet.core.boxes import compute_iou
from hscdet.evaluation.scorecard import score_detections
from hscdet.runtime.parallel import map_ordered

dataset, detector = hscdet.read_dataset(sys.argv[1]), hscdet.load(sys.argv[2])
thresholds = detector.thresholds


def detect_all(**options):
    return list(map_ordered(lambda sample: detector.detect(sample.pixels(), **options), dataset))


default_results = detect_all()
for name, exhaustive in (("exhaustive", True), ("cascade", False)):
    results, is_retained = detect_all(threshold=0, exhaustive=exhaustive), []
    for detections, default_detections in zip(results, default_results, strict=True):
        is_confident = detections.scores >= np.array([thresholds[label] for label in detections.labels])
        ious = compute_iou(detections.boxes[is_confident, None], default_detections.boxes)
        is_retained += (ious.max(axis=1, initial=0) > 0.9).tolist()
    class_scores = score_detections(name, dataset.samples, results, thresholds).to_dict()["classes"]
    print(
        f"{name}: the default call returns {sum(is_retained)} of its {len(is_retained)} confident detections;",
        class_scores,
    )
