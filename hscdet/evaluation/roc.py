"""Frame-level and pixel-level metrics of anomaly detection."""

import numpy as np
from sklearn.metrics import auc, precision_recall_curve, roc_curve

MIN_FLAGGED_FRACTION = 0.4  # of an event's pixels, for its frame to be a true positive (Mahadevan et al., CVPR 2010)


def compute_auc_and_eer(is_anomalous: np.ndarray, scores: np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """Compute the area under the ROC curve and the equal error rate; both are `None` if all frames have one label."""
    if is_anomalous.all() or not is_anomalous.any():
        return None, None
    false_positive_rates, true_positive_rates, _ = roc_curve(is_anomalous, scores)
    equal_error_rate = np.interp(1, false_positive_rates + true_positive_rates, false_positive_rates)
    return float(auc(false_positive_rates, true_positive_rates)), float(equal_error_rate)


def compute_best_f1(is_anomalous: np.ndarray, scores: np.ndarray) -> float | None:
    """Compute F1 at one clip's best threshold, as the thesis reports. Flagging every frame already scores high."""
    if not is_anomalous.any():
        return None
    precision, recall, _ = precision_recall_curve(is_anomalous, scores)
    return float((2 * precision * recall / np.maximum(precision + recall, 1e-12)).max())


def compute_pixel_level_score(heat_map: np.ndarray, mask: np.ndarray) -> float:
    """Compute the highest threshold at which a frame is a true positive or, if `mask` is empty, a false positive."""
    if not mask.any():
        return float(heat_map.max())
    return float(np.quantile(heat_map[mask], 1 - MIN_FLAGGED_FRACTION, method="lower"))
