import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, normalize
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from hscdet.sparse import KSVD, KMeansCodebook, NMFCodebook, OnlineDictionary, RandomCodebook, lasso
from hscdet.video import SFA

CODEBOOKS = [KSVD, OnlineDictionary, KMeansCodebook, NMFCodebook, RandomCodebook]


@pytest.mark.parametrize("estimator_class", [*CODEBOOKS, SFA])
def test_passes_scikit_learns_checks(estimator_class):
    estimator = estimator_class(2, max_iter=3) if hasattr(estimator_class(), "max_iter") else estimator_class(2)
    assert {result["status"] for result in check_estimator(estimator, on_skip=None)} <= {"passed", "skipped"}


@pytest.mark.parametrize("estimator_class", CODEBOOKS)
def test_classifies_digits_in_a_pipeline(estimator_class):
    images, digits = load_digits(return_X_y=True)
    pipeline = make_pipeline(Normalizer(), estimator_class(50, random_state=0), LinearSVC()).fit(
        images[::4], digits[::4]
    )
    assert pipeline.score(images[1::4], digits[1::4]) > 0.8


def test_online_learning_recovers_a_planted_dictionary_from_a_stream(rng):
    true_atoms = normalize(rng.normal(size=(30, 20)))
    learner = OnlineDictionary(30, alpha=0.1, batch_size=256, random_state=0)
    for _ in range(150):
        codes = rng.normal(size=(256, 30)) * (rng.random((256, 30)) < 0.08)
        learner.partial_fit(codes @ true_atoms)
    assert np.mean(np.abs(true_atoms @ learner.components_.T).max(axis=1) > 0.99) >= 0.9
    assert np.linalg.norm(learner.components_, axis=1).max() <= 1 + 1e-9


def test_online_learning_reaches_scikit_learns_objective():
    signals = normalize(load_digits().data)

    def compute_objective(learner):
        atoms = learner.fit(signals[::2]).components_
        codes = lasso(signals[1::2], atoms, 0.1)
        return np.square(signals[1::2] - codes @ atoms).sum() / 2 + 0.1 * abs(codes).sum()

    reference = MiniBatchDictionaryLearning(80, alpha=0.1, max_iter=2, batch_size=64, random_state=0)
    learner = OnlineDictionary(80, alpha=0.1, max_iter=28, batch_size=64, random_state=0)
    assert compute_objective(learner) < 1.02 * compute_objective(reference)
