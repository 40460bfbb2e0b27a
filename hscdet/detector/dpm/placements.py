"""The scored windows of one pyramid level, and their boxes."""

from typing import NamedTuple

import numpy as np

from hscdet.detector.dpm.correlation import Windows, correlate_windows
from hscdet.detector.dpm.filter_bank import FilterBank, Template
from hscdet.features.pyramid import Level
from hscdet.features.voting import GridGeometry
from hscdet.runtime.kernel import gil_kernel, inline_kernel

MAX_EDGE_OFFSET = 0.45  # of a box's size, so that regression never makes its edges cross


class Placements(NamedTuple):
    """Scored windows, with the cells that they were scored on."""

    bank: FilterBank
    level: Level
    cells: np.ndarray
    windows: Windows
    prefilter_margins: np.ndarray
    margins: np.ndarray
    displacements: np.ndarray  # (n, max_part_count, 2), in fine cells
    fine_cells: np.ndarray | None = None  # a region of the level at twice the resolution
    fine_origin: tuple[int, int] = (0, 0)  # the top left corner of that region, in fine cells

    def select_rows(self, index: np.ndarray | slice) -> Placements:
        return self._replace(
            windows=Windows(*(values[index] for values in self.windows)),
            prefilter_margins=self.prefilter_margins[index],
            margins=self.margins[index],
            displacements=self.displacements[index],
        )

    def select_row(self, index: int) -> Placements:
        return self.select_rows(slice(index, index + 1))

    @property
    def template(self) -> Template:
        """The template of the first window."""
        return self.bank.templates[self.windows.templates[0]]

    def get_root_positions(self) -> np.ndarray:
        """Return the top left cell of each root, `(n, 2)`."""
        return np.stack((self.windows.rows, self.windows.cols), axis=1)

    def get_root_cells(self) -> np.ndarray:
        """Return a view of the cells under the first window."""
        rows, cols = self.template.component.shape
        top, left = self.windows.rows[0], self.windows.cols[0]
        return self.cells[top : top + rows, left : left + cols]

    def compute_root_boxes(self) -> np.ndarray:
        """Return the objects' boxes before regression, in image pixels, `(n, 4)`."""
        return _compute_root_boxes(self.windows[:], self.bank.shapes, self.bank.extents, self.level.grid[:4])

    def compute_object_boxes(self) -> np.ndarray:
        """Return the objects' boxes after regression, in image pixels, `(n, 4)`."""
        boxes, bank = self.compute_root_boxes(), self.bank
        offsets = correlate_windows(self.cells, bank.box_filters, self.windows, 4)
        _regress_boxes(boxes, offsets, self.windows.templates, self.displacements, bank.box_constants, bank.box_weights)
        return boxes

    def compute_part_boxes(self) -> np.ndarray:
        """Return the parts' boxes in image pixels, `(n, max_part_count, 4)`, padded with NaN."""
        anchors, layout = self.bank.parts.anchors, self.bank.parts.filters.layout
        return _compute_part_boxes(self.windows[:], self.displacements, anchors, layout, self.level.grid[:4])


@inline_kernel
def _set_box(box: np.ndarray, row: float, col: float, rows: float, cols: float, geometry: GridGeometry) -> None:
    """Set `box`, in pixels, from its top left corner and its size in cells."""
    top, left, cell_height, cell_width = geometry
    box[0], box[2] = left + col * cell_width, left + (col + cols) * cell_width
    box[1], box[3] = top + row * cell_height, top + (row + rows) * cell_height


@gil_kernel
def _compute_root_boxes(
    windows: tuple[np.ndarray, ...], shapes: np.ndarray, extents: np.ndarray, geometry: GridGeometry
) -> np.ndarray:
    templates, tops, lefts = windows
    boxes = np.empty((len(templates), 4))
    for index, template in enumerate(templates):
        rows, cols = extents[template, 0], extents[template, 1]
        top = tops[index] + (shapes[template, 0] - rows) / 2
        left = lefts[index] + (shapes[template, 1] - cols) / 2
        _set_box(boxes[index], top, left, rows, cols, geometry)
    return boxes


@gil_kernel
def _regress_boxes(
    boxes: np.ndarray,
    cell_offsets: np.ndarray,
    templates: np.ndarray,
    displacements: np.ndarray,
    constants: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Move each edge of `boxes` by cell_offset + constant + weights · displacements, in units of the box's size."""
    for index, template in enumerate(templates):
        size = boxes[index, 2] - boxes[index, 0], boxes[index, 3] - boxes[index, 1]
        for edge in range(4):
            offset = cell_offsets[index, edge] + constants[template, edge]
            for part in range(displacements.shape[1]):
                for axis in range(2):
                    offset += displacements[index, part, axis] * weights[template, part, axis, edge]
            boxes[index, edge] += min(max(offset, -MAX_EDGE_OFFSET), MAX_EDGE_OFFSET) * size[edge % 2]


@gil_kernel
def _compute_part_boxes(
    windows: tuple[np.ndarray, ...],
    displacements: np.ndarray,
    anchors: np.ndarray,
    layout: np.ndarray,
    geometry: GridGeometry,
) -> np.ndarray:
    templates, tops, lefts = windows
    boxes = np.full((len(displacements), displacements.shape[1], 4), np.nan)
    for index, template in enumerate(templates):
        for part in range(layout[template, 1]):
            row = tops[index] + (anchors[template, part, 0] + displacements[index, part, 0]) / 2
            col = lefts[index] + (anchors[template, part, 1] + displacements[index, part, 1]) / 2
            _set_box(boxes[index, part], row, col, layout[template, 2] / 2, layout[template, 3] / 2, geometry)
    return boxes
