"""PASCAL VOC's two definitions of average precision."""

import numpy as np

from hscdet.evaluation.matching import Ranking

VOC07_RECALL_STEPS = 10


def compute_precision_recall(ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    """Compute the precision and the recall after each detection."""
    hit_counts = np.cumsum(ranking.hits)
    return hit_counts / np.arange(1, len(hit_counts) + 1), hit_counts / max(ranking.n_truth, 1)


def compute_envelope(hits: np.ndarray) -> np.ndarray:
    """Compute, at each true positive of a ranked list, the highest precision at that recall or above."""
    positions = np.flatnonzero(hits) + 1
    precisions = np.arange(1, len(positions) + 1) / positions
    return np.maximum.accumulate(precisions[::-1])[::-1]


def compute_ap(ranking: Ranking) -> float:
    """Compute the area under the precision envelope, which VOC has used since 2010."""
    return float(np.ascontiguousarray(compute_envelope(ranking.hits)).sum() / max(ranking.n_truth, 1))


def compute_ap07(ranking: Ranking) -> float:
    """Compute the envelope's mean at recall 0, 0.1, ..., 1. Integer arithmetic keeps those recalls exact."""
    envelope, steps = compute_envelope(ranking.hits), np.arange(VOC07_RECALL_STEPS + 1)
    required_hits = np.maximum(-(-steps * ranking.n_truth // VOC07_RECALL_STEPS), 1)
    return float(envelope[required_hits[required_hits <= len(envelope)] - 1].sum() / len(steps))
