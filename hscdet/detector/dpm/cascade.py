"""The scan loop: prefilters at every window, then roots and parts at the windows that pass."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hscdet.detector.dpm.correlation import Windows, correlate_windows
from hscdet.detector.dpm.distance_transform import find_part_displacements
from hscdet.detector.dpm.filter_bank import FilterBank
from hscdet.detector.dpm.model import PrefilterFeature, SearchOptions
from hscdet.detector.dpm.placements import Placements
from hscdet.detector.dpm.tasks import Task, group_tasks
from hscdet.features.pyramid import Level, Pyramid
from hscdet.runtime.kernel import gil_kernel
from hscdet.runtime.parallel import map_all

MIN_PASS_COUNT = 4  # windows of a template, however small `pass_fraction` is


class Cascade(NamedTuple):
    """What a scan scores, and which windows it returns."""

    bank: FilterBank
    search: SearchOptions
    prefilter_feature: PrefilterFeature | None
    min_margins: np.ndarray  # (template_count,)
    exhaustive: bool = False  # whether to ignore the prefilters
    max_pass_counts: np.ndarray | None = None  # (template_count,): replaces `search.pass_fraction`


def scan_tasks[T](
    pyramid: Pyramid,
    tasks: list[Task],
    cascade: Cascade,
    convert: Callable[[Placements], T],
    select_windows: Callable[[list[Placements]], list[Placements]] | None = None,
) -> list[T]:
    """Find the windows of `tasks` whose margin reaches their template's entry in `cascade.min_margins`.

    Args:
        convert: Is applied to each non-empty batch of results, while its cells are still in memory.
        select_windows: Receives the windows that pass the prefilters, on all levels at once, and returns those whose
            parts are to be scored. With it, the cells of all `tasks` are in memory together.
    """
    prefilter_pyramid = pyramid
    if cascade.prefilter_feature and not cascade.exhaustive:
        prefilter_pyramid = pyramid.replace_feature(
            cascade.prefilter_feature.feature, cascade.prefilter_feature.outside
        )

    def score_level(level: Placements) -> list[T]:
        return [convert(placements) for placements in score_parts(pyramid, level, cascade.min_margins)]

    def scan_groups(task_groups: list[list[Task]]) -> list[T]:
        levels = [level for group in task_groups for level in run_prefilter(prefilter_pyramid, group, cascade)]
        if select_windows and levels:
            levels = select_windows(levels)
        return [result for results in map_all(score_level, levels) for result in results]

    task_groups = group_tasks(tasks, cascade.bank, cascade.search)
    if select_windows:
        return scan_groups(task_groups)
    return [result for results in map_all(scan_groups, [[group] for group in task_groups]) for result in results]


def run_prefilter(pyramid: Pyramid, tasks: Sequence[Task], cascade: Cascade) -> list[Placements]:
    """Score the first stage, and return the passing windows of each task that has any.

    The limits on the number of a template's passing windows apply to all `tasks` together.
    """
    bank = cascade.bank
    stage = bank.exhaustive_stage if cascade.exhaustive else bank.cascade_stage
    levels = [Level(pyramid, task.grid) for task in tasks]
    level_cells = map_all(Level.compute_cells, levels)
    responses = stage.compute_responses(level_cells, [task.bounds for task in tasks])
    for response, task in zip(responses, tasks, strict=True):
        _add_biases(response, stage.biases + bank.compute_scale_biases(task.grid.cell_height))

    thresholds = stage.slopes * cascade.min_margins + stage.intercepts
    if cascade.max_pass_counts is not None:
        thresholds = _raise_thresholds(thresholds, responses, cascade.max_pass_counts, np.full(len(bank), np.inf))
    elif cascade.search.pass_fraction < 1 and not cascade.exhaustive:
        window_counts = sum((task.bounds[:, 1::2] - task.bounds[:, ::2]).prod(axis=1) for task in tasks)
        max_counts = np.maximum(cascade.search.pass_fraction * window_counts, MIN_PASS_COUNT)
        thresholds = _raise_thresholds(thresholds, responses, max_counts, stage.exempt_margins)

    results = []
    for level, cells, response in zip(levels, level_cells, responses, strict=True):
        positions, margins = _find_passing_windows(response, thresholds)
        if len(margins):
            displacements = np.zeros((len(margins), *bank.parts.anchors.shape[1:]), np.int64)
            results.append(Placements(bank, level, cells, Windows(*positions), margins, margins, displacements))
    return results


@gil_kernel
def _add_biases(response: np.ndarray, biases: np.ndarray) -> None:
    for template, values in enumerate(response.reshape(len(biases), -1)):
        bias = np.float32(biases[template])
        for index in range(len(values)):
            values[index] += bias


@gil_kernel
def _find_passing_windows(response: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the template, row and column of each response above its template's threshold, `(3, n)`, and its value."""
    values, offsets = response.reshape(len(thresholds), -1), np.zeros(len(thresholds) + 1, np.int64)
    for template in range(len(thresholds)):
        threshold, count = np.float32(thresholds[template]), 0
        for position in range(values.shape[1]):
            count += values[template, position] > threshold
        offsets[template + 1] = offsets[template] + count
    positions, margins = np.empty((3, offsets[-1]), np.int64), np.empty(offsets[-1])
    for template in range(len(thresholds)):
        threshold, position = np.float32(thresholds[template]), 0
        for index in range(offsets[template], offsets[template + 1]):
            while not values[template, position] > threshold:
                position += 1
            positions[0, index], margins[index] = template, values[template, position]
            positions[1, index], positions[2, index] = divmod(position, response.shape[2])
            position += 1
    return positions, margins


