import numpy as np
import pytest

from hscdet import InputError
from hscdet.sparse import pool


@pytest.mark.parametrize(
    ("how", "reference"),
    [
        ("max", lambda codes: codes.max(axis=0)),
        ("min", lambda codes: codes.min(axis=0)),
        ("mean", lambda codes: codes.mean(axis=0)),
        ("max-abs", lambda codes: abs(codes).max(axis=0)),
        ("rms", lambda codes: np.sqrt(np.square(codes).mean(axis=0))),
        ("mean-abs", lambda codes: abs(codes).mean(axis=0)),
    ],
)
def test_pooling_matches_numpy_on_each_region_of_a_pyramid(rng, how, reference):
    codes, positions = rng.normal(size=(40, 9)) * (rng.random((40, 9)) < 0.3), rng.random((40, 2)) * (1, 0.5)
    codes[:, 0], codes[:, 1] = -rng.random(40) - 1, rng.random(40) + 1
    is_right = positions[:, 0] >= 0.5
    expected = [reference(codes), reference(codes[~is_right]), reference(codes[is_right]), np.zeros(9), np.zeros(9)]
    np.testing.assert_allclose(pool(codes, how, positions=positions, levels=(1, 2)), expected, atol=1e-6)


def test_random_pooling_samples_one_descriptor_per_atom(rng):
    codes = rng.random((6, 50), np.float32)
    is_sampled = codes == pool(codes, "random")
    assert is_sampled.sum(axis=0).tolist() == [1] * 50
    assert is_sampled.any(axis=1).all()


@pytest.mark.parametrize(("levels", "message"), [((1, 2), "needs the descriptors' positions"), ((0,), "at least 1")])
def test_invalid_levels_are_rejected(levels, message):
    with pytest.raises(InputError, match=message):
        pool(np.eye(3), levels=levels)
