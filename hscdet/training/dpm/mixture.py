"""The shapes of a class's components, derived from its boxes alone."""

import math
from collections.abc import Sequence

import numpy as np

from hscdet.core.boxes import EPSILON, compute_sizes
from hscdet.datasets.dataset import Sample
from hscdet.detector.dpm.model import MAX_WINDOW_CELLS, Component
from hscdet.training.dpm.config import ModelSettings

MIN_SIZE_FACTOR = 0.85  # the default `min_size`, relative to the smallest training boxes
MIN_USABLE_IOU = 0.5  # the IoU with a box that at least one component must be able to reach
MIN_USABLE_HEIGHT = 0.7  # relative to `min_size`; no window overlaps a smaller box by half
MAX_ASPECT_RATIO = 12.0
POWER_ITERATIONS = 20


def collect_boxes(samples: Sequence[Sample], label: str) -> np.ndarray:
    """Return the counted boxes of one class in all `samples`, `(n, 4)`."""
    return np.concatenate([sample.get_boxes(label) for sample in samples])


def build_blank_components(
    boxes: np.ndarray, settings: ModelSettings, cell_size: int, depth: int = 1, *, can_mirror: bool = False
) -> tuple[Component, ...]:
    """Split `boxes` into equal groups by aspect ratio, and return a component with a zero root for each group.

    A root has its group's median aspect ratio, and its 20th percentile of area, clipped to `settings.window_area`.
    """
    sizes = compute_sizes(boxes)
    order = np.argsort(sizes[:, 0] / sizes[:, 1], kind="stable")
    min_area, max_area = sorted(settings.window_area)
    max_side, mirrored = MAX_WINDOW_CELLS - 2 * settings.context, settings.mirror == "pair" and can_mirror
    components = []
    for group in np.array_split(order, min(settings.components, len(boxes))):
        widths, heights = sizes[group].T
        aspect = float(np.clip(np.median(widths / heights), 1 / MAX_ASPECT_RATIO, MAX_ASPECT_RATIO))
        area = float(np.clip(np.percentile(widths * heights, 20), min_area, max_area))
        rows = min(max(round(math.sqrt(area / aspect) / cell_size), 1), math.floor(max_side / max(aspect, 1)))
        extent = float(rows), max(rows * aspect, 0.5)
        shape = rows + 2 * settings.context, max(round(extent[1]), 1) + 2 * settings.context
        min_box_height = MIN_SIZE_FACTOR * float(np.percentile(np.sqrt(widths * heights / aspect), 3))
        min_size = settings.min_size or max(min_box_height, rows * cell_size / settings.enlargement)
        components.append(Component(np.zeros((*shape, depth)), 0.0, extent, min_size, mirrored))
    return tuple(components)


def compute_best_ious(boxes: np.ndarray, components: tuple[Component, ...]) -> np.ndarray:
    """Return the best IoU that each component can have with each box, `(box_count, component_count)`.

    It is 0 where the box is too small for the component.
    """
    sizes = compute_sizes(boxes)[:, None]
    extents = np.array([component.extent[::-1] for component in components])
    window_sizes = extents * np.sqrt(sizes.prod(axis=2) / extents.prod(axis=1))[..., None]
    intersections = np.minimum(sizes, window_sizes).prod(axis=2)
    min_heights = MIN_USABLE_HEIGHT * np.array([component.min_size for component in components])
    return intersections / (2 * sizes.prod(axis=2) - intersections) * (window_sizes[..., 1] >= min_heights)


def find_usable_boxes(boxes: np.ndarray, components: tuple[Component, ...]) -> np.ndarray:
    """Return a mask of the boxes that any component can overlap by `MIN_USABLE_IOU`."""
    return compute_best_ious(boxes, components).max(axis=1) >= MIN_USABLE_IOU


def split_by_orientation(differences: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of the examples that have one orientation, from each one's difference with its horizontal flip.

    The mask is the sign along the first principal component, which is found by power iteration.
    """
    projections = rng.standard_normal(len(differences)).astype(np.float32)
    for _ in range(POWER_ITERATIONS):
        projections = differences @ (projections @ differences)
        projections /= np.linalg.norm(projections) + EPSILON
    return projections >= 0
