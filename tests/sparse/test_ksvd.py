import numpy as np
import pytest
from sklearn.preprocessing import normalize

from hscdet.sparse import KSVD
from hscdet.sparse.flips import FAMILY_SIZES, build_flip_permutations, expand_families, infer_family_size


@pytest.mark.parametrize("flips", FAMILY_SIZES)
def test_recovers_a_planted_dictionary(rng, flips):
    family_size = FAMILY_SIZES[flips]
    base_atoms = normalize(rng.normal(size=(40 // family_size, 25)))
    true_atoms = expand_families(base_atoms, build_flip_permutations(25, family_size))
    supports = np.argsort(rng.random((3000, 40)), axis=1)[:, :3]
    signals = np.einsum("nk,nkf->nf", rng.normal(size=(3000, 3)), true_atoms[supports])
    signals += rng.normal(0, 0.01, (3000, 25))
    learner = KSVD(40, n_nonzero=3, max_iter=60, flips=flips, random_state=0).fit(signals)
    assert np.mean(np.abs(true_atoms @ learner.components_.T).max(axis=1) > 0.99) >= 0.9
    assert infer_family_size(learner.components_) == family_size
    assert learner.error_[-1] < learner.error_[0] / 2


def test_unused_atom_is_replaced(rng):
    """Nearly every initial atom has the frequent direction, so only replacement can find the rare ones."""
    directions = np.eye(6)[rng.choice(4, 2000, p=[0.97, 0.01, 0.01, 0.01])]
    learner = KSVD(4, n_nonzero=1, max_iter=10, random_state=0).fit(directions * rng.uniform(1, 2, (2000, 1)))
    np.testing.assert_allclose(np.abs(learner.components_).max(axis=0)[:4], 1, atol=1e-6)
