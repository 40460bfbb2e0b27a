"""The geometry of a grid of cells on an image."""

import math
from typing import NamedTuple

BORDER_TOLERANCE = 1e-6  # cells; a centre exactly on the image's border is inside, at both ends alike


class Grid(NamedTuple):
    """A rectangle of `rows` × `cols` cells. Its position and cell size are in pixels, and may be fractional.

    The rectangle may extend beyond the image.

    Example:
        >>> Grid(top=-4.0, left=0.0, cell_height=8.0, cell_width=8.0, rows=6, cols=8).top
        -4.0
    """

    top: float
    left: float
    cell_height: float
    cell_width: float
    rows: int
    cols: int

    @classmethod
    def cover_image(cls, shape: tuple[int, ...], cell_size: float, margin: tuple[int, int] = (0, 0)) -> Grid:
        """Cover an image of `shape`, plus `margin` rows and columns on each side.

        The grid is centred on the image, so that a flipped image gives the flipped cells.
        """
        rows = max(round(shape[0] / cell_size), 1) + 2 * margin[0]
        cols = max(round(shape[1] / cell_size), 1) + 2 * margin[1]
        size = float(cell_size)
        return cls((shape[0] - rows * size) / 2, (shape[1] - cols * size) / 2, size, size, rows, cols)

    def select_region(self, row: int, col: int, rows: int, cols: int) -> Grid:
        """Return the `rows` × `cols` cells that start at `(row, col)`. They may lie outside this grid."""
        top, left = self.top + row * self.cell_height, self.left + col * self.cell_width
        return Grid(float(top), float(left), self.cell_height, self.cell_width, int(rows), int(cols))

    def add_margin(self, cells: int) -> Grid:
        """Return the grid with `cells` more cells on each side."""
        return self.select_region(-cells, -cells, self.rows + 2 * cells, self.cols + 2 * cells)

    def subdivide_cells(self) -> Grid:
        """Return the same rectangle at twice the resolution."""
        return Grid(self.top, self.left, self.cell_height / 2, self.cell_width / 2, 2 * self.rows, 2 * self.cols)

    def find_inside_ranges(self, shape: tuple[int, ...]) -> tuple[range, range]:
        """Return the rows and the columns whose centres are on an image of `shape`."""
        return (
            _find_inside_range(self.top, self.cell_height, self.rows, shape[0]),
            _find_inside_range(self.left, self.cell_width, self.cols, shape[1]),
        )


def _find_inside_range(start: float, cell_length: float, n_cells: int, image_length: int) -> range:
    first = math.ceil(-start / cell_length - 0.5 - BORDER_TOLERANCE)
    last = math.floor((image_length - start) / cell_length - 0.5 + BORDER_TOLERANCE)
    return range(max(first, 0), min(last + 1, n_cells))
