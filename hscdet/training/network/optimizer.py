"""Muon (Jordan et al., 2024) for the weights of hidden layers, and Adam for biases and the output layer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hscdet.core.pca import compute_principal_axes
from hscdet.detector.network.cells import EXTRA_CHANNELS
from hscdet.detector.network.layers import Layer
from hscdet.runtime.memory import allocate_aligned
from hscdet.training.network.backward import Gradient

MOMENTUM, SQUARE_DECAY, EPSILON = 0.9, 0.98, 1e-8
NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_ITERATIONS = (3.4445, -4.775, 2.0315), 4
WHITENING_EXPONENT, WHITENING_EPSILON = 0.35, 0.003  # the latter is relative to the largest variance
HIDDEN_BIAS_GAIN = 0.3  # on the Adam rate; faster biases switch units off before their weights can learn
LEADING_AXES = 60  # whitened axes whose mean deviation is scaled to 1


class Whitening(NamedTuple):
    """The stem is optimized as if its inputs were `(cells - mean) @ matrix`, though it reads the cells themselves."""

    mean: np.ndarray
    matrix: np.ndarray


class Moments(NamedTuple):
    """Running means of one layer's gradients. `weight_squares` is empty where Muon applies."""

    weights: np.ndarray
    weight_squares: np.ndarray
    bias: np.ndarray
    bias_squares: np.ndarray


class StepSizes(NamedTuple):
    """The settings of one update."""

    step: int  # counted from 1
    muon_rate: float
    adam_rate: float
    weight_decay: float  # relative to `muon_rate`


def fit_whitening(cells: np.ndarray, channel_counts: Sequence[int]) -> Whitening:
    """Partly whiten `(n, channels)` cells, after scaling their features, of `channel_counts`, to equal variance."""
    features = cells[:, :-EXTRA_CHANNELS]
    covariance = np.cov(features, rowvar=False)
    variances = np.add.reduceat(covariance.diagonal(), np.cumsum([0, *channel_counts[:-1]]))
    gains = np.repeat(1 / np.sqrt(variances + 1e-3), channel_counts)
    variances, axes = compute_principal_axes(covariance * np.outer(gains, gains))
    variances = variances.clip(0)
    factors = (variances + WHITENING_EPSILON * variances[0] + EPSILON) ** -WHITENING_EXPONENT
    factors /= max((factors * np.sqrt(variances))[:LEADING_AXES].mean(), 0.1)
    matrix = np.eye(cells.shape[1], dtype=np.float32)
    matrix[:-EXTRA_CHANNELS, :-EXTRA_CHANNELS] = gains[:, None] * axes * factors
    return Whitening(cells.mean(axis=0), matrix)


def fold_whitening(stem: Layer, whitening: Whitening) -> Layer:
    """Convert a `stem` of whitened inputs to the equivalent one of cells."""
    weights = whitening.matrix @ stem.weights
    return Layer(stem.kind, weights, stem.bias - whitening.mean @ weights)


def initialize_moments(layer: Layer) -> Moments:
    """Return the moments of `layer` before its first update."""
    weight_squares = np.zeros_like(layer.weights if layer.kind == "output" else layer.weights[:0])
    return Moments(np.zeros_like(layer.weights), weight_squares, np.zeros_like(layer.bias), np.zeros_like(layer.bias))


def update_layer(layer: Layer, gradient: Gradient, moments: Moments, whitening: Whitening, sizes: StepSizes) -> Layer:
    """Return `layer` after one update. `moments` and `gradient` are changed in place."""
    bias_gain = 1 if layer.kind == "output" else HIDDEN_BIAS_GAIN
    bias = layer.bias - bias_gain * _compute_adam_step(gradient.bias, moments.bias, moments.bias_squares, sizes)
    if layer.kind == "output":
        step = _compute_adam_step(gradient.weights, moments.weights, moments.weight_squares, sizes)
    elif layer.kind == "stem":
        centred = gradient.weights - np.outer(whitening.mean, gradient.bias)
        step = whitening.matrix @ _compute_muon_step(whitening.matrix.T @ centred, moments.weights, sizes)
    else:
        step = _compute_muon_step(gradient.weights, moments.weights, sizes)
    if layer.kind != "output":
        step += sizes.muon_rate * sizes.weight_decay * layer.weights
    if layer.kind == "stem":
        bias += whitening.mean @ step
    return Layer(layer.kind, np.subtract(layer.weights, step, out=allocate_aligned(step.shape)), bias)


def orthogonalize_matrix(matrix: np.ndarray, gain: float = 1.0) -> np.ndarray:
    """Move the singular values of `matrix` towards `gain` by Newton–Schulz iterations.

    The iterations run on the Gram matrix of the shorter side, so the longer side enters only two products.
    """
    if len(matrix) < matrix.shape[1]:
        return orthogonalize_matrix(matrix.T, gain).T
    gram = matrix.T @ matrix
    squared_norm = float(gram.trace()) + 1e-30
    gram /= squared_norm
    constant, linear, quadratic = NEWTON_SCHULZ_COEFFICIENTS
    identity, transform = np.eye(len(gram), dtype=np.float32), None
    for iteration in range(1, NEWTON_SCHULZ_ITERATIONS + 1):
        factor = constant * identity + linear * gram + quadratic * (gram @ gram)
        transform = factor if transform is None else transform @ factor
        if iteration < NEWTON_SCHULZ_ITERATIONS:
            gram = factor @ gram @ factor
    return matrix @ (transform * (gain / squared_norm**0.5))


def _compute_muon_step(gradient: np.ndarray, momentum: np.ndarray, sizes: StepSizes) -> np.ndarray:
    """Nesterov momentum; `momentum` holds the running sum after its decay."""
    momentum += gradient
    momentum *= MOMENTUM
    gradient += momentum
    return orthogonalize_matrix(gradient, sizes.muon_rate)


def _compute_adam_step(gradient: np.ndarray, mean: np.ndarray, squares: np.ndarray, sizes: StepSizes) -> np.ndarray:
    mean += (1 - MOMENTUM) * (gradient - mean)
    squares += (1 - SQUARE_DECAY) * (gradient * gradient - squares)
    deviation = np.sqrt(squares / (1 - SQUARE_DECAY**sizes.step)) + EPSILON
    return sizes.adam_rate / (1 - MOMENTUM**sizes.step) * mean / deviation
