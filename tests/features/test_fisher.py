import numpy as np
import pytest

from hscdet.features import HOG, fisher
from hscdet.features.pyramid import Pyramid


def compute_reference_vector(descriptors, box):
    (x1, y1, x2, y2), xs, ys = box, descriptors.xs, descriptors.ys
    is_inside = (x1 <= xs) & (xs < x2) & (y1 <= ys) & (ys < y2)
    quadrants = 2 * (ys >= (y1 + y2) / 2) + (xs >= (x1 + x2) / 2)
    moments = np.hstack([descriptors.residuals, fisher.VARIANCE_WEIGHT * (descriptors.residuals**2 - 1)])
    regions = [(is_inside & (quadrants == index), 1) for index in range(4)] + [(is_inside, fisher.WHOLE_BOX_WEIGHT)]
    word_masks = [descriptors.word_indices == word for word in range(descriptors.n_words)]
    region_vectors = []
    for region_mask, weight in regions:
        sums = np.concatenate([moments[region_mask & word_mask].sum(axis=0) for word_mask in word_masks])
        signed_roots = np.sign(sums) * np.sqrt(np.abs(sums))
        region_vectors.append(weight * signed_roots / np.linalg.norm(signed_roots))
    vector = np.concatenate(region_vectors)
    return vector / np.sqrt(np.mean(vector**2))


@pytest.fixture
def quantize_image(rng):
    vocabulary = fisher.Vocabulary(rng.normal(size=(2, 2, 32, 5)), rng.normal(size=(7, 5)), rng.uniform(1, 2, (7, 5)))
    return lambda image: vocabulary.quantize_image(Pyramid(image, HOG(), np.eye(32)[31]))


def test_fisher_vectors_match_the_reference(quantize_image, astronaut_image, rng):
    descriptors = quantize_image(astronaut_image[:150, :200])
    corners = rng.uniform(0, 100, (20, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 120, (20, 2))])
    expected = [compute_reference_vector(descriptors, box) for box in boxes]
    np.testing.assert_allclose(np.concatenate(list(descriptors.iterate_vectors(boxes))), expected, atol=0.02)


def test_box_without_descriptors_gives_a_zero_vector(quantize_image, astronaut_image):
    [vectors] = quantize_image(astronaut_image[:3, :3]).iterate_vectors(np.array([[50, 50, 51, 51]]))
    assert vectors.tolist() == [[0] * (5 * 7 * 2 * 5)]


def test_descriptor_count_of_a_large_image_is_bounded(quantize_image, astronaut_image):
    assert 7 * fisher.MAX_CELLS < len(quantize_image(np.tile(astronaut_image, (6, 6, 1))).xs) < 9 * fisher.MAX_CELLS
