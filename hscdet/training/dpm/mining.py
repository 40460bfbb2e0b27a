"""Hard-negative mining."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hscdet.datasets.dataset import Sample
from hscdet.detector.dpm.cascade import Cascade, scan_tasks
from hscdet.detector.dpm.filter_bank import ComponentKey
from hscdet.detector.dpm.placements import Placements
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.dpm.tasks import Task, batch_tasks, plan_tasks
from hscdet.features.pyramid import Pyramid
from hscdet.runtime.progress import track_progress
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.negative_filter import NegativeFilter
from hscdet.training.dpm.state import StageData, TrainingState, add_examples, build_sample_pyramid, solve_components
from hscdet.training.dpm.vectors import vectorize_placement

MIN_HARD_MARGIN = -1.02  # a negative with a higher margin violates the SVM's constraint, or nearly does
MAX_FILTERED_WINDOWS = 2000  # of a template and a group of levels, that are compared with the annotations
PART_OVERSAMPLING = 3  # windows whose parts are scored, for each negative in the quota
FIRST_BATCH_SIZE, MAX_BATCH_SIZE = 8, 512  # images mined between solves; each batch is three times the previous one
MIN_IMAGES_PER_ROUND = 48  # a smaller set is mined repeatedly, at other scales each time
NEGATIVES_PER_ROUND = 3000  # of a component; a small set gives more per image to reach this


class MiningQuota(NamedTuple):
    """The limits on mining one image."""

    negative_count: int  # of each component
    levels_per_octave: int
    pixel_count: float = math.inf  # the expected number of encoded pixels


def compute_quota(config: DpmConfig, class_count: int, image_count: int, pixel_fraction: float = 1) -> MiningQuota:
    """Divide a round's negatives, and `pixel_fraction` of its pixels, among `image_count` images."""
    training, image_fraction = config.training, 1 / max(image_count, 1)
    negative_count = max(int(NEGATIVES_PER_ROUND * image_fraction / class_count**0.5), training.negatives_per_image)
    pixel_count = 1e6 * training.mining_megapixels * pixel_fraction * image_fraction
    return MiningQuota(negative_count, training.mining_levels, pixel_count)


def _can_mine(sample: Sample, label: str, negatives: str) -> bool:
    return negatives != "background" or not len(sample.truth.select_label(label).boxes)


