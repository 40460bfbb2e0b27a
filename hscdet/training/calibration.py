"""What is tuned on the validation split for every model type: suppression, calibration and the default threshold."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict

import numpy as np

from hscdet.core.boxes import compute_iou
from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Truth
from hscdet.detector.calibration import Calibration
from hscdet.detector.object_class import ObjectClass
from hscdet.detector.suppression import Suppression, suppress_boxes
from hscdet.evaluation.average_precision import compute_ap
from hscdet.evaluation.matching import Ranking, rank_detections
from hscdet.training.config import ClassSettings

DEFAULT_SUPPRESSION = Suppression("iou", 0.4, voting=0.5, penalty=1.5)
CROWD_SUPPRESSION = Suppression("iou", 0.4, voting=0.5)
# The steps of a greedy search: each is applied to the best suppression so far.
SUPPRESSION_CHANGES: list[dict[str, Any]] = [
    *({"penalty": penalty} for penalty in (0.0, 0.5, 3.0)),
    *({"overlap": overlap} for overlap in (0.2, 0.3, 0.5)),
    *({"rule": "covered", "overlap": overlap} for overlap in (0.3, 0.4, 0.6)),
    *({"voting": voting} for voting in (0.0, 1.0)),
]
PRIOR_MEAN = np.array([4.0, 1.0])  # of the calibration's slope and offset
PRIOR_WEIGHT = 0.25
NEWTON_STEPS = 100
MIN_THRESHOLD = 0.2
MIN_NEARBY_IOU = 0.1  # with incomplete labels, a detection that overlaps no box by more may be an unlabelled object
UNCERTAIN_WEIGHT = 0.25  # of such a detection, as a false positive
DETECTIONS_PER_IMAGE, DETECTIONS_PER_BOX = 10, 50  # weaker detections than these cost time and add nothing to AP
CANDIDATES_PER_IMAGE, CANDIDATES_PER_BOX = 3000, 500  # retained for tuning, before suppression
MAX_MIN_MARGIN = -0.7  # the highest `Calibration.min_margin` that tuning sets


class HeldOutMetrics(TypedDict):
    """One class's entry in `provenance["held_out"]`. Without validation boxes, `ap` is `None`."""

    ap: float | None
    boxes: int


def select_strongest_candidates(margins: np.ndarray, object_count: int) -> np.ndarray:
    """Return the indices, ascending, of the candidates that tuning needs from an image with `object_count` objects.

    This bounds memory: a weak model has tens of thousands of candidates in each image.
    """
    max_count = CANDIDATES_PER_IMAGE + CANDIDATES_PER_BOX * object_count
    return np.sort(np.argsort(-margins, kind="stable")[:max_count])


def rank_candidates(
    image_candidates: Sequence[Detections],
    truths: Sequence[Truth],
    label: str,
    suppression: Suppression,
    *,
    complete_labels: bool = True,
) -> Ranking:
    """Suppress one class's candidates in each image, and match them to `truths`. The ranking's scores are margins.

    Without `complete_labels`, a detection far from every box, in an image that has boxes, is omitted: it may be an
    unlabelled object.
    """
    image_detections = []
    for candidates, truth in zip(image_candidates, truths, strict=True):
        _, boxes, margins = suppress_boxes(candidates.boxes, candidates.margins, suppression)
        if not complete_labels and len(true_boxes := truth.select_label(label).boxes):
            is_nearby = compute_iou(boxes[:, None], true_boxes).max(axis=1) > MIN_NEARBY_IOU
            boxes, margins = boxes[is_nearby], margins[is_nearby]
        image_detections.append(Detections.from_scores(boxes, margins, np.full(len(boxes), label)))
    return rank_detections(truths, image_detections, label)


def tune_class(
    label: str,
    image_candidates: Sequence[Detections],
    truths: Sequence[Truth],
    settings: ClassSettings,
    *,
    complete_labels: bool = True,
) -> tuple[ObjectClass, HeldOutMetrics]:
    """Fit the suppression and the calibration of one class. With few boxes, each stays near its default.

    Args:
        image_candidates: The scanner's candidates of this class in each validation image, down to `settings.floor`.
        truths: The annotations of those images.
        settings: Its explicit values are retained.
        complete_labels: Whether every object of the class is labelled.
    """
    compute_ranking = partial(rank_candidates, image_candidates, truths, label, complete_labels=complete_labels)
    suppression = _tune_suppression(compute_ranking, settings)
    ranking = rank_candidates(image_candidates, truths, label, suppression)
    calibration = fit_calibration(ranking if complete_labels else compute_ranking(suppression), ranking, settings)
    useful_count = DETECTIONS_PER_IMAGE * len(truths) + DETECTIONS_PER_BOX * ranking.n_truth
    if len(ranking.scores) > useful_count:
        min_margin = min(float(ranking.scores[useful_count]), MAX_MIN_MARGIN)
        calibration = replace(calibration, min_margin=max(calibration.min_margin, min_margin))
    return ObjectClass(label, suppression, calibration), compute_held_out_metrics(ranking)


