"""Steps of stochastic gradient descent.

A batch is a fixed number of mosaics, each with its own random generator. Threads share the mosaics and then the
layers, and gradients are summed in a fixed order, so the result does not depend on the thread count.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hscdet.detector.network.head import BOX_CHANNELS, Head
from hscdet.detector.network.layers import Layer
from hscdet.runtime.parallel import map_all
from hscdet.training.network.backward import Gradient, backpropagate, transpose_weights
from hscdet.training.network.crops import Crop, CropSampler, Location, split_mosaic
from hscdet.training.network.images import ImageWindow
from hscdet.training.network.loss import compute_loss
from hscdet.training.network.optimizer import Moments, StepSizes, Whitening, update_layer

WARM_UP_STEPS = 20
DECAY_FRACTION = 0.7  # the learning rate is constant, and then falls linearly over this fraction of the steps
ADAM_RATE = 0.01
MIN_POSITIVE_COUNT = 8  # the least divisor of a batch's loss
MINING_START = 0.1  # of the steps; earlier false positives are not informative
HARD_NEGATIVE_LOGIT, MAX_HARD_NEGATIVES = -1.4, 400


class Schedule(NamedTuple):
    """The settings of a whole descent."""

    seed: int
    step_count: int
    mosaic_count: int
    learning_rate: float
    weight_decay: float


@dataclass
class DescentState:
    """Everything that changes from step to step.

    Attributes:
        losses: The loss of each finished step, for each positive cell.
    """

    head: Head
    whitening: Whitening
    moments: list[Moments]
    hard_negatives: list[Location] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)


class MosaicResult(NamedTuple):
    gradients: list[Gradient]
    loss: float
    positive_count: int
    hard_negatives: list[Location]


def run_steps(
    state: DescentState, window: ImageWindow, sampler: CropSampler, class_count: int, schedule: Schedule, end_step: int
) -> None:
    """Advance `state` on crops of `window` until it has `end_step` steps."""
    state.hard_negatives = [
        location for location in state.hard_negatives if location.image_index in window.images_by_index
    ]
    transposed_weights = [transpose_weights(layer) for layer in state.head.layers]

    def process_mosaic(mosaic_index: int) -> MosaicResult:
        rng = np.random.default_rng([schedule.seed, len(state.losses), mosaic_index])
        crops = sampler.draw_crops(window, state.hard_negatives, rng)
        cells, targets = sampler.render_mosaic(crops)
        outputs, trace = state.head.run_forward(cells)
        gradient, background_logits = np.zeros_like(outputs), np.empty(outputs.shape[:2], np.float32)
        loss = compute_loss(outputs, targets, class_count, gradient, background_logits)
        gradients = backpropagate(state.head, transposed_weights, trace, gradient)
        positive_count = np.count_nonzero(targets[..., BOX_CHANNELS] >= 0)
        return MosaicResult(
            gradients, loss, int(positive_count), _find_hard_negatives(sampler, crops, background_logits)
        )

    for step in range(len(state.losses), end_step):
        results = map_all(process_mosaic, range(schedule.mosaic_count))
        divisor = max(sum(result.positive_count for result in results), MIN_POSITIVE_COUNT)
        transposed_weights = _update_head(state, results, divisor, _compute_step_sizes(schedule, step))
        state.losses.append(sum(result.loss for result in results) / divisor)
        if step > MINING_START * schedule.step_count:
            state.hard_negatives += [location for result in results for location in result.hard_negatives]
            del state.hard_negatives[:-MAX_HARD_NEGATIVES]


def _compute_step_sizes(schedule: Schedule, step: int) -> StepSizes:
    warm_up = min((step + 1) / WARM_UP_STEPS, 1)
    decay = min((1 - step / schedule.step_count) / DECAY_FRACTION + 0.01, 1)
    return StepSizes(
        step + 1, schedule.learning_rate * warm_up * decay, ADAM_RATE * warm_up * decay, schedule.weight_decay
    )


def _update_head(
    state: DescentState, results: Sequence[MosaicResult], divisor: int, sizes: StepSizes
) -> list[np.ndarray]:
    """Replace `state.head` by the updated head, and return its transposed weights."""

    def update_at(index: int) -> tuple[Layer, np.ndarray]:
        total, *others = (result.gradients[index] for result in results)
        for position, values in enumerate(total):
            for other in others:
                values += other[position]
            values /= divisor
        layer = update_layer(state.head.layers[index], total, state.moments[index], state.whitening, sizes)
        if layer.is_spatial:
            _ = layer.filters  # computed here once, and not by every mosaic's thread
        return layer, transpose_weights(layer)

    layers, transposed_weights = zip(*map_all(update_at, range(len(state.head.layers))), strict=True)
    state.head = Head(layers)
    return list(transposed_weights)


def _find_hard_negatives(sampler: CropSampler, crops: Sequence[Crop], background_logits: np.ndarray) -> list[Location]:
    """Return each crop's strongest false positive that lies in no box."""
    locations = []
    for crop, logits in zip(crops, split_mosaic(background_logits), strict=True):
        row, col = divmod(int(logits.argmax()), logits.shape[1])
        if logits[row, col] > HARD_NEGATIVE_LOGIT:
            location = sampler.locate_cell(crop, row, col)
            point, boxes = (location.x, location.y), crop.image.boxes
            if not ((boxes[:, :2] < point) & (boxes[:, 2:] > point)).all(axis=1).any():
                locations.append(location)
    return locations
