"""The head's forward pass in plain float64 NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hscdet.detector.network.layers import LEAKY_SLOPE


def correlate_3x3(values, weights):
    windows = sliding_window_view(np.pad(values, ((1, 1), (1, 1), (0, 0))), (3, 3), axis=(0, 1))
    return np.einsum("rciyx,yxio->rco", windows, weights.reshape(3, 3, values.shape[2], -1), optimize=True)


def activate(values):
    return np.where(values > 0, values, LEAKY_SLOPE * values)


def run_head(layers, cells):
    """`layers` are (kind, weights, bias)."""
    values, skips = cells.astype(float), []
    for kind, weights, bias in layers:
        if kind == "down":
            skips.append(values)
            linear = np.concatenate([values[y::2, x::2] for y in (0, 1) for x in (0, 1)], axis=2) @ weights
        elif kind in ("residual", "convolution"):
            linear = correlate_3x3(values, weights)
        else:
            linear = values @ weights
        if kind == "output":
            return linear + bias
        activated = activate(linear + bias) if kind != "up" else linear + bias
        if kind == "up":
            values = skips.pop() + activated.repeat(2, axis=0).repeat(2, axis=1)
        else:
            values = values + activated if kind == "residual" else activated
    raise AssertionError("the head has no output layer")


def list_parameters(head):
    return [(layer.kind, layer.weights.astype(float), layer.bias.astype(float)) for layer in head.layers]
