"""Segmentation of a frame stream at its shot changes, and assignment of a subject id to each segment."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple, TypedDict

import numpy as np

from hscdet.features import regions
from hscdet.features.dictionary import load_dictionary
from hscdet.media.frames import Frame
from hscdet.runtime.parallel import map_batches, map_ordered
from hscdet.video.segmentation import changes
from hscdet.video.segmentation.changes import CONTEXT_FRAMES, ChangeScores
from hscdet.video.segmentation.config import LabelConfig
from hscdet.video.segmentation.cues import WindowFeatures
from hscdet.video.streams import FramePair, iterate_chunks, pair_frames

THUMBNAIL_ROWS, THUMBNAIL_COLUMNS = 15, 20
THUMBNAIL_LENGTH = 2 * THUMBNAIL_ROWS * THUMBNAIL_COLUMNS  # a mean and a variance for each cell
DESCRIPTOR_GRIDS = {"colour": (3, 3), "mv": (9, 12)}  # with one region, these have too few dimensions
SIGNATURE_LENGTH = 48  # of the random projection that is kept of each frame's descriptor
PLOTTED_SIGNAL_COUNT = 3
MIN_SEGMENT_FRAMES = 4


class Segment(TypedDict):
    """The half-open frame range `start` to `end`, its subject's label, and its times in seconds."""

    start: int
    end: int
    label: str
    start_time: float
    end_time: float


class Analysis(NamedTuple):
    """All that is kept of a video. Each array has a row for each decoded frame."""

    strengths: np.ndarray
    radii: np.ndarray
    slow_signals: np.ndarray  # (n_frames, PLOTTED_SIGNAL_COUNT)
    signatures: np.ndarray  # (n_frames, SIGNATURE_LENGTH)

    @property
    def change_scores(self) -> ChangeScores:
        return ChangeScores(self.strengths, self.radii)


class Window(NamedTuple):
    """Consecutive frames that are analysed together."""

    rows: np.ndarray  # for each frame, its thumbnail and then each descriptor
    core: slice  # the rows that this window scores; the others are context
    first_descriptor_length: int

    def compute_features(self, config: LabelConfig, n_signals: int) -> tuple[np.ndarray, np.ndarray, WindowFeatures]:
        """Return the median-filtered descriptors, their `n_signals` slowest signals, and the input of the cues."""
        cell_moments, descriptors = np.split(changes.remove_flashes(self.rows), [THUMBNAIL_LENGTH], axis=1)
        slow_signals, deltas = changes.compute_slow_signals(descriptors, config.inputs, config.degree, config.ridge)
        slow_signals, deltas = slow_signals[:, :n_signals], deltas[:n_signals]
        normalized_signals = changes.normalize_steps(slow_signals, deltas, descriptors)
        first_descriptor = descriptors[:, : self.first_descriptor_length]
        features = WindowFeatures.from_signals(first_descriptor, normalized_signals, cell_moments)
        return descriptors, slow_signals, features


def iterate_frame_windows(frames: Iterable[Frame], config: LabelConfig) -> Iterator[Window]:
    """Compute each frame's descriptors, and group the frames into overlapping windows."""
    atoms = load_dictionary(config.codebook) if config.codebook else None
    extractors = {name: regions.descriptor(name, atoms) for name in config.descriptors}
    extract_cell_moments = regions.descriptor("mv")

    def compute_descriptors(batch: list[FramePair]) -> Iterator[np.ndarray]:
        for name, extract in extractors.items():
            grid = DESCRIPTOR_GRIDS.get(name, (1, 1))
            rows = np.stack([extract(pair.pixels, pair.reference, grid).ravel() for pair in batch])
            yield rows / (len(extractors) ** 0.5 * (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6))

    def compute_rows(batch: list[FramePair]) -> np.ndarray:
        stacked = np.concatenate([pair.pixels for pair in batch])  # one resize for the whole batch
        cell_moments = extract_cell_moments(stacked, stacked, (len(batch) * THUMBNAIL_ROWS, THUMBNAIL_COLUMNS))
        return np.hstack([cell_moments.reshape(len(batch), -1), *compute_descriptors(batch)])

    blank = np.zeros((32, 32, 3), np.uint8)
    first_descriptor_length = next(compute_descriptors([FramePair(blank, blank)])).size
    chunks = iterate_chunks(map_batches(compute_rows, pair_frames(frames)), config.window, CONTEXT_FRAMES)
    return (Window(rows, core, first_descriptor_length) for rows, core in chunks)


