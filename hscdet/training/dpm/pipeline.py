"""The stages of training, in the order of the paper's outline."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hscdet.detector.dpm.model import PrefilterFeature
from hscdet.storage.settings import load_settings
from hscdet.training.dpm.box_regression import train_box_regression
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.context import train_context
from hscdet.training.dpm.initialization import train_initial_model
from hscdet.training.dpm.mining import MAX_BATCH_SIZE, compute_quota, mine_negatives, select_mining_samples
from hscdet.training.dpm.parts import add_parts, relax_prefilters, replace_prefilter
from hscdet.training.dpm.positives import assign_positives
from hscdet.training.dpm.projection import project_feature
from hscdet.training.dpm.state import StageData, TrainingState
from hscdet.training.dpm.tuning import tune_on_validation

FEATURE_KEYS = "features", "cell_size", "hsc", "projection"  # those that `training.scout` takes from its config


class Stage(NamedTuple):
    id: str  # seeds the stage's generator, so changing it changes every trained model
    title: str  # for the log
    # (state, data, config, rng) -> state. The first stage's input state is `None`.
    function: Callable[[Any, StageData, DpmConfig, np.random.Generator], TrainingState]


def list_stages(data: StageData, config: DpmConfig) -> list[Stage]:
    """Return every stage of a training."""
    part_classes = [index for index, label in enumerate(data.labels) if config.get_class_settings(label).parts]
    stages = list(iterate_root_stages(data, config, part_classes))
    if part_classes:
        stages += iterate_part_stages(data, config, part_classes)
    if config.training.scout and len(part_classes) == len(data.labels):
        stages.append(Stage("prefilter", "Cascade", train_prefilter_feature))
    stages.append(Stage("box_regression", "Box regression", train_box_regression))
    stages.append(Stage("tuning", "Held-out images", tune_on_validation))
    if config.context.words:
        stages.append(Stage("context", "Context", train_context))
    if config.training.refit and data.validation_samples:
        stages.append(Stage("refit", "Refit on every image", refit_on_validation))
    return stages


def iterate_root_stages(data: StageData, config: DpmConfig, part_classes: Sequence[int] = ()) -> Iterator[Stage]:
    """Yield the stages that train the roots. `part_classes` are the indices of the classes that get parts later."""
    all_classes, round_count = range(len(data.labels)), config.training.rounds
    projection_source = config.projection.source if config.projection.channels else None
    projection_stage = Stage("projection", "Projection", project_feature)
    yield Stage("initialization", "First model", train_initial_model)
    if projection_source == "data":
        yield projection_stage
    for index in range(round_count):
        is_final = index + 1 == round_count and len(part_classes) < len(all_classes)
        yield from _iterate_round(data, config, "roots", index, all_classes, is_final=is_final)
        if index == 0 and projection_source == "model":
            yield projection_stage


def iterate_part_stages(data: StageData, config: DpmConfig, class_indices: Sequence[int]) -> Iterator[Stage]:
    """Yield the stages that add parts to the trained roots of `class_indices`, and train them."""
    round_count = config.training.part_rounds
    yield Stage("parts/initialization", "New parts", partial(add_parts, class_indices=class_indices))
    for index in range(round_count):
        yield from _iterate_round(data, config, "parts", index, class_indices, is_final=index + 1 == round_count)
        if index == 0:
            yield Stage(
                "parts/relaxation", "Lower prefilter thresholds", partial(relax_prefilters, class_indices=class_indices)
            )


def _iterate_round(
    data: StageData, config: DpmConfig, phase: str, index: int, class_indices: Sequence[int], *, is_final: bool
) -> Iterator[Stage]:
    """Yield one round: latent positives, then mining. Each batch of images is a stage, so a long round can resume."""
    training = config.training
    round_id, title = f"{phase}/{index}", f"{phase.capitalize()}, round {index + 1}"
    max_images = training.mining_images if is_final else training.early_images or training.mining_images
    if not data.teacher:
        yield Stage(
            f"{round_id}/positives", f"{title}: positives", partial(assign_positives, class_indices=class_indices)
        )
    for start in range(0, min(max_images, len(data.training_samples)), MAX_BATCH_SIZE):
        mine_batch = partial(
            _mine_batch,
            class_indices=class_indices,
            round_id=round_id,
            max_images=max_images,
            start=start,
            warm_up=index == 0 and start == 0,
        )
        batch_title = f"{title}: mining from image {start}" if start else f"{title}: mining"
        yield Stage(f"{round_id}/mining/{start}", batch_title, mine_batch)


def create_rng(config: DpmConfig, stage_id: str) -> np.random.Generator:
    """Create the generator of one stage, so that its result does not depend on where the training resumed."""
    return np.random.default_rng([config.seed, zlib.crc32(stage_id.encode())])


def run_stage(stage: Stage, state: TrainingState | None, data: StageData, config: DpmConfig) -> TrainingState:
    return stage.function(state, data, config, create_rng(config, stage.id))


def run_stages(
    stages: Iterable[Stage], state: TrainingState | None, data: StageData, config: DpmConfig
) -> TrainingState:
    for stage in stages:
        state = run_stage(stage, state, data, config)
    assert state is not None
    return state


def _mine_batch(
    state: TrainingState,
    data: StageData,
    config: DpmConfig,
    rng: np.random.Generator,
    *,
    class_indices: Sequence[int],
    round_id: str,
    max_images: int,
    start: int,
    warm_up: bool,
) -> TrainingState:
    """Mine the batch of a round's images that begins at `start`. All batches draw the same order from `round_id`."""
    labels = [data.labels[index] for index in class_indices]
    samples = select_mining_samples(data.training_samples, labels, config, create_rng(config, round_id), max_images)
    if start and start >= len(samples):
        return state
    batch, quota = samples[start : start + MAX_BATCH_SIZE], compute_quota(config, len(data.labels), len(samples))
    return mine_negatives(state, data, config, rng, batch, class_indices, quota, warm_up=warm_up)


