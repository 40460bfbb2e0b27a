"""The settings that are chosen from the training boxes, unless the config states them."""

import bisect
import math
from collections.abc import Sequence

import numpy as np

from hscdet.core.boxes import compute_iou, compute_sizes
from hscdet.datasets.dataset import Sample, Truth
from hscdet.detector.exclusion import ExclusionRescorer
from hscdet.detector.network.levels import FINEST_LEVEL_CELLS, MAX_SCALE, MIN_CELLS, ScaleRange, compute_object_sizes
from hscdet.training.network.config import NetworkConfig

CELL_SIZES = 4, 6, 8
CELL_SIZE_BOUNDS = 32, 64  # of the 20th percentile of object sizes; larger cells would only enlarge the images
SMALLEST_PERCENTILE, TYPICAL_PERCENTILE, LARGEST_PERCENTILE = 4, 40, 99.5
TYPICAL_CELLS = 1.2 * MIN_CELLS  # the least size of a typical object at the finest level
FULL_DETAIL_CELLS = 1.1 * MIN_CELLS  # a finer level than gives the smallest objects this size adds no accuracy
CELL_BUDGET = 11_000  # the finest level grows towards full detail while a typical image has fewer cells there
LARGEST_MARGIN = 1.3  # a factor on the largest object
MIN_SCALE_RATIO = 1.5

DEFAULT_STEPS = 4600
STEP_FACTORS = 1.0, 0.88, 0.84  # for each of `CELL_SIZES`; larger cells cost more, and the time stays the same
FULL_SCHEDULE_BOXES, MIN_STEP_FRACTION = 150, 0.25  # fewer boxes get fewer steps, by the square root
LONG_SCHEDULE_IMAGES = 1000  # more images get more steps, by the square root
RANDOM_START_RATE, FINE_TUNING_RATE = 0.012, 0.008  # a higher rate erases what a trained head knows
MAX_SHARED_FRACTION = 0.02  # of boxes that coincide with one of another class, where classes exclude each other
MAX_COMPARED_BOXES = 1000  # in one image


def select_truths(samples: Sequence[Sample], labels: Sequence[str]) -> list[Truth]:
    """Return each sample's boxes of `labels` that are neither difficult nor crowds."""
    return [sample.truth.take(np.isin(sample.truth.labels, labels) & sample.truth.is_counted) for sample in samples]


def resolve_config(
    config: NetworkConfig, samples: Sequence[Sample], truths: Sequence[Truth], *, is_fine_tuning: bool
) -> NetworkConfig:
    """Fill in every open setting but `flip` and `rotate`, which need a partly trained head."""
    sizes = compute_object_sizes(np.concatenate([truth.boxes for truth in truths]))
    largest = float(np.percentile(sizes, LARGEST_PERCENTILE))
    min_size = config.network.min_size or _choose_min_size(sizes, samples)
    max_size = config.network.max_size or max(round(largest * LARGEST_MARGIN, 1), min_size)
    box_factor = max(math.sqrt(min(len(sizes) / FULL_SCHEDULE_BOXES, 1)), MIN_STEP_FRACTION)
    image_factor = math.sqrt(max(len(truths) / LONG_SCHEDULE_IMAGES, 1))
    cell_index = bisect.bisect(CELL_SIZE_BOUNDS, np.percentile(sizes, 20))
    choices = {
        "cell_size": CELL_SIZES[cell_index],
        "network": {
            "steps": round(DEFAULT_STEPS * STEP_FACTORS[cell_index] * box_factor * image_factor),
            "learning_rate": FINE_TUNING_RATE if is_fine_tuning else RANDOM_START_RATE,
            "min_size": min(max(min_size, 1), max_size),
            "max_size": max_size,
            "exclusive": _are_classes_exclusive(truths),
        },
    }
    return config.model_validate(choices).merge_table(config.to_dict())


def build_scale_range(config: NetworkConfig, samples: Sequence[Sample], truths: Sequence[Truth]) -> ScaleRange:
    """Return the scales that cover the object sizes of a resolved `config`."""
    assert config.cell_size and config.network.min_size and config.network.max_size
    max_scale = min(FINEST_LEVEL_CELLS * config.cell_size / config.network.min_size, MAX_SCALE)
    min_scale = min(2 * MIN_CELLS * config.cell_size / config.network.max_size, max_scale / MIN_SCALE_RATIO)
    min_side, max_side = np.percentile([math.sqrt(math.prod(sample.shape)) for sample in samples], (2, 98)).tolist()
    boxes = np.concatenate([truth.boxes for truth in truths])
    size_per_height = float(np.median(compute_object_sizes(boxes) / compute_sizes(boxes)[:, 1]))
    return ScaleRange(min_scale, max_scale, min_side, max_side, size_per_height)


def _choose_min_size(sizes: np.ndarray, samples: Sequence[Sample]) -> float:
    """Choose the object size that spans `FINEST_LEVEL_CELLS` at the finest level, which dominates detection time."""
    smallest, typical = np.percentile(sizes, (SMALLEST_PERCENTILE, TYPICAL_PERCENTILE)).tolist()
    image_area = float(np.median([math.prod(sample.shape) for sample in samples]))
    # Each is the side of a cell of the finest level, in image pixels.
    largest_side = min(smallest / FINEST_LEVEL_CELLS, typical / TYPICAL_CELLS)
    budget_side = max(math.sqrt(image_area / CELL_BUDGET), smallest / FULL_DETAIL_CELLS)
    return round(FINEST_LEVEL_CELLS * min(largest_side, budget_side), 1)


def _are_classes_exclusive(truths: Sequence[Truth]) -> bool:
    """Whether objects have one class each: few boxes coincide with a box of another class."""
    shared_count = box_count = 0
    for truth in truths:
        boxes, labels = truth.boxes[:MAX_COMPARED_BOXES], truth.labels[:MAX_COMPARED_BOXES]
        is_shared = (compute_iou(boxes[:, None], boxes) > ExclusionRescorer.overlap) & (labels[:, None] != labels)
        shared_count, box_count = shared_count + int(is_shared.any(axis=1).sum()), box_count + len(boxes)
    return shared_count <= MAX_SHARED_FRACTION * box_count
