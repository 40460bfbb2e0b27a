"""Reducing the feature's channels: supervised PCA on the cells of trained roots, or plain PCA on data."""

from dataclasses import replace

import numpy as np

from hscdet.core.pca import compute_principal_axes
from hscdet.detector.dpm.model import compute_depth
from hscdet.features.base import Mirror
from hscdet.features.projection import Projected
from hscdet.runtime.progress import log
from hscdet.training.dpm.cell_statistics import compute_cell_statistics, compute_outside_cell, sample_cells
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.state import StageData, TrainingState, add_examples, reset_caches, solve_components

DATA_WEIGHT = 0.1  # in supervised PCA; the data determines the axes that few or small roots leave undetermined


def project_feature(
    state: TrainingState, data: StageData, config: DpmConfig, rng: np.random.Generator
) -> TrainingState:
    """Project the feature, and convert the roots and the cached examples to the projected feature."""
    scanner, mean = state.scanner, state.statistics.means[0]
    channel_count, axis_count = scanner.feature.channels, config.projection.channels
    if axis_count >= channel_count:
        log.info("projection.channels = %d has no effect: the feature has %d channels.", axis_count, channel_count)
        return state
    root_cells, fine_cells = sample_cells(scanner, data.training_samples, data.images, rng)
    groups = [((root_cells - mean)[:, :channel_count], DATA_WEIGHT)]
    if config.projection.source == "model":
        roots = [component.root[..., :channel_count] for component in scanner.components]
        groups += [(root.reshape(-1, channel_count), 1 / len(roots)) for root in roots]
    matrix = compute_symmetric_axes(groups, axis_count, scanner.feature.mirror)

    feature = Projected(scanner.feature, matrix)
    measured = compute_cell_statistics(project_cells(root_cells, matrix), project_cells(fine_cells, matrix), feature)
    statistics = state.statistics._replace(means=np.stack([project_cells(mean, matrix), measured.means[1]]))
    mixtures = []
    for mixture in scanner.mixtures:
        components = (
            replace(component, root=project_cells(component.root, matrix)) for component in mixture.components
        )
        mixtures.append(replace(mixture, components=tuple(components)))
    outside = compute_outside_cell(statistics, feature)
    scanner = replace(scanner, feature=feature, outside=outside, mixtures=tuple(mixtures))

    new_state = reset_caches(replace(state, scanner=scanner, statistics=statistics), config)
    for key in state.list_keys():
        for example, label, alpha in zip(*state.caches[key].release_contents(), strict=True):
            cells = project_cells(state.vectorizers[key].extract_root_cells(example), matrix)
            add_examples(new_state, config, key, [new_state.vectorizers[key].vectorize_cells(cells)], label, rng, alpha)
    return solve_components(new_state, config, new_state.list_keys(), rng)


def compute_symmetric_axes(
    groups: list[tuple[np.ndarray, float]], axis_count: int, mirror: Mirror | None
) -> np.ndarray:
    """Return the `(channels, axis_count)` matrix that retains the most energy of these weighted groups of cells.

    With a `mirror`, the even and the odd subspaces are decomposed separately. That is equivalent to adding every cell's
    horizontal flip, and it makes each axis even or odd, so that the projected feature has a mirror too.
    """
    scatter = sum(
        weight * (cells.T @ cells).astype(np.float64) / max(float(np.square(cells).sum()), 1e-12)
        for cells, weight in groups
    )
    identity = np.eye(groups[0][0].shape[1])
    bases = [identity]
    if mirror:
        flip = identity[mirror.order] * mirror.signs[:, None]
        is_first_of_pair = mirror.order >= np.arange(len(identity))
        bases = []
        for sign in (1, -1):
            vectors = (identity + sign * flip)[:, is_first_of_pair]
            vectors = vectors[:, vectors.any(axis=0)]
            bases.append(vectors / np.linalg.norm(vectors, axis=0))
    subspaces = [compute_principal_axes(basis.T @ scatter @ basis) for basis in bases]
    axes = np.concatenate([basis @ subspace.axes for basis, subspace in zip(bases, subspaces, strict=True)], axis=1)
    variances = np.concatenate([subspace.variances for subspace in subspaces])
    return axes[:, np.argsort(-variances, kind="stable")[:axis_count]].astype(np.float32)


def project_cells(cells: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Project cells or filters of a level's full depth, and copy the channel that marks cells outside the image."""
    input_channels, output_channels = matrix.shape
    rows = cells.reshape(-1, cells.shape[-1])
    result = np.zeros((len(rows), compute_depth(output_channels)), np.float32)
    result[:, :output_channels] = rows[:, :input_channels] @ matrix
    result[:, output_channels] = rows[:, input_channels]
    return result.reshape(*cells.shape[:-1], -1)
