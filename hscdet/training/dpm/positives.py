"""Latent positives: the best placement that overlaps each box, according to the model or to its teacher."""

import math
from collections.abc import Sequence

import numpy as np

from hscdet.core.boxes import clip_boxes, compute_areas, compute_centres, compute_iou
from hscdet.detector.dpm.cascade import scan_tasks
from hscdet.detector.dpm.correlation import Windows
from hscdet.detector.dpm.filter_bank import ComponentKey, FilterBank
from hscdet.detector.dpm.placements import Placements
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.dpm.tasks import Task
from hscdet.features.grid import Grid
from hscdet.features.pyramid import Level, Pyramid
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.mining import select_top_per_group
from hscdet.training.dpm.mixture import compute_best_ious
from hscdet.training.dpm.state import StageData, TrainingState, add_examples
from hscdet.training.dpm.targets import Target, map_targets, sample_targets
from hscdet.training.dpm.vectors import vectorize_placement

MIN_LATENT_IOU = 0.7
MAX_ROOT_OFFSET = 2  # cells from the box's centre


def assign_positives(
    state: TrainingState,
    data: StageData,
    config: DpmConfig,
    rng: np.random.Generator,
    *,
    class_indices: Sequence[int],
    added_fraction: float | None = None,
) -> TrainingState:
    """Replace the cached positives of `class_indices` with the best placement of each box.

    With `added_fraction`, retain them, and add about that fraction of `training.positives`.
    """
    scanner, vectorizers, teacher = state.scanner, state.vectorizers, data.teacher
    template_indices = {
        (*template.key, template.flipped): index for index, template in enumerate(scanner.bank.templates)
    }

    def find_best_placement(pyramid: Pyramid, target: Target) -> list[Placements]:
        if not teacher:
            return find_overlapping_placements(pyramid, scanner, target)[:1]
        teacher_target = target._replace(class_index=teacher.labels.index(scanner.labels[target.class_index]))
        teacher_pyramid = teacher.build_pyramid(pyramid.image, pyramid.shape)
        placements = []
        for placement in find_overlapping_placements(teacher_pyramid, teacher, teacher_target)[:1]:
            template = template_indices[
                target.class_index, placement.template.component_index, placement.template.flipped
            ]
            placements.append(_transfer_placement(placement, pyramid, scanner.bank, template))
        return placements

    def build_example(pyramid: Pyramid, target: Target) -> list[tuple[ComponentKey, np.ndarray]]:
        placements = find_best_placement(pyramid, target)
        return [(placement.template.key, vectorize_placement(vectorizers, placement)) for placement in placements]

    for class_index in class_indices:
        targets = sample_targets(state, data, config, class_index, rng, fraction=added_fraction or 1)
        for key, examples in map_targets(build_example, targets, scanner, data.images, "Placing positives").items():
            # The new positives inherit the dual variables of those that they replace, as a warm start.
            alpha = 0 if added_fraction else state.caches[key].remove_positives() / len(examples)
            add_examples(state, config, key, examples, 1, rng, alpha)
    return state


def find_overlapping_placements(
    pyramid: Pyramid, scanner: DpmScanner, target: Target, min_iou: float = MIN_LATENT_IOU
) -> list[Placements]:
    """Return each template's best placement that overlaps the box, on each of three levels, by descending margin.

    If no window can overlap a box of this shape by `min_iou`, the limit is 0.9 times the best possible IoU.
    """
    rng, bank = np.random.default_rng(target.seed), scanner.bank
    best_ious = compute_best_ious(target.box[None], scanner.mixtures[target.class_index].components)[0]
    min_iou = min(min_iou, 0.9 * best_ious.max())
    is_eligible = bank.class_indices == target.class_index
    is_eligible[is_eligible] = best_ious[bank.component_indices[is_eligible]] >= min_iou
    rows, cols = (bank.shapes[is_eligible].max(axis=0) + 2 * MAX_ROOT_OFFSET).tolist()
    bounds = np.zeros((len(bank), 4), np.int64)
    bounds[is_eligible, 1::2] = np.array([rows, cols]) - bank.shapes[is_eligible] + 1
    cascade = scanner.build_cascade([-math.inf] * len(scanner.labels), exhaustive=True)

    def select_overlapping(levels: list[Placements]) -> list[Placements]:
        (level,) = levels
        ious = compute_iou(clip_boxes(level.compute_root_boxes(), pyramid.shape), target.box)
        return [level.select_rows(ious >= min_iou)]

    def select_best(placements: Placements) -> list[Placements]:
        best_rows = select_top_per_group(placements.windows.templates, placements.margins, 1)
        return [placements.select_row(row) for row in best_rows.tolist()]

    ideal_cell_size = math.sqrt(compute_areas(target.box) / bank.extents[is_eligible].prod(axis=1).mean())
    step = 2 ** (1 / min(max(scanner.search.levels_per_octave, 4), 6))
    results = []
    for cell_size in (ideal_cell_size * step ** (np.arange(-1, 2) + rng.uniform(-0.5, 0.5))).tolist():
        x, y = (compute_centres(target.box) + cell_size * rng.uniform(-0.5, 0.5, 2)).tolist()
        grid = Grid(y - rows * cell_size / 2, x - cols * cell_size / 2, cell_size, cell_size, rows, cols)
        for best in scan_tasks(pyramid, [Task(grid, bounds)], cascade, select_best, select_overlapping):
            results += best
    return sorted(results, key=lambda placement: -placement.margins[0])


def _transfer_placement(placement: Placements, pyramid: Pyramid, bank: FilterBank, template: int) -> Placements:
    """Return a teacher's single `placement` on the student's `pyramid` and `template`."""
    component, padding = bank.components[template], int(bank.parts.max_displacements[template])
    rows, cols = component.shape
    level = Level(
        pyramid, placement.level.grid.select_region(placement.windows.rows[0], placement.windows.cols[0], rows, cols)
    )
    fine_cells = None
    if component.parts:
        fine_cells = level.compute_fine_cells(-padding, -padding, 2 * (rows + padding), 2 * (cols + padding))
    origin = np.zeros(1, np.int64)
    return placement._replace(
        bank=bank,
        level=level,
        cells=level.compute_cells(),
        windows=Windows(origin + template, origin, origin),
        fine_cells=fine_cells,
        fine_origin=(-padding, -padding),
    )
