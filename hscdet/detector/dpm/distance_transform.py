"""The bounded distance transform: the best displacement of each part from its anchor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hscdet.detector.dpm.correlation import RUN_LENGTH, PackedFilters, Windows, get_filter_stack, score_run
from hscdet.detector.dpm.model import MAX_DISPLACEMENT, Parts
from hscdet.runtime.kernel import inline_kernel, kernel
from hscdet.runtime.memory import MAX_LANES
from hscdet.runtime.simd import Tile, lane_max, load, maximum

ROW_TILE = Tile(MAX_LANES)  # one row of displacements
NEGATIVE_INFINITY = -np.inf


class PackedParts(NamedTuple):
    """The parts of every template, padded with zeros to the largest part count."""

    filters: PackedFilters
    anchors: np.ndarray  # (template_count, max_part_count, 2)
    costs: np.ndarray  # (template_count, max_part_count, 4)
    max_displacements: np.ndarray  # (template_count,)

    @classmethod
    def from_parts(cls, template_parts: Sequence[Parts | None], depth: int) -> PackedParts:
        filters = PackedFilters.from_stacks([parts.filters if parts else None for parts in template_parts], depth)
        shape = len(template_parts), filters.layout[:, 1].max()
        anchors, costs = np.zeros((*shape, 2), np.int64), np.zeros((*shape, 4), np.float32)
        for template, parts in enumerate(template_parts):
            if parts:
                anchors[template, : len(parts.anchors)] = parts.anchors
                costs[template, : len(parts.costs)] = parts.costs
        max_displacements = np.array([parts.max_displacement if parts else 0 for parts in template_parts])
        return cls(filters, anchors, costs, max_displacements)


def compute_deformation_features(displacements: np.ndarray) -> np.ndarray:
    """Return dy², dy, dx², dx, which `Parts.costs` weights, for `displacements` of shape `(..., 2)`."""
    return displacements[..., [0, 0, 1, 1]] ** (2, 1, 2, 1)


@inline_kernel
def _fill_cost_table(cost: np.ndarray, radius: int, table: np.ndarray) -> None:
    """Lanes beyond `radius` are paired with uninitialised responses, so they get an infinite cost."""
    for i in range(2 * radius + 1):
        for j in range(MAX_LANES):
            dy, dx = i - radius, j - radius
            table[i, j] = (cost[0] * dy + cost[1]) * dy + (cost[2] * dx + cost[3]) * dx if dx <= radius else np.inf


@inline_kernel
def _find_maximum(
    response: np.ndarray, cost_table: np.ndarray, top: int, left: int, side: int
) -> tuple[np.float32, int, int]:
    """Return the maximum of response minus cost in a square, and its row and column there. NaN counts as −∞."""
    max_score, row, col = np.float32(-np.inf), 0, 0
    for i in range(side):
        scores = load(ROW_TILE, response, (top + i, left), ()) - load(ROW_TILE, cost_table, (i, 0), ())
        score = lane_max(maximum(scores, NEGATIVE_INFINITY))
        if score > max_score:
            max_score, row = score, i
    while col < side - 1 and response[top + row, left + col] - cost_table[row, col] < max_score:
        col += 1
    return max_score, row, col


@kernel
def find_part_displacements(
    fine_cells: np.ndarray, origin: tuple[int, int], parts: PackedParts, windows: Windows, margins: np.ndarray
) -> np.ndarray:
    """Add the parts' scores to `margins`, and return their displacements, `(window_count, max_part_count, 2)`.

    score = max over |dy|, |dx| <= max_displacement of response[anchor + (dy, dx)] - cost(dy, dx)

    A response is computed only where a window needs it, and only once. `fine_cells` starts at `origin`, in fine cells,
    and must extend `max_displacement` cells beyond every root.
    """
    displacements = np.zeros((len(margins), parts.anchors.shape[1], 2), np.int64)
    response = np.empty((fine_cells.shape[0], fine_cells.shape[1] + MAX_LANES), np.float32)
    # An element of `response` is valid for the current part if its version equals `version`.
    versions, version = np.zeros(response.shape, np.int32), 0
    cost_table, stop = np.empty((2 * MAX_DISPLACEMENT + 1, MAX_LANES), np.float32), 0
    while stop < len(margins):
        start, template = stop, windows.templates[stop]
        while stop < len(margins) and windows.templates[stop] == template:
            stop += 1
        filters, radius = get_filter_stack(parts.filters, template), parts.max_displacements[template]
        for part in range(len(filters)):
            weights, side, version = filters[part], 2 * radius + 1, version + 1
            _fill_cost_table(parts.costs[template, part], radius, cost_table)
            for window in range(start, stop):
                top = 2 * windows.rows[window] - origin[0] + parts.anchors[template, part, 0] - radius
                left = 2 * windows.cols[window] - origin[1] + parts.anchors[template, part, 1] - radius
                for row in range(top, top + side):
                    for col in range(left, left + side):
                        if versions[row, col] != version:
                            score_run(fine_cells, weights, row, col, response[row])
                            for scored_col in range(col, col + RUN_LENGTH):
                                versions[row, scored_col] = version
                score, i, j = _find_maximum(response, cost_table, top, left, side)
                margins[window] += score
                displacements[window, part, 0], displacements[window, part, 1] = i - radius, j - radius
    return displacements
