"""Greedy non-maximum suppression, with box voting and a soft penalty for partial overlap."""

from dataclasses import dataclass

import numpy as np

from hscdet.core.boxes import EPSILON, compute_iou, compute_sizes
from hscdet.core.detections import Detections
from hscdet.core.errors import InputError
from hscdet.core.validation import check_range
from hscdet.runtime.kernel import inline_kernel, kernel

MIN_VOTING_IOU = 0.5  # a suppressed box with a lower IoU belongs to another object, and does not vote
PENALTY_COVERAGE_RANGE = 0.2, 0.8  # the penalty grows linearly from 0 to its full value over this range
MAX_BUCKETS_PER_SIDE = 512
FULL_SUPPORT = 12  # votes, of which the retained box casts one


@dataclass(frozen=True)
class Suppression:
    """How the overlapping candidates of one class become one detection.

    Attributes:
        rule: The overlap measure: "iou", or "covered", the fraction of the weaker box that the stronger one covers.
        overlap: A box is suppressed if it overlaps a stronger, retained box by more than this.
        voting: Suppressed boxes whose margin is within this distance are averaged into the retained box.
        penalty: The margin that a retained box loses if a stronger box covers most of it.
        support: The margin that a retained box loses for each factor e by which its votes fall short of `FULL_SUPPORT`.
    """

    rule: str = "covered"
    overlap: float = 0.5
    voting: float = 0.0
    penalty: float = 0.0
    support: float = 0.0

    def __post_init__(self) -> None:
        if self.rule not in ("iou", "covered"):
            raise InputError(f"the suppression rule must be 'iou' or 'covered', not {self.rule!r}")
        check_range(self.overlap, "overlap", 0, 1)
        check_range(self.voting, "voting", 0, 10)
        check_range(self.penalty, "penalty", 0, 10)
        check_range(self.support, "support", 0, 10)


def suppress_overlaps(candidates: Detections, suppression: Suppression) -> Detections:
    """Apply `suppress_boxes` to the candidates of one class. The `scores` of the result equal its `margins`."""
    indices, boxes, margins = suppress_boxes(candidates.boxes, candidates.margins, suppression)
    return Detections(boxes, margins, margins, candidates.labels[indices], candidates.parts[indices])


def suppress_boxes(
    boxes: np.ndarray, margins: np.ndarray, suppression: Suppression
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Retain each box unless it overlaps a stronger, retained box by more than `suppression.overlap`.

    The result for a box depends only on boxes whose margin is at most `suppression.voting` lower, so a higher
    threshold gives a subset of the results.

    Returns:
        The indices of the retained boxes, by descending input margin; their boxes after voting; and their margins
        after the penalty.
    """
    if not len(boxes):
        return np.empty(0, np.int64), boxes, margins
    order = np.argsort(-margins, kind="stable")
    boxes, margins = boxes[order], margins[order]
    suppressors, coverages = _find_suppressors(boxes, suppression)
    retained = np.flatnonzero(suppressors == np.arange(len(suppressors)))
    penalties = suppression.penalty * np.interp(coverages[retained], PENALTY_COVERAGE_RANGE, (0, 1))
    if not suppression.voting:
        return order[retained], boxes[retained], margins[retained] - penalties

    votes = np.maximum(margins - margins[suppressors] + suppression.voting, 0)
    votes = votes * (compute_iou(boxes, boxes[suppressors]) >= MIN_VOTING_IOU)
    votes[retained] = suppression.voting
    edge_sums = np.stack([np.bincount(suppressors, votes * edges)[retained] for edges in boxes.T], axis=1)
    vote_sums = np.bincount(suppressors, votes)[retained]
    if suppression.support:
        penalties += suppression.support * np.log(np.maximum(FULL_SUPPORT * suppression.voting / vote_sums, 1))
    return order[retained], edge_sums / vote_sums[:, None], margins[retained] - penalties


def _find_suppressors(boxes: np.ndarray, suppression: Suppression) -> tuple[np.ndarray, np.ndarray]:
    """Allocate the spatial hash for `_assign_suppressors`, with buckets of about the mean box size, and call it."""
    offsets = boxes - np.tile(boxes[:, :2].min(axis=0), 2)
    bucket_size = max(compute_sizes(boxes).mean(), offsets.max() / MAX_BUCKETS_PER_SIDE, EPSILON)
    bucket_ranges = (offsets / bucket_size).astype(np.int64)
    entry_count = int((compute_sizes(bucket_ranges) + 1).prod(axis=1).sum())
    heads = np.full(bucket_ranges[:, 2:].max(axis=0) + 1, -1, np.int64)
    entries = np.empty((entry_count, 2), np.int64)
    return _assign_suppressors(
        boxes, bucket_ranges, heads, entries, suppression.rule == "iou", float(suppression.overlap)
    )


@inline_kernel
def compute_intersection(first: np.ndarray, second: np.ndarray) -> float:
    """Return the area that two boxes share. For a box and itself, that is its area."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    return max(width, 0.0) * max(height, 0.0)


@kernel
def _assign_suppressors(
    boxes: np.ndarray,
    bucket_ranges: np.ndarray,
    heads: np.ndarray,
    entries: np.ndarray,
    use_union: bool,
    max_overlap: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Run greedy suppression on `boxes`, which are sorted by descending margin.

    Each retained box is inserted into the linked list of every bucket that it touches, so the time is linear in the
    number of boxes. `heads` holds the newest entry of each bucket, and a row of `entries` is (box, next entry).

    Returns:
        For each box, the index of the strongest retained box that suppresses it, or its own index; and the largest
        fraction of it that one stronger, retained box covers.
    """
    suppressors, coverages, entry_count = np.empty(len(boxes), np.int64), np.zeros(len(boxes)), 0
    for index in range(len(boxes)):
        box, buckets, suppressor = boxes[index], bucket_ranges[index], index
        area = compute_intersection(box, box)
        for x in range(buckets[0], buckets[2] + 1):
            for y in range(buckets[1], buckets[3] + 1):
                entry = heads[x, y]
                while entry >= 0:
                    other_index = entries[entry, 0]
                    other_box = boxes[other_index]
                    intersection = compute_intersection(box, other_box)
                    other_area = compute_intersection(other_box, other_box)
                    denominator = area + other_area - intersection if use_union else area
                    if other_index < suppressor and intersection > max_overlap * denominator:
                        suppressor = other_index
                    coverages[index] = max(coverages[index], intersection / area)
                    entry = entries[entry, 1]
        suppressors[index] = suppressor
        if suppressor == index:
            for x in range(buckets[0], buckets[2] + 1):
                for y in range(buckets[1], buckets[3] + 1):
                    entries[entry_count, 0], entries[entry_count, 1] = index, heads[x, y]
                    heads[x, y] = entry_count
                    entry_count += 1
    return suppressors, coverages
