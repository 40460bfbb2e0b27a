"""Cues that separate a cut or dissolve from motion within a shot: mostly log distances between frames.

A cue has one value for each frame of a window, and describes the boundary before that frame. Cue names are the keys
of `weights/changes.json`.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

NEIGHBOUR_RADIUS = 7  # steps on each side of a cut that it is compared with
DISTANCE_EPSILON = 0.02  # the noise level of a distance between unit vectors
BRIGHTNESS_EPSILON = 0.005  # the noise level of a brightness in 0–1

type Cues = dict[str, np.ndarray]


def _shift_rows(values: np.ndarray, offset: int) -> np.ndarray:
    """Return `values[t + offset]` for each `t`, with indices clipped to the window."""
    return values.take(np.arange(offset, len(values) + offset), axis=0, mode="clip")


def _compute_log(values: np.ndarray, epsilon: float = DISTANCE_EPSILON) -> np.ndarray:
    return np.log(values + epsilon)


def _compute_row_medians(rows: np.ndarray) -> np.ndarray:
    middle = rows.shape[1] // 2
    return np.partition(rows, middle, axis=1)[:, middle]


def _compute_dip(values: np.ndarray, radius: int) -> np.ndarray:
    """Return how far each value lies below the mean of the values at both ends of its transition."""
    endpoint_mean = (_shift_rows(values, -radius - 1) + _shift_rows(values, radius)) / 2
    return (endpoint_mean - values).clip(-0.5, 1.5)


class Trajectory:
    """The frames of a window as points in one feature space."""

    def __init__(self, points: np.ndarray) -> None:
        centred = points - points.mean(axis=0)
        self.indices = np.arange(len(points))
        self._gram = centred @ centred.T
        self.steps = self.compute_distances(-1, 0)

    def compute_distances(self, first_offset: int, second_offset: int) -> np.ndarray:
        """Return the distance between frames `t + first_offset` and `t + second_offset`, for each `t`."""
        first, second = _shift_rows(self.indices, first_offset), _shift_rows(self.indices, second_offset)
        squared = self._gram[first, first] + self._gram[second, second] - 2 * self._gram[first, second]
        return np.sqrt(np.maximum(squared, 0))

    def compute_cut_cues(self) -> Cues:
        windows = sliding_window_view(np.pad(self.steps, NEIGHBOUR_RADIUS, mode="reflect"), 2 * NEIGHBOUR_RADIUS + 1)
        central_columns = range(NEIGHBOUR_RADIUS - 1, NEIGHBOUR_RADIUS + 2)
        neighbour_steps = np.sort(np.delete(windows, central_columns, axis=1), axis=1)
        return {
            "step": self.steps,
            "high neighbour step": neighbour_steps[:, -2],  # the largest may be another cut
            "median neighbour step": neighbour_steps[:, NEIGHBOUR_RADIUS - 1],
            "adjacent distance": np.maximum(self.compute_distances(-4, -1), self.compute_distances(0, 3)),
        }

    def compute_dissolve_cues(self, radius: int) -> Cues:
        start, end = -radius - 1, radius
        steps = sliding_window_view(np.pad(self.steps, radius, mode="edge"), 2 * radius + 1)
        distance_before = self.compute_distances(start - 2 * radius - 1, start)
        distance_after = self.compute_distances(end, end + 2 * radius + 1)
        return {
            "distance": self.compute_distances(start, end),
            "min half distance": np.minimum(self.compute_distances(start, 0), self.compute_distances(0, end)),
            "adjacent distance": np.maximum(distance_before, distance_after),
            "max step": steps.max(axis=1),
            "path length": steps.sum(axis=1),
        }


class WindowFeatures(NamedTuple):
    """The representations of a window of frames that cues are measured on."""

    trajectories: dict[str, Trajectory]
    thumbnails: np.ndarray  # (n_frames, n_cells) mean brightness
    variances: np.ndarray  # (n_frames,) mean variance within a cell

    @classmethod
    def from_signals(cls, descriptors: np.ndarray, slow_signals: np.ndarray, cell_moments: np.ndarray) -> Self:
        """Each argument has a row for each frame. `cell_moments` interleaves each cell's mean and variance."""
        thumbnails = np.ascontiguousarray(cell_moments[:, ::2])
        variances = cell_moments[:, 1::2].mean(axis=1).clip(0) + 1e-4
        spaces = {"descriptor": descriptors, "slow": slow_signals, "thumbnail": thumbnails / thumbnails.shape[1] ** 0.5}
        return cls({name: Trajectory(points) for name, points in spaces.items()}, thumbnails, variances)

    def compute_cues(self, radius: int) -> Cues:
        """Return the cues of a cut if `radius` is 0, or else of a dissolve or fade of `2 * radius + 1` frames."""
        cues: Cues = {}
        for space, trajectory in self.trajectories.items():
            distances = trajectory.compute_dissolve_cues(radius) if radius else trajectory.compute_cut_cues()
            cues |= {f"{space}: {name}": _compute_log(values) for name, values in distances.items()}
        before, after = _shift_rows(self.thumbnails, -radius - 1), _shift_rows(self.thumbnails, radius)
        cell_changes = np.abs(after - before)
        # The median ignores a local change, such as a caption or a passer-by.
        cues["median cell change"] = _compute_log(_compute_row_medians(cell_changes), BRIGHTNESS_EPSILON)
        if radius:
            blend_residuals = np.abs(self.thumbnails - (before + after) / 2)
            cues |= self._compute_blend_cues(radius, blend_residuals, cell_changes)
        return cues

    def _compute_blend_cues(self, radius: int, residuals: np.ndarray, cell_changes: np.ndarray) -> Cues:
        """The middle frame of a dissolve is the mean of its two ends, and has half their variance."""
        blend_variances = (_shift_rows(self.variances, -radius - 1) + _shift_rows(self.variances, radius)) / 4
        overshoots = np.maximum(residuals - cell_changes / 2, 0).mean(axis=1)
        return {
            "variance dip": _compute_dip(np.log(self.variances), radius),
            "contrast dip": _compute_dip(_compute_log(self.thumbnails.std(axis=1), BRIGHTNESS_EPSILON), radius),
            "blend variance error": np.abs(np.log(self.variances / blend_variances)).clip(0, 1),
            "blend residual": _compute_log(residuals.mean(axis=1), BRIGHTNESS_EPSILON),
            "relative overshoot": _compute_log(overshoots / (cell_changes.mean(axis=1) + BRIGHTNESS_EPSILON)),
        }
