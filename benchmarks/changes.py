"""Fit the cue weights of `hscdet label` on the montages of montage.py, and evaluate them.

usage: changes.py MONTAGES weights/changes.json

The scores are cross-validated in two folds, the even and the odd montages, which share no footage. The weights that
are written are fitted on both.
"""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import LogisticRegression

from hscdet.evaluation.boundaries import match_boundaries
from hscdet.media.videos import read_frames
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.storage.settings import load_settings
from hscdet.video.segmentation import changes, labeling
from hscdet.video.segmentation.changes import TRANSITION_RADII
from hscdet.video.segmentation.config import LabelConfig

CONFIG = load_settings(LabelConfig, "label")
THRESHOLDS = 0.6, 0.65, 0.7, 0.75, 0.8, 0.85
IGNORED = -1


def build_targets(transitions, frame_count):
    """Return 1 for each radius and frame where a transition is centred, `IGNORED` for near misses, and else 0."""
    targets = np.zeros((len(TRANSITION_RADII), frame_count), int)
    for first, last in transitions:
        first_ignored_row = 1 if first == last else 0  # the frames next to a cut stay negatives for cuts
        targets[first_ignored_row:, first - 1 : last + 2] = IGNORED
        radius_index = np.abs(np.log((2 * TRANSITION_RADII + 1) / (last - first + 1))).argmin()
        centre, tolerance = (first + last) // 2, (last - first) // 8
        targets[radius_index, centre - tolerance : centre + tolerance + 1] = 1
    return targets


def extract_examples(path, transitions):
    """Return the cues and targets of one montage, for each transition radius."""
    windows = labeling.iterate_frame_windows(read_frames(path, max_side=CONFIG.longest_side), CONFIG)
    window_features = [(window.compute_features(CONFIG, CONFIG.signals)[2], window.core) for window in windows]
    cues_by_radius = []
    for radius in TRANSITION_RADII.tolist():
        window_cues = [(features.compute_cues(radius), core) for features, core in window_features]
        names = window_cues[0][0]
        cues_by_radius.append(
            {name: np.concatenate([cues[name][core] for cues, core in window_cues]) for name in names}
        )
    frame_count = len(cues_by_radius[0]["slow: step"])
    return list(zip(cues_by_radius, build_targets(transitions, frame_count), strict=True))


def fit_weights(montage_examples):
    weights = {}
    for kind, radius_indices in (("cut", slice(1)), ("dissolve", slice(1, None))):
        examples = [example for montage in montage_examples for example in montage[radius_indices]]
        inputs = np.concatenate([np.column_stack(list(cues.values())) for cues, _ in examples])
        targets = np.concatenate([targets for _, targets in examples])
        is_used = targets != IGNORED
        model = LogisticRegression(alpha=1, solver="newton-cholesky", tol=1e-8)
        model.fit(inputs[is_used].astype(float), targets[is_used])
        coefficients = np.append(model.coef_, model.intercept_).round(3).tolist()
        weights[kind] = dict(zip([*examples[0][0], "bias"], coefficients, strict=True))
    return weights


def cross_validate(directory, truth, montage_examples):
    counts = {threshold: np.zeros(3, int) for threshold in THRESHOLDS}
    for fold in (0, 1):
        with patch.object(changes, "load_cue_weights", return_value=fit_weights(montage_examples[1 - fold :: 2])):
            for name in list(truth)[fold::2]:
                frames = read_frames(directory / name, max_side=CONFIG.longest_side)
                scores = labeling.analyse_frames(frames, CONFIG, CONFIG.signals).change_scores
                for threshold in THRESHOLDS:
                    boundaries = labeling.select_boundaries(scores, threshold, None)
                    counts[threshold] += match_boundaries(boundaries, truth[name]), len(truth[name]), len(boundaries)
    for threshold, (hit_count, true_count, detected_count) in counts.items():
        f1, false_count = 2 * hit_count / (true_count + detected_count), detected_count - hit_count
        print(f"threshold {threshold}: {hit_count} of {true_count} changes, {false_count} false; F1 {f1:.3f}")


def main(directory, weights_path):
    truth = json.loads((directory / "changes.json").read_text())
    with limit_native_threads():
        montage_examples = [extract_examples(directory / name, transitions) for name, transitions in truth.items()]
        cross_validate(directory, truth, montage_examples)
    weights_path.write_text(json.dumps(fit_weights(montage_examples), indent=2) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
