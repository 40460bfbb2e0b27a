"""Intermediate results of a scan, for figures."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hscdet.detector.dpm.cascade import scan_tasks
from hscdet.detector.dpm.placements import Placements
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.dpm.tasks import plan_tasks
from hscdet.features.grid import Grid

LEVELS_PER_OCTAVE = 4
MIN_MARGIN = -1.5


class RootResponse(NamedTuple):
    """The contribution of each root cell to one window's margin, relative to that of an average cell."""

    margin: float
    grid: Grid
    cell_scores: np.ndarray  # (grid.rows, grid.cols)


def find_best_root_response(scanner: DpmScanner, image: np.ndarray) -> RootResponse | None:
    """Return the response of the window with the highest margin, or `None` if none reaches `MIN_MARGIN`."""
    scanner = replace(scanner, search=replace(scanner.search, levels_per_octave=LEVELS_PER_OCTAVE))
    tasks = plan_tasks(image.shape, scanner.bank, scanner.compute_height_ranges(), scanner.search)
    cascade = scanner.build_cascade([MIN_MARGIN] * len(scanner.labels))
    responses = scan_tasks(scanner.build_pyramid(image), tasks, cascade, _compute_best_response)
    return max(responses, key=lambda response: response.margin, default=None)


def _compute_best_response(placements: Placements) -> RootResponse:
    best = placements.select_row(int(placements.margins.argmax()))
    root = best.template.component.root
    grid = best.level.grid.select_region(best.windows.rows[0], best.windows.cols[0], *root.shape[:2])
    cell_scores = (best.get_root_cells() * root).sum(axis=2) - root @ best.cells.mean(axis=(0, 1))
    return RootResponse(float(best.margins[0]), grid, cell_scores)
