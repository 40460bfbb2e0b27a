"""Backpropagation through the head."""

from typing import NamedTuple

import numpy as np

from hscdet.detector.network import winograd
from hscdet.detector.network.head import Head, Trace
from hscdet.detector.network.layers import NO_SKIP, Layer, convolve_map, split_blocks
from hscdet.detector.network.matmul import ROW, TILE_ROWS, multiply_matrices
from hscdet.detector.network.winograd import BLOCK_TILES, POSITION_COUNT, TILE_SIDE, gather_patch, transform_input
from hscdet.runtime.kernel import kernel
from hscdet.runtime.memory import MAX_LANES, allocate_aligned
from hscdet.runtime.simd import full, load, store, where_greater

CELLS_PER_BLOCK = 96  # summed in one product, so that its operands stay in the cache

# The adjoints of the forward pass's last and first transforms.
_transform_output_gradient = winograd.build_transform(winograd.OUTPUT_MATRIX.T)
_transform_filter_gradient = winograd.build_transform(winograd.FILTER_MATRIX.T)


class Gradient(NamedTuple):
    """The gradient of the loss with respect to one layer's parameters, in their shapes."""

    weights: np.ndarray
    bias: np.ndarray


def transpose_weights(layer: Layer) -> np.ndarray:
    """Return the weights that carry a gradient from the output of `layer`'s linear map to its input."""
    if not layer.is_spatial:
        return np.ascontiguousarray(layer.weights.T)
    taps = layer.weights.reshape(9, layer.input_count, -1)
    return winograd.transform_filters(np.ascontiguousarray(taps[::-1].swapaxes(1, 2)))


def backpropagate(
    head: Head, transposed_weights: list[np.ndarray], trace: Trace, gradient: np.ndarray
) -> list[Gradient]:
    """Compute each layer's `Gradient`.

    Args:
        head: The head that made `trace`.
        transposed_weights: `transpose_weights` of each layer.
        trace: From `Head.run_forward`.
        gradient: Of the loss with respect to the head's outputs.
    """
    gradients, skip_gradients = [], []
    for layer, transposed, (inputs, outputs) in reversed(
        list(zip(head.layers, transposed_weights, trace, strict=True))
    ):
        if layer.kind == "up":
            skip_gradients.append(gradient)
            row_sums = gradient[::2] + gradient[1::2]
            gradient = row_sums[:, ::2] + row_sums[:, 1::2]
        is_residual = layer.kind == "residual"
        linear_gradient, bias_gradient = allocate_aligned(gradient.shape), np.zeros_like(layer.bias)
        skip, (_, slope) = inputs if is_residual else NO_SKIP, layer.activation
        _mask_gradient(gradient, outputs, skip, slope, linear_gradient, bias_gradient)
        gradients.append(Gradient(_compute_weight_gradient(layer, inputs, linear_gradient), bias_gradient))
        if layer.is_spatial:
            gradient = convolve_map(
                linear_gradient,
                transposed,
                (np.zeros(layer.input_count, np.float32), 1.0),
                gradient if is_residual else NO_SKIP,
            )
        elif layer.kind != "stem":
            gradient = allocate_aligned(inputs.shape)
            multiply_matrices(_flatten_cells(linear_gradient), transposed, _flatten_cells(gradient), False, False)
        if layer.kind == "down":
            stacked, gradient = gradient, skip_gradients.pop()
            blocks = split_blocks(gradient)
            blocks += stacked.reshape(blocks.shape)
    return gradients[::-1]


def _flatten_cells(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, values.shape[2])


def _compute_weight_gradient(layer: Layer, inputs: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    if len(layer.weights) < TILE_ROWS:  # the stem of a feature with very few channels
        return _flatten_cells(inputs).T @ _flatten_cells(gradient)
    out = allocate_aligned(layer.weights.shape)
    if not layer.is_spatial:
        _sum_outer_products(_flatten_cells(inputs), _flatten_cells(gradient), out)
        return out
    sums = allocate_aligned(layer.filters.shape)
    blocks = winograd.allocate_block(layer.input_count), winograd.allocate_block(layer.output_count)
    _correlate_tiles(inputs, gradient, winograd.count_tiles(inputs.shape), blocks, sums)
    _transform_filter_gradient(sums.reshape(POSITION_COUNT, 1, -1), 0, out.reshape(9, 1, -1), 0)
    return out


@kernel
def _mask_gradient(
    gradient: np.ndarray,
    outputs: np.ndarray,
    skip: np.ndarray,
    slope: float,
    out: np.ndarray,
    bias_gradient: np.ndarray,
) -> None:
    """Multiply `gradient` by `slope` where `outputs` does not exceed `skip`, or zero if that is empty."""
    for row in range(out.shape[0]):
        for col in range(out.shape[1]):
            for channel in range(0, out.shape[2], MAX_LANES):
                index = row, col, channel
                baseline = load(ROW, skip, index, ()) if len(skip) else full(ROW, 0)
                vector = load(ROW, gradient, index, ())
                masked = where_greater(load(ROW, outputs, index, ()), baseline, vector, vector * slope)
                store(out, index, (), masked)
                store(bias_gradient, (channel,), (), load(ROW, bias_gradient, (channel,), ()) + masked)


@kernel
def _sum_outer_products(inputs: np.ndarray, gradient: np.ndarray, out: np.ndarray) -> None:
    """out = inputs.T @ gradient"""
    for start in range(0, len(inputs), CELLS_PER_BLOCK):
        end = start + CELLS_PER_BLOCK
        multiply_matrices(inputs[start:end], gradient[start:end], out, np.bool_(True), start > 0)


@kernel
def _correlate_tiles(
    inputs: np.ndarray, gradient: np.ndarray, tile_total: int, blocks: tuple[np.ndarray, np.ndarray], sums: np.ndarray
) -> None:
    """Sum, over all tiles, the gradient of a 3×3 layer's filters in the Winograd domain."""
    patches, gradient_tiles = blocks
    patch = np.empty((POSITION_COUNT, 1, inputs.shape[2]), np.float32)
    gradient_tile = np.empty((TILE_SIDE**2, 1, gradient.shape[2]), np.float32)
    for start in range(0, tile_total, BLOCK_TILES):
        tile_count = min(BLOCK_TILES, tile_total - start)
        for index in range(tile_count):
            gather_patch(inputs, start + index, np.int64(1), patch)
            transform_input(patch, np.int64(0), patches, index)
            gather_patch(gradient, start + index, np.int64(0), gradient_tile)
            _transform_output_gradient(gradient_tile, np.int64(0), gradient_tiles, index)
        for position in range(POSITION_COUNT):
            multiply_matrices(
                patches[position], gradient_tiles[position, :tile_count], sums[position], np.bool_(True), start > 0
            )
