"""The one-vs-rest linear SVM on pooled codes, fitted with scikit-learn."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import inv
from sklearn.linear_model import SGDClassifier
from sklearn.svm import SVC

from hscdet.runtime.parallel import map_ordered

MAX_DUAL_SAMPLES = 6000  # vectors are far longer than this, so up to here the dual problem is the smaller one
MAX_VALIDATION_SAMPLES = 3200  # of a larger set, that the descriptor weights are chosen on
LAST_PART_WEIGHTS = 1.0, 0.25, 0.03, 4.0  # candidates for the last descriptor; each of the others has weight 1
SOFTMAX_SCALES = 1, 2, 3, 4, 5, 6, 8, 10, 13
DEFAULT_SOFTMAX_SCALE = 5.0
GRAM_ROWS_PER_TASK = 384
RIDGE = 0.1


class LinearModel(NamedTuple):
    weights: np.ndarray  # (n_classes, vector_length)
    biases: np.ndarray  # (n_classes,)
    softmax_scale: float  # scores are softmax(softmax_scale * margins)

    def compute_margins(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights.T + self.biases


def fit_linear_model(
    vectors: np.ndarray, class_ids: np.ndarray, part_lengths: Sequence[int], C: float, seed: int = 0
) -> LinearModel:
    """Fit an SVM for each class, with the descriptors weighted by leave-one-out validation.

    Args:
        vectors: `(n_samples, sum(part_lengths))` float32. Above `MAX_DUAL_SAMPLES` samples it is scaled in place.
        class_ids: `(n_samples,)` integers from 0.
        part_lengths: The length of each descriptor's part of a vector.
        C: The SVM's inverse regularisation strength.
        seed: Of the sampling and the gradient descent above `MAX_DUAL_SAMPLES` samples.
    """
    parts = [slice(start, end) for start, end in itertools.pairwise([0, *itertools.accumulate(part_lengths)])]
    solves_dual = len(vectors) <= MAX_DUAL_SAMPLES
    validation_rows: slice | np.ndarray = slice(None)
    if not solves_dual:
        validation_rows = np.random.default_rng(seed).permutation(len(vectors))[:MAX_VALIDATION_SAMPLES]
    grams = [compute_gram(vectors[validation_rows, part]) for part in parts]
    part_weights, softmax_scale = select_part_weights(grams, class_ids[validation_rows])
    dimension_weights = np.repeat(part_weights, part_lengths).astype(np.float32)
    if solves_dual:
        dual_coefficients, biases = fit_dual(combine_grams(grams, part_weights), class_ids, C)
        return LinearModel(dual_coefficients @ vectors * dimension_weights, biases, softmax_scale)
    vectors *= np.sqrt(dimension_weights)
    weights, biases = _fit_primal(vectors, class_ids, C, seed)
    return LinearModel(weights * np.sqrt(dimension_weights), biases, softmax_scale)


def compute_gram(vectors: np.ndarray) -> np.ndarray:
    """Compute `vectors @ vectors.T` on the thread pool, using its symmetry."""
    gram = np.empty((len(vectors), len(vectors)), np.float32)

    def fill_rows(start: int) -> None:
        end = start + GRAM_ROWS_PER_TASK
        gram[start:end, :end] = vectors[start:end] @ vectors[:end].T
        gram[:start, start:end] = gram[start:end, :start].T

    for _ in map_ordered(fill_rows, range(0, len(vectors), GRAM_ROWS_PER_TASK)):
        pass
    return gram


def combine_grams(grams: list[np.ndarray], part_weights: np.ndarray) -> np.ndarray:
    terms = (np.float32(weight) * gram for weight, gram in zip(part_weights, grams, strict=True))
    return sum(terms, np.zeros((), np.float32))


def fit_dual(gram: np.ndarray, class_ids: np.ndarray, C: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the `(n_classes, n_samples)` dual coefficients and the `(n_classes,)` biases."""
    gram = gram.astype(np.float64)
    coefficients = np.zeros((class_ids.max() + 1, len(class_ids)), np.float32)

    def fit_class(class_id: int) -> float:
        svm = SVC(C=C, kernel="precomputed", tol=1e-2).fit(gram, class_ids == class_id)
        coefficients[class_id, svm.support_] = svm.dual_coef_[0]
        return svm.intercept_[0]

    return coefficients, np.array(list(map_ordered(fit_class, range(len(coefficients)))), np.float32)


def _fit_primal(vectors: np.ndarray, class_ids: np.ndarray, C: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's weights and bias, from averaged stochastic gradient descent."""

    def fit_class(class_id: int) -> np.ndarray:
        svm = SGDClassifier(alpha=1 / (C * len(vectors)), average=True, max_iter=20, tol=None, random_state=seed)
        svm.fit(vectors, class_ids == class_id)
        return np.append(svm.coef_, svm.intercept_)

    parameters = np.array(list(map_ordered(fit_class, range(class_ids.max() + 1))), np.float32)
    return parameters[:, :-1], parameters[:, -1]


def compute_leave_one_out_margins(gram: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    """Return each sample's margins under ridge regression on all other samples: a closed-form proxy for the SVM."""
    targets = np.where(class_ids[:, None] == np.arange(class_ids.max() + 1), 1, -1).astype(np.float32)
    inverse = inv(gram + 1 + RIDGE * np.eye(len(gram), dtype=np.float32), assume_a="pos", check_finite=False)
    return targets - inverse @ targets / inverse.diagonal()[:, None]


def select_part_weights(grams: list[np.ndarray], class_ids: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the descriptor weights and the softmax scale with the lowest leave-one-out cross-entropy."""
    if len(grams) == 1:
        return np.ones(1), DEFAULT_SOFTMAX_SCALE

    def evaluate_weight(last_weight: float) -> tuple[float, np.ndarray, float]:
        part_weights = np.append(np.ones(len(grams) - 1), last_weight) / (len(grams) - 1 + last_weight)
        margins = compute_leave_one_out_margins(combine_grams(grams, part_weights), class_ids)
        relative_margins = margins - margins[np.arange(len(class_ids)), class_ids, None]
        # `scale / 2` is the loss of one pseudo-error, which keeps the scale finite on separable data.
        loss, softmax_scale = min(
            (float(np.logaddexp.reduce(scale * relative_margins, axis=1).sum()) + scale / 2, scale)
            for scale in SOFTMAX_SCALES
        )
        return loss, part_weights, softmax_scale

    _, part_weights, softmax_scale = min(map_ordered(evaluate_weight, LAST_PART_WEIGHTS), key=lambda trial: trial[0])
    return part_weights, softmax_scale
