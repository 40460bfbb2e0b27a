"""The first weights of a head: random, or from a trained head."""

import math
from collections.abc import Sequence

import numpy as np

from hscdet.detector.network.head import BOX_CHANNELS, Head
from hscdet.detector.network.layers import TAP_COUNTS, Layer, LayerKind
from hscdet.runtime.memory import round_up

BRANCH_GAIN = 0.5  # of layers that add to a skip connection, so that the variance grows slowly without normalization
OUTPUT_GAIN = 0.06
INITIAL_LOGIT = -4.5  # about 1% of cells are positive
INITIAL_DISTANCE = 3.0  # cells


def build_random_head(
    input_count: int, widths: Sequence[int], blocks: Sequence[int], class_count: int, rng: np.random.Generator
) -> Head:
    """Build a head with random weights.

    Args:
        input_count: Channels of the cells.
        widths: Channels at strides 1, 2 and 4.
        blocks: Residual layers at strides 1, 2, 4, 2 and 1, in the order in which they run.
        class_count: Logits to output.
        rng: The source of the weights.
    """
    fine, middle, coarse = widths
    stages: list[tuple[LayerKind, int]] = [
        ("stem", fine),
        ("down", middle),
        ("down", coarse),
        ("up", middle),
        ("up", fine),
    ]
    layers = []
    for (kind, width), block_count in zip(stages, blocks, strict=True):
        layers.append(_draw_layer(kind, input_count, width, BRANCH_GAIN if kind == "up" else 1, rng))
        layers += [_draw_layer("residual", width, width, BRANCH_GAIN, rng) for _ in range(block_count)]
        input_count = width
    layers.append(_draw_layer("convolution", fine, fine, 1, rng))
    return Head([*layers, _draw_output_layer(fine, class_count, rng)])


def adapt_head(head: Head, source_labels: Sequence[str], labels: Sequence[str], rng: np.random.Generator) -> Head:
    """Give a trained `head` of `source_labels` an output layer for `labels`. Boxes and shared classes carry over."""
    source = head.layers[-1]
    output = _draw_output_layer(source.input_count, len(labels), rng)
    pairs = [(channel, channel) for channel in range(BOX_CHANNELS)]
    pairs += [
        (BOX_CHANNELS + index, BOX_CHANNELS + source_labels.index(label))
        for index, label in enumerate(labels)
        if label in source_labels
    ]
    for channel, source_channel in pairs:
        output.weights[:, channel], output.bias[channel] = (
            source.weights[:, source_channel],
            source.bias[source_channel],
        )
    return Head([*head.layers[:-1], output])


def _draw_layer(kind: LayerKind, input_count: int, output_count: int, gain: float, rng: np.random.Generator) -> Layer:
    fan_in = TAP_COUNTS[kind] * input_count
    weights = rng.standard_normal((fan_in, output_count), np.float32) * np.float32(gain / math.sqrt(fan_in))
    return Layer(kind, weights, np.zeros(output_count, np.float32))


def _draw_output_layer(input_count: int, class_count: int, rng: np.random.Generator) -> Layer:
    channel_count = BOX_CHANNELS + class_count
    layer = _draw_layer("output", input_count, round_up(channel_count), OUTPUT_GAIN, rng)
    layer.weights[:, channel_count:] = 0
    layer.bias[:BOX_CHANNELS], layer.bias[BOX_CHANNELS:channel_count] = math.log(INITIAL_DISTANCE), INITIAL_LOGIT
    return layer
