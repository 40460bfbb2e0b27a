"""Codes on a signal's nearest atoms: vector quantisation, and LLC (Wang et al., CVPR 2010)."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hscdet.runtime.kernel import kernel
from hscdet.runtime.simd import full, load
from hscdet.sparse.active_set import append_code, build_strip_operations, extend_factor, solve_active_set, update_argmax
from hscdet.sparse.batches import Coder, SparseCodes, check_count, validate_signals_and_atoms

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

RELATIVE_RIDGE = 1e-4  # a fraction of the trace of the local covariance


def llc(X: ArrayLike, D: ArrayLike, n_neighbors: int = 5) -> csr_matrix:
    """Reconstruct each row of `X` from its nearest rows of `D`, with weights that sum to 1.

    Args:
        X: The signals, `(n_samples, n_features)`.
        D: The atoms, `(n_atoms, n_features)`.
        n_neighbors: The number of atoms in each code.

    Returns:
        The codes, `(n_samples, n_atoms)`: float32 if `X` is, and float64 otherwise.

    Raises:
        InputError: `X` or `D` is not a finite 2-D array, their widths differ, or `n_neighbors` is under 1.

    Example:
        >>> llc([[1.0]], [[0.0], [4.0], [9.0]], n_neighbors=2).toarray().round(2)
        array([[0.75, 0.25, 0.  ]])
    """
    signals, atoms = validate_signals_and_atoms(X, D)
    return LocalityCoder(atoms, n_neighbors)(signals)


def vq(X: ArrayLike, D: ArrayLike) -> csr_matrix:
    """Code each row of `X` by its nearest row of `D`.

    Args:
        X: The signals, `(n_samples, n_features)`.
        D: The atoms, `(n_atoms, n_features)`.

    Returns:
        One-hot codes, `(n_samples, n_atoms)`: float32 if `X` is, and float64 otherwise.

    Raises:
        InputError: `X` or `D` is not a finite 2-D array, or their widths differ.

    Example:
        >>> vq([[3.0]], [[0.0], [4.0], [9.0]]).toarray()
        array([[0., 1., 0.]])
    """
    return llc(X, D, 1)


def find_nearest_centres(signals: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the index of each signal's nearest centre."""
    scores = signals @ centres.T
    scores -= np.einsum("ij,ij->i", centres, centres) / 2
    return scores.argmax(axis=1)


def compute_nearest_distances(signals: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return each signal's Euclidean distance to its nearest centre."""
    return np.linalg.norm(signals - centres[find_nearest_centres(signals, centres)], axis=1)


class LocalityCoder(Coder):
    """The coder behind `llc` and `vq`."""

    def __init__(self, atoms: np.ndarray, n_neighbors: int) -> None:
        super().__init__(atoms)
        self.max_nonzero = min(check_count(n_neighbors, "n_neighbors"), len(atoms))
        self._half_energies = np.full(len(self.gram), np.inf, atoms.dtype)  # infinity excludes the padding atoms
        self._half_energies[: len(atoms)] = self.gram.diagonal()[: len(atoms)] / 2

    def encode_batch(self, signals: np.ndarray, correlations: np.ndarray, out: SparseCodes) -> None:
        signal_energies = np.einsum("ij,ij->i", signals, signals)
        encode_locally = _build_locality_kernel(self.bits)
        encode_locally(correlations, signal_energies, self.gram, self._half_energies, self.max_nonzero, tuple(out))


@cache
def _build_locality_kernel(bits: int) -> Callable[..., None]:
    tile, lanes, width, _, reduce_argmax = build_strip_operations(bits)

    @kernel
    def encode_locally(
        correlations: np.ndarray,
        signal_energies: np.ndarray,
        gram: np.ndarray,
        half_energies: np.ndarray,
        n_neighbors: int,
        out: tuple[np.ndarray, ...],
    ) -> None:
        neighbors = np.empty(n_neighbors, np.int64)
        local_indices = np.empty(n_neighbors, np.int64)
        covariance = np.empty((n_neighbors, n_neighbors))  # of the neighbours about the signal
        factor = np.empty((n_neighbors, n_neighbors))
        workspace = np.empty((3, n_neighbors))
        products, ones, weights = workspace[0], workspace[1], workspace[2]
        n_entries = 0
        for signal in range(len(correlations)):
            signal_correlations, trace = correlations[signal], 0.0
            for k in range(n_neighbors):
                best_scores, best_offsets = full(tile, -np.inf), full(tile, 0)
                for offset in range(0, len(signal_correlations), width):
                    scores = load(tile, signal_correlations, (offset,), (lanes,))
                    scores = scores - load(tile, half_energies, (offset,), (lanes,))
                    best_scores, best_offsets = update_argmax(best_scores, best_offsets, scores, offset)
                neighbors[k] = reduce_argmax(best_scores, best_offsets)[0]
                products[k] = signal_correlations[neighbors[k]]
                signal_correlations[neighbors[k]] = -np.inf
                for i in range(k + 1):
                    atom_product = gram[neighbors[k], neighbors[i]]
                    covariance[k, i] = atom_product - products[k] - products[i] + signal_energies[signal]
                trace += covariance[k, k]
            ridge = max(RELATIVE_RIDGE * trace, 1e-30)
            for k in range(n_neighbors):
                covariance[k, k] += ridge
                local_indices[k], ones[k] = k, 1
                extend_factor(factor, covariance, local_indices, k, ridge)
            solve_active_set(factor, ones, n_neighbors, weights)
            total = 0.0
            for k in range(n_neighbors):
                total += weights[k]
            for k in range(n_neighbors):
                weights[k] /= total
            n_entries = append_code(neighbors, weights, n_neighbors, out, signal, n_entries)

    return encode_locally
