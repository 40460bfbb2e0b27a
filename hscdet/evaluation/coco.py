"""COCO's box metrics. They equal pycocotools', whose cost grows with images × classes, and are tested against it."""

from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from hscdet.core import boxes as geometry
from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Sample, Truth
from hscdet.evaluation.average_precision import compute_envelope
from hscdet.evaluation.bootstrap import (
    Estimate,
    Interval,
    average_estimates,
    count_truth,
    draw_image_weights,
    resample_ap,
)
from hscdet.evaluation.tables import (
    DetectionTable,
    TruthTable,
    build_detection_table,
    build_truth_table,
    compute_group_keys,
    find_overlaps,
    split_by_class,
)

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AP50_INDEX, AP75_INDEX = 0, 5
RECALL_POINTS = np.linspace(0, 1, 101)
AREA_RANGES = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # all, small, medium, large
MAX_DETECTIONS = 100  # per image and class


class CocoMetrics(TypedDict):
    """COCO's metrics as fractions. A size with no objects has `None`."""

    ap: float
    ap50: float
    ap75: float
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    ar100: float


class CocoDetails(TypedDict):
    """The ground-truth box count, and the intervals of `ap`, `ap50` and `ap75`."""

    boxes: int
    ap_interval: Interval
    ap50_interval: Interval
    ap75_interval: Interval
    unlimited: NotRequired[CocoMetrics]  # without MAX_DETECTIONS, where an image has more objects of a class


class _Matches(NamedTuple):
    """Flags of shape `(area ranges, IoU thresholds, detections)`."""

    hits: np.ndarray
    is_ignored: np.ndarray


class _Evaluation(NamedTuple):
    truth: TruthTable
    is_truth_ignored: np.ndarray  # (area ranges, boxes)
    detections: DetectionTable
    matches: _Matches
    class_rows: list[tuple[np.ndarray, np.ndarray]]  # each class's rows in `truth` and in `detections`


def compute_coco_metrics(
    samples: Sequence[Sample], detections: Sequence[Detections], labels: Sequence[str]
) -> tuple[CocoMetrics, CocoDetails]:
    """Compute COCO's metrics over `labels`, each of which must have ground truth.

    A sample from a COCO file is scored on its annotations as stated, with their `area` field. In other formats,
    the area is the box's, and a difficult box is a crowd, which is the only kind that COCO ignores.
    """
    image_ids = np.array([sample.coco_id or 0 for sample in samples])
    order = np.argsort(image_ids, kind="stable")  # pycocotools breaks ties between scores by image id
    truths, areas = zip(*(_get_coco_truth(samples[index]) for index in order), strict=True)
    truth = build_truth_table(truths, labels)
    is_truth_ignored = _is_outside_ranges(np.concatenate(areas)) | truth.crowd
    table = build_detection_table([detections[index] for index in order], labels)

    limited_table = table.take(_rank_within_groups(compute_group_keys(table)) < MAX_DETECTIONS)
    evaluation = _evaluate_tables(truth, is_truth_ignored, limited_table, len(labels))
    metrics = _summarize_evaluation(evaluation)
    details = _compute_details(evaluation, metrics, draw_image_weights(len(samples))[order])
    if _rank_within_groups(compute_group_keys(truth)[truth.is_counted]).max(initial=0) >= MAX_DETECTIONS:
        details["unlimited"] = _summarize_evaluation(_evaluate_tables(truth, is_truth_ignored, table, len(labels)))
    return metrics, details