def _raise_thresholds(
    thresholds: np.ndarray, responses: list[np.ndarray], max_counts: np.ndarray, exempt_margins: np.ndarray
) -> np.ndarray:
    """Raise each template's threshold until at most `max_counts` responses lie between it and `exempt_margins`."""
    thresholds = thresholds.copy()
    template_responses = np.hstack([response.reshape(len(thresholds), -1) for response in responses])
    for template, values in enumerate(template_responses):
        passing_values = values[
            (values > np.float32(thresholds[template])) & (values < np.float32(exempt_margins[template]))
        ]
        if len(passing_values) > max_counts[template]:
            rank = len(passing_values) - int(max_counts[template]) - 1
            thresholds[template] = np.partition(passing_values, rank)[rank]
    return thresholds


def score_parts(pyramid: Pyramid, candidates: Placements, min_margins: np.ndarray) -> Iterator[Placements]:
    """Score the roots and parts of `candidates`, and yield those whose margin reaches their template's minimum.

    Fine cells are computed once for each cluster of overlapping windows. If the prefilters used another feature than
    `pyramid`'s, the pixels are also encoded only under those clusters.
    """
    if not len(candidates.margins):
        return
    bank, grid = candidates.bank, candidates.level.grid
    has_parts = bank.part_counts[candidates.windows.templates] > 0
    if not has_parts.all():
        yield candidates.select_rows(~has_parts)
        candidates = candidates.select_rows(has_parts)
    if not has_parts.any():
        return

    window_mask = _draw_window_mask((grid.rows, grid.cols), candidates.windows, bank.shapes)
    cluster_count, cluster_map, cluster_boxes, _ = cv2.connectedComponentsWithStats(window_mask, connectivity=4)
    window_clusters = cluster_map[candidates.windows.rows, candidates.windows.cols]
    padding = int(bank.parts.max_displacements.max())  # in fine cells
    biases = bank.biases + bank.compute_scale_biases(grid.cell_height)
    needs_encoding = candidates.level.pyramid is not pyramid
    full_level = Level(pyramid, grid) if needs_encoding else candidates.level
    for cluster in range(1, cluster_count):  # 0 is the background
        left, top, cols, rows = cluster_boxes[cluster, :4].tolist()
        members = candidates.select_rows(window_clusters == cluster) if cluster_count > 2 else candidates
        level, cells, windows = full_level, members.cells, members.windows
        if needs_encoding:
            level = full_level.select_region(top, left, rows, cols, -(-padding // 2))
            cells = level.compute_cells()
            windows = Windows(windows.templates, windows.rows - top, windows.cols - left)
            top = left = 0
        fine_origin = 2 * top - padding, 2 * left - padding
        fine_cells = level.compute_fine_cells(*fine_origin, 2 * (rows + padding), 2 * (cols + padding))
        margins = biases[windows.templates] + correlate_windows(cells, bank.roots, windows, 1)[:, 0]
        displacements = find_part_displacements(fine_cells, fine_origin, bank.parts, windows, margins)
        if (is_accepted := margins >= min_margins[windows.templates]).any():
            placements = Placements(
                bank, level, cells, windows, members.prefilter_margins, margins, displacements, fine_cells, fine_origin
            )
            yield placements.select_rows(is_accepted)


@gil_kernel
def _draw_window_mask(shape: tuple[int, int], windows: Windows, root_shapes: np.ndarray) -> np.ndarray:
    """Return a mask of the cells that lie under the root of any window."""
    mask = np.zeros(shape, np.uint8)
    for index in range(len(windows.rows)):
        rows, cols = root_shapes[windows.templates[index]]
        for row in range(windows.rows[index], windows.rows[index] + rows):
            for col in range(windows.cols[index], windows.cols[index] + cols):
                mask[row, col] = 1
    return mask
