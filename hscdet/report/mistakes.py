"""Selection and rendering of a class's most informative false positives and misses."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hscdet.core import boxes as geometry
from hscdet.datasets.dataset import Sample
from hscdet.evaluation.scorecard import ClassScore
from hscdet.evaluation.tables import MIN_OVERLAP
from hscdet.report.captions import Colour
from hscdet.report.drawing import draw_box
from hscdet.runtime.parallel import map_ordered

CROP_SIDE = 176  # pixels
TRUTH_COLOUR: Colour = (0, 220, 130)
FALSE_POSITIVE_COLOUR: Colour = (255, 70, 40)
MISS_COLOUR: Colour = (255, 215, 0)
MIN_LOCALIZATION_IOU = 0.1


class Mistake(NamedTuple):
    sample: Sample
    label: str
    box: np.ndarray
    colour: Colour
    caption: str


def select_false_positives(samples: Sequence[Sample], label: str, score: ClassScore, count: int) -> list[Mistake]:
    """Select the `count` highest-scoring false positives, each captioned with its probable cause."""
    ranking, mistakes = score.ranking, []
    for row in np.flatnonzero(~ranking.hits)[:count]:
        sample, box = samples[ranking.image_indices[row]], ranking.boxes[row]
        overlaps = geometry.compute_iou(box, sample.truth.boxes)
        if (class_overlap := overlaps[sample.truth.labels == label].max(initial=0)) >= MIN_LOCALIZATION_IOU:
            cause = "duplicate" if class_overlap >= MIN_OVERLAP else f"mislocalized (IoU {class_overlap:.2f})"
        elif overlaps.max(initial=0) >= MIN_OVERLAP:
            cause = f"labelled {sample.truth.labels[overlaps.argmax()]}"
        else:
            cause = "nothing labelled here"
        mistakes.append(Mistake(sample, label, box, FALSE_POSITIVE_COLOUR, f"{ranking.scores[row]:.2f}, {cause}"))
    return mistakes


def select_misses(samples: Sequence[Sample], label: str, score: ClassScore, count: int) -> tuple[list[Mistake], int]:
    """Select `count` misses, and count all: undetected objects, largest first, then those below the threshold."""
    ranking = score.ranking
    truth_scores = np.full(ranking.n_truth, -np.inf)
    truth_scores[ranking.truth_indices[ranking.hits]] = ranking.scores[ranking.hits]
    is_undetected = np.isinf(truth_scores)
    is_missed = is_undetected if score.threshold is None else truth_scores < score.threshold
    order = np.lexsort((-geometry.compute_areas(ranking.truth_boxes), truth_scores))
    mistakes = []
    for row in order[is_missed[order]][:count]:
        sample, box = samples[ranking.truth_image_indices[row]], ranking.truth_boxes[row]
        outcome = "not detected" if is_undetected[row] else f"scored only {truth_scores[row]:.2f}"
        mistakes.append(Mistake(sample, label, box, MISS_COLOUR, f"{box[3] - box[1]:.0f} px, {outcome}"))
    return mistakes, int(is_missed.sum())


def render_mistakes(mistakes: Sequence[Mistake]) -> list[np.ndarray]:
    """Render a crop for each of `mistakes`. Each image is decoded once, and video frames in order."""
    indices_by_sample = defaultdict(list)
    for index, mistake in enumerate(mistakes):
        indices_by_sample[mistake.sample].append(index)

    def render_sample(sample: Sample) -> dict[int, np.ndarray]:
        pixels = sample.pixels()
        return {index: _render_mistake(mistakes[index], pixels) for index in indices_by_sample[sample]}

    crops: dict[int, np.ndarray] = {}
    for sample_crops in map_ordered(render_sample, sorted(indices_by_sample, key=lambda sample: sample.frame or 0)):
        crops |= sample_crops
    return [crops[index] for index in range(len(mistakes))]


def _render_mistake(mistake: Mistake, pixels: np.ndarray) -> np.ndarray:
    """Render a square crop around the mistake, with the class's ground-truth boxes."""
    view_side = max(1.4 * geometry.compute_sizes(mistake.box).max(), 32)
    view = geometry.build_boxes(geometry.compute_centres(mistake.box), np.array([view_side, view_side]))
    origin, scale = np.tile(view[:2], 2), CROP_SIDE / view_side
    x1, y1, x2, y2 = source_box = geometry.clip_boxes(view, mistake.sample.shape).astype(int)
    left, top, right, bottom = ((source_box - origin) * scale).round().clip(0, CROP_SIDE).astype(int).tolist()
    canvas = np.full((CROP_SIDE, CROP_SIDE, 3), 40, np.uint8)
    if right > left and bottom > top and x2 > x1 and y2 > y1:
        crop = pixels[y1:y2, x1:x2]
        canvas[top:bottom, left:right] = cv2.resize(crop, (right - left, bottom - top), interpolation=cv2.INTER_AREA)
    for box in mistake.sample.truth.select_label(mistake.label).boxes:
        draw_box(canvas, (box - origin) * scale, TRUTH_COLOUR, thickness=1)
    draw_box(canvas, (mistake.box - origin) * scale, mistake.colour, thickness=2)
    return canvas
