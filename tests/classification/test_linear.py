import numpy as np
import pytest
from sklearn.svm import SVC

from hscdet.classification import linear

CLASS_IDS = np.arange(300) % 3


@pytest.fixture
def vectors(rng):
    return (rng.normal(size=(300, 40)) / 6 + np.eye(3, 40)[CLASS_IDS]).astype(np.float32)


def test_dual_solution_matches_scikit_learn(vectors):
    expected = SVC(C=1, kernel="linear").fit(vectors, CLASS_IDS == 1).decision_function(vectors)
    margins = linear.fit_linear_model(vectors, CLASS_IDS, [40], 1).compute_margins(vectors)
    np.testing.assert_allclose(margins[:, 1], expected, atol=0.05)


def test_gradient_descent_separates_a_large_set(vectors, monkeypatch):
    monkeypatch.setattr(linear, "MAX_DUAL_SAMPLES", 100)
    margins = linear.fit_linear_model(vectors.copy(), CLASS_IDS, [30, 10], 1).compute_margins(vectors)
    assert np.mean(margins.argmax(axis=1) == CLASS_IDS) > 0.98


def test_gram_matrix_is_complete_across_tasks(vectors, monkeypatch):
    monkeypatch.setattr(linear, "GRAM_ROWS_PER_TASK", 128)
    np.testing.assert_allclose(linear.compute_gram(vectors), vectors @ vectors.T, atol=1e-5)


def test_leave_one_out_margins_match_refitted_ridge_regression(vectors):
    kernel, class_ids = vectors[:30] @ vectors[:30].T, CLASS_IDS[:30]
    targets = 2 * np.eye(3)[class_ids] - 1
    coefficients = np.linalg.solve(kernel[1:, 1:] + 1 + linear.RIDGE * np.eye(29), targets[1:])
    margins = linear.compute_leave_one_out_margins(kernel, class_ids)
    np.testing.assert_allclose(margins[0], (kernel[0, 1:] + 1) @ coefficients, atol=1e-3)
