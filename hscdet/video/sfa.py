"""Slow feature analysis (Wiskott and Sejnowski, 2002)."""

import numpy as np

from hscdet.core.pca import PrincipalAxes, compute_principal_axes

RANK_TOLERANCE = 1e-10  # relative to the largest variance; a direction below it is rounding error
MEAN_TOLERANCE = 64 * np.finfo(float).eps  # relative to the norm of the mean, which centring subtracts inexactly


class Moments:
    """Running mean and scatter of signals, and the scatter of their first differences in time."""

    def __init__(self, n_dimensions: int) -> None:
        self.n_samples = 0
        self.n_differences = 0
        self.mean = np.zeros(n_dimensions)
        self.scatter = np.zeros((n_dimensions, n_dimensions))
        self.difference_scatter = np.zeros((n_dimensions, n_dimensions))

    def add_rows(self, signals: np.ndarray, previous_row: np.ndarray | None = None) -> None:
        """Add consecutive rows. `previous_row` is the row before them in the same clip, if there is one."""
        batch_mean = signals.mean(axis=0)
        total_count = self.n_samples + len(signals)
        centred, mean_shift = signals - batch_mean, batch_mean - self.mean
        shift_weight = self.n_samples * len(signals) / total_count
        self.scatter += centred.T @ centred + np.outer(mean_shift, mean_shift) * shift_weight
        self.mean = self.mean + mean_shift * (len(signals) / total_count)
        self.n_samples = total_count

        differences = np.diff(signals if previous_row is None else np.vstack([previous_row, signals]), axis=0)
        self.difference_scatter += differences.T @ differences
        self.n_differences += len(differences)

    def compute_significant_axes(self) -> PrincipalAxes:
        """Return the principal axes whose variance exceeds rounding error."""
        variances, axes = compute_principal_axes(self.scatter / self.n_samples)
        min_variance = max(RANK_TOLERANCE * variances[0], MEAN_TOLERANCE**2 * (self.mean @ self.mean))
        significant = np.flatnonzero(variances > min_variance)
        return PrincipalAxes(variances[significant], axes[:, significant])

    def compute_slow_directions(self, *, ridge: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the projections that give uncorrelated unit-variance signals, slowest first, and their delta values.

        The projections are columns. A delta value is a signal's mean squared first difference.

        `ridge` adds isotropic noise to the differences, as a fraction of their mean variance. Without it, a
        low-variance direction that is smooth by chance ranks as high as a dominant one.
        """
        variances, axes = self.compute_significant_axes()
        whitening = axes / np.sqrt(variances)
        difference_covariance = self.difference_scatter / max(self.n_differences, 1)
        noise_variance = ridge * np.trace(difference_covariance) / max(len(variances), 1)
        whitened_covariance = whitening.T @ difference_covariance @ whitening + np.diag(noise_variance / variances)
        deltas, rotation = np.linalg.eigh(whitened_covariance)
        directions = whitening @ rotation
        dominant_entries = directions[np.abs(directions).argmax(axis=0), np.arange(len(deltas))]
        return directions * np.sign(dominant_entries), deltas.clip(0)  # an eigenvector's sign is arbitrary


def expand_quadratically(signals: np.ndarray) -> np.ndarray:
    """Append to each row the products of all pairs of its values, squares included."""
    first_indices, second_indices = np.triu_indices(signals.shape[1])
    return np.hstack([signals, signals[:, first_indices] * signals[:, second_indices]])
