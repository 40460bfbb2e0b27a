"""Normal activity as a reference speed for each cell, and a codebook of the appearance of moving blocks.

Speed is compared with that of the objects that move through the cell, not with the mean over all frames. Busy and
quiet cells therefore share one scale, and perspective needs no calibration. Where nothing moved in training, any
motion is anomalous.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Self, cast

import cv2
import numpy as np

from hscdet.core.errors import InputError
from hscdet.core.pca import compute_principal_axes
from hscdet.core.validation import validate_array
from hscdet.features.hsc import HSC
from hscdet.features.projection import Projected
from hscdet.features.regions import pool_stretched_cells
from hscdet.runtime.parallel import map_batches
from hscdet.sparse.locality import compute_nearest_distances
from hscdet.storage.schema import Record, check_schema
from hscdet.video.anomaly.config import AnomalyConfig
from hscdet.video.anomaly.motion import SpeedFrame, SpeedStatistics, compute_speed_frames
from hscdet.video.anomaly.schema import SceneRecord
from hscdet.video.streams import FramePair, StridedSample

CELL_SIZE = 8  # pixels of an appearance cell, which covers 2×2 motion cells
CHANNEL_COUNT = 16  # of a projected appearance cell
BLOCK_LENGTH = 9 * CHANNEL_COUNT  # a block is 3×3 appearance cells
MIN_MOVING_RATIO = 0.4  # of the reference speed
MAX_SAMPLED_FRAMES, MAX_PCA_FRAMES = 800, 32
MAX_SAMPLED_BLOCKS, MIN_MOVING_BLOCKS = 30_000, 100
MIN_BLOCKS_PER_CENTRE = 20
PRIOR_COUNT = 3.0  # pseudo-samples that shrink a quiet cell's statistics towards the scene's
MAX_NOVELTY = 10  # standard deviations


@dataclass(frozen=True, eq=False)
class SceneModel:
    """Scores a cell by its speed over the reference speed, plus a term for the novelty of its appearance."""

    MIN_THRESHOLD: ClassVar[float] = 0.1

    appearance_weight: float
    reference_speeds: np.ndarray  # (2 * rows, 2 * columns), in pixels a training frame
    dictionary: np.ndarray  # the HSC atoms of `feature`
    feature: Projected
    centres: np.ndarray  # (n_centres, BLOCK_LENGTH)
    distance_moments: np.ndarray  # (2, rows, columns): mean and deviation of a moving block's distance to its centre

    @classmethod
    def fit(
        cls, config: AnomalyConfig, shape: tuple[int, int], sequences: Iterable[Iterable[FramePair]], frame_count: int
    ) -> Self:
        """Learn from runs of consecutive frames. Memory is bounded, whatever `frame_count`."""
        from hscdet.sparse.estimators import KMeansCodebook

        rows, columns = _compute_grid(shape)
        statistics = SpeedStatistics((2 * rows, 2 * columns))
        sample = StridedSample[SpeedFrame](MAX_SAMPLED_FRAMES)
        for pairs in sequences:
            for frame in compute_speed_frames(pairs, (2 * rows, 2 * columns)):
                statistics.add(frame.speeds)
                sample.add(frame)
        reference_speeds = statistics.compute_reference_speeds()

        hsc = HSC()
        feature = _fit_projection(hsc, sample.items)
        masks = _sample_moving_cells(sample.items, reference_speeds)

        def extract_batch(batch: list[tuple[SpeedFrame, np.ndarray]]) -> list[np.ndarray]:
            return [_extract_blocks(feature, frame.grey, mask) for frame, mask in batch]

        blocks = np.concatenate(list(map_batches(extract_batch, zip(sample.items, masks, strict=True))))
        n_centres = max(min(config.centres, len(blocks) // MIN_BLOCKS_PER_CENTRE), 1)
        centres = KMeansCodebook(n_centres, max_iter=8, random_state=config.seed).fit(blocks).components_
        distance_moments = _compute_distance_moments(compute_nearest_distances(blocks, centres), masks)
        return cls(config.appearance, reference_speeds, hsc.atoms, feature, centres, distance_moments)

    def compute_heat_maps(self, pairs: Iterable[FramePair], rate_ratio: float) -> Iterator[np.ndarray]:
        """Yield each frame's scores on the motion grid. `rate_ratio` is its frame rate over the training rate."""
        rows, columns = self.reference_speeds.shape
        frames = compute_speed_frames(pairs, (rows, columns), rate_ratio)
        return map_batches(lambda batch: map(self._score_frame, batch), frames)

    def _score_frame(self, frame: SpeedFrame) -> np.ndarray:
        speed_ratios = frame.speeds / self.reference_speeds
        z_scores = np.zeros(self.distance_moments.shape[1:], np.float32)
        if self.appearance_weight and (is_moving := _find_moving_cells(speed_ratios)).any():
            mean, deviation = self.distance_moments[:, is_moving]
            distances = compute_nearest_distances(_extract_blocks(self.feature, frame.grey, is_moving), self.centres)
            z_scores[is_moving] = (distances - mean) / deviation
        novelty = (z_scores - 1).clip(0, MAX_NOVELTY).repeat(2, axis=0).repeat(2, axis=1)
        scores = speed_ratios + self.appearance_weight * novelty * np.minimum(2 * speed_ratios, 1)
        # Dilation keeps a moving object's peak on one cell while consecutive heat maps are averaged.
        return cv2.dilate(cv2.GaussianBlur(scores, (0, 0), 0.7), np.ones((3, 3), np.uint8))

    def to_dict(self) -> SceneRecord:
        return {
            "reference_speeds": self.reference_speeds,
            "dictionary": self.dictionary,
            "projection": self.feature.matrix,
            "centres": self.centres,
            "distance_moments": self.distance_moments,
        }

    @classmethod
    def from_dict(cls, content: Record, config: AnomalyConfig, shape: tuple[int, int]) -> Self:
        check_schema(content, SceneRecord, "content.activity")
        record = cast(SceneRecord, content)
        rows, columns = _compute_grid(shape)
        reference_speeds = validate_array(record["reference_speeds"], "reference_speeds", (2 * rows, 2 * columns))
        dictionary = validate_array(record["dictionary"], "dictionary", (None, None))
        projection = validate_array(record["projection"], "projection", (None, CHANNEL_COUNT))
        centres = validate_array(record["centres"], "centres", (None, BLOCK_LENGTH))
        distance_moments = validate_array(record["distance_moments"], "distance_moments", (2, rows, columns))
        if not len(centres) or min(reference_speeds.min(), distance_moments[1].min()) <= 0:
            raise InputError("the model has no centres, or a reference speed or deviation that is not positive")
        feature = Projected(HSC(dictionary), projection)
        return cls(config.appearance, reference_speeds, dictionary, feature, centres, distance_moments)


