"""The head's input: a feature's cells, with each cell's mean colour and the scale of its level."""

import numpy as np

from hscdet.features.base import Feature
from hscdet.features.grid import Grid
from hscdet.runtime.kernel import kernel
from hscdet.runtime.memory import allocate_aligned

EXTRA_CHANNELS = 4  # red, green, blue, and the scale channel
PADDING_COLOUR = (114, 114, 114)  # of pixels beyond the image
COLOUR_GAIN, COLOUR_OFFSET = 1 / 64, -1.8  # give the mean colour about zero mean and unit variance


def compute_cells(feature: Feature, pixels: np.ndarray, scale_channel: np.ndarray | float, rows: range) -> np.ndarray:
    """Compute `(rows, cols, feature.channels + EXTRA_CHANNELS)` cells of RGB `pixels`.

    Args:
        feature: The cells' feature.
        pixels: An 8-bit image whose sides are multiples of the cell size.
        scale_channel: The last channel's value, which broadcasts to `(rows, cols)`.
        rows: The rows of cells to compute. The pixels of other rows serve as context.
    """
    cell_size = feature.cell_size
    top, cols = rows.start * cell_size, pixels.shape[1] // cell_size
    grid = Grid(float(top), 0.0, float(cell_size), float(cell_size), len(rows), cols)
    cells = allocate_aligned((len(rows), cols, feature.channels + EXTRA_CHANNELS))
    feature.pool(feature.encode(pixels), grid, cells[..., : feature.channels])
    _average_colours(pixels[top:], cell_size, cells)
    cells[..., -1] = scale_channel
    return cells


@kernel
def _average_colours(pixels: np.ndarray, cell_size: int, cells: np.ndarray) -> None:
    """Write each cell's mean red, green and blue to the three channels before its last."""
    lines, gain = pixels.reshape(len(pixels), -1), np.float32(COLOUR_GAIN / cell_size**2)
    column_sums = np.empty(lines.shape[1], np.int32)
    for row in range(cells.shape[0]):
        column_sums[:] = 0
        for y in range(row * cell_size, (row + 1) * cell_size):
            line = lines[y]
            for x in range(len(line)):
                column_sums[x] += line[x]
        for col in range(cells.shape[1]):
            for colour in range(3):
                total = 0
                for x in range(col * cell_size, (col + 1) * cell_size):
                    total += column_sums[3 * x + colour]
                cells[row, col, cells.shape[2] - EXTRA_CHANNELS + colour] = total * gain + COLOUR_OFFSET
