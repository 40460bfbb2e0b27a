"""The base of all coders: input validation, and coding in batches from the signals' correlations with the atoms."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hscdet.core.errors import InputError
from hscdet.runtime.memory import MAX_LANES, allocate_aligned, pad_last_axis, round_up
from hscdet.runtime.parallel import map_ordered
from hscdet.runtime.thread_limits import limit_native_threads

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MAX_STRIP_WIDTH = 4 * MAX_LANES  # atoms that a kernel loads at a time; dictionaries are zero-padded to a multiple
CORRELATIONS_PER_BATCH = 1 << 18
TARGET_BATCH_COUNT, MIN_BATCH_SIZE = 8, 128  # a small input is still split, so that threads can share it
MAX_ATOMS = 16_384  # the Gram matrix then takes 1 GB in float32


class SparseCodes(NamedTuple):
    """The codes of several signals, laid out as in CSR."""

    counts: np.ndarray  # (n_signals,): the number of entries of each signal
    atoms: np.ndarray  # (n_entries,): atom indices
    values: np.ndarray  # (n_entries,): coefficients

    def compute_signal_indices(self) -> np.ndarray:
        """Return the index of each entry's signal."""
        return np.repeat(np.arange(len(self.counts)), self.counts)


def validate_matrix(values: ArrayLike, name: str) -> np.ndarray:
    """Return `values` as a finite 2-D array: float32 if it already is, and float64 otherwise."""
    matrix = np.asarray(values)
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind not in "buif":
        raise InputError(f"{name} must be a 2-D array of real numbers, not {matrix.dtype} with shape {matrix.shape}")
    if matrix.size and not (np.isfinite(matrix.min()) and np.isfinite(matrix.max())):
        raise InputError(f"{name} holds NaN or infinity")
    return matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False)


def validate_signals_and_atoms(X: ArrayLike, D: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return `X` and `D` in one float type: float32 if `X` is, and float64 otherwise."""
    signals = validate_matrix(X, "X")
    atoms = validate_matrix(D, "D").astype(signals.dtype, copy=False)
    if signals.shape[1] != atoms.shape[1]:
        raise InputError(f"X {signals.shape} and D {atoms.shape} must have the same number of columns")
    if not 0 < len(atoms) <= MAX_ATOMS:
        raise InputError(f"D must have 1 to {MAX_ATOMS} rows, not {len(atoms)}")
    return signals, atoms


def check_count(value: object, name: str) -> int:
    """Return `value` as an `int`. Raise `InputError` unless it is a positive integer."""
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} must be an integer of at least 1, not {value!r}")
    return int(value)


class Coder(ABC):
    """A dictionary with its Gram matrix. A subclass sets `max_nonzero` and implements `encode_batch`."""

    max_nonzero: int  # entries in one signal's code

    def __init__(self, atoms: np.ndarray) -> None:
        self.n_atoms, self.bits = len(atoms), 8 * atoms.itemsize
        n_padded_atoms = round_up(len(atoms), MAX_STRIP_WIDTH)
        self.atom_columns = pad_last_axis(atoms.T, n_padded_atoms, atoms.dtype)
        # Rows have one extra cache line, since a power-of-two stride would map them all to the same cache sets.
        self.gram = allocate_aligned((n_padded_atoms, n_padded_atoms + MAX_LANES), atoms.dtype)
        with limit_native_threads():
            np.matmul(self.atom_columns.T.copy(), self.atom_columns, out=self.gram[:, :n_padded_atoms])

    @abstractmethod
    def encode_batch(self, signals: np.ndarray, correlations: np.ndarray, out: SparseCodes) -> None:
        """Write the codes of `signals` to `out`. `correlations` is `signals @ atom_columns`, and may be overwritten."""

    def encode_signals(self, signals: np.ndarray) -> SparseCodes:
        """Code `signals` in batches on the thread pool, so that no dense signals × atoms matrix is allocated."""
        n_padded_atoms = self.atom_columns.shape[1]
        batch_size = min(CORRELATIONS_PER_BATCH // n_padded_atoms, -(-len(signals) // TARGET_BATCH_COUNT))
        batch_size = max(batch_size, MIN_BATCH_SIZE)

        def encode_slice(start: int) -> SparseCodes:
            batch = signals[start : start + batch_size]
            correlations = allocate_aligned((len(batch), n_padded_atoms), batch.dtype)
            np.matmul(batch, self.atom_columns, out=correlations)
            capacity = len(batch) * self.max_nonzero
            out = SparseCodes(
                np.empty(len(batch), np.int32), np.empty(capacity, np.int32), np.empty(capacity, batch.dtype)
            )
            self.encode_batch(batch, correlations, out)
            n_entries = int(out.counts.sum())
            return SparseCodes(out.counts, out.atoms[:n_entries].copy(), out.values[:n_entries].copy())

        with limit_native_threads():
            batch_codes = list(map_ordered(encode_slice, list(range(0, max(len(signals), 1), batch_size))))
        return SparseCodes(*map(np.concatenate, zip(*batch_codes, strict=True)))

    def __call__(self, signals: np.ndarray) -> csr_matrix:
        """Return the codes of `signals` as a `(n_signals, n_atoms)` matrix."""
        from scipy.sparse import csr_matrix

        counts, atoms, values = self.encode_signals(signals)
        return csr_matrix((values, atoms, np.append(0, counts.cumsum())), shape=(len(signals), self.n_atoms))