def analyse_frames(frames: Iterable[Frame], config: LabelConfig, n_signals: int) -> Analysis:
    """Compute the slow signals and change scores of `frames`, one window at a time."""

    def analyse_window(window: Window) -> Analysis:
        descriptors, slow_signals, features = window.compute_features(config, n_signals)
        if config.rule == "contrast":
            strengths, radii = changes.score_by_cues(features)
        else:
            strengths, radii = changes.score_by_third_differences(slow_signals)
        core = window.core
        plotted_signals = slow_signals[core, :PLOTTED_SIGNAL_COUNT].astype(np.float16)
        plotted_signals = np.pad(plotted_signals, ((0, 0), (0, PLOTTED_SIGNAL_COUNT - plotted_signals.shape[1])))
        plotted_signals[-1] = np.nan  # the next window's signals are unrelated, so the plotted line breaks here
        signatures = descriptors[core] @ _build_random_projection(descriptors.shape[1])
        return Analysis(strengths[core], radii[core].astype(np.int8), plotted_signals, signatures.astype(np.float16))

    window_analyses = map_ordered(analyse_window, iterate_frame_windows(frames, config))
    return Analysis(*map(np.concatenate, zip(*window_analyses, strict=True)))


@cache
def _build_random_projection(descriptor_length: int) -> np.ndarray:
    directions = np.random.default_rng(0).standard_normal((descriptor_length, SIGNATURE_LENGTH), np.float32)
    return directions / np.float32(SIGNATURE_LENGTH**0.5)


def select_boundaries(scores: ChangeScores, threshold: float, count: int | None) -> list[int]:
    """Select changes by greedy non-maximum suppression: the `count` strongest, or else all above `threshold`."""
    is_available = np.ones(len(scores.strengths), bool)
    is_available[0] = False
    candidates = np.flatnonzero(scores.strengths > (threshold if count is None else 0))
    boundaries: list[int] = []
    for index in candidates[np.argsort(-scores.strengths[candidates], kind="stable")].tolist():
        if len(boundaries) == count:
            break
        radius = int(scores.radii[index])
        if is_available[max(index - radius, 0) : index + radius + 1].all():
            boundaries.append(index)
            suppression_radius = radius + MIN_SEGMENT_FRAMES - 1
            is_available[max(index - suppression_radius, 0) : index + suppression_radius + 1] = False
    return sorted(boundaries)


def assign_subject_ids(signatures: np.ndarray, boundaries: list[int], max_distance: float) -> list[int]:
    """Give each segment the id of the nearest earlier subject within `max_distance`, or else a new id.

    Adjacent segments never share an id.
    """
    subject_means = np.empty((len(boundaries) + 1, signatures.shape[1]), np.float32)
    subject_count = 0
    subject_ids: list[int] = []
    for segment_signatures in np.split(signatures, boundaries):
        mean = segment_signatures.mean(axis=0, dtype=np.float32)
        distances = np.linalg.norm(subject_means[:subject_count] - mean, axis=1)
        if subject_ids:
            distances[subject_ids[-1]] = np.inf
        if distances.min(initial=np.inf) < max_distance:
            subject_ids.append(int(distances.argmin()))
        else:
            subject_ids.append(subject_count)
            subject_means[subject_count] = mean
            subject_count += 1
    return subject_ids