def train_prefilter_feature(
    state: TrainingState, data: StageData, config: DpmConfig, _: np.random.Generator
) -> TrainingState:
    """Replace the prefilters with roots on the cheaper feature of `training.scout`, taught by this model."""
    feature_config = load_settings(DpmConfig, config.training.scout or "")
    student_config = config.model_copy(update={key: getattr(feature_config, key) for key in FEATURE_KEYS})
    student_data = replace(data, teacher=state.scanner, feature=None)
    student = run_stages(iterate_root_stages(student_data, student_config), None, student_data, student_config).scanner
    mixtures = tuple(
        replace(mixture, components=tuple(map(replace_prefilter, mixture.components, roots.components, strict=True)))
        for mixture, roots in zip(state.scanner.mixtures, student.mixtures, strict=True)
    )
    prefilter_feature = PrefilterFeature(student.feature, student.outside)
    return replace(state, scanner=replace(state.scanner, mixtures=mixtures, prefilter_feature=prefilter_feature))


def refit_on_validation(
    state: TrainingState, data: StageData, config: DpmConfig, rng: np.random.Generator
) -> TrainingState:
    """Train on the validation images too, now that tuning is complete.

    Positives and negatives grow in proportion. More positives alone would raise every margin after the tuning.
    """
    fraction, all_classes = len(data.validation_samples) / len(data.training_samples), range(len(data.labels))
    validation_data = replace(data, training_samples=data.validation_samples)
    state = assign_positives(state, validation_data, config, rng, class_indices=all_classes, added_fraction=fraction)
    samples = select_mining_samples(data.validation_samples, data.labels, config, rng, config.training.mining_images)
    quota = compute_quota(config, len(data.labels), len(samples), min(2 * fraction, 1))
    return mine_negatives(state, data, config, rng, samples, all_classes, quota)