def _compute_grid(shape: tuple[int, int]) -> tuple[int, int]:
    """Return the rows and columns of appearance cells in a frame of `shape`."""
    return max(round(shape[0] / CELL_SIZE), 1), max(round(shape[1] / CELL_SIZE), 1)


def _find_moving_cells(speed_ratios: np.ndarray) -> np.ndarray:
    """Return the mask of the appearance cells in which any motion cell exceeds `MIN_MOVING_RATIO`."""
    is_moving = speed_ratios > MIN_MOVING_RATIO
    return is_moving[::2, ::2] | is_moving[1::2, ::2] | is_moving[::2, 1::2] | is_moving[1::2, 1::2]


def _extract_blocks(feature: Projected, grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `(n_blocks, BLOCK_LENGTH)`: the block around each cell of `mask`, with border cells replicated."""
    rows, columns = mask.shape
    cells = pool_stretched_cells(feature, feature.encode(grey), grey.shape, (rows, columns))
    centre_rows, centre_columns = np.nonzero(mask)
    offsets = np.arange(-1, 2)
    block_rows = (centre_rows[:, None] + offsets).clip(0, rows - 1)
    block_columns = (centre_columns[:, None] + offsets).clip(0, columns - 1)
    return cells[block_rows[:, :, None], block_columns[:, None]].reshape(-1, BLOCK_LENGTH)


def _fit_projection(hsc: HSC, frames: list[SpeedFrame]) -> Projected:
    stride = len(frames) // MAX_PCA_FRAMES + 1
    cells = np.concatenate([hsc(frame.grey).reshape(-1, hsc.channels) for frame in frames[::stride]])
    cells -= cells.mean(axis=0)
    return Projected(hsc, compute_principal_axes(cells.T @ cells, CHANNEL_COUNT).axes)


def _sample_moving_cells(frames: list[SpeedFrame], reference_speeds: np.ndarray) -> np.ndarray:
    """Return `(n_frames, rows, columns)` masks of at most `MAX_SAMPLED_BLOCKS` moving cells."""
    masks = np.array([_find_moving_cells(frame.speeds / reference_speeds) for frame in frames])
    if masks.sum() < MIN_MOVING_BLOCKS:  # a static scene's codebook describes all its cells
        masks[:] = True
    stride = int(masks.sum()) // MAX_SAMPLED_BLOCKS + 1
    return masks & (masks.cumsum().reshape(masks.shape) % stride == 0)


def _compute_distance_moments(distances: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return the spatially pooled mean and deviation of `distances`, which has a value for each cell of `masks`."""
    cell_count = masks[0].size
    cell_indices = np.flatnonzero(masks) % cell_count

    def pool_sums(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(cell_indices, values, cell_count).reshape(masks.shape[1:])
        return cv2.GaussianBlur(sums, (0, 0), 2) + PRIOR_COUNT * values.mean()

    counts = pool_sums(np.ones(len(distances)))
    mean, mean_square = pool_sums(distances) / counts, pool_sums(distances**2) / counts
    deviation = np.maximum(np.sqrt((mean_square - mean**2).clip(0)), 0.05 * mean + 0.05)
    return np.array([mean, deviation], np.float32)
