"""The stage that tunes suppression, calibration and the prefilters' thresholds on the validation split."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Sample
from hscdet.detector.suppression import Suppression, suppress_boxes
from hscdet.runtime.progress import track_progress
from hscdet.training.calibration import postprocess_candidates, select_strongest_candidates, tune_class
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.state import StageData, TrainingState, build_sample_pyramid
from hscdet.training.image_cache import ImageCache

PREFILTER_DEVIATIONS = 2.0  # the threshold lies this many standard deviations below the regression line
PRIOR_DEVIATION, PRIOR_COUNT = 0.25, 10  # of a prefilter margin from the full margin


class ClassCandidates(NamedTuple):
    """One class's strongest candidates in each image, without their parts."""

    candidates: list[Detections]
    prefilter_margins: list[np.ndarray]


def scan_samples(state: TrainingState, samples: Sequence[Sample], images: ImageCache) -> list[ClassCandidates]:
    """Return the candidates of each class, down to its `min_margin`."""
    scanner = state.scanner
    min_margins = [object_class.calibration.min_margin for object_class in state.classes]

    def scan_sample(sample: Sample) -> list[tuple[Detections, np.ndarray]]:
        pyramid, cascade = build_sample_pyramid(sample, scanner, images), scanner.build_cascade(min_margins)
        class_results = scanner.scan_pyramid(pyramid, cascade, scanner.compute_height_ranges())
        results = []
        for label, (candidates, prefilter_margins) in zip(scanner.labels, class_results, strict=True):
            rows = select_strongest_candidates(candidates.margins, len(sample.get_boxes(label)))
            labels = np.broadcast_to(np.array(label), len(rows))  # takes no memory
            strongest = Detections.from_scores(candidates.boxes[rows], candidates.margins[rows], labels)
            results.append((strongest, prefilter_margins[rows]))
        return results

    class_candidates = [ClassCandidates([], []) for _ in scanner.labels]
    for results in track_progress(images.workers.map(scan_sample, samples), "Held-out images", len(samples)):
        for collected, (candidates, prefilter_margins) in zip(class_candidates, results, strict=True):
            collected.candidates.append(candidates)
            collected.prefilter_margins.append(prefilter_margins)
    return class_candidates


def tune_on_validation(
    state: TrainingState, data: StageData, config: DpmConfig, _: np.random.Generator
) -> TrainingState:
    truths = [sample.truth for sample in data.validation_samples]
    class_candidates = scan_samples(state, data.validation_samples, data.images)
    classes, metrics, components = [], {}, {}
    for class_index, (label, scanned) in enumerate(zip(data.labels, class_candidates, strict=True)):
        settings = config.get_class_settings(label)
        object_class, metrics[label] = tune_class(
            label, scanned.candidates, truths, settings, complete_labels=settings.negatives == "all"
        )
        classes.append(object_class)
        slope, intercept = fit_prefilter_threshold(scanned, object_class.suppression, metrics[label]["boxes"])
        for key in state.list_keys([class_index]):
            component = state.get_component(key)
            prefilter = component.prefilter and replace(component.prefilter, slope=slope, intercept=intercept)
            components[key] = replace(component, prefilter=prefilter)
    image_candidates = zip(*(scanned.candidates for scanned in class_candidates), strict=True)
    return replace(
        state.replace_components(components),
        classes=tuple(classes),
        held_out_metrics=metrics,
        validation_detections=[postprocess_candidates(classes, candidates) for candidates in image_candidates],
    )


def fit_prefilter_threshold(scanned: ClassCandidates, suppression: Suppression, box_count: int) -> tuple[float, float]:
    """Return the slope and the intercept of a prefilter's threshold.

    The prefilter margin is regressed on the full margin over the strongest detections, and the line is lowered by
    `PREFILTER_DEVIATIONS` standard deviations of the residuals.
    """
    image_pairs = [np.empty((0, 2))]
    for candidates, prefilter_margins in zip(*scanned, strict=True):
        retained, _, _ = suppress_boxes(candidates.boxes, candidates.margins, suppression)
        image_pairs.append(np.column_stack([candidates.margins, prefilter_margins])[retained])
    pairs = np.concatenate(image_pairs)
    margins, prefilter_margins = pairs[np.argsort(-pairs[:, 0])[: max(2 * box_count, PRIOR_COUNT)]].T
    if len(margins) < PRIOR_COUNT or np.ptp(margins) == 0:
        return 1.0, -PREFILTER_DEVIATIONS * PRIOR_DEVIATION
    slope = float(np.clip(np.polyfit(margins, prefilter_margins, 1)[0], 0.5, 1))
    residuals = prefilter_margins - slope * margins
    variance = (len(margins) * residuals.var() + PRIOR_COUNT * PRIOR_DEVIATION**2) / (len(margins) + PRIOR_COUNT)
    return slope, float(residuals.mean() - PREFILTER_DEVIATIONS * np.sqrt(variance))
