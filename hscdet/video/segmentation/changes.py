"""The strength of a shot change at each frame of a window."""

import json
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hscdet.core.pca import compute_principal_axes
from hscdet.storage import files
from hscdet.storage.text import read_text
from hscdet.video.segmentation.cues import WindowFeatures
from hscdet.video.sfa import Moments, expand_quadratically

TRANSITION_RADII = np.array([0, 3, 6, 10, 16])  # frames: 0 for a cut, then half-lengths of gradual transitions
CONTEXT_FRAMES = 3 * int(TRANSITION_RADII[-1]) + 4  # on each side of a frame, that its strength depends on
LOGIT_OFFSET, LOGIT_SCALE = 1.5, 8  # strength = exp((logit - offset) / scale); clear changes have 1 to 3
MIN_DISTANCE = 1e-3  # a smaller distance between descriptors is rounding error
THESIS_SMOOTHING = 5  # frames; the default of MATLAB's `smooth`


class ChangeScores(NamedTuple):
    """For each frame, the best transition at the boundary before it."""

    strengths: np.ndarray
    radii: np.ndarray  # values of `TRANSITION_RADII`


def compute_slow_signals(
    descriptors: np.ndarray, n_inputs: int, degree: int, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Apply PCA and then SFA. Return `(n_frames, n_signals)` signals, slowest first, and their delta values."""
    centred = descriptors - descriptors.mean(axis=0)
    # A window has fewer frames than dimensions, so the Gram matrix is smaller than the covariance.
    eigenvalues, eigenvectors = compute_principal_axes((centred @ centred.T).astype(np.float64), n_inputs)
    significant = np.flatnonzero(eigenvalues > max(1e-6 * eigenvalues[0], 1e-10))
    if not len(significant):
        return np.zeros((len(descriptors), 0)), np.zeros(0)
    inputs = eigenvectors[:, significant] * np.sqrt(eigenvalues[significant])
    if degree == 2:
        inputs = expand_quadratically(inputs)
    moments = Moments(inputs.shape[1])
    moments.add_rows(inputs)
    directions, deltas = moments.compute_slow_directions(ridge=ridge)
    return (inputs - moments.mean) @ directions, deltas


def remove_flashes(descriptors: np.ndarray) -> np.ndarray:
    """Apply a temporal median filter of length 3, which preserves a step."""
    padded = np.pad(descriptors, ((1, 1), (0, 0)), mode="reflect" if len(descriptors) > 2 else "edge")
    previous, current, following = padded[:-2], padded[1:-1], padded[2:]
    return np.maximum(np.minimum(previous, current), np.minimum(np.maximum(previous, current), following))


def normalize_steps(slow_signals: np.ndarray, deltas: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
    """Scale the signals to equal delta values, and their total step norm to that of `descriptors`."""
    equalized = slow_signals / np.sqrt(deltas + 1e-12)
    target_norm = np.linalg.norm(np.diff(descriptors, axis=0))
    return equalized * (target_norm / (np.linalg.norm(np.diff(equalized, axis=0)) + 1e-12))


@cache
def load_cue_weights() -> dict[str, dict[str, float]]:
    """Return each cue's weight for a "cut" and for a "dissolve". `benchmarks/changes.py` fits them."""
    return json.loads(read_text(files.list_shipped_files("weights", ".json")["changes"]))


def score_by_cues(features: WindowFeatures) -> ChangeScores:
    """Apply logistic regression to the cues of each transition radius, and keep the strongest radius."""
    trajectory = features.trajectories["descriptor"]
    edge_distances = np.minimum(trajectory.indices, trajectory.indices[::-1])
    strengths = []
    for radius in TRANSITION_RADII.tolist():
        weights = load_cue_weights()["dissolve" if radius else "cut"]
        logits = weights["bias"] + sum(weights[name] * cue for name, cue in features.compute_cues(radius).items())
        has_context = edge_distances >= 2 * radius
        has_change = trajectory.compute_distances(-radius - 1, radius) > MIN_DISTANCE
        strengths.append(np.exp((logits - LOGIT_OFFSET) / LOGIT_SCALE) * (has_context & has_change))
    return ChangeScores(np.max(strengths, axis=0), TRANSITION_RADII[np.argmax(strengths, axis=0)])


def score_by_third_differences(slow_signals: np.ndarray) -> ChangeScores:
    """Apply the thesis's rule: the largest third difference of any smoothed slow signal.

    Smoothing turns a step into a ramp, whose third difference peaks at both ends. The strength is the lower peak.
    """
    frame_count = len(slow_signals)
    padded = np.pad(slow_signals, ((THESIS_SMOOTHING, THESIS_SMOOTHING), (0, 0)), mode="edge")
    smoothed = sliding_window_view(padded, THESIS_SMOOTHING, axis=0).mean(axis=2)
    differences = np.abs(np.diff(smoothed, 3, axis=0)).max(axis=1, initial=0)
    peaks = np.pad(np.minimum(differences[:-1], differences[1:]), (2, THESIS_SMOOTHING))
    strengths = np.minimum(peaks[:frame_count], peaks[THESIS_SMOOTHING:][:frame_count])
    return ChangeScores(strengths, np.zeros(frame_count, int))
