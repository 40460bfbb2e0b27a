"""Anomaly detection on UCSD Ped1: the default config and its speed, or the thesis's table of descriptors.

usage: anomalies.py PED1 [--thesis]
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from common import measure_median_seconds

import hscdet
from hscdet.datasets.events import read_events
from hscdet.evaluation.roc import compute_auc_and_eer, compute_best_f1
from hscdet.features.base import convert_to_grey
from hscdet.features.regions import FARNEBACK_PARAMETERS
from hscdet.media.inputs import find_clips
from hscdet.media.videos import read_frames

FRAMES_PER_CLIP = 200
THESIS_CLIP_INDICES = np.array([19, 20, 24, 25, 26, 27, 31, 33, 36]) - 1
CLIP_SUBSETS = {"1-12": slice(12), "13-36": slice(12, None), "all": slice(None)}  # settings were chosen on the first


class Ped1:
    def __init__(self, directory):
        self.training_directory = directory / "Train"
        self.clips = find_clips(directory / "Test")
        self.truth_path = directory / "Test" / "UCSDped1.m"
        self.truth = np.zeros((len(self.clips), FRAMES_PER_CLIP), bool)
        for clip_truth, event_ranges in zip(self.truth, read_events(self.truth_path, self.clips), strict=True):
            for frames in event_ranges:
                clip_truth[frames.start : frames.stop] = True

    def print_metrics(self, title, scores):
        f1_scores = [compute_best_f1(self.truth[index], scores[index]) for index in THESIS_CLIP_INDICES]
        print(f"{title:22}F1", *(f"{f1:.3f}" for f1 in f1_scores), f"mean {np.mean(f1_scores):.3f}", end="")
        for name, subset in CLIP_SUBSETS.items():
            auc, eer = compute_auc_and_eer(self.truth[subset].ravel(), scores[subset].ravel())
            print(f"  {name}: AUC {100 * auc:.1f} EER {100 * eer:.1f}", end="")
        print(flush=True)

    def evaluate_config(self, title, **fit_options):
        model = hscdet.anomaly.fit(self.training_directory, **fit_options)
        result = hscdet.anomaly.score(self.clips, model, truth=self.truth_path)
        scores = np.array([video["scores"] for video in result["videos"]])
        self.print_metrics(title, scores)
        return model, result, scores


def evaluate_thesis_configs(ped1):
    for descriptor in ("mv", "hog", "hsc", "phog", "hof", "bow", "sc"):
        ped1.evaluate_config(descriptor, config="thesis-anomaly", overrides={"descriptor": descriptor})
    overrides = {"descriptor": "hsc", "method": "reconstruction", "centres": 128}
    ped1.evaluate_config("hsc, reconstruction", config="thesis-anomaly", overrides=overrides)


def evaluate_default_config(ped1):
    model, result, scores = ped1.evaluate_config("default")
    is_flagged = scores > model.threshold
    print(f"pixel level: AUC {100 * result['pixel_auc']:.1f} EER {100 * result['pixel_eer']:.1f}")
    recall, false_positive_rate = is_flagged[ped1.truth].mean(), is_flagged[~ped1.truth].mean()
    print(f"flagged at its threshold: {recall:.0%} of anomalous frames, {false_positive_rate:.0%} of normal frames")
    return model


def compare_speed(clips, model):
    grey_clips = [[convert_to_grey(frame.pixels) for frame in read_frames(clip)] for clip in clips]

    def compute_farneback_flow():
        for frames in grey_clips:
            for previous, frame in zip(frames[:1] + frames, frames, strict=False):
                cv2.calcOpticalFlowFarneback(previous, frame, None, *FARNEBACK_PARAMETERS)

    times = measure_median_seconds(
        {"Farnebäck flow": compute_farneback_flow, "hscdet": lambda: hscdet.anomaly.score(clips, model)}, 2
    )
    for name, seconds in times.items():
        speedup = times["Farnebäck flow"] / seconds
        print(f"{name:16}{FRAMES_PER_CLIP * len(clips) / seconds:6.0f} frames/s{speedup:6.2f}×")


if __name__ == "__main__":
    ped1 = Ped1(Path(sys.argv[1]))
    ped1.print_metrics("flag every frame", np.ones(ped1.truth.shape))
    if "--thesis" in sys.argv:
        evaluate_thesis_configs(ped1)
    else:
        compare_speed(ped1.clips[::9], evaluate_default_config(ped1))
