"""Measuring the cells of a feature on the training images."""

from collections.abc import Sequence

import numpy as np

from hscdet.datasets.dataset import Sample
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.features.base import Feature
from hscdet.features.grid import Grid
from hscdet.features.pyramid import Level
from hscdet.runtime.parallel import map_ordered
from hscdet.training.dpm.state import build_sample_pyramid, compute_min_cell_size
from hscdet.training.dpm.vectors import CellStatistics
from hscdet.training.feature_learning import MAX_SAMPLED_IMAGES, draw_samples
from hscdet.training.image_cache import ImageCache

REGION_SIDE = 12  # cells, of the region that is sampled from one image
MIN_SPREAD = 0.1


def sample_cells(
    scanner: DpmScanner, samples: Sequence[Sample], images: ImageCache, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return root cells and fine cells, both `(n, depth)`, from random positions and scales that `scanner` scans."""
    min_cell_size = compute_min_cell_size(scanner)

    def draw_cells(item: tuple[Sample, np.random.Generator]) -> tuple[np.ndarray, np.ndarray]:
        sample, sample_rng = item
        grid = Grid.cover_image(sample.shape, min(min_cell_size * 2 ** sample_rng.uniform(0, 2), *sample.shape))
        rows, cols = min(grid.rows, REGION_SIDE), min(grid.cols, REGION_SIDE)
        top, left = int(sample_rng.integers(grid.rows - rows + 1)), int(sample_rng.integers(grid.cols - cols + 1))
        level = Level(build_sample_pyramid(sample, scanner, images), grid.select_region(top, left, rows, cols))
        fine_cells = level.compute_fine_cells(rows // 2, cols // 2, rows, cols)
        return level.compute_cells().reshape(rows * cols, -1), fine_cells.reshape(rows * cols, -1)

    pass_count = -(-MAX_SAMPLED_IMAGES // 2 // len(samples))  # a small set is sampled repeatedly
    items = [item for _ in range(pass_count) for item in draw_samples(samples, rng)]
    root_cells, fine_cells = map(np.concatenate, zip(*map_ordered(draw_cells, items), strict=True))
    return root_cells, fine_cells


def compute_cell_statistics(root_cells: np.ndarray, fine_cells: np.ndarray, feature: Feature) -> CellStatistics:
    """The means are symmetrised, because the outside cell derived from them serves both orientations of a component."""
    means = np.stack([root_cells.mean(axis=0), fine_cells.mean(axis=0)])
    if feature.mirror:
        means = (means + feature.mirror(means[:, None])[:, 0]) / 2
    means[:, feature.channels :] = 0
    spread = float(np.sqrt(np.square(root_cells - means[0]).sum(axis=1).mean()))
    return CellStatistics(means, max(spread, MIN_SPREAD))


def compute_outside_cell(statistics: CellStatistics, feature: Feature) -> np.ndarray:
    """Return the mean cell, marked as outside, so that cells beyond the image are neutral evidence."""
    cell = statistics.means[0].copy()
    cell[feature.channels] = 1
    return cell
