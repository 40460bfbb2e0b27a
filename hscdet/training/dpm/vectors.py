"""Converting placements to the SVM's input vectors, and the SVM's weights to a component."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hscdet.detector.dpm.distance_transform import compute_deformation_features
from hscdet.detector.dpm.filter_bank import ComponentKey
from hscdet.detector.dpm.model import Component
from hscdet.detector.dpm.placements import Placements
from hscdet.features.base import Feature, Mirror
from hscdet.runtime.kernel import gil_kernel
from hscdet.runtime.memory import round_up
from hscdet.training.dpm.svm import LENGTH_MULTIPLE, MAX_STEPS, STEPS_PER_UNIT, quantize_values

# The constant inputs are many and large, so that the bias is hardly regularised.
BIAS_INPUT_COUNT, BIAS_INPUT_VALUE = 16, MAX_STEPS / STEPS_PER_UNIT
DISPLACEMENT_STEPS = 6  # per fine cell, if the largest square then fits; small, so that the costs change slowly
MIN_QUADRATIC_COST = 0.001  # as in voc-release5


class CellStatistics(NamedTuple):
    """Cells are centred and scaled for the solver, so that it converges quickly and one C suits every feature."""

    means: np.ndarray  # (2, depth): of root cells and of fine cells
    spread: float  # the root-mean-square distance of a root cell from the mean


def unflip_cells(cells: np.ndarray, placement: Placements, mirror: Mirror | None) -> np.ndarray:
    """Return the `cells` under a single `placement`, in the orientation of its stored component."""
    return mirror(cells) if placement.template.flipped and mirror else cells


def unflip_displacements(placement: Placements) -> np.ndarray:
    """Return the part displacements of a single `placement`, in the orientation of its stored component."""
    displacements = placement.displacements[0, : placement.template.component.part_count]
    return displacements * (1, -1) if placement.template.flipped else displacements


def vectorize_placement(vectorizers: Mapping[ComponentKey, Vectorizer], placement: Placements) -> np.ndarray:
    """Return the vector of a single `placement` of any component."""
    return vectorizers[placement.template.key].vectorize_placement(placement)


@gil_kernel
def _standardize_vector(vector: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> None:
    for index in range(len(vector)):
        vector[index] = (vector[index] - centre[index]) * scale[index]


class Vectorizer:
    """The layout of one component's examples: root cells, part cells, padding, bias inputs, deformation features.

    Attributes:
        length: Of a vector.
        lower_bounds: Of the weights of the deformation features.
    """

    def __init__(self, component: Component, feature: Feature, statistics: CellStatistics) -> None:
        self._mirror, self._root_shape = feature.mirror, component.root.shape
        parts, depth = component.parts, component.root.shape[2]
        cell_length = component.root.size + (parts.filters.size if parts else 0)
        deformation_length = 4 * component.part_count
        self.length = round_up(cell_length + BIAS_INPUT_COUNT + deformation_length, LENGTH_MULTIPLE)
        self._root = slice(0, component.root.size)
        self._parts = slice(component.root.size, cell_length)
        self._deformation = slice(self.length - deformation_length, self.length)
        self._bias = slice(self._deformation.start - BIAS_INPUT_COUNT, self._deformation.start)

        max_square = max(parts.max_displacement if parts else 0, 1) ** 2
        deformation_scale = min(DISPLACEMENT_STEPS, MAX_STEPS // max_square) / STEPS_PER_UNIT
        self._centre = np.zeros(self.length, np.float32)
        self._centre[self._root].reshape(-1, depth)[:] = statistics.means[0]
        self._centre[self._parts].reshape(-1, depth)[:] = statistics.means[1]
        self._scale = np.ones(self.length, np.float32)
        self._scale[:cell_length].reshape(-1, depth)[:, : feature.channels] = 1 / statistics.spread
        self._scale[self._bias], self._scale[self._deformation] = BIAS_INPUT_VALUE, deformation_scale
        self.lower_bounds = np.tile([MIN_QUADRATIC_COST / deformation_scale, -np.inf], 2 * component.part_count)

    def vectorize_cells(
        self, root_cells: np.ndarray, part_cells: np.ndarray | None = None, displacements: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the quantised vector of these cells."""
        vector = np.zeros(self.length, np.float32)
        vector[self._root].reshape(root_cells.shape)[:] = root_cells
        vector[self._bias] = 1
        if part_cells is not None and displacements is not None:
            vector[self._parts] = part_cells.ravel()
            vector[self._deformation] = -compute_deformation_features(displacements).ravel()
        _standardize_vector(vector, self._centre, self._scale)
        return quantize_values(vector)

    def vectorize_placement(self, placement: Placements) -> np.ndarray:
        """Vectorize a single `placement`: the result · weights is its margin under `build_component(weights)`."""
        root_cells = unflip_cells(placement.get_root_cells(), placement, self._mirror)
        parts, fine_cells = placement.template.component.parts, placement.fine_cells
        if parts is None or fine_cells is None:
            return self.vectorize_cells(root_cells)
        part_count, rows, cols = parts.filters.shape[:3]
        root_position = 2 * placement.get_root_positions() - placement.fine_origin
        positions = root_position + parts.anchors + placement.displacements[0, :part_count]
        part_cells = np.stack([fine_cells[top : top + rows, left : left + cols] for top, left in positions.tolist()])
        part_cells = unflip_cells(part_cells, placement, self._mirror)
        return self.vectorize_cells(root_cells, part_cells, unflip_displacements(placement))

    def extract_root_cells(self, example: np.ndarray) -> np.ndarray:
        """Return the root cells of a quantised vector."""
        return (example / (STEPS_PER_UNIT * self._scale) + self._centre)[self._root].reshape(self._root_shape)

    def build_component(self, weights: np.ndarray, component: Component) -> Component:
        """Return `component` with the filters, the costs and the bias that the solver's `weights` represent."""
        weights = weights * self._scale
        bias = float(weights[self._bias].sum() - np.sum(weights * self._centre, dtype=np.float64))
        parts = component.parts and replace(
            component.parts,
            filters=weights[self._parts].reshape(component.parts.filters.shape),
            costs=weights[self._deformation].reshape(-1, 4),
        )
        return replace(component, root=weights[self._root].reshape(self._root_shape), bias=bias, parts=parts)
