import numpy as np

from hscdet.core.pca import compute_principal_axes


def make_covariance():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4))).Q
    return rotation @ np.diag([4.0, 16.0, 1.0, 9.0]) @ rotation.T, rotation


def test_leading_axes_are_recovered_in_descending_order():
    covariance, rotation = make_covariance()
    variances, axes = compute_principal_axes(covariance, 3)
    np.testing.assert_allclose(variances, [16, 9, 4])
    np.testing.assert_allclose(np.abs(axes.T @ rotation), np.eye(4)[[1, 3, 0]], atol=1e-12)


def test_half_whitening_leaves_the_square_roots_of_the_variances():
    covariance, _ = make_covariance()
    matrix = compute_principal_axes(covariance).compute_whitening(exponent=0.25, epsilon=0)
    np.testing.assert_allclose(matrix.T @ covariance @ matrix, np.diag([4, 3, 2, 1]), atol=1e-12)
