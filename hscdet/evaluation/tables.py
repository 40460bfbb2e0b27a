"""A data set's ground truth and detections as flat arrays, and the pairs of them that overlap.

Every step works on these tables, so its cost follows the number of boxes and not images × classes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hscdet.core import boxes as geometry
from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Truth

MIN_OVERLAP = 0.5  # the lowest IoU threshold of PASCAL VOC and of COCO
MAX_PAIRS_PER_BLOCK = 1 << 18
OTHER_CLASS, EVERY_CLASS = -2, -1  # class ids of a label that is not scored, and of the empty label


class TruthTable(NamedTuple):
    """Ground-truth boxes in image order. A class id is an index into the scored labels, or negative."""

    boxes: np.ndarray
    class_ids: np.ndarray
    image_indices: np.ndarray
    difficult: np.ndarray
    crowd: np.ndarray

    @property
    def is_counted(self) -> np.ndarray:
        return ~(self.difficult | self.crowd) & (self.class_ids >= 0)


class DetectionTable(NamedTuple):
    """Detections of the scored classes, sorted by class and then by descending score. Ties keep their order."""

    boxes: np.ndarray
    class_ids: np.ndarray
    image_indices: np.ndarray
    scores: np.ndarray

    def take(self, index: np.ndarray) -> DetectionTable:
        return DetectionTable(*(column[index] for column in self))


class Overlaps(NamedTuple):
    """Pairs of a detection and a ground-truth box of its image and class that overlap by `MIN_OVERLAP` or more."""

    detection_indices: np.ndarray
    truth_indices: np.ndarray
    values: np.ndarray  # the IoU; for a crowd, the fraction of the detection that it covers


def build_truth_table(truths: Sequence[Truth], labels: Sequence[str]) -> TruthTable:
    """Concatenate each image's ground truth."""
    empty = Truth(np.empty((0, 4)), np.empty(0, str), np.empty(0, bool), np.empty(0, bool))
    boxes, names, difficult, crowd = map(np.concatenate, zip(empty, *truths, strict=True))
    image_indices = np.repeat(np.arange(len(truths)), np.array([len(truth.boxes) for truth in truths], int))
    return TruthTable(boxes, _encode_labels(names, labels), image_indices, difficult, crowd)


def build_detection_table(detections: Sequence[Detections], labels: Sequence[str]) -> DetectionTable:
    """Concatenate and sort each image's detections of the classes in `labels`."""
    table = DetectionTable(
        np.concatenate([np.empty((0, 4)), *(result.boxes for result in detections)]),
        _encode_labels(np.concatenate([np.empty(0, str), *(result.labels for result in detections)]), labels),
        np.repeat(np.arange(len(detections)), np.array([len(result) for result in detections], int)),
        np.concatenate([np.empty(0), *(result.scores for result in detections)]),
    )
    order = np.lexsort((-table.scores, table.class_ids))
    return table.take(order[table.class_ids[order] >= 0])


def split_by_class(class_ids: np.ndarray, class_count: int) -> list[np.ndarray]:
    """Return each class's indices into `class_ids`, in ascending order. Negative ids are dropped."""
    order = np.argsort(class_ids, kind="stable")
    return np.split(order, np.searchsorted(class_ids[order], np.arange(class_count)))[1:]


def compute_group_keys(table: TruthTable | DetectionTable) -> np.ndarray:
    """Compute one integer for each row, equal for rows of the same image and class."""
    return (table.image_indices.astype(np.int64) << 32) + table.class_ids


def find_overlaps(truth: TruthTable, detections: DetectionTable) -> Overlaps:
    """Find the overlapping pairs. A crowd with the class id `EVERY_CLASS` pairs with detections of any class."""
    truth_keys, detection_keys = compute_group_keys(truth), compute_group_keys(detections)
    blocks = [Overlaps(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for keys in (detection_keys, detection_keys - detections.class_ids + EVERY_CLASS):
        for detection_indices, truth_indices in _iterate_equal_pairs(keys, truth_keys):
            detection_boxes, truth_boxes = detections.boxes[detection_indices], truth.boxes[truth_indices]
            values, is_crowd = geometry.compute_iou(detection_boxes, truth_boxes), truth.crowd[truth_indices]
            values[is_crowd] = geometry.compute_coverage(detection_boxes[is_crowd], truth_boxes[is_crowd])
            is_kept = values >= MIN_OVERLAP - geometry.EPSILON
            blocks.append(Overlaps(detection_indices[is_kept], truth_indices[is_kept], values[is_kept]))
    return Overlaps(*map(np.concatenate, zip(*blocks, strict=True)))


def _encode_labels(names: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    known_names = np.array(["", *labels])
    order = np.argsort(known_names)
    indices = order[np.searchsorted(known_names[order], names).clip(max=len(labels))]
    return np.where(known_names[indices] == names, indices - 1, OTHER_CLASS)


def _iterate_equal_pairs(left_keys: np.ndarray, right_keys: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the left and right indices of all pairs of equal keys, in blocks of about `MAX_PAIRS_PER_BLOCK`."""
    right_order = np.argsort(right_keys, kind="stable")
    starts = np.searchsorted(right_keys[right_order], left_keys, "left")
    counts = np.searchsorted(right_keys[right_order], left_keys, "right") - starts
    block_ids = np.cumsum(counts) // MAX_PAIRS_PER_BLOCK
    for block in np.split(np.arange(len(left_keys)), np.flatnonzero(np.diff(block_ids)) + 1):
        left_indices = np.repeat(block, counts[block])
        first_pairs = np.cumsum(counts[block]) - counts[block]
        offsets = np.arange(len(left_indices)) - np.repeat(first_pairs, counts[block])
        yield left_indices, right_order[starts[left_indices] + offsets]
