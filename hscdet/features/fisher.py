"""Fisher vectors of boxes (Perronnin et al., ECCV 2010), with hard assignment, on blocks of any feature's cells.

They encode a box's textures with little spatial layout, so their errors differ from those of a template.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hscdet.core.errors import InputError
from hscdet.core.validation import set_frozen_fields, validate_array
from hscdet.features.grid import Grid
from hscdet.features.pyramid import Level, Pyramid
from hscdet.runtime.kernel import kernel
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.sparse.locality import find_nearest_centres

BLOCK_SIZE = 2  # cells along a descriptor's side
N_LEVELS, N_FINE_LEVELS = 5, 2  # levels are half an octave apart; the first two also contribute their fine cells
MAX_CELLS = 6000  # on the first level; a larger image gets larger cells
REGIONS_PER_SIDE = 2
N_REGIONS = REGIONS_PER_SIDE**2 + 1  # the last region is the whole box
WHOLE_BOX_WEIGHT, VARIANCE_WEIGHT = 1.5, 0.7
BOXES_PER_BATCH = 16
MIN_DEVIATION = 1e-6


def iterate_level_cells(pyramid: Pyramid) -> Iterator[tuple[Grid, np.ndarray]]:
    """Yield the grid and the cells of each level that descriptors are taken from."""
    height, width = pyramid.shape
    min_cell_size = max(pyramid.feature.cell_size, (height * width / MAX_CELLS) ** 0.5)
    for index in range(N_LEVELS):
        grid = Grid.cover_image(pyramid.shape, min_cell_size * 2 ** (index / 2))
        if min(grid.rows, grid.cols) < BLOCK_SIZE:
            grid = grid.add_margin(BLOCK_SIZE // 2)
        level = Level(pyramid, grid)
        yield grid, level.compute_cells()
        if index < N_FINE_LEVELS:
            yield grid.subdivide_cells(), level.compute_fine_cells(0, 0, 2 * grid.rows, 2 * grid.cols)


def extract_blocks(cells: np.ndarray) -> np.ndarray:
    """Return a view of every 2×2 block of `cells`, `(rows - 1, cols - 1, 2, 2, depth)`."""
    return np.lib.stride_tricks.sliding_window_view(cells, (BLOCK_SIZE, BLOCK_SIZE), (0, 1)).transpose(0, 1, 3, 4, 2)


class QuantizedDescriptors(NamedTuple):
    """An image's descriptors with their visual words, sorted by `ys`."""

    ys: np.ndarray
    xs: np.ndarray
    word_indices: np.ndarray
    residuals: np.ndarray  # from the word's centre, divided by its deviations
    n_words: int

    def iterate_vectors(self, boxes: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the Fisher vectors of `boxes` in batches, `(n, length)`. Each has a root mean square of 1."""
        for start in range(0, len(boxes), BOXES_PER_BATCH):
            batch = np.ascontiguousarray(boxes[start : start + BOXES_PER_BATCH], float)
            out = np.zeros((len(batch), N_REGIONS, self.n_words, 2, self.residuals.shape[1]), np.float32)
            _accumulate_moments(self, batch, np.searchsorted(self.ys, batch[:, 1::2]), out)
            _normalize_regions(out.reshape(len(batch), N_REGIONS, -1))
            yield out.reshape(len(batch), -1)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A projection of blocks to descriptors, and a diagonal Gaussian for each visual word."""

    projection: np.ndarray  # (2, 2, depth, n_axes)
    centres: np.ndarray  # (n_words, n_axes)
    deviations: np.ndarray  # (n_words, n_axes)

    def __post_init__(self) -> None:
        projection = validate_array(self.projection, "the projection", (BLOCK_SIZE, BLOCK_SIZE, None, None))
        centres = validate_array(self.centres, "the word centres", (None, projection.shape[3]))
        deviations = validate_array(self.deviations, "the word deviations", centres.shape)
        if not centres.size or deviations.min() < MIN_DEVIATION:
            raise InputError(f"the vocabulary is empty, or has a deviation under {MIN_DEVIATION:g}")
        set_frozen_fields(self, projection=projection, centres=centres, deviations=deviations)

    @property
    def length(self) -> int:
        """The length of a Fisher vector."""
        return N_REGIONS * 2 * self.centres.size

    def quantize_image(self, pyramid: Pyramid) -> QuantizedDescriptors:
        """Compute the descriptors of an image at all scales, and assign each to its nearest word."""
        matrix = self.projection.reshape(-1, self.projection.shape[3])
        levels = []
        with limit_native_threads():
            for grid, cells in iterate_level_cells(pyramid):
                blocks = extract_blocks(cells)
                rows, cols = np.indices(blocks.shape[:2]).reshape(2, -1) + BLOCK_SIZE / 2
                ys, xs = grid.top + rows * grid.cell_height, grid.left + cols * grid.cell_width
                levels.append((ys, xs, blocks.reshape(len(ys), -1) @ matrix))
            ys, xs, descriptors = map(np.concatenate, zip(*levels, strict=True))
            order = np.argsort(ys, kind="stable")
            descriptors = descriptors[order]
            word_indices = find_nearest_centres(descriptors, self.centres)
        descriptors -= self.centres[word_indices]
        descriptors /= self.deviations[word_indices]
        return QuantizedDescriptors(ys[order], xs[order], word_indices, descriptors, len(self.centres))


@kernel
def _accumulate_moments(
    descriptors: QuantizedDescriptors, boxes: np.ndarray, index_ranges: np.ndarray, out: np.ndarray
) -> None:
    """Sum residual and residual² - 1 by box, region and word. `index_ranges` bound each box's descriptors in y."""
    for box_index in range(len(boxes)):
        x1, y1, x2, y2 = boxes[box_index]
        x_scale, y_scale = REGIONS_PER_SIDE / (x2 - x1), REGIONS_PER_SIDE / (y2 - y1)
        sums = out[box_index]
        for i in range(index_ranges[box_index, 0], index_ranges[box_index, 1]):
            if x1 <= descriptors.xs[i] < x2:
                row = min(int((descriptors.ys[i] - y1) * y_scale), REGIONS_PER_SIDE - 1)
                col = min(int((descriptors.xs[i] - x1) * x_scale), REGIONS_PER_SIDE - 1)
                region, word = row * REGIONS_PER_SIDE + col, descriptors.word_indices[i]
                for axis in range(sums.shape[3]):
                    residual = descriptors.residuals[i, axis]
                    sums[region, word, 0, axis] += residual
                    sums[region, word, 1, axis] += np.float32(VARIANCE_WEIGHT) * (residual * residual - np.float32(1))


@kernel
def _normalize_regions(moments: np.ndarray) -> None:
    """Set each box's last region to the sum of the others. Take signed square roots, and fix each region's norm."""
    n_regions, length = moments.shape[1:]
    region_norm = np.sqrt(n_regions * length / (n_regions - 1 + WHOLE_BOX_WEIGHT**2))
    for box_moments in moments:
        whole_box = box_moments[n_regions - 1]
        for region in range(n_regions):
            values, l1_norm = box_moments[region], np.float32(0)
            if region < n_regions - 1:
                for i in range(length):
                    whole_box[i] += values[i]
            for i in range(length):
                l1_norm += abs(values[i])
            weight = WHOLE_BOX_WEIGHT if region == n_regions - 1 else 1
            scale = np.float32(region_norm * weight / (np.sqrt(l1_norm) + 1e-6))
            for i in range(length):
                values[i] = np.copysign(np.sqrt(abs(values[i])) * scale, values[i])
