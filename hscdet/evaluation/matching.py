"""PASCAL VOC's matching of detections to ground truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Truth
from hscdet.evaluation.tables import (
    DetectionTable,
    TruthTable,
    build_detection_table,
    build_truth_table,
    find_overlaps,
    split_by_class,
)


class Ranking(NamedTuple):
    """One class's detections over a data set by descending score, without the ignored ones, and its ground truth.

    Attributes:
        scores: `(n,)`.
        hits: `(n,)` bool: whether each detection is a true positive.
        image_indices: `(n,)`.
        boxes: `(n, 4)`.
        truth_indices: `(n,)` for a true positive, its row in `truth_boxes`.
        truth_boxes: `(n_truth, 4)` the boxes that are neither difficult nor crowds.
        truth_image_indices: `(n_truth,)`.
        n_images: The size of the data set.
    """

    scores: np.ndarray
    hits: np.ndarray
    image_indices: np.ndarray
    boxes: np.ndarray
    truth_indices: np.ndarray
    truth_boxes: np.ndarray
    truth_image_indices: np.ndarray
    n_images: int

    @property
    def n_truth(self) -> int:
        return len(self.truth_boxes)


def rank_detections(truths: Sequence[Truth], detections: Sequence[Detections], label: str) -> Ranking:
    """Match the detections of the class `label`, as `rank_classes` does."""
    return rank_classes(truths, detections, [label])[label]


def rank_classes(
    truths: Sequence[Truth], detections: Sequence[Detections], labels: Sequence[str]
) -> dict[str, Ranking]:
    """Match each image's detections to its ground truth, and return a ranking for each of `labels`.

    By descending score, a detection is assigned the box that it overlaps most, if their IoU is at least 0.5. If that
    box is already matched, the detection is a false positive. It is ignored if the box is difficult, or if it is no
    true positive and half of it lies in a crowd. Equal scores keep their order, as in the VOC development kit.
    """
    truth, table = build_truth_table(truths, labels), build_detection_table(detections, labels)
    hits, is_ignored, assigned_truths = _match_tables(truth, table)
    detection_groups = split_by_class(np.where(is_ignored, -1, table.class_ids), len(labels))
    truth_groups = split_by_class(np.where(truth.is_counted, truth.class_ids, -1), len(labels))
    return {
        label: Ranking(
            table.scores[rows],
            hits[rows],
            table.image_indices[rows],
            table.boxes[rows],
            np.searchsorted(truth_rows, assigned_truths[rows]),
            truth.boxes[truth_rows],
            truth.image_indices[truth_rows],
            len(truths),
        )
        for label, rows, truth_rows in zip(labels, detection_groups, truth_groups, strict=True)
    }


def _match_tables(truth: TruthTable, detections: DetectionTable) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each detection: whether it is a true positive, whether it is ignored, and its assigned box."""
    overlaps = find_overlaps(truth, detections)
    is_crowd = truth.crowd[overlaps.truth_indices]
    order = np.lexsort((overlaps.truth_indices, -overlaps.values))
    order = order[~is_crowd[order]]
    rows, best_pairs = np.unique(overlaps.detection_indices[order], return_index=True)
    best_truths = overlaps.truth_indices[order[best_pairs]]

    assigned_truths = np.zeros(len(detections.scores), int)
    assigned_truths[rows] = best_truths
    hits, is_ignored = np.zeros((2, len(detections.scores)), bool)
    is_ignored[overlaps.detection_indices[is_crowd]] = True
    is_ignored[rows[truth.difficult[best_truths]]] = True
    candidates = rows[~truth.difficult[best_truths]]
    _, first_candidates = np.unique(assigned_truths[candidates], return_index=True)
    hits[candidates[first_candidates]] = True
    return hits, is_ignored & ~hits, assigned_truths
