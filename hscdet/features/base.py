"""The interface through which training and detection use a feature."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from hscdet.core.images import convert_to_rgb
from hscdet.core.validation import check_range
from hscdet.features.grid import Grid
from hscdet.runtime.parallel import map_all
from hscdet.storage.schema import Record

CONTEXT_CELLS = 2  # around a grid; their pixels affect its cells, through bilinear voting and HOG's blocks
MAX_CODE_RADIUS = 7  # pixels; a pixel's code depends on none that is farther away
PIXELS_PER_BAND, MIN_BAND_ROWS = 300_000, 24  # a whole image is split into horizontal bands, one task each


class Mirror(NamedTuple):
    """A left-right flip as a signed permutation: channel `i` of the flipped cell is `signs[i] * cell[order[i]]`."""

    order: np.ndarray
    signs: np.ndarray

    @classmethod
    def from_permutation(cls, order: ArrayLike) -> Mirror:
        """Build a mirror whose signs are all positive."""
        order = np.asarray(order, np.int64)
        return cls(order, np.ones(len(order), np.float32))

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        """Flip `(..., rows, cols, channels)`. Channels beyond `len(order)` are not permuted."""
        flipped = cells[..., ::-1, :].copy()
        flipped[..., : len(self.order)] = flipped[..., self.order] * self.signs
        return flipped


class Feature(ABC):
    """Converts an image to a grid of cells in two steps, so that root and part filters can share the first.

    A subclass sets `channels`, and implements `encode` and `pool`. One whose constructor takes more than `cell_size`
    also overrides `get_settings`. Its methods are called from several threads at once.

    Args:
        cell_size: The side of a cell in pixels, from 2 to 64.

    Attributes:
        channels: The number of values in a cell.
        mirror: What a left-right flip of the image does to a cell; `None` if that is no signed permutation.
        uses_colour: If false, `encode` may be given a grey image, which is cheaper to resize.
        kind: The name of a subclass in model files; by default, the name of the class. It is not inherited.

    Example:
        >>> class Brightness(Feature):
        ...     channels, uses_colour = 1, False
        ...     def encode(self, image):
        ...         return convert_to_grey(image)
        ...     def pool(self, codes, grid, out):
        ...         ys = (grid.top + (np.arange(grid.rows) + 0.5) * grid.cell_height).astype(int)
        ...         xs = (grid.left + (np.arange(grid.cols) + 0.5) * grid.cell_width).astype(int)
        ...         out[..., 0] = codes.take(ys, 0, mode="clip").take(xs, 1, mode="clip") / 255
        >>> Brightness()(np.full((8, 16), 255, np.uint8))[..., 0]
        array([[1., 1.]], dtype=float32)
    """

    channels: int
    mirror: Mirror | None = None
    uses_colour = True
    kind: ClassVar[str]

    def __init__(self, cell_size: int = 8) -> None:
        check_range(cell_size, "cell_size", 2, 64)
        self.cell_size = cell_size

    @abstractmethod
    def encode(self, image: np.ndarray) -> Any:
        """Return per-pixel codes, of any type that `pool` accepts, for a uint8 `(height, width[, 3])` image."""

    @abstractmethod
    def pool(self, codes: Any, grid: Grid, out: np.ndarray) -> None:
        """Fill `out`, float32 `(grid.rows, grid.cols, channels)`. Only its last axis is contiguous.

        The cells of `grid` may have any size, fractional too, and may extend beyond the image.
        """

    def get_settings(self) -> Record:
        """Return the keyword arguments that rebuild this feature. A model file stores them.

        Values may be numbers, strings, `None`, numeric arrays, features, and lists or dicts of those.
        """
        return {"cell_size": self.cell_size}

    def __call__(self, image: ArrayLike) -> np.ndarray:
        """Compute the cells of a whole image, on a grid that is centred on it.

        Args:
            image: An RGB or grey array, `(height, width[, 3])`.

        Returns:
            A float32 array, `(round(height / cell_size), round(width / cell_size), channels)`, of at least one cell.

        Raises:
            InputError: `image` is not an image array.
        """
        pixels = convert_to_rgb(image)
        grid = Grid.cover_image(pixels.shape, self.cell_size)
        cells = np.empty((grid.rows, grid.cols, self.channels), np.float32)
        n_bands = pixels.size // 3 // PIXELS_PER_BAND + 1
        band_rows = max(-(-grid.rows // n_bands), MIN_BAND_ROWS)
        margin = CONTEXT_CELLS + math.ceil(MAX_CODE_RADIUS / self.cell_size)

        def compute_band(first_row: int) -> None:
            band_grid = grid.select_region(first_row, 0, min(band_rows, grid.rows - first_row), grid.cols)
            crop, crop_grid = crop_to_grid(pixels, band_grid, margin)
            band_cells = allocate_cells(crop_grid, self.channels)
            self.pool(self.encode(crop), crop_grid, band_cells)
            cells[first_row : first_row + band_rows] = band_cells

        map_all(compute_band, range(0, grid.rows, band_rows))
        return cells


def crop_to_grid(pixels: np.ndarray, grid: Grid, margin: int) -> tuple[np.ndarray, Grid]:
    """Return the pixels under `grid` and `margin` cells around it, and `grid` in the crop's coordinates."""
    padded_grid = grid.add_margin(margin)
    top = min(max(math.floor(padded_grid.top), 0), len(pixels) - 1) // 2 * 2  # `Colour` samples the even rows
    left = min(max(math.floor(padded_grid.left), 0), pixels.shape[1] - 1)
    bottom = math.ceil(padded_grid.top + padded_grid.rows * padded_grid.cell_height)
    right = math.ceil(padded_grid.left + padded_grid.cols * padded_grid.cell_width)
    crop = pixels[top : max(bottom, top + 1), left : max(right, left + 1)]
    return crop, grid._replace(top=grid.top - top, left=grid.left - left)


def allocate_cells(grid: Grid, channels: int) -> np.ndarray:
    """Allocate `out` for `Feature.pool`. It is strided, as in a pyramid, so that one compiled kernel serves both."""
    return np.empty((grid.rows, grid.cols, channels + 1), np.float32)[..., :channels]


def convert_to_grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
