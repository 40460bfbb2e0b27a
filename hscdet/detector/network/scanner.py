"""The `Scanner` of the convolutional head."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from hscdet.core.boxes import clip_boxes, compute_sizes
from hscdet.core.detections import Detections
from hscdet.core.errors import InputError
from hscdet.detector.network.cells import EXTRA_CHANNELS
from hscdet.detector.network.head import BOX_CHANNELS, MAX_LOG_DISTANCE, Head
from hscdet.detector.network.levels import ScaleRange, compute_object_sizes, select_octave
from hscdet.detector.network.schema import parse_record, serialize_parameters
from hscdet.detector.network.tiles import Tile, build_octaves, plan_tiles, run_tile
from hscdet.features.base import Feature
from hscdet.runtime.memory import raise_allocator_threshold
from hscdet.runtime.parallel import map_all
from hscdet.storage.schema import Record


@dataclass(frozen=True, eq=False)
class NetworkScanner:
    """Runs one head on the cells of every pyramid level. Margins are logits, and there are no parts.

    Attributes:
        labels: The class names, in the order of the head's logits.
        feature: The cells' feature.
        head: The weights.
        scales: The scales to scan.
    """

    kind: ClassVar[str] = "network"
    part_count: ClassVar[int] = 0

    labels: Sequence[str]
    feature: Feature
    head: Head
    scales: ScaleRange

    def __post_init__(self) -> None:
        stem, output = self.head.layers[0], self.head.layers[-1]
        if stem.input_count != self.feature.channels + EXTRA_CHANNELS:
            raise InputError(f"the head takes {stem.input_count} channels, which does not fit its feature")
        if output.output_count < BOX_CHANNELS + len(self.labels):
            raise InputError(f"the head has {output.output_count} outputs, too few for {len(self.labels)} classes")

    def scan(
        self,
        image: np.ndarray,
        min_margins: Sequence[float],
        *,
        min_size: float | None = None,
        max_size: float | None = None,
        exhaustive: bool = False,
    ) -> list[Detections]:
        """See `Scanner.scan`. Every cell of every level is scored, so `exhaustive` changes nothing."""
        raise_allocator_threshold()
        levels = self.scales.plan_levels(image.shape, self.feature.cell_size, min_size, max_size)
        octaves = build_octaves(image, levels)
        tiles = [tile for level in levels for tile in plan_tiles(level, image.shape, self.feature.cell_size)]
        thresholds = np.array(min_margins, np.float32)

        def scan_tile(tile: Tile) -> tuple[np.ndarray, ...]:
            outputs = run_tile(self.feature, self.head, octaves[select_octave(tile.level.scale)], tile)
            return _decode_outputs(outputs, tile, thresholds, image.shape)

        # The finest level is over half of the work, so threads share each of its layers; the others run side by side.
        finest_count = sum(tile.level is levels[0] for tile in tiles)
        results = [*map(scan_tile, tiles[:finest_count]), *map_all(scan_tile, tiles[finest_count:])]
        boxes, logits, class_indices = map(np.concatenate, zip(*results, strict=True))
        widths, heights = compute_sizes(boxes).T
        is_valid = (widths > 0) & (heights > 0) & (heights >= (min_size or 0)) & (heights <= (max_size or math.inf))
        selections = (np.flatnonzero(is_valid & (class_indices == index)) for index in range(len(self.labels)))
        return [
            Detections.from_scores(boxes[selection], logits[selection], np.full(len(selection), label))
            for label, selection in zip(self.labels, selections, strict=True)
        ]

    def select_classes(self, labels: Collection[str]) -> Self:
        """See `Scanner.select_classes`."""
        indices = [index for index, label in enumerate(self.labels) if label in labels]
        return replace(self, labels=[self.labels[index] for index in indices], head=self.head.select_logits(indices))

    def to_dict(self) -> Record:
        """See `Scanner.to_dict`."""
        return serialize_parameters(self.labels, self.feature, self.head, self.scales)

    @classmethod
    def from_dict(cls, record: Record) -> Self:
        """See `Scanner.from_dict`."""
        return cls(*parse_record(record))


def _decode_outputs(
    outputs: np.ndarray, tile: Tile, thresholds: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the box in image pixels, the logit and the class index of each logit that reaches its threshold."""
    logits = outputs[..., BOX_CHANNELS : BOX_CHANNELS + len(thresholds)]
    indices = np.flatnonzero(logits >= thresholds)
    rows, cols, class_indices = np.unravel_index(indices, logits.shape)
    distances = np.exp(np.minimum(outputs[rows, cols, :BOX_CHANNELS], MAX_LOG_DISTANCE))
    centres = np.stack([cols + tile.cols.start, rows + tile.rows.start] * 2, axis=1) + 0.5
    boxes = centres + distances * (-1, -1, 1, 1)
    retained = compute_object_sizes(boxes) >= tile.level.min_cells
    pixels_per_cell = (shape[1] / tile.level_shape[1], shape[0] / tile.level_shape[0]) * 2
    margins = logits[rows, cols, class_indices].astype(np.float64)
    return clip_boxes(boxes[retained] * pixels_per_cell, shape), margins[retained], class_indices[retained]
