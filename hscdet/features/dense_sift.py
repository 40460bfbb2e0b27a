"""SIFT descriptors on a regular grid, all from one set of smoothed orientation maps."""

from typing import NamedTuple

import cv2
import numpy as np

from hscdet.features.base import convert_to_grey
from hscdet.features.voting import VECTOR
from hscdet.runtime.kernel import kernel
from hscdet.runtime.simd import LANES, Tile, fma, full, lane_sum, load, minimum, sqrt, store

N_ORIENTATIONS, CELLS_PER_SIDE = 8, 4
DESCRIPTOR_LENGTH = CELLS_PER_SIDE**2 * N_ORIENTATIONS
MAX_NORMALIZED_VALUE = 0.2
MIN_CONTRAST = 4.0  # grey levels per pixel; a descriptor with a smaller norm is scaled to less than unit norm
ORIENTATION_TILE = Tile(N_ORIENTATIONS)


class LocalDescriptors(NamedTuple):
    """The local descriptors of one image."""

    descriptors: np.ndarray  # (n, length) float32
    positions: np.ndarray  # (n, 2): x and y as fractions of the image's size

    def sample_descriptors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return up to `count` descriptors, sampled without replacement."""
        return self.descriptors[rng.permutation(len(self.descriptors))[:count]]


def build_grid_positions(ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    """Return every `x, y` pair in row-major order, `(len(ys) * len(xs), 2)`."""
    return np.stack(np.meshgrid(xs, ys), axis=2).reshape(-1, 2)


def dense_sift(image: np.ndarray, step: int = 6, size: int = 16, *, root: bool = False) -> LocalDescriptors:
    """Compute a descriptor of 4×4 cells × 8 orientations for each patch of a regular grid.

    As in ScSPM and VLFeat, there is no Gaussian window, and a low-contrast patch gets a descriptor of norm under 1.

    Args:
        image: A uint8 RGB or grey array, `(height, width[, 3])`.
        step: The distance between patches, in pixels.
        size: The side of a patch, in pixels.
        root: Whether to return RootSIFT, the square root of the L1-normalised histogram (Arandjelović and
            Zisserman, 2012).

    Returns:
        `descriptors`, float32 `(n, 128)`; and `positions`, `(n, 2)`: each patch centre's `x, y` as fractions of the
        image's size.

    Example:
        >>> dense_sift(np.zeros((32, 32), np.uint8), step=16).positions[:2]
        array([[0.25, 0.25],
               [0.75, 0.25]])
    """
    cell_size = size // CELLS_PER_SIDE
    orientation_maps = _compute_orientation_maps(convert_to_grey(image), cell_size)
    height, width = orientation_maps.shape[:2]
    max_offsets = max(height - size, 0), max(width - size, 0)
    tops, lefts = (np.arange(max_offset % step // 2, max_offset + 1, step) for max_offset in max_offsets)
    cell_centres = np.arange(CELLS_PER_SIDE) * cell_size + cell_size // 2
    cell_ys = np.minimum(tops[:, None] + cell_centres, height - 1)
    cell_xs = np.minimum(lefts[:, None] + cell_centres, width - 1)
    descriptors = np.empty((len(tops) * len(lefts), DESCRIPTOR_LENGTH), np.float32)
    _gather_descriptors(orientation_maps, cell_ys, cell_xs, root, descriptors)
    return LocalDescriptors(descriptors, (build_grid_positions(tops, lefts) + size / 2) / (width, height))


def _compute_orientation_maps(grey: np.ndarray, cell_size: int) -> np.ndarray:
    """Return the histogram of the cell that is centred on each pixel, `(height, width, 8)`."""
    pixels = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), cell_size / 6, borderType=cv2.BORDER_REPLICATE)
    dx = cv2.Sobel(pixels, -1, 1, 0, ksize=1, scale=0.5, borderType=cv2.BORDER_REPLICATE)
    dy = cv2.Sobel(pixels, -1, 0, 1, ksize=1, scale=0.5, borderType=cv2.BORDER_REPLICATE)
    votes = np.zeros((*grey.shape, N_ORIENTATIONS), np.float32)
    _bin_orientations(*cv2.cartToPolar(dx, dy), votes)
    triangle = (1 - np.abs(np.arange(1 - cell_size, cell_size, dtype=np.float32)) / cell_size) / cell_size
    return cv2.sepFilter2D(votes, -1, triangle, triangle, borderType=cv2.BORDER_CONSTANT).reshape(votes.shape)


@kernel
def _bin_orientations(magnitudes: np.ndarray, angles: np.ndarray, out: np.ndarray) -> None:
    """Divide each gradient's magnitude between its two nearest orientations."""
    for y in range(len(out)):
        for x in range(out.shape[1]):
            fractional_bin = angles[y, x] * np.float32(N_ORIENTATIONS / 2 / np.pi)
            lower_bin = np.uint32(fractional_bin)
            upper_vote = magnitudes[y, x] * (fractional_bin - np.float32(lower_bin))
            out[y, x, lower_bin % N_ORIENTATIONS] = magnitudes[y, x] - upper_vote
            out[y, x, (lower_bin + 1) % N_ORIENTATIONS] = upper_vote


@kernel
def _gather_descriptors(
    orientation_maps: np.ndarray, cell_ys: np.ndarray, cell_xs: np.ndarray, root: bool, out: np.ndarray
) -> None:
    """Concatenate each patch's cell histograms, then clip and normalise them."""
    for index in range(len(out)):
        row, col = divmod(index, len(cell_xs))
        descriptor, energy = out[index], full(ORIENTATION_TILE, 0)
        for cell in range(CELLS_PER_SIDE * CELLS_PER_SIDE):
            y, x = cell_ys[row, cell // CELLS_PER_SIDE], cell_xs[col, cell % CELLS_PER_SIDE]
            histogram = load(ORIENTATION_TILE, orientation_maps, (y, x, 0), ())
            store(descriptor, (cell * N_ORIENTATIONS,), (), histogram)
            energy = fma(histogram, histogram, energy)
        norm, clipped_energy = np.sqrt(lane_sum(energy)), full(VECTOR, 1e-30)
        for i in range(0, DESCRIPTOR_LENGTH, LANES):
            clipped = minimum(load(VECTOR, descriptor, (i,), ()), MAX_NORMALIZED_VALUE * norm)
            clipped = sqrt(clipped) if root else clipped
            store(descriptor, (i,), (), clipped)
            clipped_energy = fma(clipped, clipped, clipped_energy)
        scale = min(norm / MIN_CONTRAST, 1) / np.sqrt(lane_sum(clipped_energy))
        for i in range(0, DESCRIPTOR_LENGTH, LANES):
            store(descriptor, (i,), (), load(VECTOR, descriptor, (i,), ()) * scale)
