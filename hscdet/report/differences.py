"""Selection and rendering of the images on which models differ most."""

from collections.abc import Sequence

import numpy as np

from hscdet.core.images import reduce_image
from hscdet.datasets.dataset import Sample
from hscdet.evaluation.average_precision import compute_precision_recall
from hscdet.evaluation.matching import Ranking
from hscdet.report.captions import Colour
from hscdet.report.drawing import draw_box
from hscdet.report.mistakes import FALSE_POSITIVE_COLOUR, TRUTH_COLOUR

MAX_SIDE = 360  # pixels
DRAWN_DETECTION_COUNT = 3
TRUE_POSITIVE_COLOUR: Colour = (70, 170, 255)


def select_differing_images(rankings: Sequence[Ranking], count: int) -> list[int]:
    """Select up to `count` images whose contribution to AP varies most among the models.

    An image contributes the precision at each of its true positives, which does not depend on a model's score scale.
    """
    contributions = [
        np.bincount(ranking.image_indices, compute_precision_recall(ranking)[0] * ranking.hits, ranking.n_images)
        for ranking in rankings
    ]
    spreads = np.ptp(contributions, axis=0)
    return [index for index in np.argsort(-spreads, kind="stable")[:count].tolist() if spreads[index] > 0]


def render_top_detections(sample: Sample, label: str, ranking: Ranking, image_index: int) -> np.ndarray:
    """Render an image with its ground truth and its highest-scoring detections."""
    canvas = reduce_image(sample.pixels(), MAX_SIDE).copy()
    scale = len(canvas) / sample.shape[0]
    for box in sample.truth.select_label(label).boxes:
        draw_box(canvas, box * scale, TRUTH_COLOUR, thickness=1)
    for row in np.flatnonzero(ranking.image_indices == image_index)[:DRAWN_DETECTION_COUNT][::-1]:
        colour = TRUE_POSITIVE_COLOUR if ranking.hits[row] else FALSE_POSITIVE_COLOUR
        draw_box(canvas, ranking.boxes[row] * scale, colour, f"{ranking.scores[row]:.2f}")
    return canvas
