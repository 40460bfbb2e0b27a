"""Feature inversion: predicting an image's pixels from its cells.

A ridge regression from 2×2 cells to the pixels under them is fitted on scikit-image's sample images, as in the
simplest method of Vondrick et al. (ICCV 2013). Cells are invariant to brightness, so only local contrast is recovered.
"""

import cv2
import numpy as np
import skimage.data
from numpy.lib.stride_tricks import sliding_window_view

from hscdet.core.images import convert_to_rgb
from hscdet.features.base import Feature, convert_to_grey
from hscdet.features.pyramid import halve_image

TRAINING_IMAGES = "camera", "cat", "coffee", "coins", "rocket"
RIDGE = 0.3  # relative to the mean variance of an input
CONTRAST_EPSILON = 10.0  # grey levels, added to a patch's standard deviation


def resize_to_cells(image: np.ndarray, cell_size: int, max_cells: int = 64) -> np.ndarray:
    """Resize `image` so that each side is a whole number of cells, from 2 to `max_cells`."""
    scale = min(max_cells * cell_size / max(image.shape[:2]), 1)
    width, height = (max(round(length * scale / cell_size), 2) * cell_size for length in image.shape[1::-1])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def reconstruct_image(feature: Feature, image: np.ndarray) -> np.ndarray:
    """Return a grey image, from 0 to 1, predicted from the cells of `image`, whose sides are whole cells."""
    step, side = feature.cell_size, 2 * feature.cell_size
    mean, weights = _fit_inverse(feature)
    cells = feature(image)
    patches = ((_extract_blocks(cells) - mean) @ weights).reshape(cells.shape[0] - 1, cells.shape[1] - 1, side, side)
    taper = np.hanning(side + 2)[1:-1]
    window, result = np.outer(taper, taper), np.zeros(image.shape[:2])
    for row, col in np.ndindex(patches.shape[:2]):
        result[row * step : row * step + side, col * step : col * step + side] += window * patches[row, col]
    return (0.5 + result / max(6 * result.std(), 1e-9)).clip(0, 1)


def _extract_blocks(cells: np.ndarray) -> np.ndarray:
    """Return every block of 2×2 cells as a row."""
    return sliding_window_view(cells, (2, 2), (0, 1)).reshape(-1, 4 * cells.shape[2])


def _fit_inverse(feature: Feature) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean block, and the weights that map a centred block to its contrast-normalised pixels."""
    step, side = feature.cell_size, 2 * feature.cell_size
    originals = [convert_to_rgb(getattr(skimage.data, name)()) for name in TRAINING_IMAGES]
    images = [
        resize_to_cells(variant, step)
        for original in originals
        for variant in (original, original.transpose(1, 0, 2), halve_image(original))
    ]
    blocks = np.concatenate([_extract_blocks(feature(image)) for image in images])
    patch_grids = [sliding_window_view(convert_to_grey(image), (side, side))[::step, ::step] for image in images]
    patches = np.concatenate([grid.reshape(-1, side**2) for grid in patch_grids])
    patches = (patches - patches.mean(axis=1, keepdims=True)) / (patches.std(axis=1, keepdims=True) + CONTRAST_EPSILON)
    mean = blocks.mean(axis=0)
    blocks -= mean
    scatter = blocks.T @ blocks
    regularized_scatter = scatter + RIDGE * scatter.diagonal().mean() * np.eye(len(scatter))
    return mean, np.linalg.solve(regularized_scatter, blocks.T @ patches.astype(np.float32))
