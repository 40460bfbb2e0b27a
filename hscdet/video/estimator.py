"""Slow feature analysis as a scikit-learn transformer."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from hscdet.core.errors import InputError
from hscdet.core.validation import check_range
from hscdet.sparse.batches import check_count
from hscdet.video.sfa import Moments, expand_quadratically

MAX_DIMENSIONS = 8192  # after expansion; a covariance matrix then takes 512 MB
BLOCK_ROWS = 2048  # frames expanded at a time


class SFA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Slow feature analysis: the uncorrelated, zero-mean, unit-variance functions of the input that vary most slowly.

    Set `n_inputs` or `ridge` whenever the expanded dimension approaches the number of frames. Otherwise the fit is
    underdetermined, and the outputs are low-frequency cosines whatever the input.

    Args:
        n_components: The number of outputs. Outputs beyond the rank of the data are 0.
        degree: 1 for linear functions, or 2 for quadratic ones.
        n_inputs: First reduce the input to this many principal components.
        ridge: Noise added to the time differences, as a fraction of their mean variance.

    Attributes:
        components_: `(n_components, n_expanded_dimensions)` projections of the standardised, expanded input.
        delta_: `(n_components,)` mean squared time difference of each output; infinite beyond the rank of the data.

    Example:
        >>> time = np.linspace(0, 2 * np.pi, 1000)
        >>> frames = np.stack([np.sin(time) + np.cos(11 * time) ** 2, np.cos(11 * time)], axis=1)
        >>> SFA(1, degree=2).fit_transform(frames).shape  # proportional to sin(time)
        (1000, 1)
    """

    def __init__(
        self, n_components: int = 2, *, degree: int = 1, n_inputs: int | None = None, ridge: float = 0.0
    ) -> None:
        self.n_components = n_components
        self.degree = degree
        self.n_inputs = n_inputs
        self.ridge = ridge

    def fit(self, X: ArrayLike | Sequence[ArrayLike], y: object = None) -> Self:
        """Fit on `X`: consecutive frames as `(n_frames, n_features)`, or a list of such clips. `y` is ignored.

        Raises:
            InputError: A parameter is out of range, or the expansion exceeds `MAX_DIMENSIONS`.
        """
        self.__dict__.pop("_moments", None)
        return self.partial_fit(X)

    def partial_fit(self, X: ArrayLike | Sequence[ArrayLike], y: object = None, *, new_clip: bool = False) -> Self:
        """Update the fit with more frames, which continue the previous clip unless `new_clip` is set.

        The first call fixes the standardisation and the principal components of `n_inputs`.
        """
        is_first_call = not hasattr(self, "_moments")
        clips = [
            validate_data(self, clip, dtype=np.float64, reset=is_first_call and index == 0)
            for index, clip in enumerate(_to_clip_list(X))
        ]
        if is_first_call:
            self._fit_preprocessing(clips)
        for index, clip in enumerate(clips):
            continues_clip = index == 0 and not (is_first_call or new_clip)
            previous_row = self._last_row if continues_clip else None
            for start in range(0, len(clip), BLOCK_ROWS):
                rows = self._preprocess_frames(clip[start : start + BLOCK_ROWS])
                self._moments.add_rows(rows, previous_row)
                self._last_row: np.ndarray = rows[-1]
                previous_row = self._last_row
        directions, deltas = self._moments.compute_slow_directions(ridge=self.ridge)
        missing_count = max(self.n_components - len(deltas), 0)
        self.components_ = np.pad(directions.T[: self.n_components], ((0, missing_count), (0, 0)))
        self.delta_ = np.pad(deltas[: self.n_components], (0, missing_count), constant_values=np.inf)
        return self

    def transform(self, X: ArrayLike | Sequence[ArrayLike]) -> np.ndarray:
        """Return the slow signals as `(n_frames, n_components)`. Several clips are concatenated."""
        check_is_fitted(self)
        frames = np.concatenate([validate_data(self, clip, dtype=np.float64, reset=False) for clip in _to_clip_list(X)])
        blocks = (self._preprocess_frames(frames[start:][:BLOCK_ROWS]) for start in range(0, len(frames), BLOCK_ROWS))
        return np.concatenate([(block - self._moments.mean) @ self.components_.T for block in blocks])

    def _fit_preprocessing(self, clips: list[np.ndarray]) -> None:
        """Fit the centring, PCA and scaling, so that neither the input's units nor squaring suppress a direction."""
        self._n_features_out = check_count(self.n_components, "n_components")
        check_range(self.ridge, "ridge", 0, 1e6)
        if self.degree not in (1, 2):
            raise InputError(f"degree must be 1 or 2, not {self.degree!r}")
        frames = clips[0] if len(clips) == 1 else np.concatenate(clips)
        n_inputs = frames.shape[1]
        if self.n_inputs is not None:
            n_inputs = min(check_count(self.n_inputs, "n_inputs"), *frames.shape)
        n_dimensions = n_inputs + (self.degree - 1) * n_inputs * (n_inputs + 1) // 2
        if n_dimensions > MAX_DIMENSIONS:
            raise InputError(
                f"{n_inputs} inputs expand to {n_dimensions} dimensions, over the limit of {MAX_DIMENSIONS}; "
                "set n_inputs"
            )

        self._input_mean = frames.mean(axis=0)
        centred = frames - self._input_mean
        self._axes = None
        if self.n_inputs is not None:
            # The SVD keeps directions that the covariance matrix would lose by squaring the condition number.
            self._axes = np.linalg.svd(centred, full_matrices=False)[2][:n_inputs].T
            centred = centred @ self._axes
        deviations = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(frames))
        min_deviation = 1e-12 * (np.abs(self._input_mean) if self._axes is None else np.abs(frames).max())
        constant_scale = 1.0 if self._axes is None else 0.0  # a constant feature may vary in a later call
        self._scale = np.where(deviations > min_deviation, 1 / np.maximum(deviations, 1e-300), constant_scale)
        self._moments = Moments(n_dimensions)

    def _preprocess_frames(self, frames: np.ndarray) -> np.ndarray:
        centred = frames - self._input_mean
        inputs = (centred if self._axes is None else centred @ self._axes) * self._scale
        return expand_quadratically(inputs) if self.degree == 2 else inputs


def _to_clip_list(X: Any) -> Sequence[Any]:
    return X if isinstance(X, list | tuple) and len(X) and np.ndim(X[0]) == 2 else [X]
