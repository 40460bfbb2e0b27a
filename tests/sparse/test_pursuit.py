import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import orthogonal_mp
from sklearn.preprocessing import normalize

from hscdet import InputError
from hscdet.sparse import omp


@pytest.mark.parametrize("n_nonzero", [1, 2, 5, 12])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-3)])
def test_agrees_with_scikit_learn(rng, n_nonzero, dtype, tolerance):
    atoms, signals = normalize(rng.normal(size=(70, 30))), rng.normal(size=(200, 30))
    codes = omp(signals.astype(dtype), atoms.astype(dtype), n_nonzero=n_nonzero)
    assert (codes.format, codes.dtype) == ("csr", dtype)
    expected = orthogonal_mp(atoms.T, signals.T, n_nonzero_coefs=n_nonzero).T
    np.testing.assert_allclose(codes.toarray(), expected, atol=tolerance)


@given(st.integers(0, 999), st.integers(1, 20), st.integers(1, 9), st.integers(1, 25))
def test_residual_is_orthogonal_to_the_active_atoms(seed, n_atoms, n_features, n_nonzero):
    rng = np.random.default_rng(seed)
    atoms, signals = rng.normal(size=(n_atoms, n_features)), rng.normal(size=(7, n_features))
    codes = omp(signals, atoms, n_nonzero).toarray()
    assert np.count_nonzero(codes, axis=1).max() <= min(n_nonzero, n_features)
    np.testing.assert_allclose(((signals - codes @ atoms) @ atoms.T)[codes != 0], 0, atol=1e-7)


def test_code_ends_early_at_a_zero_residual_or_a_dependent_atom():
    atoms = np.array([[1.0, 0, 0], [1, 0, 0], [0, 0, 0], [0, 2, 0]])
    codes = omp([[0, 0, 0], [3, 4, 5]], atoms, n_nonzero=9)
    np.testing.assert_allclose(codes.toarray(), [[0, 0, 0, 0], [3, 0, 0, 2]])
    assert omp(np.empty((0, 3)), atoms).shape == (0, 4)


@pytest.mark.parametrize(
    ("options", "message"), [({"n_nonzero": 0}, "n_nonzero must be an integer"), ({"rule": "fast"}, "unknown rule")]
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        omp([[1, 2]], np.eye(2), **options)
