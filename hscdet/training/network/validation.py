"""Scoring a head on the validation split, and fitting each class's calibration there."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Sample
from hscdet.detector.calibration import Calibration
from hscdet.detector.detector import Detector
from hscdet.detector.exclusion import ExclusionRescorer
from hscdet.detector.network.scanner import NetworkScanner
from hscdet.detector.object_class import ObjectClass
from hscdet.detector.suppression import Suppression
from hscdet.evaluation.matching import rank_classes
from hscdet.runtime.progress import track_progress
from hscdet.runtime.workers import Workers
from hscdet.training.calibration import compute_held_out_metrics, fit_calibration, get_explicit_suppression
from hscdet.training.network.config import NetworkConfig

# Not tuned for each class: on the few images that are held out, a search fits noise.
DEFAULT_SUPPRESSION = Suppression("iou", 0.4, voting=1.5, penalty=0.8, support=0.35)
CALIBRATION_PRIOR = 1.8, 1.3  # slope and offset; the focal loss leaves logits too near zero
MAX_EXCLUDED_SCORE = 0.5  # of an object's second class, even if that class's threshold is higher


def build_detector(scanner: NetworkScanner, config: NetworkConfig) -> Detector:
    """Return a detector with the suppression of `config`, whose scores are not calibrated."""
    classes = []
    for label in scanner.labels:
        settings = config.get_class_settings(label)
        suppression = replace(DEFAULT_SUPPRESSION, **get_explicit_suppression(settings))
        classes.append(ObjectClass(label, suppression, Calibration(1.0, 0.0, min_margin=settings.floor)))
    return Detector(scanner, tuple(classes))


def detect_samples(detector: Detector, samples: Sequence[Sample], workers: Workers) -> list[Detections]:
    """Return every detection of each of `samples`."""
    results = workers.map(lambda sample: detector.detect(sample.pixels(), 0), samples)
    return list(track_progress(results, "Validating", len(samples)))


def calibrate_detector(
    detector: Detector, config: NetworkConfig, samples: Sequence[Sample], image_detections: Sequence[Detections]
) -> tuple[Detector, list[Detections]]:
    """Fit the calibrations to the margins of `image_detections`, and add the exclusion if `config` asks for it.

    Returns:
        The detector, with its held-out metrics; and `image_detections` as that detector would return them.
    """
    truths = [sample.truth for sample in samples]
    by_margin = [replace(detections, scores=detections.margins) for detections in image_detections]
    rankings, classes = rank_classes(truths, by_margin, detector.labels), []
    for object_class in detector.classes:
        ranking, settings = rankings[object_class.label], config.get_class_settings(object_class.label)
        calibration = fit_calibration(ranking, ranking, settings, np.array(CALIBRATION_PRIOR))
        classes.append(replace(object_class, calibration=calibration))
    rescorer = None
    if config.network.exclusive and len(classes) > 1:
        calibrations = [object_class.calibration for object_class in classes]
        rescorer = ExclusionRescorer(
            [item.compute_margin(min(item.threshold, MAX_EXCLUDED_SCORE)) for item in calibrations]
        )

    final_detections = [_rescore_detections(detections, classes, rescorer) for detections in image_detections]
    rankings = rank_classes(truths, final_detections, detector.labels)
    metrics = {label: compute_held_out_metrics(ranking) for label, ranking in rankings.items()}
    return Detector(detector.scanner, tuple(classes), rescorer, {"held_out": metrics}), final_detections


def _rescore_detections(
    detections: Detections, classes: Sequence[ObjectClass], rescorer: ExclusionRescorer | None
) -> Detections:
    groups = [detections.select_label(object_class.label) for object_class in classes]
    groups = rescorer.rescore(np.empty(0), groups) if rescorer else groups
    return Detections.concatenate(
        [item.calibrate_scores(group, 0) for item, group in zip(classes, groups, strict=True)]
    )
