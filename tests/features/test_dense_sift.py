import cv2
import numpy as np

from hscdet.features.base import convert_to_grey
from hscdet.features.dense_sift import dense_sift


def test_descriptors_correlate_with_opencv_sift(astronaut_image):
    """They are not equal, since OpenCV applies a Gaussian window. Its angles also run in the opposite direction."""
    descriptors, positions = dense_sift(astronaut_image, step=40, size=24)
    keypoints = [cv2.KeyPoint(x, y, 4, 0) for x, y in (positions * 512).tolist()]  # a cell is 1.5 keypoint sizes wide
    _, opencv_descriptors = cv2.SIFT.create(sigma=1.1).compute(convert_to_grey(astronaut_image), keypoints)
    expected = opencv_descriptors.reshape(-1, 16, 8)[..., -np.arange(8)].reshape(-1, 128) / 512
    has_unit_norm = np.linalg.norm(descriptors, axis=1) > 0.999
    assert has_unit_norm.mean() > 0.6
    assert np.median((descriptors * expected).sum(axis=1)[has_unit_norm]) > 0.95


def test_root_sift_is_the_square_root_of_the_l1_normalised_histogram(rng):
    image = rng.integers(0, 256, (30, 40), dtype=np.uint8)
    histograms = dense_sift(image).descriptors
    expected = histograms / histograms.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(dense_sift(image, root=True).descriptors ** 2, expected, atol=1e-6)
