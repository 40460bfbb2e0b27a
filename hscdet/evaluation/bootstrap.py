"""95% confidence intervals of average precision, by a seeded bootstrap over images.

A replicate gives each image an integer weight. Matching is independent between images, so it is not repeated: a
replicate's AP follows from weighted counts of true and false positives.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hscdet.evaluation.average_precision import VOC07_RECALL_STEPS, compute_ap
from hscdet.evaluation.matching import Ranking

REPLICATE_COUNT = 400
SEED = 0
TAIL_PROBABILITY = 0.025
MAX_BLOCK_VALUES = 1 << 20  # true positives × replicates in memory at once

Interval = list[float]  # the lower and the upper bound; a list, as in JSON


class Estimate(NamedTuple):
    """An AP or a mean of APs, with its bootstrap distribution."""

    value: float
    replicates: np.ndarray  # (REPLICATE_COUNT,) NaN where a replicate has no ground truth
    image_indices: np.ndarray  # the distinct images that have ground truth

    def compute_interval(self) -> Interval:
        """Compute the percentile interval, widened where there are too few images for the bootstrap to vary.

        A perfect result has only perfect replicates. Yet `n` successes in `n` trials support no more than a rate of
        `TAIL_PROBABILITY ** (1 / n)` (Clopper and Pearson), so each bound lies at least that far from the value.
        """
        factor = TAIL_PROBABILITY ** (1 / len(self.image_indices))
        lower, upper = _compute_percentiles(self.replicates)
        return [min(lower, self.value * factor), max(upper, 1 - (1 - self.value) * factor)]

    def compute_difference_interval(self, baseline: Estimate) -> Interval:
        """Compute the paired interval of this estimate minus `baseline`, whose replicates use the same weights."""
        if len(self.image_indices) < 2:
            return [-1.0, 1.0]
        lower, upper = _compute_percentiles(self.replicates - baseline.replicates)
        difference = self.value - baseline.value
        return [min(lower, difference), max(upper, difference)]


def draw_image_weights(image_count: int) -> np.ndarray:
    """Draw how often each image occurs in each replicate, `(image_count, REPLICATE_COUNT)`."""
    rng = np.random.default_rng(SEED)
    weights = np.empty((image_count, REPLICATE_COUNT), np.float32)
    for replicate in range(REPLICATE_COUNT):
        weights[:, replicate] = np.bincount(rng.integers(image_count, size=image_count), minlength=image_count)
    return weights


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Average the APs of classes. A replicate's mean omits the classes that it has no ground truth of."""
    replicates = np.ma.masked_invalid([estimate.replicates for estimate in estimates]).mean(axis=0).filled(np.nan)
    image_indices = np.unique(np.concatenate([estimate.image_indices for estimate in estimates]))
    return Estimate(float(np.mean([estimate.value for estimate in estimates])), replicates, image_indices)


def compute_ap_interval(ranking: Ranking) -> Interval | None:
    """Compute the interval of one class's AP, or return `None` if the class has no ground truth."""
    if not ranking.n_truth:
        return None
    return estimate_ap(ranking, compute_ap(ranking), draw_image_weights(ranking.n_images)).compute_interval()


def estimate_ap(ranking: Ranking, value: float, weights: np.ndarray, *, is_voc07: bool = False) -> Estimate:
    """Attach the bootstrap distribution to `value`, which is the AP of `ranking`."""
    truth_counts = count_truth(ranking.truth_image_indices, weights)
    recall_steps = VOC07_RECALL_STEPS if is_voc07 else None
    replicates = resample_ap(ranking.hits, ranking.image_indices, truth_counts, weights, recall_steps)
    return Estimate(value, replicates, np.unique(ranking.truth_image_indices))


def count_truth(truth_image_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Count the ground-truth boxes in each replicate."""
    image_indices, box_counts = np.unique(truth_image_indices, return_counts=True)
    return np.einsum("i,ij->j", box_counts.astype(np.float32), weights[image_indices])


def resample_ap(
    hits: np.ndarray, image_indices: np.ndarray, truth_counts: np.ndarray, weights: np.ndarray, recall_steps: int | None
) -> np.ndarray:
    """Compute each replicate's AP.

    Args:
        hits: `(n,)` whether each detection is a true positive, by descending score.
        image_indices: `(n,)` each detection's image.
        truth_counts: `(replicates,)` from `count_truth`.
        weights: `(images, replicates)` from `draw_image_weights`.
        recall_steps: AP is the envelope's mean at `recall_steps + 1` equally spaced recalls, or if `None`, its area.
    """
    from scipy.sparse import csr_array

    hit_rows, totals = np.flatnonzero(hits), np.zeros(len(truth_counts))
    if len(hit_rows):
        # Row i selects the images of the detections after true positive i - 1, up to and including true positive i.
        row_starts = np.append(0, hit_rows + 1)
        entries = np.ones(row_starts[-1], np.float32), image_indices[: row_starts[-1]], row_starts
        segments = csr_array(entries, shape=(len(hit_rows), len(weights)))
        block_size = max(MAX_BLOCK_VALUES // len(hit_rows), 1)
        for start in range(0, len(totals), block_size):
            block = slice(start, start + block_size)
            hit_weights = weights[image_indices[hit_rows], block]
            totals[block] = _integrate_envelope(
                hit_weights, segments @ weights[:, block], truth_counts[block], recall_steps
            )
    return np.where(truth_counts > 0, totals, np.nan)


def _integrate_envelope(
    hit_weights: np.ndarray, segment_weights: np.ndarray, truth_counts: np.ndarray, recall_steps: int | None
) -> np.ndarray:
    hit_counts, truth_counts = np.cumsum(hit_weights, axis=0), np.maximum(truth_counts, 1)
    precisions = hit_counts / np.maximum(np.cumsum(segment_weights, axis=0), 1)
    envelope = np.maximum.accumulate(precisions[::-1], axis=0)[::-1]
    if recall_steps is None:
        return (envelope * hit_weights).sum(axis=0, dtype=float) / truth_counts
    reached_steps = np.floor(hit_counts * recall_steps / truth_counts)
    step_counts = np.diff(reached_steps, axis=0, prepend=np.float32(-1))  # the first row also has recall 0
    return (envelope * step_counts).sum(axis=0, dtype=float) / (recall_steps + 1)


def _compute_percentiles(replicates: np.ndarray) -> Interval:
    return np.quantile(replicates[~np.isnan(replicates)], [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).round(6).tolist()
