"""The `auto` config: heuristics on the boxes, then short trial runs that are compared on the validation split.

A setting that the config states explicitly is never changed.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hscdet.core.boxes import compute_areas, compute_sizes
from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Sample
from hscdet.evaluation.average_precision import compute_ap
from hscdet.runtime.progress import log
from hscdet.training.calibration import CROWD_SUPPRESSION, DEFAULT_SUPPRESSION, rank_candidates
from hscdet.training.dpm.config import DpmConfig, ModelSettings
from hscdet.training.dpm.mixture import build_blank_components, collect_boxes, compute_best_ious, find_usable_boxes
from hscdet.training.dpm.pipeline import create_rng, iterate_part_stages, iterate_root_stages, run_stages
from hscdet.training.dpm.state import StageData, TrainingState, copy_state, solve_components
from hscdet.training.dpm.tuning import scan_samples

type SettingsTable = dict[str, Any]  # keys of `ModelSettings`

MIN_OBJECT_CELLS, MAX_OBJECT_CELLS = 4, 6  # along the side of a square object
CELLS_PER_CONTEXT_CELL = 3  # the surrounding cells distinguish an object from a crop of one
TYPICAL_ENLARGEMENT, MAX_ENLARGEMENT = 1.3, 5.0
MAX_COMPONENTS, MIN_BOXES_PER_COMPONENT = 4, 12
MIN_FIT_IOU, TARGET_FIT_FRACTION = 0.7, 0.85  # components are added until this fraction of boxes reaches this IoU
COMPONENT_PENALTY = 0.03  # the fraction of boxes that one more component must fit
MAX_SIZE_FACTOR = 2.0  # `max_size`, if it improves AP, relative to the tallest box
MIN_BOXES_FOR_PAIRS = 300  # with fewer, one filter for both orientations is better than one for each
MAX_FLIP_AP_LOSS = 0.25
MIN_BACKGROUND_IMAGES = 20  # for a trial that mines only them
CACHE_MB_PER_COMPONENT = 30
TRIAL_TRAINING_IMAGES, TRIAL_VALIDATION_IMAGES = 80, 60  # that contain the class
TRIAL_OVERRIDES = {
    "auto": False,
    "training": {"rounds": 1, "part_rounds": 1, "positives": 150, "mining_images": 100, "mining_megapixels": 12},
    "search": {"levels_per_octave": 4},
}
DEFAULT_SETTINGS: SettingsTable = {"negatives": "all", "C": 0.01, "parts": 0}
PART_SETTINGS: SettingsTable = {"parts": 6, "part_size": 5, "parts_C": 0.003}


def resolve_auto_config(config: DpmConfig, data: StageData, *, resize_cache: bool = True) -> DpmConfig:
    """Return a config without `auto` that gives the same model.

    With `resize_cache`, `training.cache_mb` is raised to `CACHE_MB_PER_COMPONENT` for each component.
    """
    trial_config, class_tables = config.merge_table(TRIAL_OVERRIDES), {}
    for label in data.labels:
        boxes, explicit = collect_boxes(data.training_samples, label), config.get_explicit_settings(label)
        trial_data = replace(
            data,
            labels=[label],
            training_samples=_subsample_images(data.training_samples, label, TRIAL_TRAINING_IMAGES),
            validation_samples=_subsample_images(data.validation_samples, label, TRIAL_VALIDATION_IMAGES),
        )
        geometry = choose_geometry(boxes, config.cell_size, explicit)
        max_size = MAX_SIZE_FACTOR * compute_sizes(boxes)[:, 1].max()
        class_tables[label] = _run_trials(trial_config, trial_data, geometry, explicit, max_size)
        settings = config.model.model_copy(update=class_tables[label])
        log.info("%s: %s", label, _describe_settings(settings, boxes, config.cell_size))
    cache_mb = config.training.cache_mb
    if resize_cache:
        cache_mb = max(cache_mb, CACHE_MB_PER_COMPONENT * sum(table["components"] for table in class_tables.values()))
    return config.merge_table({"auto": False, "classes": class_tables, "training": {"cache_mb": cache_mb}})


def choose_geometry(boxes: np.ndarray, cell_size: int, explicit: SettingsTable) -> SettingsTable:
    """Choose a window that the smaller objects fill when slightly enlarged, and the fewest components that fit them."""
    side = TYPICAL_ENLARGEMENT * math.sqrt(np.percentile(compute_areas(boxes), 20))
    cell_count = min(max(round(side / cell_size), MIN_OBJECT_CELLS), MAX_OBJECT_CELLS)
    area = min((cell_size * cell_count) ** 2, 40_000)  # the upper bound of `window_area`
    table: SettingsTable = {
        "mirror": "pair" if len(boxes) >= MIN_BOXES_FOR_PAIRS else "positives",
        "window_area": (area, area),
        "enlargement": MAX_ENLARGEMENT,
        "context": cell_count // CELLS_PER_CONTEXT_CELL,
    } | explicit

    def score_component_count(count: int) -> float:
        components = build_blank_components(
            boxes, ModelSettings.model_validate(table | {"components": count}), cell_size
        )
        fit_fraction = float(np.mean(compute_best_ious(boxes, components).max(axis=1) >= MIN_FIT_IOU))
        return min(fit_fraction, TARGET_FIT_FRACTION) - COMPONENT_PENALTY * count

    max_count = min(max(len(boxes) // MIN_BOXES_PER_COMPONENT, 1), MAX_COMPONENTS)
    return {"components": max(range(1, max_count + 1), key=score_component_count)} | table


def _subsample_images(samples: Sequence[Sample], label: str, max_count: int) -> list[Sample]:
    """Select up to `max_count` evenly spaced images that contain the class, and half as many that do not."""
    selected = []
    for has_class, limit in ((True, max_count), (False, max_count // 2)):
        group = [sample for sample in samples if bool(len(sample.get_boxes(label))) == has_class]
        count = min(limit, len(group))
        selected += [group[index * len(group) // count] for index in range(count)]
    return selected


def _run_trials(
    config: DpmConfig, data: StageData, geometry: SettingsTable, explicit: SettingsTable, max_size: float
) -> SettingsTable:
    """Choose the settings of the one class in `data`. An alternative must gain about a standard error of AP."""
    (label,), table = data.labels, DEFAULT_SETTINGS | geometry | explicit
    boxes, validation_samples = collect_boxes(data.training_samples, label), data.validation_samples
    box_count = sum(len(sample.get_boxes(label)) for sample in validation_samples)
    components = build_blank_components(boxes, ModelSettings.model_validate(table), config.cell_size)
    if not box_count or not find_usable_boxes(boxes, components).any():
        return table
    min_gain = max(0.01, 0.15 / math.sqrt(box_count))

    best_state = _train_roots(config, data, table)
    best_candidates = scan_samples(best_state, validation_samples, data.images)[0].candidates
    best_ap = _compute_trial_ap(best_candidates, data)
    tests_flips = table["mirror"] == "positives" and "mirror" not in explicit
    if tests_flips and _compute_flipped_ap(best_state, data) < best_ap - MAX_FLIP_AP_LOSS:
        return _run_trials(config, data, geometry, explicit | {"mirror": "none"}, max_size)

    changes: list[SettingsTable] = [{"mirror": "none"}]
    background_count = sum(not len(sample.truth.select_label(label).boxes) for sample in data.training_samples)
    if background_count >= MIN_BACKGROUND_IMAGES:
        changes.append({"negatives": "background"})
    changes += [{"C": table["C"] / 4}, {"C": table["C"] * 4}, PART_SETTINGS]
    for change in changes:
        main_key = next(iter(change))
        if best_ap + min_gain >= 1 or main_key in explicit:
            continue
        alternative = table | change | explicit
        state = _train_alternative(config, data, alternative, main_key, best_state)
        candidates = scan_samples(state, validation_samples, data.images)[0].candidates
        if (trial_ap := _compute_trial_ap(candidates, data)) > best_ap + min_gain:
            table, best_state, best_candidates, best_ap = alternative, state, candidates, trial_ap

    small_candidates = [candidates[compute_sizes(candidates.boxes)[:, 1] <= max_size] for candidates in best_candidates]
    if "max_size" not in explicit and _compute_trial_ap(small_candidates, data) > best_ap + min_gain / 2:
        table["max_size"] = round(max(max_size, 4))
    return table


def _train_roots(config: DpmConfig, data: StageData, table: SettingsTable) -> TrainingState:
    config = config.merge_table({"classes": {data.labels[0]: table | {"parts": 0}}})
    return run_stages(iterate_root_stages(data, config), None, data, config)


def _train_alternative(
    config: DpmConfig, data: StageData, table: SettingsTable, changed_key: str, best_state: TrainingState
) -> TrainingState:
    """Train with `table`. A change of `C` or `parts` continues from `best_state`; any other change starts again."""
    if changed_key not in ("C", "parts"):
        return _train_roots(config, data, table)
    config = config.merge_table({"classes": {data.labels[0]: table}})
    state = copy_state(best_state, config)
    if changed_key == "parts":
        return run_stages(iterate_part_stages(data, config, [0]), state, data, config)
    return solve_components(state, config, state.list_keys(), create_rng(config, "trial"))


def _compute_trial_ap(image_candidates: list[Detections], data: StageData) -> float:
    """Return the AP under the better of two suppressions, since crowds and isolated objects need different ones."""
    truths = [sample.truth for sample in data.validation_samples]
    return max(
        compute_ap(rank_candidates(image_candidates, truths, data.labels[0], suppression))
        for suppression in (DEFAULT_SUPPRESSION, CROWD_SUPPRESSION)
    )


def _compute_flipped_ap(state: TrainingState, data: StageData) -> float:
    """Return the AP on the flipped validation images.

    If the flip of a class is another object, as with arrows, a model that was trained on both still ranks the unflipped
    ones first. Only this AP reveals it.
    """
    samples = [data.images.get_flipped_sample(sample) for sample in data.validation_samples]
    image_candidates = scan_samples(state, samples, data.images)[0].candidates
    truths = [sample.truth for sample in samples]
    return compute_ap(rank_candidates(image_candidates, truths, data.labels[0], DEFAULT_SUPPRESSION))


def _describe_settings(settings: ModelSettings, boxes: np.ndarray, cell_size: int) -> str:
    components = build_blank_components(boxes, settings, cell_size)
    windows = ", ".join(f"{component.shape[1]}×{component.shape[0]}" for component in components)
    scale = max(component.extent[0] * cell_size / component.min_size for component in components)
    heights = f"from {min(component.min_size for component in components):.0f}"
    if settings.max_size:
        heights += f" to {settings.max_size:.0f}"
    return (
        f"windows of {windows} cells; objects {heights} px tall, so images are scaled by {scale:.2f}; "
        f"{settings.parts or 'no'} parts; mirror {settings.mirror}; C {settings.C:g}; "
        f"negatives from {settings.negatives} images"
    )
