"""The log-average miss rate (Dollár, Wojek, Schiele and Perona, PAMI 2012)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hscdet.core import boxes as geometry
from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Truth
from hscdet.evaluation.matching import Ranking, rank_detections

REFERENCE_FPPI = np.logspace(-2, 0, 9)  # false positives per image
MIN_MISS_RATE = 1e-10  # keeps the logarithm finite
PEDESTRIAN_ASPECT_RATIO = 0.41


def compute_miss_curve(ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    """Compute the false positives per image and the miss rate, before the first detection and after each one."""
    false_positive_counts = np.cumsum(np.append(0, ~ranking.hits))
    hit_counts = np.cumsum(np.append(0, ranking.hits))
    return false_positive_counts / max(ranking.n_images, 1), 1 - hit_counts / max(ranking.n_truth, 1)


def compute_log_average_miss_rate(ranking: Ranking) -> float:
    """Compute the geometric mean of the miss rate at `REFERENCE_FPPI`."""
    fppi, miss_rates = compute_miss_curve(ranking)
    reference_rates = miss_rates[np.searchsorted(fppi, REFERENCE_FPPI + geometry.EPSILON) - 1]
    return float(np.exp(np.log(np.maximum(reference_rates, MIN_MISS_RATE)).mean()))


def rank_pedestrians(truths: Sequence[Truth], detections: Sequence[Detections], label: str) -> Ranking:
    """Rank by the protocol of published INRIA miss rates: only images with people, and one aspect ratio for all."""
    indices = [index for index, truth in enumerate(truths) if len(truth.select_label(label).boxes)]
    return rank_detections(
        [truths[index]._replace(boxes=_standardize_aspect_ratio(truths[index].boxes)) for index in indices],
        [replace(detections[index], boxes=_standardize_aspect_ratio(detections[index].boxes)) for index in indices],
        label,
    )


def _standardize_aspect_ratio(boxes: np.ndarray) -> np.ndarray:
    heights = geometry.compute_sizes(boxes)[:, 1:]
    return geometry.build_boxes(geometry.compute_centres(boxes), heights * (PEDESTRIAN_ASPECT_RATIO, 1))
