"""Dictionary learners as scikit-learn transformers.

After `fit`, `components_` holds the atoms as rows; any coder, HSC and the classifier accept them.
`transform` returns dense codes from the coder that matches the method. The coding functions return sparse ones.
"""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from hscdet.core.errors import InputError
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.sparse.batches import MAX_ATOMS, check_count
from hscdet.sparse.feature_sign import lasso
from hscdet.sparse.flips import Flips
from hscdet.sparse.ksvd import ksvd, sample_atoms
from hscdet.sparse.locality import vq
from hscdet.sparse.online import OnlineLearner
from hscdet.sparse.pursuit import Rule, omp

FLOAT_DTYPES = [np.float64, np.float32]
Seed = int | np.random.RandomState | None


class Codebook(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The base of the dictionary learners. A subclass implements `_learn_atoms` and `_encode_signals`."""

    n_components: int
    random_state: Seed

    def _learn_atoms(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def _encode_signals(self, X: np.ndarray) -> Any:
        raise NotImplementedError

    def _prepare_fit(self, X: ArrayLike) -> tuple[np.ndarray, np.random.Generator]:
        if check_count(self.n_components, "n_components") > MAX_ATOMS:
            raise InputError(f"n_components must be at most {MAX_ATOMS}, not {self.n_components}")
        self._n_features_out = self.n_components
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        return validate_data(self, X, dtype=FLOAT_DTYPES), np.random.default_rng(seed)

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn `components_`, `(n_components, n_features)`, from `X`, `(n_samples, n_features)`. `y` is ignored."""
        if hasattr(self, "max_iter"):
            self.n_iter_ = check_count(self.max_iter, "max_iter")
        self.components_ = self._learn_atoms(*self._prepare_fit(X))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the dense codes of `X`, `(n_samples, n_components)`."""
        check_is_fitted(self)
        return self._encode_signals(validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)).toarray()

    def inverse_transform(self, codes: ArrayLike) -> np.ndarray:
        """Return the signals that `codes` reconstruct, `(n_samples, n_features)`."""
        check_is_fitted(self)
        return codes @ self.components_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class KSVD(Codebook):
    """K-SVD, with codes by `omp`.

    Args:
        n_components: The number of atoms.
        n_nonzero: The maximum number of atoms in a code.
        max_iter: The number of iterations.
        rule: The atom selection rule of `omp`.
        flips: "left-right" or "both" closes a dictionary of square patches under those flips. `n_components` must then
            be a multiple of 2 or 4.
        random_state: The seed, as in scikit-learn.

    Attributes:
        error_: The root-mean-square residual norm after each iteration, `(max_iter,)`.

    Example:
        >>> X = np.random.default_rng(0).random((200, 16))
        >>> KSVD(8, n_nonzero=2, random_state=0).fit_transform(X).shape
        (200, 8)
    """

    def __init__(
        self,
        n_components: int = 100,
        *,
        n_nonzero: int = 5,
        max_iter: int = 40,
        rule: Rule = "correlation",
        flips: Flips = "none",
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.n_nonzero = n_nonzero
        self.max_iter = max_iter
        self.rule = rule
        self.flips = flips
        self.random_state = random_state

    def _learn_atoms(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        atoms, self.error_ = ksvd(
            X,
            self.n_components,
            n_nonzero=self.n_nonzero,
            n_iterations=self.max_iter,
            rule=self.rule,
            flips=self.flips,
            rng=rng,
        )
        return atoms

    def _encode_signals(self, X: np.ndarray) -> Any:
        return omp(X, self.components_, self.n_nonzero, rule=self.rule)


class OnlineDictionary(Codebook):
    """Mairal's online dictionary learning, with codes by `lasso`.

    Args:
        n_components: The number of atoms.
        alpha: The weight of the L1 penalty.
        positive: Whether codes are non-negative.
        batch_size: The number of signals in a batch.
        max_iter: The number of random batches that `fit` uses.
        random_state: The seed, as in scikit-learn.

    Example:
        >>> X = np.random.default_rng(0).random((200, 16))
        >>> OnlineDictionary(8, max_iter=10, random_state=0).fit_transform(X).shape
        (200, 8)
    """

    def __init__(
        self,
        n_components: int = 100,
        *,
        alpha: float = 0.15,
        positive: bool = False,
        batch_size: int = 1024,
        max_iter: int = 200,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.positive = positive
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.random_state = random_state

    def _learn_atoms(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self._learner = OnlineLearner(X, self.n_components, self.alpha, rng, positive=self.positive)
        batch_size = min(check_count(self.batch_size, "batch_size"), len(X))
        for _ in range(self.max_iter):
            self._learner.fit_batch(X[rng.choice(len(X), batch_size, replace=False)])
        return self._learner.atoms

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn from the rows of `X` once, in order. The first call also samples the initial atoms from them."""
        if hasattr(self, "_learner"):
            signals = validate_data(self, X, dtype=self.components_.dtype, reset=False)
        else:
            signals, rng = self._prepare_fit(X)
            self._learner = OnlineLearner(signals, self.n_components, self.alpha, rng, positive=self.positive)
        n_batches = -(-len(signals) // check_count(self.batch_size, "batch_size"))
        for batch in np.array_split(signals, n_batches):
            self._learner.fit_batch(batch)
        self.components_, self.n_iter_ = self._learner.atoms, self._learner.n_batches
        return self

    def _encode_signals(self, X: np.ndarray) -> Any:
        return lasso(X, self.components_, self.alpha, positive=self.positive)


class KMeansCodebook(Codebook):
    """The centres of scikit-learn's k-means, with codes by `vq`.

    Args:
        n_components: The number of atoms.
        max_iter: The maximum number of iterations.
        random_state: The seed, as in scikit-learn.

    Example:
        >>> X = np.random.default_rng(0).random((200, 16))
        >>> KMeansCodebook(8, random_state=0).fit_transform(X).shape
        (200, 8)
    """

    def __init__(self, n_components: int = 100, *, max_iter: int = 20, random_state: Seed = None) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.random_state = random_state

    def _learn_atoms(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        kmeans = KMeans(
            self.n_components, init="random", n_init=1, max_iter=self.max_iter, random_state=rng.integers(2**31)
        )
        with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return kmeans.fit(X).cluster_centers_  # one thread: the result would depend on the thread count

    def _encode_signals(self, X: np.ndarray) -> Any:
        return vq(X, self.components_)


class NMFCodebook(Codebook):
    """The normalised factors of scikit-learn's NMF, with codes by non-negative `lasso`. Signals must be non-negative.

    Args:
        n_components: The number of atoms.
        alpha: The weight of the L1 penalty in `transform`.
        max_iter: The number of iterations.
        random_state: The seed, as in scikit-learn.

    Example:
        >>> X = np.random.default_rng(0).random((200, 16))
        >>> NMFCodebook(8, random_state=0).fit_transform(X).shape
        (200, 8)
    """

    def __init__(
        self, n_components: int = 100, *, alpha: float = 0.15, max_iter: int = 100, random_state: Seed = None
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.max_iter = max_iter
        self.random_state = random_state

    def _learn_atoms(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        nmf = NMF(
            self.n_components,
            init="random",
            solver="mu",
            tol=0,
            max_iter=self.max_iter,
            random_state=rng.integers(2**31),
        )
        with limit_native_threads():
            return normalize(nmf.fit(X).components_)

    def _encode_signals(self, X: np.ndarray) -> Any:
        return lasso(X, self.components_, self.alpha, positive=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


class RandomCodebook(Codebook):
    """Randomly sampled signals, normalised, with codes by `omp`.

    Args:
        n_components: The number of atoms.
        n_nonzero: The maximum number of atoms in a code.
        random_state: The seed, as in scikit-learn.

    Example:
        >>> X = np.random.default_rng(0).random((200, 16))
        >>> RandomCodebook(8, random_state=0).fit_transform(X).shape
        (200, 8)
    """

    def __init__(self, n_components: int = 100, *, n_nonzero: int = 5, random_state: Seed = None) -> None:
        self.n_components = n_components
        self.n_nonzero = n_nonzero
        self.random_state = random_state

    def _learn_atoms(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return sample_atoms(X, np.any(X, axis=1), self.n_components, rng)

    def _encode_signals(self, X: np.ndarray) -> Any:
        return omp(X, self.components_, self.n_nonzero)
