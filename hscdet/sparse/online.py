"""Online dictionary learning (Mairal, Bach, Ponce and Sapiro, JMLR 2010)."""

import numpy as np

from hscdet.runtime.kernel import kernel
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.sparse.batches import SparseCodes
from hscdet.sparse.feature_sign import FeatureSign
from hscdet.sparse.ksvd import sample_atoms

DECAY_EXPONENT = 8  # batch t scales the statistics by (1 - 1 / t) ** 8, since earlier codes had worse atoms
ATOMS_PER_BLOCK = 64
MAX_IDLE_USES = 20  # an atom is replaced once the average atom has been used this often since its last use


class OnlineLearner:
    """Minimises the lasso objective over atoms of at most unit norm, from one batch of signals at a time."""

    def __init__(
        self, initial_signals: np.ndarray, n_atoms: int, alpha: float, rng: np.random.Generator, *, positive: bool
    ) -> None:
        self.alpha, self.positive, self.rng = alpha, positive, rng
        self.n_batches = 0
        self.atoms = sample_atoms(initial_signals, np.any(initial_signals, axis=1), n_atoms, rng)
        self._code_products = np.zeros((n_atoms, n_atoms), initial_signals.dtype)  # the paper's A
        self._signal_products = np.zeros_like(self.atoms)  # the paper's B, transposed
        self._idle_uses = np.zeros(n_atoms)

    def fit_batch(self, batch: np.ndarray) -> None:
        """Code the rows of `batch`, add them to the statistics, and update every atom once."""
        self.n_batches += 1
        with limit_native_threads():
            codes = FeatureSign(self.atoms, self.alpha, positive=self.positive).encode_signals(batch)
            decay = (1 - 1 / self.n_batches) ** DECAY_EXPONENT
            self._code_products *= decay
            self._signal_products *= decay
            _accumulate_products(tuple(codes), np.ascontiguousarray(batch), self._code_products, self._signal_products)
            for start in range(0, len(self.atoms), ATOMS_PER_BLOCK):
                block = slice(start, start + ATOMS_PER_BLOCK)
                gradients = self._signal_products[block] - self._code_products[block] @ self.atoms
                _update_atoms(self.atoms[block], gradients, self._code_products[block, block].copy())
        self._replace_idle_atoms(batch, codes)

    def _replace_idle_atoms(self, batch: np.ndarray, codes: SparseCodes) -> None:
        self._idle_uses += len(codes.atoms) / len(self.atoms)
        self._idle_uses[codes.atoms] = 0
        is_idle = self._idle_uses > MAX_IDLE_USES
        if is_idle.any():
            self.atoms[is_idle] = sample_atoms(batch, np.any(batch, axis=1), int(is_idle.sum()), self.rng)
            self._code_products[is_idle] = self._code_products[:, is_idle] = 0
            self._signal_products[is_idle] = self._idle_uses[is_idle] = 0


@kernel
def _accumulate_products(
    codes: tuple[np.ndarray, ...], batch: np.ndarray, code_products: np.ndarray, signal_products: np.ndarray
) -> None:
    """code_products += codes.T @ codes; signal_products += codes.T @ batch"""
    counts, atoms, values = codes
    stop = 0
    for signal in range(len(counts)):
        start, stop = stop, stop + counts[signal]
        source = batch[signal]
        for entry in range(start, stop):
            value, target = values[entry], signal_products[atoms[entry]]
            for other_entry in range(start, stop):
                code_products[atoms[entry], atoms[other_entry]] += value * values[other_entry]
            for i in range(len(source)):
                target[i] += value * source[i]


@kernel
def _update_atoms(atoms: np.ndarray, gradients: np.ndarray, code_products: np.ndarray) -> None:
    """Run one sweep of block coordinate descent over `atoms`. Each step also updates the later atoms' `gradients`."""
    for index in range(len(atoms)):
        atom, step, energy = atoms[index], gradients[index], 0.0
        if code_products[index, index] < 1e-10:
            continue
        for i in range(len(atom)):
            step[i] = atom[i] + step[i] / code_products[index, index]
            energy += step[i] ** 2
        scale = atoms.dtype.type(1 / max(np.sqrt(energy), 1.0))
        for i in range(len(atom)):
            atom[i], step[i] = step[i] * scale, step[i] * scale - atom[i]
        for later_index in range(index + 1, len(atoms)):
            coupling, gradient = code_products[index, later_index], gradients[later_index]
            for i in range(len(atom) if coupling != 0 else 0):
                gradient[i] -= coupling * step[i]
