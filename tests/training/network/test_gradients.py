import numpy as np
import pytest
from scipy.special import expit

from hscdet.core.boxes import compute_areas, compute_intersections
from hscdet.detector.network.layers import Layer
from hscdet.training.network import optimizer
from hscdet.training.network.backward import Gradient, backpropagate, transpose_weights
from hscdet.training.network.initialization import build_random_head
from hscdet.training.network.loss import MIN_QUALITY, compute_loss
from hscdet.training.network.targets import BACKGROUND, IGNORED
from tests.naive_network import list_parameters, run_head

STEP = 1e-7


@pytest.mark.parametrize("shape", [(16, 16, 2), (28, 36, 19)])
def test_gradient_of_every_layer_matches_finite_differences(rng, shape):
    head = build_random_head(shape[2], (16, 32, 48), (1, 1, 1, 1, 1), 3, rng)
    cells, loss_weights = rng.standard_normal(shape, np.float32), rng.standard_normal((*shape[:2], 16), np.float32)
    transposed_weights = [transpose_weights(layer) for layer in head.layers]
    gradients = backpropagate(head, transposed_weights, head.run_forward(cells)[1], loss_weights)
    parameters = list_parameters(head)
    loss = (run_head(parameters, cells) * loss_weights).sum()
    for (_, *arrays), layer_gradient in zip(parameters, gradients, strict=True):
        for values, gradient in zip(arrays, layer_gradient, strict=True):
            direction = rng.standard_normal(values.shape)
            values += STEP * direction
            expected = ((run_head(parameters, cells) * loss_weights).sum() - loss) / STEP
            values -= STEP * direction
            assert (gradient * direction).sum() == pytest.approx(expected, abs=2e-3 * float(np.linalg.norm(gradient)))


def compute_reference_loss(outputs, targets, quality=None):
    """Return the loss of three classes, and each cell's IoU. `quality` replaces the IoU as the target score."""
    predicted, true = (distances * (-1, -1, 1, 1) for distances in (np.exp(outputs[..., :4]), targets[..., :4]))
    intersection = compute_intersections(predicted, true)
    union = compute_areas(predicted) + compute_areas(true) - intersection
    hull = (np.maximum(predicted, true)[..., 2:] - np.minimum(predicted, true)[..., :2]).prod(axis=-1)
    iou, classes = intersection / union, targets[..., 4:]
    target_scores = (classes == np.arange(3)) * np.maximum(iou if quality is None else quality, MIN_QUALITY)[..., None]
    scores = expit(outputs[..., 4:7])
    cross_entropy = -target_scores * np.log(scores) - (1 - target_scores) * np.log(1 - scores)
    focal_loss = (cross_entropy * (scores - target_scores) ** 2 * (classes != IGNORED)).sum()
    return focal_loss + ((2 - iou - union / hull) * (classes[..., 0] >= 0)).sum(), iou


def test_loss_and_its_gradient_match_the_reference(rng):
    outputs = rng.standard_normal((4, 5, 16), np.float32)
    targets = rng.uniform(0.5, 3, (4, 5, 5)).astype(np.float32)
    targets[0, :, 0] = -0.3  # a cell just outside a narrow box
    targets[..., 4] = rng.choice([IGNORED, BACKGROUND, 0, 1, 2], (4, 5))
    gradient, background_logits = np.zeros_like(outputs), np.empty((4, 5), np.float32)
    loss = compute_loss(outputs, targets, 3, gradient, background_logits)

    expected_loss, quality = compute_reference_loss(outputs.astype(float), targets.astype(float))
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    for index in np.ndindex(outputs.shape):
        shifted = outputs.astype(float)
        shifted[index] += STEP
        expected = (compute_reference_loss(shifted, targets.astype(float), quality)[0] - expected_loss) / STEP
        assert gradient[index] == pytest.approx(expected, abs=1e-4)
    expected_logits = np.where(targets[..., 4] == BACKGROUND, outputs[..., 4:7].max(axis=2), -np.inf)
    np.testing.assert_array_equal(background_logits, expected_logits)


@pytest.mark.parametrize("shape", [(90, 16), (16, 40)])
def test_orthogonalization_applies_the_newton_schulz_polynomial_to_the_singular_values(rng, shape):
    matrix = rng.standard_normal(shape, np.float32)
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(optimizer.NEWTON_SCHULZ_ITERATIONS):
        values = values * np.polyval(optimizer.NEWTON_SCHULZ_COEFFICIENTS[::-1], values**2)
    np.testing.assert_allclose(optimizer.orthogonalize_matrix(matrix, 2.0), 2 * (left * values) @ right, atol=1e-3)


def test_stem_is_updated_as_if_its_inputs_were_whitened(rng):
    cells = rng.standard_normal((200, 12), np.float32) @ rng.standard_normal((12, 12), np.float32) + 3
    whitening = optimizer.fit_whitening(cells, [5, 3])
    whitened_cells = (cells - whitening.mean) @ whitening.matrix
    whitened_stem = Layer("stem", rng.standard_normal((12, 16), np.float32), np.zeros(16, np.float32))
    output_gradient, sizes = rng.standard_normal((200, 16), np.float32), optimizer.StepSizes(1, 0.1, 0.05, 0.5)
    identity = optimizer.Whitening(np.zeros(12, np.float32), np.eye(12, dtype=np.float32))

    def apply_updated_stem(stem, inputs, stem_whitening):
        gradient = Gradient(inputs.T @ output_gradient, output_gradient.sum(axis=0))
        updated = optimizer.update_layer(stem, gradient, optimizer.initialize_moments(stem), stem_whitening, sizes)
        return inputs @ updated.weights + updated.bias

    actual = apply_updated_stem(optimizer.fold_whitening(whitened_stem, whitening), cells, whitening)
    np.testing.assert_allclose(actual, apply_updated_stem(whitened_stem, whitened_cells, identity), atol=2e-3)
