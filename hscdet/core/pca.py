"""Principal component analysis."""

from typing import NamedTuple

import numpy as np


class PrincipalAxes(NamedTuple):
    """The leading eigenpairs of a symmetric matrix, in descending order of eigenvalue."""

    variances: np.ndarray  # (n_axes,); rounding can make the smallest slightly negative
    axes: np.ndarray  # (n_dimensions, n_axes), orthonormal columns

    def compute_whitening(self, *, exponent: float, epsilon: float) -> np.ndarray:
        """Return `axes / (variances + epsilon) ** exponent`. An `exponent` of 0.5 whitens fully, and 0.25 halfway."""
        return self.axes / (self.variances.clip(0) + epsilon) ** exponent


def compute_principal_axes(covariance: np.ndarray, n_axes: int | None = None) -> PrincipalAxes:
    """Decompose a covariance, scatter or Gram matrix, and keep at most `n_axes` axes. The dtype is preserved."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return PrincipalAxes(eigenvalues[::-1][:n_axes], eigenvectors[:, ::-1][:, :n_axes])
