"""Deciding whether mirroring and 90° rotations preserve the classes.

A head that was trained without a transform is shown objects with and without it. If the transform maps one class
into another (left and right arrows, 6 and 9), or gives views that the data does not have (upside-down cars), the
head's predictions change.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from hscdet.core.boxes import compute_centres
from hscdet.detector.network.head import BOX_CHANNELS, Head
from hscdet.detector.network.levels import MIN_CELLS
from hscdet.runtime.parallel import map_all
from hscdet.training.network.crops import (
    CROP_CELLS,
    MOSAIC_CROPS,
    Crop,
    CropSampler,
    Location,
    build_rotation,
    split_mosaic,
)
from hscdet.training.network.images import ImageWindow

PROBE_MOSAICS = 32  # at least; more where there are many classes
OBJECTS_PER_CLASS = 12
MIN_CLASS_OBJECTS = 3  # a class with fewer recognized objects gives no evidence of a swap
MIN_VALIDATION_OBJECTS = 15
MAX_SWAPPED_FRACTION = 0.65
MIN_FLIP_SCORE_RATIO, MIN_ROTATION_SCORE_RATIO = 0.6, 0.82

MIRROR = np.diag([-1.0, 1.0])
ROTATION_90, ROTATION_180 = build_rotation(math.pi / 2), build_rotation(math.pi)


class Invariance(NamedTuple):
    """How little a transform changes the head's predictions."""

    score_ratio: float  # the true classes' summed score with the transform, over that without it
    swapped_fraction: float  # the largest fraction of one class that the transform maps into one other class

    def is_invariant(self, min_score_ratio: float) -> bool:
        """Whether no class becomes another, and `score_ratio` reaches `min_score_ratio`."""
        return self.score_ratio >= min_score_ratio and self.swapped_fraction <= MAX_SWAPPED_FRACTION


def detect_symmetries(
    head: Head,
    training: ImageWindow,
    validation: ImageWindow,
    sampler: CropSampler,
    class_count: int,
    rng: np.random.Generator,
) -> tuple[bool, bool]:
    """Return whether mirroring, and whether 90° rotations, preserve the classes.

    Swaps are counted on `training`, which has every class. Scores are compared on `validation` if it has enough
    objects, because the head scores the training objects higher in the pose that it has seen.
    """
    invariances = measure_invariances(head, training, sampler, class_count, rng)
    if len(validation.objects) >= MIN_VALIDATION_OBJECTS:
        held_out = measure_invariances(head, validation, sampler, class_count, rng)
        invariances = [
            invariance._replace(score_ratio=other.score_ratio)
            for invariance, other in zip(invariances, held_out, strict=True)
        ]
    mirror, *rotations = invariances
    can_rotate = all(rotation.is_invariant(MIN_ROTATION_SCORE_RATIO) for rotation in rotations)
    return mirror.is_invariant(MIN_FLIP_SCORE_RATIO), can_rotate


def measure_invariances(
    head: Head, window: ImageWindow, sampler: CropSampler, class_count: int, rng: np.random.Generator
) -> list[Invariance]:
    """Measure the `Invariance` under mirroring, and rotations by 90° and 180°."""
    mosaic_count = max(PROBE_MOSAICS, math.ceil(class_count * OBJECTS_PER_CLASS / MOSAIC_CROPS**2))
    crops, true_classes = [], np.empty(mosaic_count * MOSAIC_CROPS**2, int)
    for position in range(len(true_classes)):
        object_index = window.draw_object(rng)
        image, row = window.objects[object_index]
        size_in_cells = MIN_CELLS * 2 ** rng.random()
        scale = min(
            size_in_cells * sampler.feature.cell_size / window.object_sizes[object_index], sampler.scales.max_scale
        )
        x, y = compute_centres(image.boxes[row]).tolist()
        location, scale_channel = Location(image.index, x, y, scale), sampler.scales.compute_scale_channel(scale)
        crops.append(Crop(image, location, scale * np.eye(2), np.eye(3, 4), scale_channel))
        true_classes[position] = image.class_indices[row]

    original, *transformed = (
        _score_centres(head, sampler, [crop._replace(linear=linear @ crop.linear) for crop in crops])[:, :class_count]
        for linear in (np.eye(2), MIRROR, ROTATION_90, ROTATION_180)
    )
    return [_compare_scores(original, scores, true_classes) for scores in transformed]


def _score_centres(head: Head, sampler: CropSampler, crops: list[Crop]) -> np.ndarray:
    """Return each crop's class scores, averaged over its four central cells."""
    centre = slice(CROP_CELLS // 2 - 1, CROP_CELLS // 2 + 1)

    def score_mosaic(mosaic_crops: tuple[Crop, ...]) -> list[np.ndarray]:
        outputs, _ = head.run_forward(sampler.render_mosaic(mosaic_crops)[0])
        return [square[centre, centre, BOX_CHANNELS:] for square in split_mosaic(outputs)]

    logits = np.concatenate(map_all(score_mosaic, list(itertools.batched(crops, MOSAIC_CROPS**2, strict=True))))
    return np.exp(-np.logaddexp(0, -logits)).mean(axis=(1, 2))


def _compare_scores(original: np.ndarray, transformed: np.ndarray, true_classes: np.ndarray) -> Invariance:
    rows, class_count = np.arange(len(true_classes)), original.shape[1]
    score_ratio = transformed[rows, true_classes].sum() / max(original[rows, true_classes].sum(), 1e-9)
    is_recognized = original.argmax(axis=1) == true_classes
    confusion = np.zeros((class_count, class_count))
    np.add.at(confusion, (true_classes[is_recognized], transformed.argmax(axis=1)[is_recognized]), 1)
    totals = confusion.sum(axis=1)
    np.fill_diagonal(confusion, 0)
    has_evidence = totals >= MIN_CLASS_OBJECTS
    swapped_fractions = confusion[has_evidence].max(axis=1) / totals[has_evidence]
    return Invariance(float(score_ratio), float(swapped_fractions.max(initial=0)))
