"""The training loss and its gradient: quality focal loss (Li et al., 2020) and GIoU loss (Rezatofighi et al., 2019)."""

import math

import numpy as np

from hscdet.detector.network.head import BOX_CHANNELS, MAX_LOG_DISTANCE
from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.training.network.targets import BACKGROUND, IGNORED

MIN_QUALITY = 0.2  # the lowest target score of a positive cell
NEGLIGIBLE_LOGIT = -6.0  # below this, a background logit's gradient is under 1e-7


@kernel
def compute_loss(
    outputs: np.ndarray, targets: np.ndarray, class_count: int, gradient: np.ndarray, background_logits: np.ndarray
) -> float:
    """Return the loss summed over all cells. A positive cell's target score is the IoU of its predicted box.

    Args:
        outputs: The head's `(rows, cols, channels)`.
        targets: From `assign_targets`.
        class_count: The logits in `outputs`.
        gradient: Zeros in the shape of `outputs`; gets the loss's gradient, with the target scores held constant.
        background_logits: `(rows, cols)`; gets the largest logit of each background cell, and minus infinity elsewhere.
    """
    loss, distances = 0.0, np.empty(BOX_CHANNELS)
    for row in range(outputs.shape[0]):
        for col in range(outputs.shape[1]):
            target_class, quality, max_logit = int(targets[row, col, BOX_CHANNELS]), 0.0, -np.inf
            if target_class >= 0:
                for side in range(BOX_CHANNELS):
                    distances[side] = math.exp(min(outputs[row, col, side], MAX_LOG_DISTANCE))
                iou, box_loss = _compute_box_loss(distances, targets[row, col], gradient[row, col])
                loss, quality = loss + box_loss, max(iou, MIN_QUALITY)
            for index in range(0 if target_class == IGNORED else class_count):
                logit = outputs[row, col, BOX_CHANNELS + index]
                max_logit = max(max_logit, logit)
                if logit > NEGLIGIBLE_LOGIT or index == target_class:
                    focal_loss, slope = _compute_focal_loss(logit, quality if index == target_class else 0.0)
                    loss, gradient[row, col, BOX_CHANNELS + index] = loss + focal_loss, slope
            background_logits[row, col] = max_logit if target_class == BACKGROUND else -np.inf
    return loss


@inline_kernel
def _compute_focal_loss(logit: float, target: float) -> tuple[float, float]:
    """Return `(score - target)² * cross_entropy(score, target)`, and its derivative by `logit`."""
    tail = math.exp(-abs(logit))
    score = (1.0 if logit > 0 else tail) / (1 + tail)
    error, cross_entropy = score - target, max(logit, 0.0) + math.log1p(tail) - target * logit
    return error**2 * cross_entropy, error**3 + 2 * error * score * (1 - score) * cross_entropy


@inline_kernel
def _compute_box_loss(predicted: np.ndarray, target: np.ndarray, gradient: np.ndarray) -> tuple[float, float]:
    """Return the IoU and `1 - GIoU` of two boxes, given as distances from one point to their edges.

    `gradient` gets the derivatives by the logarithms of `predicted`.
    """
    sides = predicted[0] + predicted[2], predicted[1] + predicted[3]
    inner = (
        max(min(predicted[0], target[0]) + min(predicted[2], target[2]), 0.0),
        max(min(predicted[1], target[1]) + min(predicted[3], target[3]), 0.0),
    )
    outer = (
        max(predicted[0], target[0]) + max(predicted[2], target[2]),
        max(predicted[1], target[1]) + max(predicted[3], target[3]),
    )
    intersection, hull = inner[0] * inner[1], outer[0] * outer[1]
    union = sides[0] * sides[1] + (target[0] + target[2]) * (target[1] + target[3]) - intersection
    by_union = intersection / union**2 - 1 / hull
    by_intersection, by_hull = -1 / union - by_union, union / hull**2
    for side in range(BOX_CHANNELS):
        other_axis = 1 - side % 2
        if predicted[side] < target[side]:
            by_distance = by_intersection * inner[other_axis] * (intersection > 0)
        else:
            by_distance = by_hull * outer[other_axis]
        gradient[side] = (by_distance + by_union * sides[other_axis]) * predicted[side]
    return intersection / union, 2 - intersection / union - union / hull
