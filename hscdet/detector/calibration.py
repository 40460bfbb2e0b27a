"""The mapping from a classifier's margins to scores between 0 and 1."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hscdet.core.validation import check_range


@dataclass(frozen=True)
class Calibration:
    """score = 1 / (1 + exp(-(slope * margin + offset)))

    Attributes:
        threshold: The default lowest score that `Detector.detect` returns.
        min_margin: The lowest margin of a candidate, before any rescoring.
    """

    slope: float = 3.0
    offset: float = 0.0
    threshold: float = 0.5
    min_margin: float = -1.1

    def __post_init__(self) -> None:
        check_range(self.slope, "the calibration slope", 1e-3, 1e3)
        check_range(self.offset, "the calibration offset", -1e3, 1e3)
        check_range(self.threshold, "threshold", 0, 1)
        check_range(self.min_margin, "min_margin", -1e3, 1e3)

    def compute_scores(self, margins: ArrayLike) -> np.ndarray:
        """Return the float64 scores of `margins`."""
        logits = self.slope * np.asarray(margins, np.float64) + self.offset
        return np.exp(-np.logaddexp(0, -logits))

    def compute_margin(self, score: float) -> float:
        """Return the lowest margin of a candidate whose score is at least `score`."""
        if score <= 0:
            return self.min_margin
        if score >= 1:
            return math.inf
        logit = math.log(score / (1 - score))
        return max((logit - self.offset) / self.slope, self.min_margin)
