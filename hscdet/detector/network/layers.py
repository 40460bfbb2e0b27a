"""The layers of the head, and their forward pass. Maps are `(rows, cols, channels)` float32."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from hscdet.detector.network import winograd
from hscdet.detector.network.matmul import ROW, Activation, apply_activation, multiply_matrices
from hscdet.runtime.kernel import kernel
from hscdet.runtime.memory import MAX_LANES, allocate_aligned
from hscdet.runtime.parallel import map_all
from hscdet.runtime.simd import load, store

LayerKind = Literal["stem", "residual", "convolution", "down", "up", "output"]
TAP_COUNTS: dict[LayerKind, int] = {"stem": 1, "residual": 9, "convolution": 9, "down": 4, "up": 1, "output": 1}
LEAKY_SLOPE = 0.1  # with a plain ReLU and no normalization, up to half of the units stop activating
LINEAR_KINDS = "up", "output"

TILES_PER_TASK = 4 * winograd.BLOCK_TILES  # about half a millisecond
CELLS_PER_TASK = 2 * TILES_PER_TASK * winograd.TILE_SIDE**2
NO_SKIP = np.empty((0, 0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class Layer:
    """One layer, `leaky_relu(linear(x) + bias)`, where `kind` selects the linear map and what is added afterwards.

    | kind | linear map | added |
    |---|---|---|
    | stem | 1×1 | |
    | convolution | 3×3 | |
    | residual | 3×3 | its input |
    | down | 2×2 at stride 2 | |
    | up | 1×1 with no ReLU, then each cell repeated 2×2 | the input of the matching `down` |
    | output | 1×1, with no ReLU | |

    Attributes:
        weights: `(taps * inputs, outputs)`, with the taps in row-major order.
        bias: `(outputs,)`.
    """

    kind: LayerKind
    weights: np.ndarray
    bias: np.ndarray

    @property
    def input_count(self) -> int:
        return len(self.weights) // TAP_COUNTS[self.kind]

    @property
    def output_count(self) -> int:
        return len(self.bias)

    @property
    def is_spatial(self) -> bool:
        """Whether the layer is a 3×3 convolution."""
        return TAP_COUNTS[self.kind] == 9

    @property
    def activation(self) -> Activation:
        return self.bias, 1.0 if self.kind in LINEAR_KINDS else LEAKY_SLOPE

    @cached_property
    def filters(self) -> np.ndarray:
        """The weights of a 3×3 layer in the Winograd domain."""
        return winograd.transform_filters(self.weights.reshape(9, self.input_count, -1))


def split_blocks(values: np.ndarray) -> np.ndarray:
    """View a map as `(rows / 2, cols / 2, 2, 2, channels)`."""
    rows, cols, channel_count = values.shape
    return values.reshape(rows // 2, 2, cols // 2, 2, channel_count).swapaxes(1, 2)


def stack_blocks(values: np.ndarray) -> np.ndarray:
    """Concatenate the channels of each 2×2 block of cells."""
    return split_blocks(values).reshape(len(values) // 2, values.shape[1] // 2, -1)


def convolve_map(inputs: np.ndarray, filters: np.ndarray, activation: Activation, skip: np.ndarray) -> np.ndarray:
    """Run `winograd.convolve_tiles` over a whole map, on the thread pool."""
    out = allocate_aligned((*inputs.shape[:2], filters.shape[2]))
    tile_count = winograd.count_tiles(inputs.shape)

    def convolve_range(start: int) -> None:
        blocks = winograd.allocate_block(inputs.shape[2]), winograd.allocate_block(out.shape[2])
        tiles = start, min(start + TILES_PER_TASK, tile_count)
        winograd.convolve_tiles(inputs, filters, activation, skip, tiles, blocks, out)

    map_all(convolve_range, range(0, tile_count, TILES_PER_TASK))
    return out


def apply_pointwise(inputs: np.ndarray, layer: Layer, out: np.ndarray | None = None) -> np.ndarray:
    """Multiply each cell of a contiguous map by `layer.weights`, and apply its activation."""
    if out is None:
        out = allocate_aligned((*inputs.shape[:2], layer.output_count))
    input_rows, output_rows = inputs.reshape(-1, inputs.shape[2]), out.reshape(-1, layer.output_count)
    task_count = -(-len(input_rows) // CELLS_PER_TASK)

    def apply_range(task: int) -> None:
        rows = slice(task * len(input_rows) // task_count, (task + 1) * len(input_rows) // task_count)
        multiply_matrices(input_rows[rows], layer.weights, output_rows[rows], False, False)
        _activate(output_rows[rows], layer.activation)

    map_all(apply_range, range(task_count))
    return out


@kernel
def _activate(values: np.ndarray, activation: Activation) -> None:
    for row in range(len(values)):
        for channel in range(0, values.shape[1], MAX_LANES):
            store(
                values, (row, channel), (), apply_activation(load(ROW, values, (row, channel), ()), activation, channel)
            )