def select_mining_samples(
    samples: Sequence[Sample], labels: Sequence[str], config: DpmConfig, rng: np.random.Generator, max_count: int
) -> list[Sample]:
    """Return the images of one round, in random order."""
    modes = {label: config.get_class_settings(label).negatives for label in labels}
    eligible = [sample for sample in samples if any(_can_mine(sample, label, mode) for label, mode in modes.items())]
    pass_count = -(-MIN_IMAGES_PER_ROUND // max(len(eligible), 1))
    order = [index for _ in range(pass_count) for index in rng.permutation(len(eligible))]
    return [eligible[index] for index in order[:max_count]]


def mine_negatives(
    state: TrainingState,
    data: StageData,
    config: DpmConfig,
    rng: np.random.Generator,
    samples: Sequence[Sample],
    class_indices: Sequence[int],
    quota: MiningQuota,
    *,
    warm_up: bool = False,
) -> TrainingState:
    """Add the hard negatives of `samples` to the caches, and solve after each batch of images.

    With `warm_up` the first batches are small, which suits a model that still has false positives nearly everywhere.
    """
    items, keys = list(zip(samples, rng.spawn(len(samples)), strict=True)), state.list_keys(class_indices)
    if not items:
        return solve_components(state, config, keys, rng)
    # The mapped function is sent to remote workers, so it must not refer to the caches or to all samples.
    images, vectorize = data.images, partial(vectorize_placement, state.vectorizers)
    modes = {index: config.get_class_settings(data.labels[index]).negatives for index in class_indices}
    max_iou = config.training.negative_overlap

    def mine_sample(
        scanner: DpmScanner, item: tuple[Sample, np.random.Generator]
    ) -> dict[ComponentKey, list[np.ndarray]]:
        sample, sample_rng = item
        filters = {
            index: NegativeFilter(sample, scanner.mixtures[index], max_iou, only_near=mode == "near")
            for index, mode in modes.items()
            if _can_mine(sample, scanner.labels[index], mode)
        }
        pyramid = build_sample_pyramid(sample, scanner, images)
        return find_hard_negatives(pyramid, scanner, filters, quota, sample_rng, vectorize)

    def mine_batches() -> Iterator[None]:
        """Yield once for each image, to advance the progress bar."""
        nonlocal state
        start, batch_size = 0, FIRST_BATCH_SIZE if warm_up else MAX_BATCH_SIZE
        while start < len(items):
            for negatives in images.workers.map(partial(mine_sample, state.scanner), items[start : start + batch_size]):
                for key, examples in negatives.items():
                    add_examples(state, config, key, examples, -1, rng)
                yield None
            state = solve_components(state, config, keys, rng)
            start, batch_size = start + batch_size, min(3 * batch_size, MAX_BATCH_SIZE)

    for _ in track_progress(mine_batches(), "Mining", len(items)):
        pass
    return state


def find_hard_negatives(
    pyramid: Pyramid,
    scanner: DpmScanner,
    filters: dict[int, NegativeFilter],
    quota: MiningQuota,
    rng: np.random.Generator,
    vectorize: Callable[[Placements], np.ndarray],
) -> dict[ComponentKey, list[np.ndarray]]:
    """Return the vectors of the highest-scoring negative windows of one image, for each component.

    `filters` has the classes to mine, by index. A level gives at most a third of the quota, so that one false positive
    and its neighbours do not fill it.
    """
    bank, level_quota = scanner.bank, -(-quota.negative_count // 3)
    height_ranges = scanner.compute_height_ranges()
    height_ranges[~np.isin(bank.class_indices, list(filters)), 0] = math.inf
    active_filters = {index: class_filter for index, class_filter in filters.items() if len(class_filter.boxes)}
    oversampling = PART_OVERSAMPLING if scanner.part_count else 1
    is_filtered = np.isin(bank.class_indices, list(active_filters))
    max_pass_counts = np.where(is_filtered, MAX_FILTERED_WINDOWS, 3 * oversampling * quota.negative_count)
    search = replace(scanner.search, levels_per_octave=quota.levels_per_octave)
    min_margins = np.full(len(bank), MIN_HARD_MARGIN)
    cascade = Cascade(bank, search, scanner.prefilter_feature, min_margins, max_pass_counts=max_pass_counts)

    def select_negatives(levels: list[Placements]) -> list[Placements]:
        is_negative = _apply_filters(levels, active_filters) if active_filters else None
        return _select_hardest(levels, is_negative, oversampling * level_quota, oversampling * quota.negative_count)

    tasks = plan_tasks(pyramid.shape, bank, height_ranges, search, phase=rng.random())
    tasks = _subsample_tasks(tasks, quota.pixel_count / scanner.feature.cell_size**2, rng)
    heaps: dict[ComponentKey, list[tuple[float, int, np.ndarray]]] = defaultdict(list)
    tie_breakers = itertools.count()

    def mine_tasks(batch: list[Task]) -> None:
        levels = scan_tasks(pyramid, batch, cascade, lambda placements: placements, select_negatives)
        for placements in levels and _select_hardest(levels, None, level_quota, quota.negative_count):
            for index, template in enumerate(placements.windows.templates.tolist()):
                heap, margin = heaps[bank.templates[template].key], placements.margins[index]
                if len(heap) < quota.negative_count:
                    heapq.heappush(heap, (margin, next(tie_breakers), vectorize(placements.select_row(index))))
                elif margin > heap[0][0]:
                    heapq.heapreplace(heap, (margin, next(tie_breakers), vectorize(placements.select_row(index))))

    for batch in batch_tasks(tasks):
        mine_tasks(batch)
    return {key: [example for *_, example in heap] for key, heap in heaps.items()}


def select_top_per_group(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices, ascending, of the `count` highest `values` in each of `groups`."""
    order = np.lexsort((-values, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return np.sort(order[ranks < count])


def _apply_filters(levels: list[Placements], filters: dict[int, NegativeFilter]) -> np.ndarray:
    """Return a mask of the windows of all `levels` that their class's filter accepts as negatives."""
    boxes = np.concatenate([level.compute_root_boxes() for level in levels])
    class_indices = levels[0].bank.class_indices[np.concatenate([level.windows.templates for level in levels])]
    is_negative = np.ones(len(boxes), bool)
    for class_index, class_filter in filters.items():
        in_class = class_indices == class_index
        is_negative[in_class] = class_filter.find_negatives(boxes[in_class])
    return is_negative


def _select_hardest(
    levels: list[Placements], mask: np.ndarray | None, level_count: int, total_count: int
) -> list[Placements]:
    """Select the best `level_count` windows per template and level, and of those `total_count` per component."""
    bank, window_counts = levels[0].bank, [len(level.margins) for level in levels]
    templates = np.concatenate([level.windows.templates for level in levels])
    margins = np.concatenate([level.margins for level in levels])
    level_templates = np.repeat(range(len(levels)), window_counts) * len(bank) + templates
    rows = np.arange(len(margins)) if mask is None else np.flatnonzero(mask)
    rows = rows[select_top_per_group(level_templates[rows], margins[rows], level_count)]
    components = (bank.class_indices * len(bank) + bank.component_indices)[templates[rows]]
    rows = rows[select_top_per_group(components, margins[rows], total_count)]

    offsets = list(itertools.accumulate(window_counts, initial=0))
    row_ranges = itertools.pairwise(np.searchsorted(rows, offsets).tolist())
    return [
        level.select_rows(rows[start:stop] - offset)
        for level, offset, (start, stop) in zip(levels, offsets, row_ranges, strict=False)
        if start < stop
    ]


def _subsample_tasks(tasks: list[Task], cell_budget: float, rng: np.random.Generator) -> list[Task]:
    """Retain the small tasks, and each large one with a probability that makes the expected total `cell_budget`."""
    cell_counts = np.array([task.grid.rows * task.grid.cols for task in tasks])
    if cell_counts.sum() <= cell_budget:
        return tasks
    sorted_counts = np.sort(cell_counts)
    remaining_budgets = cell_budget - (sorted_counts.cumsum() - sorted_counts)
    task_budget = (remaining_budgets / np.arange(len(tasks), 0, -1)).max()
    return [task for task, count in zip(tasks, cell_counts, strict=True) if rng.random() * count < task_budget]
