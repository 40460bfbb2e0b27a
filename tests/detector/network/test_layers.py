from dataclasses import replace

import numpy as np
import pytest

import hscdet
from hscdet.detector.network import layers
from hscdet.detector.network.cells import COLOUR_GAIN, COLOUR_OFFSET, compute_cells
from hscdet.detector.network.head import Head
from hscdet.detector.network.matmul import TILE_ROWS, multiply_matrices
from hscdet.detector.network.winograd import transform_filters
from hscdet.features import HOG
from hscdet.training.network.initialization import build_random_head
from tests.naive_network import activate, correlate_3x3, list_parameters, run_head


@pytest.mark.parametrize("row_count", [TILE_ROWS, TILE_ROWS + 1, 41])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("accumulate", [False, True])
def test_matrix_product_matches_numpy(rng, row_count, transposed, accumulate):
    left, right, out = (rng.standard_normal(shape, np.float32) for shape in ((row_count, 7), (7, 48), (row_count, 48)))
    expected = left @ right + accumulate * out
    multiply_matrices(left.T.copy() if transposed else left, right, out, transposed, accumulate)
    np.testing.assert_allclose(out, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (5, 11), (50, 53)])
def test_winograd_convolution_matches_direct_correlation(rng, shape):
    values, skip = rng.standard_normal((*shape, 16), np.float32), rng.standard_normal((*shape, 32), np.float32)
    weights, bias = rng.standard_normal((9, 16, 32), np.float32) / 12, rng.standard_normal(32, np.float32)
    filters, expected = transform_filters(weights), correlate_3x3(values, weights)
    np.testing.assert_allclose(
        layers.convolve_map(values, filters, (0 * bias, 1.0), layers.NO_SKIP), expected, atol=1e-4
    )
    np.testing.assert_allclose(
        layers.convolve_map(values, filters, (bias, layers.LEAKY_SLOPE), skip),
        activate(expected + bias) + skip,
        atol=1e-4,
    )


def test_forward_pass_matches_the_reference_at_any_thread_count(rng):
    head = build_random_head(21, (16, 32, 48), (1, 1, 2, 1, 1), 3, rng)
    cells = rng.standard_normal((76, 68, 21), np.float32)
    outputs = []
    for thread_count in (1, 3):
        hscdet.set_threads(thread_count)
        outputs.append(head.run_forward(cells)[0])
    np.testing.assert_array_equal(*outputs)
    np.testing.assert_allclose(outputs[0], run_head(list_parameters(head), cells), atol=1e-4)


def test_selected_logits_equal_those_of_the_whole_head(rng):
    head = build_random_head(5, (16, 16, 16), (0,) * 5, 20, rng)
    cells = rng.standard_normal((16, 16, 5), np.float32)
    selected = head.select_logits([17, 2]).run_forward(cells)[0]
    np.testing.assert_array_equal(selected[..., :6], head.run_forward(cells)[0][..., [0, 1, 2, 3, 21, 6]])


def test_layers_that_do_not_chain_are_refused(rng):
    valid = build_random_head(5, (16, 32, 48), (1,) * 5, 1, rng).layers
    invalid_stacks = [valid[:index] + valid[index + 1 :] for index, layer in enumerate(valid) if not layer.is_spatial]
    for index, layer in enumerate(valid):
        for damaged in (
            replace(layer, bias=layer.bias[1:]),
            replace(layer, weights=layer.weights[:, 1:], bias=layer.bias[1:]),
        ):
            invalid_stacks.append([*valid[:index], damaged, *valid[index + 1 :]])
    for stack in invalid_stacks:
        with pytest.raises(hscdet.InputError):
            Head(stack)


def test_cells_hold_the_feature_the_mean_colour_and_the_scale(rng):
    pixels, feature = rng.integers(0, 256, (48, 30, 3), np.uint8), HOG(cell_size=6)
    cells = compute_cells(feature, pixels, 0.5, range(2, 7))
    np.testing.assert_allclose(cells[..., :31], feature(pixels)[2:7], atol=1e-6)
    mean_colours = pixels.reshape(8, 6, 5, 6, 3).mean(axis=(1, 3))[2:7]
    np.testing.assert_allclose(cells[..., 31:34], mean_colours * COLOUR_GAIN + COLOUR_OFFSET, atol=1e-5)
    assert (cells[..., 34] == 0.5).all()
