"""Descriptors of whole frames, or of the regions of a grid over them, behind one interface."""

from collections.abc import Callable
from functools import cache, partial
from typing import Literal, Protocol

import cv2
import numpy as np

from hscdet.core.errors import InputError
from hscdet.features.base import Feature, allocate_cells, convert_to_grey
from hscdet.features.colour import Colour
from hscdet.features.dense_sift import DESCRIPTOR_LENGTH, LocalDescriptors, dense_sift
from hscdet.features.dictionary import load_dictionary
from hscdet.features.grid import Grid
from hscdet.features.hog import HOG
from hscdet.features.hsc import HSC
from hscdet.sparse.batches import MAX_ATOMS, Coder
from hscdet.sparse.feature_sign import FeatureSign
from hscdet.sparse.locality import LocalityCoder
from hscdet.sparse.pooling import Pooling, assign_regions, pool_regions

RegionDescriptorName = Literal["hsc", "sc", "bow", "hog", "phog", "hof", "mv", "colour"]
Shape = tuple[int, int]

SIFT_ALPHA = 0.15  # the weight of the L1 penalty, as in ScSPM
OPENCV_SIFT_NORM = 512
PHOG_BINS, PHOG_LEVELS = 80, (1, 2, 4)
HOF_BINS = 32
FARNEBACK_PARAMETERS = 0.5, 3, 15, 3, 5, 1.2, 0  # pyr_scale, levels, winsize, iterations, poly_n, poly_sigma, flags
DEFAULT_DICTIONARIES = {"hsc": "patches-5x5", "sc": "sift-1024", "bow": "sift-1024"}


class Descriptor(Protocol):
    def __call__(self, frame: np.ndarray, previous: np.ndarray, shape: Shape) -> np.ndarray:
        """Describe a `(rows, cols)` grid over an RGB frame as float32 `(rows * cols, length)`.

        Only optical flow uses the `previous` frame.
        """


def descriptor(name: RegionDescriptorName, atoms: np.ndarray | None = None) -> Descriptor:
    """Build a descriptor. `atoms` replaces the shipped patches of "hsc", or the SIFT words of "sc" and "bow"."""
    match name:
        case "sc" | "bow":
            atoms = load_default_atoms(name) if atoms is None else atoms
            if atoms is None or atoms.shape[1] != DESCRIPTOR_LENGTH or not 0 < len(atoms) <= MAX_ATOMS:
                raise InputError(f"the descriptor {name!r} needs a codebook of 1 to {MAX_ATOMS} SIFT descriptors")
            if name == "sc":
                return partial(_pool_local_codes, dense_sift, FeatureSign(atoms, SIFT_ALPHA, positive=True), "max")
            return partial(_pool_local_codes, _compute_keypoint_sift, LocalityCoder(atoms, 1), "mean")
        case "hsc":
            return partial(_compute_region_cells, HSC() if atoms is None else HSC(atoms), 2)
        case "hog":
            return partial(_compute_region_cells, HOG(), 4)
        case "colour":
            return partial(_compute_region_cells, Colour(), 2)
        case "phog":
            return _compute_phog
        case "hof":
            return _compute_hof
        case "mv":
            return _compute_mean_and_variance


@cache
def load_default_atoms(name: RegionDescriptorName) -> np.ndarray | None:
    """Return the shipped dictionary of the descriptor `name`, or `None` if it uses none."""
    return load_dictionary(DEFAULT_DICTIONARIES[name]) if name in DEFAULT_DICTIONARIES else None


def pool_stretched_cells(feature: Feature, codes: object, image_shape: tuple[int, ...], shape: Shape) -> np.ndarray:
    """Pool `codes` into `(*shape, channels)` cells, which are stretched to cover the image exactly."""
    grid = Grid(0.0, 0.0, image_shape[0] / shape[0], image_shape[1] / shape[1], *shape)
    cells = allocate_cells(grid, feature.channels)
    feature.pool(codes, grid, cells)
    return cells


