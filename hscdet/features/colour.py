"""Soft histograms of colour."""

from functools import cache

import numpy as np

from hscdet.features.base import Feature, Mirror
from hscdet.features.grid import Grid
from hscdet.features.voting import GridGeometry, allocate_histograms, clear_row, compute_blocks
from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.memory import pad_last_axis
from hscdet.runtime.simd import Tile, Vector, fma, full, lane_sum, load, sqrt, store

N_GREYS, N_HUES = 4, 6
N_BINS = N_GREYS + 2 * N_HUES
INDEX_BITS = 5  # the high bits of red, green and blue that index the lookup table
FULL_CHROMA = 25.0  # Lab units; a colour with this chroma has no weight in the grey bins
BIN_TILE = Tile(N_BINS)

# Linear sRGB to CIE XYZ, with each row divided by the D65 white.
RGB_TO_XYZ = np.array([[0.433953, 0.376219, 0.189828], [0.212671, 0.715160, 0.072169], [0.017758, 0.109477, 0.872765]])


class Colour(Feature):
    """The square root of each cell's normalised histogram of 16 Lab colours: 4 greys, and 6 hues, dark and light.

    Colour varies slowly, so only every second row of pixels votes.

    Args:
        cell_size: The side of a cell in pixels, from 2 to 64.

    Example:
        >>> Colour()(np.zeros((48, 64, 3), np.uint8)).shape
        (6, 8, 16)
    """

    channels = N_BINS

    def __init__(self, *, cell_size: int = 8) -> None:
        super().__init__(cell_size)
        self.mirror = Mirror.from_permutation(np.arange(self.channels))

    def encode(self, image: np.ndarray) -> np.ndarray:
        return np.require(image, requirements=["C", "W"])

    def pool(self, codes: np.ndarray, grid: Grid, out: np.ndarray) -> None:
        _pool_colours(codes, build_colour_table(), grid[:4], allocate_histograms(grid, self.channels), out)


@cache
def build_colour_table() -> np.ndarray:
    """Return each quantised colour's weight in each bin, `(2 ** 15, 16)`."""
    lightness, a, b = _compute_lab_table()
    chroma = np.minimum(np.hypot(a, b) / FULL_CHROMA, 1)
    grey_distances = np.abs(lightness * (N_GREYS - 1) - np.arange(N_GREYS, dtype=np.float32)[:, None])
    grey_weights = np.maximum(1 - grey_distances, 0) * (1 - chroma)
    hue = np.arctan2(-b, -a) * (N_HUES / 2 / np.pi) + N_HUES / 2  # in bins
    hue_distances = np.abs(hue - np.arange(N_HUES, dtype=np.float32)[:, None])
    hue_weights = np.maximum(1 - np.minimum(hue_distances, N_HUES - hue_distances), 0) * chroma
    light_fraction = np.clip(2 * lightness - 0.5, 0, 1)
    weights = np.concatenate([grey_weights, hue_weights * (1 - light_fraction), hue_weights * light_fraction])
    return pad_last_axis(weights.T, N_BINS)


def _compute_lab_table() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return L / 100, a and b of each quantised colour. OpenCV would take 0.1 s to initialise its conversion."""
    srgb = np.linspace(0, 1, 1 << INDEX_BITS, dtype=np.float32)
    linear = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
    red, green, blue = (RGB_TO_XYZ[:, channel, None].astype(np.float32) * linear for channel in range(3))
    xyz = (red[:, :, None, None] + green[:, None, :, None] + blue[:, None, None, :]).reshape(3, -1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return 1.16 * y - 0.16, 500 * (x - y), 200 * (y - z)


@inline_kernel
def _add_votes(histograms: np.ndarray, row: int, col: int, votes: Vector) -> None:
    store(histograms, (row, col, 0), (), load(BIN_TILE, histograms, (row, col, 0), ()) + votes)


@kernel
def _pool_colours(
    image: np.ndarray, table: np.ndarray, geometry: GridGeometry, histograms: np.ndarray, out: np.ndarray
) -> None:
    (tops, lower_weights), (lefts, right_weights) = compute_blocks(geometry, histograms, image.shape[0], image.shape[1])
    zero, shift = full(BIN_TILE, 0), 8 - INDEX_BITS
    for row in range(histograms.shape[0]):
        clear_row(histograms, row)
    for row in range(histograms.shape[0] - 1):
        for y in range(tops[row] + tops[row] % 2, tops[row + 1], 2):
            pixels, lower_weight = image[y], lower_weights[y]
            upper_weight, carried_votes = np.float32(1) - lower_weight, zero
            for col in range(histograms.shape[1] - 1):
                left_votes, right_votes = carried_votes, zero
                for x in range(lefts[col], lefts[col + 1]):
                    red, green, blue = pixels[x, 0] >> shift, pixels[x, 1] >> shift, pixels[x, 2] >> shift
                    table_index = (red << 2 * INDEX_BITS) | (green << INDEX_BITS) | blue
                    bin_weights = load(BIN_TILE, table, (table_index, 0), ())
                    left_votes = fma(bin_weights, np.float32(1) - right_weights[x], left_votes)
                    right_votes = fma(bin_weights, right_weights[x], right_votes)
                _add_votes(histograms, row, col, left_votes * upper_weight)
                _add_votes(histograms, row + 1, col, left_votes * lower_weight)
                carried_votes = right_votes
    for row in range(out.shape[0]):
        for col in range(out.shape[1]):
            votes = load(BIN_TILE, histograms, (row + 1, col + 1, 0), ())
            store(out, (row, col, 0), (), sqrt(votes * (1 / (lane_sum(votes) + 1e-6))))
