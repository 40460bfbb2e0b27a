"""`hscdet label` on broadcast clips and on pedestrian tracks, and its speed against PySceneDetect.

usage: labeling.py SHOTS PETS09 [SCENEDETECT_PROGRAM]

SHOTS has the clips and `boundaries.csv`; PETS09 has `tracks.mp4`, `tracks.csv` and `s2l1.avi`.
"""

import csv
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import measure_median_seconds, measure_process, write_repeated_video
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

import hscdet
from hscdet.evaluation.boundaries import match_boundaries
from hscdet.features.regions import descriptor
from hscdet.media.videos import read_frames

SPEED_FRAME_COUNT = 18_000


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def find_boundaries(video, *arguments, **options):
    return [segment["start"] for segment in hscdet.label(video, *arguments, **options)["segments"][1:]]


def evaluate_shots(directory):
    for name, rows in itertools.groupby(read_rows(directory / "boundaries.csv"), lambda row: row["video"]):
        transitions = [(int(row["first_frame"]), int(row["last_frame"])) for row in rows]
        boundaries = find_boundaries(directory / name)
        hit_count = match_boundaries(boundaries, transitions)
        print(f"{name}: {hit_count} of {len(transitions)} changes, {len(boundaries) - hit_count} false")


def evaluate_tracks(directory):
    video = directory / "tracks.mp4"
    true_boundaries = [int(row["start"]) for row in read_rows(directory / "tracks.csv")][1:]
    for config in ("label", "thesis-label"):
        boundaries = find_boundaries(video, len(true_boundaries) + 1, config=config)
        mean_error = np.abs(np.subtract(boundaries, true_boundaries)).mean()
        print(f"tracks, count given, {config}: mean boundary error {mean_error:.2f} frames")

    # Train an SVM on every tenth frame, labelled by the truth or by the majority class of its automatic segment.
    extract = descriptor("sc")
    features = normalize([extract(frame.pixels, frame.pixels, (1, 1))[0] for frame in read_frames(video)])
    frame_numbers, boundaries = np.arange(len(features)), find_boundaries(video)
    true_ids = np.searchsorted(true_boundaries, frame_numbers, "right")
    segment_ids = np.searchsorted(boundaries, frame_numbers, "right")
    segment_count = len(boundaries) + 1
    majority_ids = np.array([np.bincount(true_ids[segment_ids == index]).argmax() for index in range(segment_count)])
    is_training = frame_numbers % 10 == 0
    for name, class_ids in (("true", true_ids), (f"{segment_count} automatic", majority_ids[segment_ids])):
        svm = LinearSVC(C=10).fit(features[is_training], class_ids[is_training])
        accuracy = svm.score(features[~is_training], true_ids[~is_training])
        print(f"tracks, SVM on the {name} segments: {100 * accuracy:.1f}")


def compare_speed(source, scenedetect_program):
    with tempfile.TemporaryDirectory() as directory:
        video = write_repeated_video(source, Path(directory, "long.avi"), SPEED_FRAME_COUNT)
        scenedetect_command = [scenedetect_program, "-q", "-i", video, "detect-adaptive"]
        functions = {
            "PySceneDetect": lambda: subprocess.run(scenedetect_command, check=True, cwd=directory),
            "hscdet label": lambda: measure_process("-m", "hscdet", "label", video, "--quiet"),
        }
        times = measure_median_seconds(functions, 1, warm_up=False)
    for name, seconds in times.items():
        print(f"{name:15}{SPEED_FRAME_COUNT / seconds:6.0f} frames/s{times['PySceneDetect'] / seconds:6.2f}×")


if __name__ == "__main__":
    shots_directory, pets_directory = map(Path, sys.argv[1:3])
    evaluate_shots(shots_directory)
    evaluate_tracks(pets_directory)
    if sys.argv[3:]:
        compare_speed(pets_directory / "s2l1.avi", sys.argv[3])