def _get_coco_truth(sample: Sample) -> tuple[Truth, np.ndarray]:
    """Return an image's ground truth and its areas."""
    rows, labels = sample.coco_annotations, sample.coco_labels
    if rows is None or labels is None:
        return sample.truth._replace(crowd=~sample.truth.is_counted), geometry.compute_areas(sample.truth.boxes)
    boxes = np.sort(rows[:, :4].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    return Truth(boxes, labels, np.zeros(len(rows), bool), rows[:, 5] > 0), rows[:, 4]


def _is_outside_ranges(areas: np.ndarray) -> np.ndarray:
    return (areas < AREA_RANGES[:, :1]) | (areas > AREA_RANGES[:, 1:])


def _rank_within_groups(keys: np.ndarray) -> np.ndarray:
    """Count, for each key, the equal keys before it."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), int)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks


def _evaluate_tables(
    truth: TruthTable, is_truth_ignored: np.ndarray, detections: DetectionTable, class_count: int
) -> _Evaluation:
    class_rows = zip(
        split_by_class(truth.class_ids, class_count), split_by_class(detections.class_ids, class_count), strict=True
    )
    matches = _match_greedily(truth, is_truth_ignored, detections)
    return _Evaluation(truth, is_truth_ignored, detections, matches, list(class_rows))


def _match_greedily(truth: TruthTable, is_truth_ignored: np.ndarray, detections: DetectionTable) -> _Matches:
    """By descending score, match each detection to its best unmatched box, for every area range and IoU threshold.

    The best box is one that is not ignored, then the one with the highest IoU, then the last. A crowd can be matched
    repeatedly. Images and classes are independent, so round `r` handles the `r`-th detection of all of them at once.
    """
    shape = len(AREA_RANGES), len(IOU_THRESHOLDS)
    is_matched, is_match_ignored = np.zeros((2, len(detections.scores), *shape), bool)
    is_truth_used = np.zeros((len(truth.boxes), *shape), bool)
    overlaps = find_overlaps(truth, detections)
    candidates, pair_candidates = np.unique(overlaps.detection_indices, return_inverse=True)
    pair_rounds = _rank_within_groups(compute_group_keys(detections)[candidates])[pair_candidates]
    order = np.lexsort((overlaps.truth_indices, overlaps.values, overlaps.detection_indices, pair_rounds))
    rounds = np.split(order, np.flatnonzero(np.diff(pair_rounds[order])) + 1) if len(order) else []
    for pairs in rounds:
        truth_rows, pair_count = overlaps.truth_indices[pairs], len(pairs)
        rows, first_pairs = np.unique(overlaps.detection_indices[pairs], return_index=True)
        is_eligible = ~is_truth_used[truth_rows] & (overlaps.values[pairs, None, None] >= IOU_THRESHOLDS)
        priorities = np.arange(pair_count)[:, None] + pair_count * ~is_truth_ignored[:, truth_rows].T
        best = np.maximum.reduceat(np.where(is_eligible, priorities[..., None], -1), first_pairs)
        is_matched[rows], is_match_ignored[rows] = best >= 0, best < pair_count
        _, area_indices, threshold_indices = np.nonzero(best >= 0)
        matched_truths = truth_rows[best[best >= 0] % pair_count]
        is_truth_used[matched_truths, area_indices, threshold_indices] = ~truth.crowd[matched_truths]
    is_outside = _is_outside_ranges(geometry.compute_areas(detections.boxes)).T[..., None]
    is_ignored = np.where(is_matched, is_match_ignored, is_outside)
    return _Matches(
        *(np.ascontiguousarray(np.moveaxis(flags, 0, -1)) for flags in (is_matched & ~is_ignored, is_ignored))
    )


def _summarize_evaluation(evaluation: _Evaluation) -> CocoMetrics:
    class_aps: list[list[list[float]]] = [[] for _ in AREA_RANGES]  # by area range, class and IoU threshold
    recalls = []
    for truth_rows, rows in evaluation.class_rows:
        truth_counts = (~evaluation.is_truth_ignored[:, truth_rows]).sum(axis=1)
        hits, is_ignored = (flags[..., rows] for flags in evaluation.matches)
        for area_index in np.flatnonzero(truth_counts):
            truth_count = truth_counts[area_index]
            required_hits = np.searchsorted(np.arange(1, truth_count + 1) / truth_count, RECALL_POINTS)
            point_weights = np.bincount(required_hits, minlength=truth_count) / len(RECALL_POINTS)
            envelopes = map(compute_envelope, map(np.compress, ~is_ignored[area_index], hits[area_index], strict=True))
            class_aps[area_index].append(
                [float((envelope * point_weights[: len(envelope)]).sum()) for envelope in envelopes]
            )
        if truth_counts[0]:
            recalls.append(hits[0].sum(axis=1) / truth_counts[0])
    threshold_aps = np.mean(class_aps[0], axis=0).clip(max=1)
    small, medium, large = (min(float(np.mean(aps)), 1.0) if aps else None for aps in class_aps[1:])
    return CocoMetrics(
        ap=float(threshold_aps.mean()),
        ap50=float(threshold_aps[AP50_INDEX]),
        ap75=float(threshold_aps[AP75_INDEX]),
        ap_small=small,
        ap_medium=medium,
        ap_large=large,
        ar100=float(np.mean(recalls)),
    )


def _compute_details(evaluation: _Evaluation, metrics: CocoMetrics, weights: np.ndarray) -> CocoDetails:
    class_estimates: list[list[Estimate]] = [[], [], []]  # of ap, ap50 and ap75
    box_count = 0
    for truth_rows, rows in evaluation.class_rows:
        truth_images = evaluation.truth.image_indices[truth_rows[~evaluation.is_truth_ignored[0, truth_rows]]]
        truth_counts, image_indices = count_truth(truth_images, weights), evaluation.detections.image_indices[rows]
        box_count += len(truth_images)
        replicates = np.array(
            [
                resample_ap(
                    hits[~is_ignored], image_indices[~is_ignored], truth_counts, weights, len(RECALL_POINTS) - 1
                )
                for hits, is_ignored in zip(*(flags[0][:, rows] for flags in evaluation.matches), strict=True)
            ]
        )
        metric_replicates = replicates.mean(axis=0), replicates[AP50_INDEX], replicates[AP75_INDEX]
        for estimates, values in zip(class_estimates, metric_replicates, strict=True):
            estimates.append(Estimate(0.0, values, truth_images))
    ap, ap50, ap75 = (
        average_estimates(estimates)._replace(value=value).compute_interval()
        for estimates, value in zip(class_estimates, (metrics["ap"], metrics["ap50"], metrics["ap75"]), strict=True)
    )
    return CocoDetails(boxes=box_count, ap_interval=ap, ap50_interval=ap50, ap75_interval=ap75)
