"""Batch orthogonal matching pursuit (Rubinstein, Zibulevsky and Elad, 2008)."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from hscdet.core.errors import build_unknown_name_error
from hscdet.runtime.kernel import kernel
from hscdet.runtime.simd import absolute, fma, full, load, store, where_greater
from hscdet.sparse.active_set import append_code, build_strip_operations, extend_factor, update_argmax
from hscdet.sparse.batches import Coder, SparseCodes, check_count, validate_signals_and_atoms

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Rule = Literal["correlation", "residual"]

TOLERANCE_EPSILONS = 32  # the relative tolerance, in units of the float type's epsilon


def omp(X: ArrayLike, D: ArrayLike, n_nonzero: int = 5, *, rule: Rule = "correlation") -> csr_matrix:
    """Approximate each row of `X` by at most `n_nonzero` rows of `D`.

    Each step adds an atom and refits all coefficients. A code ends early once its residual is zero, or the next atom
    is linearly dependent on the others.

    Args:
        X: The signals, `(n_samples, n_features)`.
        D: The atoms, `(n_atoms, n_features)`. They need not have unit norm.
        n_nonzero: The maximum number of atoms in a code.
        rule: Which atom a step adds. "correlation", as in scikit-learn: the one most correlated with the residual.
            "residual", as in SPAMS: the one that leaves the smallest residual.

    Returns:
        The codes, `(n_samples, n_atoms)`: float32 if `X` is, and float64 otherwise.

    Raises:
        InputError: `X` or `D` is not a finite 2-D array, their widths differ, or `n_nonzero` or `rule` is invalid.

    Example:
        >>> omp([[1.0, -3.0, 2.0]], np.eye(3), n_nonzero=2).toarray()
        array([[ 0., -3.,  2.]])
    """
    signals, atoms = validate_signals_and_atoms(X, D)
    return PursuitCoder(atoms, n_nonzero, rule)(signals)


class PursuitCoder(Coder):
    """The coder behind `omp`."""

    def __init__(self, atoms: np.ndarray, n_nonzero: int, rule: Rule = "correlation") -> None:
        if rule not in get_args(Rule):
            raise build_unknown_name_error("rule", rule, get_args(Rule))
        self.max_nonzero = min(check_count(n_nonzero, "n_nonzero"), *atoms.shape)
        norms = np.linalg.norm(atoms, axis=1)
        self._inverse_norms = 1 / np.where(norms > 0, norms, 1)
        super().__init__(atoms * self._inverse_norms[:, None])
        tolerance = TOLERANCE_EPSILONS * float(np.finfo(atoms.dtype).eps)
        self._kernel = _build_pursuit_kernel(self.bits, rule == "residual", tolerance)

    def encode_batch(self, signals: np.ndarray, correlations: np.ndarray, out: SparseCodes) -> None:
        self._kernel(correlations, self.gram, self._inverse_norms, self.max_nonzero, tuple(out))


@cache
def _build_pursuit_kernel(bits: int, use_residual_rule: bool, tolerance: float) -> Callable[..., None]:
    tile, lanes, width, combine_gram_rows, reduce_argmax = build_strip_operations(bits)

    @kernel
    def run_pursuit(
        correlations: np.ndarray,
        gram: np.ndarray,
        inverse_norms: np.ndarray,
        n_nonzero: int,
        out: tuple[np.ndarray, ...],
    ) -> None:
        """Each step updates the atoms' `correlations` with the residual, and `pivots`: see `extend_factor`."""
        n_padded_atoms, n_entries = correlations.shape[1], 0
        factor, weights = np.empty((n_nonzero, n_nonzero)), np.empty(n_nonzero)
        active = np.empty(n_nonzero, np.int64)
        direction = np.empty(n_nonzero, gram.dtype)  # the last row of `factor`
        pivots = np.empty(n_padded_atoms, gram.dtype)
        for signal in range(len(correlations)):
            residual_correlations = correlations[signal]
            count, step_size, min_correlation = 0, 0.0, 0.0
            while count < n_nonzero:
                best_scores = best_offsets = full(tile, 0)
                for offset in range(0, n_padded_atoms, width):
                    correlation, pivot = load(tile, residual_correlations, (offset,), (lanes,)), full(tile, 1)
                    if count:
                        projection = combine_gram_rows(gram, active, direction, count, offset)
                        correlation = fma(projection, -step_size, correlation)
                        store(residual_correlations, (offset,), (lanes,), correlation)
                        if use_residual_rule:
                            previous_pivot = load(tile, pivots, (offset,), (lanes,)) if count > 1 else pivot
                            pivot = previous_pivot - projection * projection
                            store(pivots, (offset,), (lanes,), pivot)
                    scores = absolute(correlation)
                    if use_residual_rule and count:
                        scores = where_greater(pivot, tolerance, correlation * correlation / pivot, 0)
                    best_scores, best_offsets = update_argmax(best_scores, best_offsets, scores, offset)
                active[count] = atom = reduce_argmax(best_scores, best_offsets)[0]
                if abs(residual_correlations[atom]) <= min_correlation:
                    break
                if extend_factor(factor, gram, active, count, tolerance) <= tolerance:
                    break
                min_correlation = max(min_correlation, tolerance * abs(residual_correlations[atom]))
                step_size = residual_correlations[atom] * factor[count, count]
                weights[count] = 0
                for k in range(count + 1):
                    direction[k] = factor[count, k]
                    weights[k] += step_size * factor[count, k]
                count += 1
            for k in range(count):
                weights[k] *= inverse_norms[active[k]]
            n_entries = append_code(active, weights, count, out, signal, n_entries)

    return run_pursuit
