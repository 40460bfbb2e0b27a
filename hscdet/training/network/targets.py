"""What the head should output at each cell of a crop."""

import numpy as np

from hscdet.detector.network.levels import MIN_CELLS
from hscdet.runtime.kernel import kernel

BACKGROUND, IGNORED = -1, -2  # a cell's class index
DIFFICULT, CROWD = -3, -4  # a box's class index: the cells near its centre, or all cells inside it, are ignored

MAX_POSITIVE_CELLS, MAX_IGNORED_CELLS = MIN_CELLS * 2.4, MIN_CELLS * 3  # levels overlap; larger objects are background
MIN_RADIUS, MAX_RADIUS = 0.8, 3.0  # cells; of the ellipse of positive cells, which is half as large as the box
IGNORED_RING = 2.2  # the squared radius, relative to that ellipse, within which other cells are ignored


@kernel
def assign_targets(
    boxes: np.ndarray, sizes: np.ndarray, box_classes: np.ndarray, min_sizes: tuple[float, float], out: np.ndarray
) -> None:
    """Fill `out`, `(rows, cols, 5)`, with each cell's distances to its box's four edges, and its class index.

    `boxes` and their `sizes` are in cells. Objects under the first of `min_sizes` are background, and those under
    the second are ignored. Where ellipses overlap, the relatively nearest centre wins.
    """
    (rows, cols), (min_ignored_size, min_positive_size) = out.shape[:2], min_sizes
    nearest = np.ones((rows, cols))
    out[:, :, 4] = BACKGROUND
    for index in range(len(boxes)):
        left, top, right, bottom = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
        is_crowd, size = box_classes[index] == CROWD, sizes[index]
        if not (is_crowd or min_ignored_size < size < MAX_IGNORED_CELLS):
            continue
        is_positive = box_classes[index] >= 0 and min_positive_size < size < MAX_POSITIVE_CELLS
        radius_x = min(max((right - left) / 4, MIN_RADIUS), MAX_RADIUS)
        radius_y = min(max((bottom - top) / 4, MIN_RADIUS), MAX_RADIUS)
        for row in range(max(int(top) - 1, 0), min(int(bottom) + 2, rows)):
            for col in range(max(int(left) - 1, 0), min(int(right) + 2, cols)):
                x, y = col + 0.5, row + 0.5
                distance = ((x - (left + right) / 2) / radius_x) ** 2 + ((y - (top + bottom) / 2) / radius_y) ** 2
                is_covered = left < x < right and top < y < bottom if is_crowd else distance < IGNORED_RING
                if is_positive and distance < nearest[row, col]:
                    nearest[row, col] = distance
                    out[row, col, 0], out[row, col, 1] = x - left, y - top
                    out[row, col, 2], out[row, col, 3] = right - x, bottom - y
                    out[row, col, 4] = box_classes[index]
                elif is_covered and out[row, col, 4] == BACKGROUND:
                    out[row, col, 4] = IGNORED
