"""Train on each data set of a suite with one thread, and score it on its test split.

usage: suite.py train SUITE RUNS [--sets A,B] [-- options of hscdet train]
       suite.py score SUITE RUNS [--sets A,B]
       suite.py compare SUITE RUNS BASELINE_RUNS [--sets A,B]

SUITE has a directory for each set. `train` gives RUNS a run directory and a JSON file of its cost for each, and skips
a set that has both. Times are CPU times, also given in *scans*: the time of OpenCV's HOG detector on a 640×480 image,
measured before and after each timing. Detection is timed from the file, so it includes decoding.
Run it in the environment of `make peers`, after one training that compiles the kernels.
"""

import argparse
import json
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from common import build_opencv_person_detector, measure_process
from scipy import stats

import hscdet

SCAN_REPEATS = 9
ENLARGEMENT = 2


def measure_cpu_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def measure_scans(dataset):
    image, scan_image = cv2.resize(dataset.samples[0].pixels(), (640, 480)), build_opencv_person_detector()
    return [measure_cpu_seconds(scan_image, image) for _ in range(SCAN_REPEATS)]


def enlarge_sample(sample):
    return replace(
        sample,
        pixels=lambda: cv2.resize(sample.pixels(), None, fx=ENLARGEMENT, fy=ENLARGEMENT, interpolation=cv2.INTER_CUBIC),
        shape=(ENLARGEMENT * sample.shape[0], ENLARGEMENT * sample.shape[1]),
        truth=sample.truth._replace(boxes=ENLARGEMENT * sample.truth.boxes),
    )


def score_models(dataset, models):
    """Score the whole test split, as published figures do, even where it repeats a training image."""
    return hscdet.test(dataset, models, include_trained=True)


def train_set(directory, run_directory, options):
    dataset = hscdet.read_dataset(directory, "test", decode=False)
    scans = measure_scans(dataset)
    training = measure_process(
        "-m", "hscdet", "train", directory, "--out", run_directory, "--threads", 1, "--overwrite", *options
    )
    return {
        "training_seconds": training.cpu_seconds,
        "training_scans": training.cpu_seconds / statistics.median(scans + measure_scans(dataset)),
        "peak_megabytes": training.peak_megabytes,
        "model_megabytes": (run_directory / "model.npz").stat().st_size / 1e6,
    }


def score_set(directory, run_directory):
    dataset, detector = hscdet.read_dataset(directory, "test"), hscdet.load(run_directory)
    scores = score_models(dataset, detector)["models"][0]
    enlarged = replace(dataset, samples=[enlarge_sample(sample) for sample in dataset])
    scans = measure_scans(dataset)
    seconds = statistics.mean(measure_cpu_seconds(detector.detect, sample.source) for sample in dataset)
    return {
        "map": 100 * scores["map"],
        "interval": [100 * bound for bound in scores["map_interval"]],
        "detection_seconds": seconds,
        "detection_scans": seconds / statistics.median(scans + measure_scans(dataset)),
        "enlarged_map": 100 * score_models(enlarged, detector)["models"][0]["map"],
    }


def print_row(name, row):
    """Print mAP50 with its interval, mAP50 on enlarged images, the training and detection times, and memory."""
    low, high = row["interval"]
    print(
        f"| {name} | {row['map']:.1f} ({low:.0f}–{high:.0f}) | {row['enlarged_map']:.1f} "
        f"| {row['training_seconds']:.0f} s, {row['training_scans']:.0f} "
        f"| {1000 * row['detection_seconds']:.0f} ms, {row['detection_scans']:.2f} "
        f"| {row['peak_megabytes']:.0f} MB |",
        flush=True,
    )


def print_summary(rows):
    print(
        f"mAP50 {statistics.mean(row['map'] for row in rows):.1f}, "
        f"enlarged {statistics.mean(row['enlarged_map'] for row in rows):.1f}; "
        f"slowest training {max(row['training_scans'] for row in rows):.0f} scans; "
        f"detection {statistics.geometric_mean(row['detection_scans'] for row in rows):.2f} scans; "
        f"largest model {max(row['model_megabytes'] for row in rows):.2f} MB"
    )


def print_differences(suite, names, runs, baseline_runs):
    """Print each set's difference with its paired interval over images, and their mean with an interval over sets."""
    differences = []
    for name in names:
        scores = score_models(hscdet.read_dataset(suite / name, "test"), [baseline_runs / name, runs / name])
        baseline_map, current_map = (100 * model["map"] for model in scores["models"])
        low, high = 100 * np.array(scores["comparison"]["differences"][0]["mean"]["ap_interval"])
        differences.append(current_map - baseline_map)
        print(
            f"| {name} | {current_map:.1f} | {baseline_map:.1f} | {differences[-1]:+.1f} ({low:+.1f} to {high:+.1f}) |"
        )
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    print(f"mean difference {statistics.mean(differences):+.1f} ({low:+.1f} to {high:+.1f})")


def main():
    separator = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("action", choices=["train", "score", "compare"])
    parser.add_argument("suite", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("baseline_runs", type=Path, nargs="?")
    parser.add_argument("--sets")
    arguments = parser.parse_args(sys.argv[1:separator])
    names = arguments.sets.split(",") if arguments.sets else sorted(path.name for path in arguments.suite.iterdir())
    hscdet.set_threads(1)
    cv2.setNumThreads(1)

    if arguments.action == "compare":
        print_differences(arguments.suite, names, arguments.runs, arguments.baseline_runs)
        return
    rows = []
    for name in names:
        directory, run_directory, cost_path = (
            arguments.suite / name,
            arguments.runs / name,
            arguments.runs / f"{name}.json",
        )
        if arguments.action == "score":
            rows.append(json.loads(cost_path.read_text()) | score_set(directory, run_directory))
            print_row(name, rows[-1])
        elif not cost_path.exists():
            cost_path.write_text(json.dumps(train_set(directory, run_directory, sys.argv[separator + 1 :])))
    if rows:
        print_summary(rows)


if __name__ == "__main__":
    main()
