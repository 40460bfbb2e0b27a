"""The head: a stack of layers that maps cells to a box and a logit for each class, at every cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hscdet.core.errors import InputError
from hscdet.detector.network.layers import (
    NO_SKIP,
    TAP_COUNTS,
    Layer,
    apply_pointwise,
    convolve_map,
    split_blocks,
    stack_blocks,
)
from hscdet.runtime.memory import MAX_LANES, allocate_aligned, pad_last_axis, round_up

BOX_CHANNELS = 4  # the logarithms of the distances, in cells, to the left, top, right and bottom edges
MAX_LOG_DISTANCE = 4.0
MAX_STRIDE = 4  # the sides of a map are multiples of this
MIN_MAP_SIDE = 16  # at `MAX_STRIDE`, this leaves the rows that `multiply_matrices` requires on any CPU

Trace = list[tuple[np.ndarray, np.ndarray]]  # of each layer: the input and the output of its linear map and ReLU


@dataclass(frozen=True, eq=False)
class Head:
    """A stem, hidden layers and an output layer, whose channels are `BOX_CHANNELS`, the logits, and padding.

    Raises:
        InputError: If the layers' shapes do not chain, which would send a kernel out of bounds.
    """

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        kinds = [layer.kind for layer in self.layers]
        if kinds[:1] != ["stem"] or kinds[-1:] != ["output"] or {"stem", "output"} & set(kinds[1:-1]):
            raise InputError(f"a head runs from one stem to one output layer, but its layers are {kinds}")
        channel_count, skip_counts = self.layers[0].input_count, []
        for index, layer in enumerate(self.layers):
            expected_outputs = channel_count if layer.kind == "residual" else layer.output_count
            if layer.kind == "down":
                skip_counts.append(channel_count)
            elif layer.kind == "up":
                expected_outputs = skip_counts.pop() if skip_counts else 0
            expected_shape = TAP_COUNTS[layer.kind] * channel_count, expected_outputs
            is_aligned = expected_outputs == layer.output_count > 0 and not expected_outputs % MAX_LANES
            if layer.weights.shape != expected_shape or not is_aligned or 2 ** len(skip_counts) > MAX_STRIDE:
                raise InputError(f"layer {index} ({layer.kind}, {layer.weights.shape}) does not fit the previous ones")
            channel_count = expected_outputs
        if skip_counts:
            raise InputError("a head needs one up layer for each down layer")

    def select_logits(self, class_indices: Sequence[int]) -> Head:
        """Return a head that outputs only the logits at `class_indices`."""
        output = self.layers[-1]
        channels = [*range(BOX_CHANNELS), *(BOX_CHANNELS + index for index in class_indices)]
        weights, bias = (
            pad_last_axis(values[..., channels], round_up(len(channels))) for values in (output.weights, output.bias)
        )
        return Head([*self.layers[:-1], Layer("output", weights, bias)])

    def run_body(self, values: np.ndarray, trace: Trace | None = None) -> np.ndarray:
        """Apply every layer after the stem to its output `values`, and append to `trace` what backpropagation needs."""
        skips = []
        for layer in self.layers[1:]:
            inputs = values
            if layer.kind == "down":
                skips.append(values)
                inputs = stack_blocks(values)
            if layer.is_spatial:
                values = convolve_map(
                    inputs, layer.filters, layer.activation, inputs if layer.kind == "residual" else NO_SKIP
                )
            else:
                values = apply_pointwise(inputs, layer)
            if trace is not None:
                trace.append((inputs, values))
            if layer.kind == "up":
                coarse, skip = values, skips.pop()
                values = allocate_aligned(skip.shape)
                np.add(split_blocks(skip), coarse[:, :, None, None], out=split_blocks(values))
        return values

    def run_forward(self, cells: np.ndarray) -> tuple[np.ndarray, Trace]:
        """Map `(rows, cols, channels)` cells to the outputs, and return the trace of every layer too."""
        values = apply_pointwise(cells, self.layers[0])
        trace = [(cells, values)]
        return self.run_body(values, trace), trace
