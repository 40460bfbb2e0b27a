"""L1 coding by feature-sign search (Lee, Battle, Raina and Ng, NIPS 2006)."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hscdet.core.validation import check_range
from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.simd import absolute, full, load
from hscdet.sparse.active_set import append_code, build_strip_operations, extend_factor, solve_active_set, update_argmax
from hscdet.sparse.batches import Coder, SparseCodes, validate_signals_and_atoms

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

TOLERANCE_EPSILONS = 16  # the relative tolerance, in units of the float type's epsilon
MAX_STEPS_PER_ATOM = 20  # ends the search if rounding errors make two atoms alternate


def lasso(X: ArrayLike, D: ArrayLike, alpha: float = 0.15, *, positive: bool = False) -> csr_matrix:
    """For each row x of `X`, find the code c that minimises ||x - cD||² / 2 + alpha * ||c||₁.

    Args:
        X: The signals, `(n_samples, n_features)`.
        D: The atoms, `(n_atoms, n_features)`.
        alpha: The weight of the L1 penalty. A larger value gives sparser codes.
        positive: Whether codes are constrained to c >= 0.

    Returns:
        The codes, `(n_samples, n_atoms)`: float32 if `X` is, and float64 otherwise.

    Raises:
        InputError: `X` or `D` is not a finite 2-D array, their widths differ, or `alpha` is negative.

    Example:
        >>> lasso([[3.0, 0.5]], np.eye(2), alpha=1).toarray()
        array([[2., 0.]])
    """
    signals, atoms = validate_signals_and_atoms(X, D)
    return FeatureSign(atoms, alpha, positive=positive)(signals)


class FeatureSign(Coder):
    """The coder behind `lasso`."""

    def __init__(self, atoms: np.ndarray, alpha: float, *, positive: bool = False) -> None:
        check_range(alpha, "alpha", 0, 1e30)
        super().__init__(atoms)
        self.alpha = float(alpha)
        self.max_nonzero = min(len(atoms), atoms.shape[1] + 1)
        tolerance = TOLERANCE_EPSILONS * float(np.finfo(atoms.dtype).eps)
        self._kernel = _build_search_kernel(self.bits, bool(positive), tolerance)

    def encode_batch(self, signals: np.ndarray, correlations: np.ndarray, out: SparseCodes) -> None:
        self._kernel(correlations, self.gram, self.alpha, self.max_nonzero, tuple(out))


@inline_kernel
def _optimize_weights(
    gram: np.ndarray, factor: np.ndarray, active: np.ndarray, workspace: np.ndarray, count: int, tolerance: float
) -> int:
    """Move the weights to their optimum for the current signs, and deactivate each atom whose weight crosses zero.

    An atom in the span of the others gets a tiny pivot. That moves the optimum far along the direction that exchanges
    it for them, so one atom is deactivated. Returns the new number of active atoms.
    """
    weights, signs, targets, optimum = workspace[0], workspace[1], workspace[2], workspace[3]
    while True:
        solve_active_set(factor, targets, count, optimum)
        step_size, removed_index = 1.0, -1
        for k in range(count):
            if optimum[k] * signs[k] <= 0:
                zero_crossing = abs(weights[k]) / max(abs(weights[k]) + abs(optimum[k]), 1e-300)
                if zero_crossing <= step_size:
                    step_size, removed_index = zero_crossing, k
        for k in range(count):
            weights[k] += step_size * (optimum[k] - weights[k])
        if removed_index < 0:
            return count
        count -= 1
        for k in range(removed_index, count):
            active[k], weights[k], signs[k], targets[k] = active[k + 1], weights[k + 1], signs[k + 1], targets[k + 1]
            extend_factor(factor, gram, active, k, tolerance * gram[active[k], active[k]])


@cache
def _build_search_kernel(bits: int, positive: bool, tolerance: float) -> Callable[..., None]:
    tile, lanes, width, combine_gram_rows, reduce_argmax = build_strip_operations(bits)

    @kernel
    def search_signs(
        correlations: np.ndarray, gram: np.ndarray, alpha: float, max_nonzero: int, out: tuple[np.ndarray, ...]
    ) -> None:
        """For each signal, activate the atom that most violates the optimality conditions, until none does."""
        factor = np.empty((max_nonzero, max_nonzero))
        workspace = np.empty((4, max_nonzero))
        active = np.empty(max_nonzero, np.int64)
        cast_weights = np.empty(max_nonzero, gram.dtype)  # the float64 weights in the SIMD tiles' type
        weights, signs, targets = workspace[0], workspace[1], workspace[2]
        n_entries = 0
        for signal in range(len(correlations)):
            signal_correlations, count, slack = correlations[signal], 0, 0.0
            for _ in range(MAX_STEPS_PER_ATOM * max_nonzero):
                best_scores = best_offsets = full(tile, 0)
                for offset in range(0, len(signal_correlations), width):
                    gradient = load(tile, signal_correlations, (offset,), (lanes,))
                    gradient = gradient - combine_gram_rows(gram, active, cast_weights, count, offset)
                    scores = gradient if positive else absolute(gradient)
                    best_scores, best_offsets = update_argmax(best_scores, best_offsets, scores, offset)
                atom, max_gradient = reduce_argmax(best_scores, best_offsets)
                slack = max(slack, tolerance * max_gradient)
                slope, is_active = np.float64(signal_correlations[atom]), False
                for k in range(count):
                    slope -= weights[k] * gram[atom, active[k]]
                    is_active |= active[k] == atom
                if max_gradient <= alpha + slack or is_active or count == max_nonzero:
                    break
                active[count], weights[count], signs[count] = atom, 0, 1 if slope > 0 else -1
                targets[count] = signal_correlations[atom] - alpha * signs[count]
                extend_factor(factor, gram, active, count, tolerance * gram[atom, atom])
                count = _optimize_weights(gram, factor, active, workspace, count + 1, tolerance)
                for k in range(count):
                    cast_weights[k] = weights[k]
                if not count or active[count - 1] != atom:  # deactivated at once: its violation was rounding error
                    break
            n_entries = append_code(active, weights, count, out, signal, n_entries)

    return search_signs
