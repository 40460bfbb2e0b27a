"""Cutting a level into tiles of bounded size, and running the head on one."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hscdet.detector.network.cells import PADDING_COLOUR, compute_cells
from hscdet.detector.network.head import MAX_STRIDE, MIN_MAP_SIDE, Head
from hscdet.detector.network.layers import apply_pointwise
from hscdet.detector.network.levels import Level, select_octave
from hscdet.features.base import CONTEXT_CELLS, Feature
from hscdet.features.pyramid import halve_image
from hscdet.runtime.memory import allocate_aligned, round_up
from hscdet.runtime.parallel import map_all

BORDER_CELLS = 2  # of padding around a level, so that objects at the image's edge have context
MAX_TILE_SIDE = 384  # cells; bounds the memory of one tile to about 100 MB
OVERLAP_CELLS = 20  # read beyond a tile's side where another tile follows; covers the default receptive field
CELLS_PER_BAND = 4096  # computed at once, so that they are still in the cache when the stem reads them
MIN_BAND_ROWS = 24  # since each band also codes `CONTEXT_CELLS` rows above and below it


class Tile(NamedTuple):
    """A rectangle of a level. Cell (0, 0) is at the image's corner, so the border has negative indices."""

    level: Level
    level_shape: tuple[int, int]  # rows and columns of cells that the image is resized to
    rows: range  # the cells that this tile covers
    cols: range
    input_rows: range  # the cells that it reads
    input_cols: range


def build_octaves(image: np.ndarray, levels: Sequence[Level]) -> list[np.ndarray]:
    """Return `image` and as many halvings of it as `levels` need."""
    octaves = [image]
    for _ in range(select_octave(levels[-1].scale)):
        octaves.append(halve_image(octaves[-1]))
    return octaves


def plan_tiles(level: Level, shape: tuple[int, ...], cell_size: int) -> list[Tile]:
    """Cover `level` of an image of `shape`, and its border, with tiles."""
    rows, cols = (max(round(side * level.scale / cell_size), 1) for side in shape[:2])
    return [
        Tile(level, (rows, cols), tile_rows, tile_cols, input_rows, input_cols)
        for tile_rows, input_rows in _split_axis(rows)
        for tile_cols, input_cols in _split_axis(cols)
    ]


def _split_axis(cell_count: int) -> list[tuple[range, range]]:
    """Return each tile's output and input cells along one axis. Inputs start and end on the head's coarsest grid."""
    length = max(round_up(cell_count + 2 * BORDER_CELLS, MAX_STRIDE), MIN_MAP_SIDE)
    step = round_up(-(-length // -(-length // MAX_TILE_SIDE)), MAX_STRIDE)
    edges = [edge - BORDER_CELLS for edge in (*range(0, length, step), length)]
    return [
        (range(start, stop), range(max(start - OVERLAP_CELLS, edges[0]), min(stop + OVERLAP_CELLS, edges[-1])))
        for start, stop in itertools.pairwise(edges)
    ]


def run_tile(feature: Feature, head: Head, octave: np.ndarray, tile: Tile) -> np.ndarray:
    """Return the head's outputs at `tile.rows` and `tile.cols`. `octave` is the image at any resolution."""
    cell_size, stem, row_count = feature.cell_size, head.layers[0], len(tile.input_rows)
    pixels = _resample_tile(octave, tile, cell_size)
    values = allocate_aligned((row_count, len(tile.input_cols), stem.output_count))
    band_count = max(min(row_count * len(tile.input_cols) // CELLS_PER_BAND, row_count // MIN_BAND_ROWS), 1)

    def run_stem(band: int) -> None:
        start, stop = band * row_count // band_count, (band + 1) * row_count // band_count
        top, bottom = max(start - CONTEXT_CELLS, 0), min(stop + CONTEXT_CELLS, row_count)
        band_pixels = pixels[top * cell_size : bottom * cell_size]
        cells = compute_cells(feature, band_pixels, tile.level.scale_channel, range(start - top, stop - top))
        apply_pointwise(cells, stem, values[start:stop])

    map_all(run_stem, range(band_count))
    top, left = tile.rows.start - tile.input_rows.start, tile.cols.start - tile.input_cols.start
    return head.run_body(values)[top : top + len(tile.rows), left : left + len(tile.cols)]


def _resample_tile(octave: np.ndarray, tile: Tile, cell_size: int) -> np.ndarray:
    """Return the pixels of the tile's input cells, padded where they lie beyond the image."""
    crops, lengths, borders = [], [], []
    for cells, cell_count, side in zip(
        (tile.input_rows, tile.input_cols), tile.level_shape, octave.shape, strict=False
    ):
        start, stop = max(cells.start, 0), min(cells.stop, cell_count)
        first_pixel = min(round(start * side / cell_count), side - 1)
        crops.append(slice(first_pixel, max(round(stop * side / cell_count), first_pixel + 1)))
        lengths.append((stop - start) * cell_size)
        borders += [(start - cells.start) * cell_size, (cells.stop - stop) * cell_size]
    pixels = cv2.resize(octave[*crops], lengths[::-1], interpolation=cv2.INTER_LINEAR)
    top, bottom, left, right = borders
    return cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=PADDING_COLOUR)
