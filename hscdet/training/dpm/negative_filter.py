"""Which windows of an image may be mined as negatives."""

import numpy as np

from hscdet.core.boxes import clip_boxes
from hscdet.datasets.dataset import Sample
from hscdet.detector.dpm.model import Mixture
from hscdet.detector.suppression import compute_intersection
from hscdet.runtime.kernel import kernel
from hscdet.training.dpm.mixture import find_usable_boxes

MAX_IGNORED_COVERAGE = 0.3  # the fraction of a negative window that may lie in an ignored box
MIN_NEAR_COVERAGE = 0.8  # of the smaller of a window and a box, for the window to be near the box


class NegativeFilter:
    """Rejects the windows of one image that overlap a box of one class by an IoU of `max_iou` or more.

    With `only_near`, an image that has the class may also contain unlabelled objects, so only the windows that are
    nested in a labelled box, or contain one, are accepted.
    """

    def __init__(self, sample: Sample, mixture: Mixture, max_iou: float, *, only_near: bool) -> None:
        truth = sample.truth.select_label(mixture.label)
        self.boxes = truth.boxes
        self._is_ignored = ~truth.is_counted | ~find_usable_boxes(truth.boxes, mixture.components)
        self._image_shape = sample.shape
        self._max_iou = max_iou
        self._only_near = only_near

    def find_negatives(self, windows: np.ndarray) -> np.ndarray:
        """Return a mask of the `(n, 4)` boxes `windows` that are accepted."""
        windows = clip_boxes(windows, self._image_shape)
        return _find_negatives(windows, self.boxes, self._is_ignored, self._max_iou, self._only_near)


@kernel
def _find_negatives(
    windows: np.ndarray, boxes: np.ndarray, is_ignored: np.ndarray, max_iou: float, only_near: bool
) -> np.ndarray:
    is_negative = np.empty(len(windows), np.bool_)
    for window in range(len(windows)):
        window_area = compute_intersection(windows[window], windows[window])
        is_near = len(boxes) == 0 or not only_near
        is_distinct = True
        for box in range(len(boxes)):
            intersection = compute_intersection(windows[window], boxes[box])
            box_area = compute_intersection(boxes[box], boxes[box])
            is_near |= intersection > MIN_NEAR_COVERAGE * min(window_area, box_area)
            is_distinct &= intersection < max_iou * (window_area + box_area - intersection)
            is_distinct &= intersection <= MAX_IGNORED_COVERAGE * window_area or not is_ignored[box]
        is_negative[window] = is_near and is_distinct
    return is_negative
