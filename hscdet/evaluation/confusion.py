"""The confusion matrix of detections at their classes' thresholds."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Truth
from hscdet.evaluation.tables import DetectionTable, TruthTable, build_detection_table, build_truth_table, find_overlaps

# The key is a true and a predicted label. `None` is background: a miss is (label, None).
ConfusionCounts = Counter[tuple[str | None, str | None]]


def count_confusions(
    truths: Sequence[Truth], detections: Sequence[Detections], thresholds: Mapping[str, float]
) -> ConfusionCounts:
    """Match detections at or above their thresholds to boxes of any class, one to one, and count the label pairs.

    Pairs of equal class are matched first, then by descending score and overlap. An unmatched detection on a
    difficult box or a crowd is not counted.
    """
    labels = list(thresholds)
    truth, table = build_truth_table(truths, labels), build_detection_table(detections, labels)
    table = table.take(table.scores >= np.array(list(thresholds.values()))[table.class_ids])
    overlaps = find_overlaps(_erase_classes(truth), _erase_classes(table))
    rows, truth_rows = overlaps.detection_indices, overlaps.truth_indices
    order = np.lexsort((-overlaps.values, -table.scores[rows], table.class_ids[rows] != truth.class_ids[truth_rows]))

    counts = ConfusionCounts()
    is_truth_unmatched, is_unmatched = truth.is_counted, np.ones(len(table.scores), bool)
    for row, truth_row in zip(rows[order].tolist(), truth_rows[order].tolist(), strict=True):
        if is_unmatched[row] and is_truth_unmatched[truth_row]:
            is_unmatched[row] = is_truth_unmatched[truth_row] = False
            counts[labels[truth.class_ids[truth_row]], labels[table.class_ids[row]]] += 1
    is_unmatched[rows[(truth.difficult | truth.crowd)[truth_rows]]] = False
    counts.update((labels[class_id], None) for class_id in truth.class_ids[is_truth_unmatched])
    counts.update((None, labels[class_id]) for class_id in table.class_ids[is_unmatched])
    return counts


def _erase_classes[Table: (TruthTable, DetectionTable)](table: Table) -> Table:
    return table._replace(class_ids=np.zeros_like(table.class_ids))
