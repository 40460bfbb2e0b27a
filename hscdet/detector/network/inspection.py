"""Intermediate results of a scan, for figures."""

import cv2
import numpy as np

from hscdet.detector.network.head import BOX_CHANNELS
from hscdet.detector.network.levels import select_octave
from hscdet.detector.network.scanner import NetworkScanner
from hscdet.detector.network.tiles import build_octaves, plan_tiles, run_tile


def compute_logit_map(scanner: NetworkScanner, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the largest logit, over classes and levels, at each position of `image` resized to `shape`."""
    cell_size = scanner.feature.cell_size
    levels = scanner.scales.plan_levels(image.shape, cell_size, None, None)
    octaves, logit_map = build_octaves(image, levels), np.full(shape[:2], -np.inf, np.float32)
    for level in levels:
        tiles = plan_tiles(level, image.shape, cell_size)
        top, left, (rows, cols) = tiles[0].rows.start, tiles[0].cols.start, tiles[0].level_shape
        logits = np.empty((tiles[-1].rows.stop - top, tiles[-1].cols.stop - left), np.float32)
        for tile in tiles:
            outputs = run_tile(scanner.feature, scanner.head, octaves[select_octave(level.scale)], tile)
            region = logits[
                tile.rows.start - top : tile.rows.stop - top, tile.cols.start - left : tile.cols.stop - left
            ]
            region[:] = outputs[..., BOX_CHANNELS : BOX_CHANNELS + len(scanner.labels)].max(axis=2)
        logit_map = np.maximum(logit_map, cv2.resize(logits[-top : rows - top, -left : cols - left], shape[1::-1]))
    return logit_map
