"""One training step of the default head against PyTorch on the same network, on one thread.

usage: training_step.py      (needs torch)

Both sides run the forward pass, the backward pass and the Muon and Adam updates on one batch of random cells.
Computing the cells and the loss is left out of both. PyTorch runs in its faster layout, channels last.
"""

import numpy as np
import torch
from common import measure_median_seconds
from torch.nn import functional

import hscdet
from hscdet.detector.network.head import Head
from hscdet.detector.network.layers import LEAKY_SLOPE, LINEAR_KINDS, TAP_COUNTS
from hscdet.runtime.memory import raise_allocator_threshold
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.training.network import optimizer
from hscdet.training.network.backward import Gradient, backpropagate, transpose_weights
from hscdet.training.network.config import BASE_MODEL, NetworkSettings
from hscdet.training.network.crops import CROP_CELLS, MOSAIC_CROPS

SIZES = optimizer.StepSizes(step=1, muon_rate=1e-5, adam_rate=1e-5, weight_decay=0.1)


class NumbaTrainer:
    def __init__(self, head, cells):
        self.head = head
        self.moments = [optimizer.initialize_moments(layer) for layer in head.layers]
        channel_count = cells.shape[-1]
        self.whitening = optimizer.Whitening(
            np.zeros(channel_count, np.float32), np.eye(channel_count, dtype=np.float32)
        )

    def run_step(self, cells, output_gradients):
        transposed_weights = [transpose_weights(layer) for layer in self.head.layers]
        mosaic_gradients = [
            backpropagate(self.head, transposed_weights, self.head.run_forward(mosaic)[1], gradient)
            for mosaic, gradient in zip(cells, output_gradients, strict=True)
        ]
        layers = []
        for layer, moments, *gradients in zip(self.head.layers, self.moments, *mosaic_gradients, strict=True):
            total = Gradient(*(sum(arrays[1:], arrays[0]) for arrays in zip(*gradients, strict=True)))
            layers.append(optimizer.update_layer(layer, total, moments, self.whitening, SIZES))
        self.head = Head(layers)


class TorchTrainer:
    def __init__(self, head):
        self.kinds, self.weights, self.biases = [layer.kind for layer in head.layers], [], []
        for layer in head.layers:
            side = round(TAP_COUNTS[layer.kind] ** 0.5)
            filters = torch.tensor(layer.weights).reshape(side, side, layer.input_count, -1).permute(3, 2, 0, 1)
            self.weights.append(filters.contiguous(memory_format=torch.channels_last).requires_grad_())
            self.biases.append(torch.tensor(layer.bias, requires_grad=True))
        self.momenta = [torch.zeros_like(weights) for weights in self.weights[:-1]]
        self.adam = torch.optim.Adam([*self.biases, self.weights[-1]], SIZES.adam_rate, fused=True)

    def run_forward(self, cells):
        values, skips = torch.from_numpy(cells).permute(0, 3, 1, 2), []
        for kind, weights, bias in zip(self.kinds, self.weights, self.biases, strict=True):
            if kind == "down":
                skips.append(values)
            result = functional.conv2d(values, weights, bias, 2 if kind == "down" else 1, int(weights.shape[2] == 3))
            result = result if kind in LINEAR_KINDS else functional.leaky_relu_(result, LEAKY_SLOPE)
            if kind == "up":
                result = skips.pop() + functional.interpolate(result, scale_factor=2)
            values = values + result if kind == "residual" else result
        return values.permute(0, 2, 3, 1)

    def run_step(self, cells, output_gradients):
        self.run_forward(cells).backward(torch.from_numpy(output_gradients))
        self.adam.step()
        self.adam.zero_grad()
        for weights, momentum in zip(self.weights, self.momenta, strict=False):
            gradient = weights.grad.add_(momentum.add_(weights.grad).mul_(optimizer.MOMENTUM))
            matrix = gradient.permute(0, 2, 3, 1).reshape(len(weights), -1).numpy()
            step = torch.from_numpy(optimizer.orthogonalize_matrix(matrix, SIZES.muon_rate))
            values = weights.data.permute(0, 2, 3, 1)
            values.mul_(1 - SIZES.muon_rate * SIZES.weight_decay).sub_(step.reshape(values.shape))
            weights.grad = None


def main():
    hscdet.set_threads(1)
    torch.set_num_threads(1)
    raise_allocator_threshold()
    head, rng = hscdet.load(BASE_MODEL).scanner.head, np.random.default_rng(0)
    shape = NetworkSettings().mosaics, CROP_CELLS * MOSAIC_CROPS, CROP_CELLS * MOSAIC_CROPS
    cells = rng.random((*shape, head.layers[0].input_count), np.float32)
    gradients = rng.standard_normal((*shape, head.layers[-1].output_count), np.float32)
    ours, peer = NumbaTrainer(head, cells), TorchTrainer(head)
    np.testing.assert_allclose(head.run_forward(cells[0])[0], peer.run_forward(cells)[0].detach(), rtol=1e-3, atol=0.02)
    with limit_native_threads():
        seconds = measure_median_seconds(
            {"hscdet": lambda: ours.run_step(cells, gradients), "PyTorch": lambda: peer.run_step(cells, gradients)}, 100
        )
    print(", ".join(f"{name} {1000 * value:.1f} ms" for name, value in seconds.items()), end=": ")
    print(f"{seconds['PyTorch'] / seconds['hscdet']:.2f}×")


if __name__ == "__main__":
    main()
