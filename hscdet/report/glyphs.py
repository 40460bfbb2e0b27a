"""Rendering atoms, cells and filters as grey images with values from 0 to 1."""

import math

import cv2
import numpy as np

from hscdet.features.base import Feature
from hscdet.features.concatenation import Concatenation
from hscdet.features.hog import COSINES, HOG, SINES
from hscdet.features.hsc import HSC
from hscdet.features.projection import Projected

GLYPH_SIZE = 21  # pixels along the side of one cell


def _join_tiles(tiles: np.ndarray) -> np.ndarray:
    """Arrange `(rows, cols, height, width)` tiles as one image."""
    return tiles.transpose(0, 2, 1, 3).reshape(tiles.shape[0] * tiles.shape[2], -1)


def _render_atoms(atoms: np.ndarray) -> np.ndarray:
    """Return the square atoms, enlarged to `GLYPH_SIZE`, with values from -1 to 1."""
    side, size = math.isqrt(atoms.shape[1]), (GLYPH_SIZE, GLYPH_SIZE)
    patches = (atoms / np.maximum(np.abs(atoms).max(axis=1, keepdims=True), 1e-9)).reshape(-1, side, side)
    return np.stack([cv2.resize(patch, size, interpolation=cv2.INTER_NEAREST_EXACT) for patch in patches])


def render_dictionary(atoms: np.ndarray) -> np.ndarray:
    """Render `atoms` in rows that hold whole families of four flips."""
    cols = 4 * math.ceil(math.sqrt(2 * len(atoms)) / 4)
    glyphs = np.pad(0.5 + _render_atoms(atoms) / 2, ((0, -len(atoms) % cols), (1, 1), (1, 1)), constant_values=1)
    return _join_tiles(glyphs.reshape(-1, cols, *glyphs.shape[1:]))


def render_hsc(feature: HSC, cells: np.ndarray) -> np.ndarray:
    """Render in each cell the signed atom with the largest weight, at a contrast proportional to that weight."""
    unsigned, positive, negative = np.split(cells, 3, axis=2)
    weights = np.concatenate([unsigned + positive, unsigned + negative], axis=2)
    glyphs, max_weights = _render_atoms(feature.atoms), weights.max(axis=2).clip(0)
    contrast = max_weights / max(max_weights.max(), 1e-9)
    cell_glyphs = np.concatenate([glyphs, -glyphs])[weights.argmax(axis=2)]
    return _join_tiles(0.5 + cell_glyphs * contrast[..., None, None] / 2)


def render_hog(cells: np.ndarray, *, dominant_only: bool = False) -> np.ndarray:
    """Render a line along each edge orientation, whose brightness is its positive weight."""
    weights = (cells[..., :9] + cells[..., 9:18] + cells[..., 18:27]).clip(0)
    if dominant_only:
        weights = weights * (weights.argmax(axis=2)[..., None] == np.arange(9))
    y, x = np.mgrid[:GLYPH_SIZE, :GLYPH_SIZE] - GLYPH_SIZE // 2
    distances = np.abs(COSINES[:, None, None] * x + SINES[:, None, None] * y)  # from each line
    lines = (1.3 - distances).clip(0, 1) * (np.hypot(x, y) < GLYPH_SIZE / 2)
    image = _join_tiles(np.einsum("rco,oyx->rcyx", weights, lines))
    return (image / max(np.percentile(image, 99.5), 1e-9)).clip(0, 1)


def list_leaf_filters(feature: Feature, weights: np.ndarray) -> list[tuple[Feature, np.ndarray]]:
    """Return the non-composite features inside `feature`, each with the equivalent of `weights` on its channels."""
    weights = weights[..., : feature.channels]
    if isinstance(feature, Projected):
        return list_leaf_filters(feature.feature, weights @ feature.matrix.T)
    if isinstance(feature, Concatenation):
        return [
            leaf
            for child, start in zip(feature.features, feature.channel_offsets, strict=False)
            for leaf in list_leaf_filters(child, weights[..., start:])
        ]
    return [(feature, weights)]


def render_filter(feature: Feature, weights: np.ndarray) -> np.ndarray:
    """Render a filter through the first HSC or HOG inside `feature`, or else as the norm of each cell."""
    for leaf, leaf_weights in list_leaf_filters(feature, weights):
        if isinstance(leaf, HSC):
            return render_hsc(leaf, leaf_weights)
        if isinstance(leaf, HOG):
            return render_hog(leaf_weights)
    norms = np.linalg.norm(weights, axis=2)
    return np.kron(norms / max(norms.max(), 1e-9), np.ones((GLYPH_SIZE, GLYPH_SIZE)))
