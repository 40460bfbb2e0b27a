import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import sparse_encode
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import normalize

from hscdet import InputError
from hscdet.sparse import lasso, llc, omp, vq

CODERS = [omp, lasso, llc, vq]


@pytest.fixture
def signals_and_atoms(rng):
    """Non-negative signals and atoms, which are as strongly correlated as SIFT descriptors."""
    return normalize(rng.random((60, 24)) ** 3), normalize(rng.random((150, 24)) ** 3)


def compute_objectives(signals, codes, atoms, alpha):
    return np.square(signals - codes @ atoms).sum(axis=1) / 2 + alpha * np.abs(codes).sum(axis=1)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("alpha", [0.15, 0.01])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 1e-4)])
def test_lasso_reaches_scikit_learns_objective(signals_and_atoms, positive, alpha, dtype, tolerance):
    signals, atoms = signals_and_atoms
    codes = lasso(signals.astype(dtype), atoms, alpha=alpha, positive=positive)
    reference = sparse_encode(signals, atoms, algorithm="lasso_cd", alpha=alpha, positive=positive, max_iter=100_000)
    assert (codes.dtype, codes.has_sorted_indices) == (dtype, True)
    assert codes.min() >= 0 or not positive
    limits = compute_objectives(signals, reference, atoms, alpha) * (1 + tolerance)
    np.testing.assert_array_less(compute_objectives(signals, codes.toarray(), atoms, alpha), limits)


@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 8), st.sampled_from([1e-3, 0.1, 2]), st.booleans())
def test_lasso_is_optimal_even_with_repeated_zero_and_dependent_atoms(seed, n_atoms, n_features, alpha, positive):
    rng = np.random.default_rng(seed)
    atoms = rng.normal(size=(n_atoms, n_features))
    atoms, signals = np.vstack([atoms, atoms[:2], -atoms[:1], 0 * atoms[:1]]), rng.normal(size=(9, n_features))
    codes = lasso(signals, atoms, alpha, positive=positive).toarray()
    gradients = (signals - codes @ atoms) @ atoms.T
    assert ((gradients if positive else np.abs(gradients)) <= alpha + 1e-7).all()
    np.testing.assert_allclose(gradients[codes != 0], alpha * np.sign(codes[codes != 0]), atol=1e-7)


def test_residual_rule_selects_the_atom_that_minimises_the_residual(signals_and_atoms):
    signals, atoms = signals_and_atoms[0][:8], signals_and_atoms[1]

    def compute_residual_energy(signal, active):
        return np.linalg.lstsq(atoms[active].T, signal)[1].item()

    for signal, code in zip(signals, omp(signals, atoms, 4, rule="residual"), strict=True):
        active = []
        for _ in range(4):
            candidates = set(range(len(atoms))) - set(active)
            active.append(min(candidates, key=lambda atom: compute_residual_energy(signal, [*active, atom])))
        assert code.indices.tolist() == sorted(active)
        assert np.square(signal - code @ atoms).sum() == pytest.approx(compute_residual_energy(signal, active))


def test_llc_matches_its_closed_form(signals_and_atoms):
    signals, atoms = signals_and_atoms[0], signals_and_atoms[1] * np.linspace(0.5, 1.5, 150)[:, None]
    for signal, code in zip(signals, llc(signals, atoms, 5).toarray(), strict=True):
        neighbors = np.argsort(np.linalg.norm(atoms - signal, axis=1))[:5]
        covariance = (atoms[neighbors] - signal) @ (atoms[neighbors] - signal).T
        weights = np.linalg.solve(covariance + 1e-4 * np.trace(covariance) * np.eye(5), np.ones(5))
        np.testing.assert_allclose(code[neighbors], weights / weights.sum(), atol=1e-8)


def test_vq_selects_the_nearest_atom(rng):
    signals, atoms = rng.normal(size=(300, 5)), rng.normal(3, 2, (70, 5))
    np.testing.assert_array_equal(vq(signals, atoms).toarray(), np.eye(70)[pairwise_distances_argmin(signals, atoms)])


@pytest.mark.parametrize(
    ("coder", "expected"), [(omp, [0, 1, 5]), (lasso, [0, 0.85, 4.85]), (llc, [0, 1, 4.916]), (vq, [0, 1, 1])]
)
def test_repeated_and_zero_atoms_give_the_expected_reconstruction(coder, expected):
    atoms = np.array([[1.0, 0], [1, 0], [0, 0]])
    reconstructions = coder([[0, 0], [1, 0], [5, 5]], atoms) @ atoms
    np.testing.assert_allclose(reconstructions[:, 0], expected, atol=0.01)
    assert coder(np.empty((0, 2)), atoms).shape == (0, 3)


@pytest.mark.parametrize("coder", CODERS)
@pytest.mark.parametrize(
    ("signals", "message"), [([[np.inf, 0]], "NaN"), ([[1, 2, 3]], "same number of columns"), ([1, 2], "2-D")]
)
def test_invalid_signals_are_rejected(coder, signals, message):
    with pytest.raises(InputError, match=message):
        coder(signals, np.eye(2))


@pytest.mark.parametrize("coder", CODERS)
def test_no_dense_matrix_of_signals_by_atoms_is_allocated(coder, rng):
    signals, atoms = rng.standard_normal((100_000, 4), np.float32), rng.standard_normal((512, 4), np.float32)
    coder(signals[:9], atoms)
    tracemalloc.start()
    coder(signals, atoms)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100_000 * 512 * 4 / 4