def postprocess_candidates(classes: Sequence[ObjectClass], class_candidates: Sequence[Detections]) -> Detections:
    """Return the detections of one image at threshold 0, from the candidates of each class, which have no parts."""
    return Detections.concatenate(
        [
            object_class.calibrate_scores(object_class.suppress_candidates(candidates), 0)
            for object_class, candidates in zip(classes, class_candidates, strict=True)
        ]
    )


def compute_held_out_metrics(ranking: Ranking) -> HeldOutMetrics:
    if not ranking.n_truth:
        return {"ap": None, "boxes": 0}
    return {"ap": compute_ap(ranking), "boxes": ranking.n_truth}


def get_explicit_suppression(settings: ClassSettings) -> dict[str, Any]:
    """Return the fields of `Suppression` that `settings` states."""
    values = {
        "rule": settings.suppression,
        "overlap": settings.overlap,
        "voting": settings.voting,
        "penalty": settings.penalty,
    }
    return {key: value for key, value in values.items() if value is not None}


def _tune_suppression(compute_ranking: Callable[[Suppression], Ranking], settings: ClassSettings) -> Suppression:
    """Search `SUPPRESSION_CHANGES`. To replace the default, a change must gain the AP of one object."""
    explicit_values = get_explicit_suppression(settings)
    best = replace(DEFAULT_SUPPRESSION, **explicit_values)
    ranking = compute_ranking(best)
    best_ap, evaluated = compute_ap(ranking) + 1 / max(ranking.n_truth, 1), {best}
    for change in SUPPRESSION_CHANGES:
        alternative = replace(best, **change | explicit_values)
        if alternative not in evaluated and (alternative_ap := compute_ap(compute_ranking(alternative))) > best_ap:
            best, best_ap = alternative, alternative_ap
        evaluated.add(alternative)
    return best


def fit_calibration(
    nearby: Ranking, complete: Ranking, settings: ClassSettings, prior_mean: np.ndarray = PRIOR_MEAN
) -> Calibration:
    """Fit Platt scaling by Newton's method, with a Gaussian prior, and set the threshold that maximises F1.

    For calibrated scores, that threshold is half of the best F1. A detection that is in the `complete` ranking but not
    in the `nearby` one is more often an unlabelled object than an error, and has the weight `UNCERTAIN_WEIGHT`.
    """
    margins, hits = np.append(nearby.scores, complete.scores), np.append(nearby.hits, complete.hits)
    inputs = np.stack([margins, np.ones(len(margins))], axis=1)
    weights = np.repeat([1 - UNCERTAIN_WEIGHT, UNCERTAIN_WEIGHT], [len(nearby.hits), len(complete.hits)])
    weighted_inputs, parameters = inputs.T * weights, prior_mean.copy()
    for _ in range(NEWTON_STEPS):
        probabilities = Calibration(*parameters).compute_scores(margins)
        gradient = weighted_inputs @ (probabilities - hits) + PRIOR_WEIGHT * (parameters - prior_mean)
        hessian = (weighted_inputs * probabilities * (1 - probabilities)) @ inputs + PRIOR_WEIGHT * np.eye(2)
        step = np.linalg.solve(hessian, gradient)
        parameters = np.clip(parameters - step / max(np.abs(step).max(), 1), (1, -20), (10, 20))

    threshold = settings.threshold
    if threshold is None:
        hit_counts = np.cumsum(nearby.hits)
        f1_scores = 2 * hit_counts / (np.arange(1, len(hit_counts) + 1) + nearby.n_truth)
        best_f1 = float(f1_scores.max(initial=0)) if nearby.n_truth else 1.0
        threshold = round(max(best_f1 / 2, MIN_THRESHOLD), 3)
    return Calibration(float(parameters[0]), float(parameters[1]), threshold, settings.floor)
