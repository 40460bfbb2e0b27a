"""Slow, straightforward reference implementations of the feature kernels."""

import numpy as np


def extract_patches(grey, patch_size):
    """Return the zero-mean patch around each pixel, as rows."""
    padded = np.pad(grey, patch_size // 2, mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (patch_size, patch_size))
    patches = windows.reshape(-1, patch_size**2).astype(float)
    return patches - patches.mean(axis=1, keepdims=True)


def pool_votes(votes, grid):
    """Sum `(height, width, bins)` votes into the cells of `grid`, with bilinear weights."""

    def compute_weights(start, cell_length, n_cells, image_length):
        centres = start + (np.arange(n_cells) + 0.5) * cell_length
        return np.maximum(1 - np.abs(np.arange(image_length) + 0.5 - centres[:, None]) / cell_length, 0)

    y_weights = compute_weights(grid.top, grid.cell_height, grid.rows, votes.shape[0])
    x_weights = compute_weights(grid.left, grid.cell_width, grid.cols, votes.shape[1])
    return np.einsum("ry,cx,yxb->rcb", y_weights, x_weights, votes, optimize=True)


def compute_hsc(codes, grid, power, softening):
    cells = pool_votes(np.concatenate([abs(codes), codes.clip(0), (-codes).clip(0)], axis=2), grid)
    cells /= grid.cell_height * grid.cell_width
    return (cells / (np.linalg.norm(cells, axis=2, keepdims=True) + softening)) ** power


def compute_hog(image, grid):
    padded = np.pad(image.astype(float), ((1, 1), (1, 1), (0, 0)), mode="edge")
    dx, dy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    strongest_channel = (dx**2 + dy**2).argmax(axis=2)[..., None]
    dx, dy = (np.take_along_axis(values, strongest_channel, 2) for values in (dx, dy))
    directions = np.round(np.arctan2(dy, dx) / (np.pi / 9)) % 18
    histograms = pool_votes(np.hypot(dx, dy) * (directions == np.arange(18)), grid.add_margin(1))
    energy = ((histograms[..., :9] + histograms[..., 9:]) ** 2).sum(axis=2)
    cells = np.empty((grid.rows, grid.cols, 31))
    for row, col in np.ndindex(cells.shape[:2]):
        histogram = histograms[row + 1, col + 1]
        block_corners = (row + 1, col + 1), (row, col + 1), (row + 1, col), (row, col)
        norms = np.array([[np.sqrt(energy[y : y + 2, x : x + 2].sum() + 1e-4)] for y, x in block_corners])
        signed = np.minimum(histogram / norms, 0.2)
        unsigned = np.minimum((histogram[:9] + histogram[9:]) / norms, 0.2)
        cells[row, col] = [*signed.sum(axis=0) / 2, *unsigned.sum(axis=0) / 2, *0.2357 * signed.sum(axis=1)]
    return cells