def _group_by_region(cells: np.ndarray, shape: Shape) -> np.ndarray:
    """Concatenate the cells inside each region of a coarser grid of `shape`."""
    rows, cols = shape
    blocks = cells.reshape(rows, len(cells) // rows, cols, -1, cells.shape[2]).swapaxes(1, 2)
    return blocks.reshape(rows * cols, -1).astype(np.float32)


def _compute_region_cells(
    feature: Feature, cells_per_side: int, frame: np.ndarray, previous: np.ndarray, shape: Shape
) -> np.ndarray:
    cell_shape = cells_per_side * shape[0], cells_per_side * shape[1]
    return _group_by_region(pool_stretched_cells(feature, feature.encode(frame), frame.shape, cell_shape), shape)


def _pool_local_codes(
    compute_descriptors: Callable[[np.ndarray], LocalDescriptors],
    coder: Coder,
    pooling: Pooling,
    frame: np.ndarray,
    previous: np.ndarray,
    shape: Shape,
) -> np.ndarray:
    descriptors, positions = compute_descriptors(frame)
    region_indices = assign_regions(positions, shape)
    return pool_regions(coder.encode_signals(descriptors), coder.n_atoms, region_indices, shape[0] * shape[1], pooling)


def _compute_keypoint_sift(frame: np.ndarray) -> LocalDescriptors:
    keypoints, descriptors = cv2.SIFT.create().detectAndCompute(convert_to_grey(frame), None)
    if not keypoints:
        return LocalDescriptors(np.empty((0, DESCRIPTOR_LENGTH), np.float32), np.empty((0, 2)))
    positions = np.array([keypoint.pt for keypoint in keypoints]) / frame.shape[1::-1]
    return LocalDescriptors(descriptors / np.float32(OPENCV_SIFT_NORM), positions)


def _compute_histograms(values: np.ndarray, weights: np.ndarray, n_bins: int, shape: Shape) -> np.ndarray:
    """Return the weighted histogram of `values`, which are from 0 to 1, in each cell: `(*shape, n_bins)`."""
    rows, cols = (np.arange(length) * count // length for length, count in zip(values.shape, shape, strict=True))
    cell_indices = rows[:, None] * shape[1] + cols
    bins = np.minimum((values * n_bins).astype(np.int64), n_bins - 1)
    histograms = np.bincount((cell_indices * n_bins + bins).ravel(), weights.ravel(), shape[0] * shape[1] * n_bins)
    return histograms.reshape(*shape, n_bins)


def _compute_phog(frame: np.ndarray, previous: np.ndarray, shape: Shape) -> np.ndarray:
    """Histograms of gradient directions over 360°, in a spatial pyramid (Bosch, Zisserman and Muñoz, 2007)."""
    dx, dy = (cv2.Sobel(convert_to_grey(frame), cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    magnitudes, angles = cv2.cartToPolar(dx, dy)
    (rows, cols), max_level = shape, max(PHOG_LEVELS)
    base_cells = _compute_histograms(angles / (2 * np.pi), magnitudes, PHOG_BINS, (max_level * rows, max_level * cols))
    level_cells = (
        base_cells.reshape(level * rows, max_level // level, level * cols, -1, PHOG_BINS).sum(axis=(1, 3))
        for level in PHOG_LEVELS
    )
    histograms = np.concatenate([_group_by_region(cells, shape) for cells in level_cells], axis=1)
    return histograms / (histograms.sum(axis=1, keepdims=True) + 1)


def _compute_hof(frame: np.ndarray, previous: np.ndarray, shape: Shape) -> np.ndarray:
    """Histograms of optical flow by its angle to the horizontal, weighted by speed. Left and right share a bin."""
    flow = cv2.calcOpticalFlowFarneback(
        convert_to_grey(previous), convert_to_grey(frame), np.empty(0), *FARNEBACK_PARAMETERS
    )
    dx, dy = cv2.split(flow)
    histograms = _compute_histograms(np.arctan2(dy, np.abs(dx)) / np.pi + 0.5, np.hypot(dx, dy), HOF_BINS, shape)
    return _group_by_region(histograms * shape[0] * shape[1] / dx.size, shape)


def _compute_mean_and_variance(frame: np.ndarray, previous: np.ndarray, shape: Shape) -> np.ndarray:
    pixels = convert_to_grey(frame).astype(np.float32) / 255
    mean = cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_AREA)
    mean_square = cv2.resize(pixels**2, shape[::-1], interpolation=cv2.INTER_AREA)
    return _group_by_region(np.dstack([mean, mean_square - mean**2]), shape)
