"""A linear SVM on a bounded cache of examples, solved by dual coordinate descent (Hsieh et al., ICML 2008).

    minimise |w|² / 2 + C * sum(max(0, 1 - y * (w · x)))   subject to   w[-len(lower_bounds):] >= lower_bounds

The dual variables are stored with the examples, so each solve starts from the previous solution.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hscdet.runtime.kernel import gil_kernel, inline_kernel, kernel
from hscdet.runtime.memory import MAX_LANES, allocate_aligned
from hscdet.runtime.simd import LANES, Tile, fma, full, lane_sum, load, store, unstack

STEPS_PER_UNIT, MAX_STEPS = 64, 127  # examples are stored as int8, so values beyond ±2 saturate
LENGTH_MULTIPLE = 4 * MAX_LANES  # of an example's length
CHUNK_TILE = Tile(4, LANES)
TOLERANCE = 0.02  # the duality gap at which a solve ends, relative to the objective
MAX_PASSES, SWEEPS_PER_PASS = 60, 4
MIN_EASY_MARGIN = 1.15  # a negative beyond this margin is unlikely to become a support vector again


@gil_kernel
def quantize_values(values: np.ndarray) -> np.ndarray:
    """Convert contiguous `values` to the int8 representation of examples."""
    inputs, outputs, limit = values.reshape(-1), np.empty(values.size, np.int8), np.float32(MAX_STEPS)
    for index in range(len(inputs)):
        outputs[index] = np.int32(np.rint(min(max(inputs[index] * np.float32(STEPS_PER_UNIT), -limit), limit)))
    return outputs.reshape(values.shape)


class Solution(NamedTuple):
    weights: np.ndarray
    objective: float


class ExampleCache:
    """Examples of one length, with their labels (±1) and dual variables. Memory is committed only as rows are used."""

    def __init__(self, length: int, capacity: int) -> None:
        self.length = length
        self._allocate_rows(capacity)

    def _allocate_rows(self, capacity: int) -> None:
        self.capacity, self.count = capacity, 0
        self._examples = allocate_aligned((capacity, self.length), np.int8)
        self._labels = np.zeros(capacity)
        self._alphas = np.zeros(capacity)
        self._margins = np.zeros(capacity)
        self._squared_norms = np.zeros(capacity)

    def get_contents(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return views of the examples, the labels and the dual variables: all that a later solve depends on."""
        return self._examples[: self.count], self._labels[: self.count], self._alphas[: self.count]

    def release_contents(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `get_contents()` and set the capacity to 0, so that the memory is freed with the result."""
        contents = self.get_contents()
        self._allocate_rows(0)
        return contents

    def count_positives(self) -> int:
        return int(np.count_nonzero(self._labels[: self.count] > 0))

    def add_examples(
        self, examples: Sequence[np.ndarray] | np.ndarray, labels: ArrayLike, alphas: ArrayLike = 0.0
    ) -> None:
        rows = slice(self.count, self.count + len(examples))
        self._examples[rows], self._labels[rows], self._alphas[rows], self._margins[rows] = examples, labels, alphas, 0
        _compute_squared_norms(self._examples[rows], self._squared_norms[rows])
        self.count = rows.stop

    def remove_positives(self) -> float:
        """Remove the positives, and return the sum of their dual variables."""
        _, labels, alphas = self.get_contents()
        alpha_sum = float(alphas[labels > 0].sum())
        self._retain_rows(labels < 0)
        return alpha_sum

    def prune_negatives(self) -> None:
        """After a solve, remove the easy negatives, and then the least hard until a quarter of the cache is free."""
        _, labels, alphas = self.get_contents()
        margins = self._margins[: self.count]
        is_retained = (labels > 0) | (alphas > 0) | (margins < MIN_EASY_MARGIN)
        negatives = np.flatnonzero(is_retained & (labels < 0))
        hardest_first = negatives[np.lexsort((margins[negatives], -alphas[negatives]))]
        max_negative_count = max(self.capacity * 3 // 4 - self.count_positives(), 0)
        is_retained[hardest_first[max_negative_count:]] = False
        self._retain_rows(is_retained)

    def _retain_rows(self, mask: np.ndarray) -> None:
        """Fill the removed rows with rows from the end, which moves the fewest."""
        self.count = int(mask.sum())
        destinations = np.flatnonzero(~mask[: self.count])
        sources = self.count + np.flatnonzero(mask[self.count :])
        for destination, source in zip(destinations, sources, strict=True):
            self._examples[destination] = self._examples[source]
        for values in (self._labels, self._alphas, self._margins, self._squared_norms):
            values[destinations] = values[sources]

    def solve_svm(
        self, C: float, lower_bounds: np.ndarray, rng: np.random.Generator, tolerance: float = TOLERANCE
    ) -> Solution:
        """Alternate a pass that measures the duality gap with a few sweeps over the active examples."""
        examples, labels, alphas = self.get_contents()
        margins, squared_norms = self._margins[: self.count], self._squared_norms[: self.count]
        np.minimum(alphas, C, out=alphas)
        weights = allocate_aligned((self.length,))
        weights[:] = 0
        _accumulate_examples(examples, labels * alphas, weights)
        bounded_weights = weights[self.length - len(lower_bounds) :]
        unclipped_weights, lower_bounds = bounded_weights.copy(), lower_bounds.astype(np.float32)
        np.maximum(bounded_weights, lower_bounds, out=bounded_weights)
        for _ in range(MAX_PASSES):
            _compute_margins(examples, labels, weights, margins)
            losses = C * np.maximum(1 - margins, 0)
            objective = float(np.square(weights, dtype=np.float64).sum() / 2 + losses.sum())
            duality_gap = (losses - alphas * (1 - margins)).sum()
            if duality_gap <= tolerance * objective:
                break
            is_at_bound = ((alphas == 0) & (margins > 1.05)) | ((alphas == C) & (margins < 0.9))
            active_rows = np.flatnonzero(~is_at_bound)
            order = np.concatenate([rng.permutation(active_rows) for _ in range(SWEEPS_PER_PASS)])
            constraints = unclipped_weights, lower_bounds
            _descend_coordinates(examples, labels, squared_norms, alphas, order, C, weights, constraints)
        return Solution(weights, objective)


@inline_kernel
def _compute_dot(example: np.ndarray, weights: np.ndarray) -> float:
    sums = full(CHUNK_TILE, 0)
    for i in range(0, len(weights), 4 * LANES):
        sums = fma(load(CHUNK_TILE, example, (i,), (LANES,)), load(CHUNK_TILE, weights, (i,), (LANES,)), sums)
    a, b, c, d = unstack(sums)
    return lane_sum((a + b) + (c + d)) / STEPS_PER_UNIT


@inline_kernel
def _accumulate_example(example: np.ndarray, factor: float, weights: np.ndarray) -> None:
    """weights += factor * example"""
    for i in range(0, len(weights), 4 * LANES):
        values = load(CHUNK_TILE, example, (i,), (LANES,))
        store(weights, (i,), (LANES,), fma(values, factor / STEPS_PER_UNIT, load(CHUNK_TILE, weights, (i,), (LANES,))))


@gil_kernel
def _compute_squared_norms(examples: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(examples)):
        out[row] = _compute_dot(examples[row], examples[row]) / STEPS_PER_UNIT


@kernel
def _accumulate_examples(examples: np.ndarray, factors: np.ndarray, weights: np.ndarray) -> None:
    for row in range(len(examples)):
        if factors[row] != 0:
            _accumulate_example(examples[row], factors[row], weights)


@kernel
def _compute_margins(examples: np.ndarray, labels: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(examples)):
        out[row] = labels[row] * _compute_dot(examples[row], weights)


@kernel
def _descend_coordinates(
    examples: np.ndarray,
    labels: np.ndarray,
    squared_norms: np.ndarray,
    alphas: np.ndarray,
    order: np.ndarray,
    C: float,
    weights: np.ndarray,
    constraints: tuple[np.ndarray, np.ndarray],
) -> None:
    """Update the dual variables in `order`. A bounded weight is the maximum of its bound and its unclipped value."""
    unclipped_weights, lower_bounds = constraints
    first = len(weights) - len(lower_bounds)
    for row in order:
        example = examples[row]
        step = (1 - labels[row] * _compute_dot(example, weights)) / max(squared_norms[row], 1e-12)
        alpha = min(max(alphas[row] + step, 0.0), C)
        if alpha != alphas[row]:
            factor, alphas[row] = (alpha - alphas[row]) * labels[row], alpha
            _accumulate_example(example, factor, weights)
            for i in range(len(lower_bounds)):
                unclipped_weights[i] += factor * example[first + i] / STEPS_PER_UNIT
                weights[first + i] = max(unclipped_weights[i], lower_bounds[i])
