"""A linear projection of a feature to fewer channels."""

from typing import Any

import numpy as np

from hscdet.core.errors import InputError
from hscdet.core.validation import validate_array
from hscdet.features.base import Feature, Mirror
from hscdet.features.grid import Grid
from hscdet.runtime.kernel import kernel
from hscdet.runtime.memory import allocate_aligned, pad_last_axis, round_up
from hscdet.runtime.simd import LANES, REGISTERS, Tile, fma, full, load, store_first, unstack
from hscdet.storage.schema import Record

VALUES_PER_BAND, MIN_BAND_ROWS = 1 << 19, 8  # the unprojected cells of a band fit in the CPU cache
CELLS_PER_TILE = 3 * REGISTERS // 8  # cells projected together; their accumulators fill three quarters of the registers
PANEL_WIDTH = 2 * LANES  # columns of the matrix that are applied together
SUM_TILE, INPUT_TILE, WEIGHT_TILE = Tile(CELLS_PER_TILE, 2, LANES), Tile(CELLS_PER_TILE, 1, 1), Tile(2, LANES)


class Projected(Feature):
    """`feature(image) @ matrix`, computed in bands, so that the unprojected cells are never all in memory.

    It has a mirror if each column of `matrix` is even or odd under the mirror of `feature`.

    Args:
        feature: The feature to project.
        matrix: The projection, `(feature.channels, channels)`.

    Raises:
        InputError: `matrix` has the wrong shape, or is not finite.

    Example:
        >>> from hscdet.features import HOG
        >>> Projected(HOG(), np.eye(31)[:, 18:27])(np.zeros((48, 64), np.uint8)).shape
        (6, 8, 9)
    """

    def __init__(self, feature: Feature, matrix: np.ndarray) -> None:
        super().__init__(feature.cell_size)
        self.feature, self.uses_colour = feature, feature.uses_colour
        self.matrix = validate_array(matrix, "the projection", (feature.channels, None))
        self.channels = self.matrix.shape[1]
        if not self.channels:
            raise InputError("the projection has no columns")
        padded_matrix = pad_last_axis(self.matrix, round_up(self.channels, PANEL_WIDTH))
        panels = padded_matrix.reshape(feature.channels, -1, PANEL_WIDTH).transpose(1, 0, 2)
        self._panels = pad_last_axis(panels, PANEL_WIDTH)  # an aligned copy
        if feature.mirror:
            flipped_matrix = self.matrix[feature.mirror.order] * feature.mirror.signs[:, None]
            signs = np.where((flipped_matrix * self.matrix).sum(axis=0) < 0, -1, 1).astype(np.float32)
            if np.allclose(flipped_matrix, self.matrix * signs, atol=1e-6):
                self.mirror = Mirror(np.arange(self.channels), signs)

    def encode(self, image: np.ndarray) -> Any:
        return self.feature.encode(image)

    def pool(self, codes: Any, grid: Grid, out: np.ndarray) -> None:
        max_band_rows = max(VALUES_PER_BAND // (grid.cols * self.feature.channels), MIN_BAND_ROWS)
        n_bands = -(-grid.rows // max_band_rows)
        band_rows = -(-grid.rows // n_bands)
        flat_cells = allocate_aligned((band_rows * grid.cols + CELLS_PER_TILE, round_up(self.feature.channels + 1)))
        for first_row in range(0, grid.rows, band_rows):
            band = grid.select_region(first_row, 0, min(band_rows, grid.rows - first_row), grid.cols)
            cells = flat_cells[: band.rows * band.cols].reshape(band.rows, band.cols, -1)
            self.feature.pool(codes, band, cells[..., : self.feature.channels])
            _project_cells(flat_cells, self._panels, out[first_row : first_row + band_rows])

    def get_settings(self) -> Record:
        return {"feature": self.feature, "matrix": self.matrix}


@kernel
def _project_cells(flat_cells: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """out = flat_cells @ matrix. `flat_cells` has a row for each cell, and then one tile of padding rows."""
    rows, cols, channels = out.shape
    for padding_row in range(rows * cols, rows * cols + CELLS_PER_TILE):  # uninitialised denormals would be slow
        for k in range(flat_cells.shape[1]):
            flat_cells[padding_row, k] = 0
    for first_cell in range(0, rows * cols, CELLS_PER_TILE):
        for panel in range(len(panels)):
            sums = full(SUM_TILE, 0)
            for k in range(panels.shape[1]):
                weights = load(WEIGHT_TILE, panels, (panel, k, 0), (LANES,))
                sums = fma(load(INPUT_TILE, flat_cells, (first_cell, k), (flat_cells.shape[1], 0)), weights, sums)
            row, col = divmod(first_cell, cols)
            for cell_sums in unstack(sums):
                for vector_index, vector in enumerate(unstack(cell_sums)):
                    channel = (2 * panel + vector_index) * LANES
                    if row < rows and channel < channels:
                        store_first(out, (row, col, channel), channels - channel, vector)
                row, col = (row + 1, 0) if col + 1 == cols else (row, col + 1)
