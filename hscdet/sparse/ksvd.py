"""K-SVD (Aharon, Elad and Bruckstein, 2006), with one power iteration instead of each SVD."""

import numpy as np

from hscdet.core.errors import InputError, build_unknown_name_error
from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.parallel import map_all
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.sparse.batches import SparseCodes
from hscdet.sparse.flips import FAMILY_SIZES, Flips, build_flip_permutations, expand_families
from hscdet.sparse.pursuit import PursuitCoder, Rule

MAX_COHERENCE = 0.99  # an atom more correlated with another family is replaced; the K-SVD toolbox's value
MIN_USE_COUNT = 4  # an atom in fewer codes is replaced too


def ksvd(
    signals: np.ndarray,
    n_atoms: int,
    *,
    n_nonzero: int,
    n_iterations: int,
    flips: Flips,
    rng: np.random.Generator,
    rule: Rule = "correlation",
) -> tuple[np.ndarray, np.ndarray]:
    """Learn unit atoms that approximate each row of `signals` with `n_nonzero` atoms.

    With `flips`, the members of a family are tied, which equals training on every flipped patch as well.
    Returns the atoms, and the root-mean-square residual norm after each iteration.
    """
    if flips not in FAMILY_SIZES:
        raise build_unknown_name_error("flips", flips, FAMILY_SIZES)
    family_size = FAMILY_SIZES[flips]
    permutations = build_flip_permutations(signals.shape[1], family_size)
    if n_atoms < 1 or n_atoms % family_size:
        raise InputError(
            f"with flips={flips!r}, the number of atoms must be a positive multiple of {family_size}, not {n_atoms}"
        )
    base_atoms = sample_atoms(signals, np.any(signals, axis=1), n_atoms // family_size, rng)
    errors = np.empty(n_iterations)
    with limit_native_threads():
        for iteration in range(n_iterations):
            codes = PursuitCoder(expand_families(base_atoms, permutations), n_nonzero, rule).encode_signals(signals)
            use_counts, residual_energies = _update_dictionary(base_atoms, permutations, codes, signals)
            errors[iteration] = np.sqrt(residual_energies.mean())
            if iteration + 1 < n_iterations:
                is_redundant = _find_redundant_families(base_atoms, permutations, use_counts)
                sampling_weights = residual_energies.astype(float) ** 2
                base_atoms[is_redundant] = sample_atoms(signals, sampling_weights, int(is_redundant.sum()), rng)
    return expand_families(base_atoms, permutations), errors


def sample_atoms(signals: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` normalised signals, sampled by `weights`. Random directions fill in if too few weights are > 0."""
    atoms = rng.standard_normal((count, signals.shape[1])).astype(signals.dtype)
    if n_sampled := min(count, int(np.count_nonzero(weights))):
        atoms[:n_sampled] = signals[rng.choice(len(signals), n_sampled, replace=False, p=weights / weights.sum())]
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def _update_dictionary(
    base_atoms: np.ndarray, permutations: np.ndarray, codes: SparseCodes, signals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Refit `base_atoms` in place. Return each family's use count, and each signal's residual energy."""
    n_families = len(base_atoms)
    families, members = np.divmod(codes.atoms, np.int32(len(permutations)))
    use_counts = np.bincount(families, minlength=n_families)
    entries_by_family = np.argsort(families.astype(np.int16), kind="stable")
    family_offsets = np.append(0, use_counts.cumsum())
    signal_indices = codes.compute_signal_indices()
    residuals = np.array(signals, order="C")
    families_per_task = 1 if codes.counts.max() <= 1 else n_families  # parallel only if no signal is in two families

    def update_slice(start: int) -> None:
        stop = start + families_per_task
        indices = entries_by_family[family_offsets[start] : family_offsets[stop]]
        entries = signal_indices[indices], members[indices], codes.values[indices]
        _refit_families(base_atoms[start:stop], permutations, entries, use_counts[start:stop], residuals)

    map_all(update_slice, range(0, n_families, families_per_task))
    return use_counts, np.einsum("ij,ij->i", residuals, residuals)


def _find_redundant_families(base_atoms: np.ndarray, permutations: np.ndarray, use_counts: np.ndarray) -> np.ndarray:
    """Return a mask of the families that nearly duplicate an earlier one, or are rarely used."""
    correlations = np.abs(base_atoms @ expand_families(base_atoms, permutations).T)
    coherence = correlations.reshape(len(base_atoms), len(base_atoms), -1).max(axis=2)
    is_duplicate = np.tril(coherence, -1).max(axis=1) > MAX_COHERENCE
    return is_duplicate | (use_counts < min(MIN_USE_COUNT, use_counts.mean() / 2))


@inline_kernel
def _add_scaled(target: np.ndarray, scale: float, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] += scale * source[i]


@inline_kernel
def _expand_family(base_atom: np.ndarray, permutations: np.ndarray, out: np.ndarray) -> None:
    for member in range(len(permutations)):
        for i in range(len(base_atom)):
            out[member, i] = base_atom[permutations[member, i]]


@kernel
def _refit_families(
    base_atoms: np.ndarray,
    permutations: np.ndarray,
    entries: tuple[np.ndarray, ...],
    use_counts: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Refit each family's base atom in place, and then its coefficients.

    `entries` are the codes' signal indices, family members and values, sorted by family: `use_counts[family]` of each.
    `residuals` holds the signals on entry, and the residuals of the refitted codes on return.
    """
    signal_indices, members, values = entries
    old_atoms = np.empty(permutations.shape, base_atoms.dtype)
    new_atoms = np.empty(permutations.shape, base_atoms.dtype)
    stop = 0
    for family in range(len(base_atoms)):
        start, stop = stop, stop + use_counts[family]
        _expand_family(base_atoms[family], permutations, old_atoms)
        for entry in range(start, stop):
            _add_scaled(residuals[signal_indices[entry]], -values[entry], old_atoms[members[entry]])
    stop = 0
    for family in range(len(base_atoms)):
        start, stop = stop, stop + use_counts[family]
        base_atom = base_atoms[family]
        _expand_family(base_atom, permutations, old_atoms)
        weighted_residuals = np.zeros(permutations.shape, base_atoms.dtype)
        code_energy, atom_energy = 0.0, 0.0
        for entry in range(start, stop):
            _add_scaled(weighted_residuals[members[entry]], values[entry], residuals[signal_indices[entry]])
            code_energy += values[entry] ** 2
        if code_energy == 0:
            continue
        for i in range(len(base_atom)):
            for member in range(len(permutations)):
                base_atom[i] += weighted_residuals[member, permutations[member, i]] / code_energy
            atom_energy += base_atom[i] ** 2
        for i in range(len(base_atom)):
            base_atom[i] /= np.sqrt(atom_energy)
        _expand_family(base_atom, permutations, new_atoms)
        for entry in range(start, stop):
            residual = residuals[signal_indices[entry]]
            atom = new_atoms[members[entry]]
            coefficient = base_atoms.dtype.type(0)
            _add_scaled(residual, values[entry], old_atoms[members[entry]])
            for i in range(len(atom)):
                coefficient += residual[i] * atom[i]
            _add_scaled(residual, -coefficient, atom)
