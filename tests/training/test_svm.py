import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.svm import LinearSVC

from hscdet.training.dpm import svm
from hscdet.training.dpm.svm import STEPS_PER_UNIT, ExampleCache, quantize_values

NO_BOUNDS = np.empty(0)


@pytest.fixture
def problem(rng):
    labels = rng.choice([-1, 1], 300)
    examples = quantize_values(rng.normal(0, 0.7, (300, 64)) + 0.2 * labels[:, None])
    cache = ExampleCache(64, 300)
    cache.add_examples(examples, labels)
    return cache, labels[:, None] * (examples / STEPS_PER_UNIT)


def compute_objective(weights, signed_examples, C):
    return weights @ weights / 2 + C * np.maximum(1 - signed_examples @ weights, 0).sum()


@pytest.mark.parametrize("C", [0.003, 0.1])
def test_the_objective_matches_scikit_learn(problem, rng, C):
    cache, signed_examples = problem
    examples, labels, _ = cache.get_contents()
    reference = LinearSVC(C=C, loss="hinge", fit_intercept=False, tol=1e-8, max_iter=100_000).fit(
        examples / STEPS_PER_UNIT, labels
    )
    solution = cache.solve_svm(C, NO_BOUNDS, rng, tolerance=1e-4)
    assert solution.objective == pytest.approx(compute_objective(solution.weights, signed_examples, C), rel=1e-5)
    assert solution.objective == pytest.approx(compute_objective(reference.coef_[0], signed_examples, C), rel=1e-3)


def test_bounded_weights_reach_the_constrained_optimum(problem, rng):
    """The reference maximises the dual, whose value bounds the optimum from below."""
    (cache, signed_examples), lower_bounds = problem, np.array([0.5, -np.inf, 0.4, 0.0])
    bounds = np.concatenate([np.full(60, -np.inf), lower_bounds])

    def compute_negative_dual(alphas):
        weights = np.maximum(alphas @ signed_examples, bounds)
        return alphas @ (signed_examples @ weights - 1) - weights @ weights / 2, signed_examples @ weights - 1

    reference = minimize(
        compute_negative_dual, np.zeros(300), jac=True, bounds=[(0, 0.01)] * 300, options={"ftol": 1e-14}
    )
    solution = cache.solve_svm(0.01, lower_bounds, rng, tolerance=1e-4)
    assert solution.weights[60] == pytest.approx(0.5)
    assert (solution.weights >= bounds - 1e-6).all()
    assert solution.objective == pytest.approx(-reference.fun, rel=1e-3)


def test_a_warm_start_after_pruning_needs_no_more_descent(problem, rng, monkeypatch):
    cache, _ = problem
    expected_weights = cache.solve_svm(0.1, NO_BOUNDS, rng, tolerance=1e-3).weights
    cache.prune_negatives()
    assert cache.count <= 225
    monkeypatch.delattr(svm, "_descend_coordinates")
    np.testing.assert_allclose(cache.solve_svm(0.1, NO_BOUNDS, rng).weights, expected_weights, atol=1e-4)


def test_examples_are_rounded_to_steps_and_saturate(rng):
    values = rng.normal(0, 1.5, (3, 200)).astype(np.float32)
    np.testing.assert_array_equal(quantize_values(values), np.rint(values * STEPS_PER_UNIT).clip(-127, 127))
