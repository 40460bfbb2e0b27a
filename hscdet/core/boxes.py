"""Geometry of boxes: float `x1, y1, x2, y2`, 0-based, with the right and bottom edges exclusive.

Every function broadcasts over leading axes, so `compute_iou(first[:, None], second)` compares all pairs.
"""

import numpy as np

EPSILON = 1e-12


def compute_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return widths and heights, `(..., 2)`."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_centres(boxes: np.ndarray) -> np.ndarray:
    """Return the `x, y` of the centres, `(..., 2)`."""
    return (boxes[..., 2:] + boxes[..., :2]) / 2


def build_boxes(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Build boxes, `(..., 4)`, from centres and sizes, both `(..., 2)`."""
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the areas, `(...)`."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the areas of the intersections, `(...)`."""
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.minimum(first[..., 2:], second[..., 2:])
    sizes = np.maximum(bottom_right - top_left, 0)
    return sizes[..., 0] * sizes[..., 1]


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union, `(...)`."""
    intersections = compute_intersections(first, second)
    unions = compute_areas(first) + compute_areas(second) - intersections
    return intersections / np.maximum(unions, EPSILON)


def compute_coverage(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Return the fraction of each box's area that lies inside the corresponding region, `(...)`."""
    return compute_intersections(boxes, regions) / np.maximum(compute_areas(boxes), EPSILON)


def clip_boxes(boxes: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
    """Clip boxes to an image of shape `(height, width, ...)`."""
    height, width = image_shape[:2]
    return np.minimum(np.maximum(boxes, 0.0), (width, height, width, height))


def flip_boxes(boxes: np.ndarray, width: float = 0, *, axis: int = -1) -> np.ndarray:
    """Flip boxes horizontally: `x1, x2` become `width - x2, width - x1`.

    Args:
        boxes: Any array with `x1, y1, x2, y2` along `axis`.
        width: The image's width. With 0, the function flips per-edge offsets or regression weights.
        axis: The axis of length 4.
    """
    flipped = np.moveaxis(boxes, axis, -1)[..., [2, 1, 0, 3]] * (-1, 1, -1, 1)
    if width:
        flipped = flipped + np.array([width, 0, width, 0])
    return np.moveaxis(flipped, -1, axis)
