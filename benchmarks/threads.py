"""The speed-up of each job by thread count, up to the number of cores of this machine.

usage: threads.py DATA VIDEO [JOB...]

DATA is a small labelled data set. Each row gives the seconds on one thread, and then the speed-ups over that.
"""

import sys
import tempfile
from functools import cache, partial

import numpy as np
from common import measure_median_seconds, read_sample_images

import hscdet
from hscdet.features.dense_sift import dense_sift
from hscdet.features.dictionary import load_dictionary
from hscdet.runtime.parallel import get_thread_count

DATA, VIDEO = sys.argv[1:3]
THREAD_COUNTS = [count for count in (1, 2, 4, 8, 16, 32) if count <= get_thread_count()]
IMAGES = read_sample_images(DATA, 20)
LARGE_IMAGE = np.vstack(IMAGES)
SIFT_ATOMS = load_dictionary("sift-1024")
SIFT_SIGNALS = np.concatenate([dense_sift(image).descriptors for image in IMAGES])

output_directory = tempfile.TemporaryDirectory()
load_detector = cache(hscdet.load)


def split_into_two_classes():
    paths = hscdet.read_dataset(DATA, "all", decode=False).files
    return {"even": paths[:80:2], "odd": paths[1:80:2]}


@cache
def fit_anomaly_model():
    return hscdet.anomaly.fit(VIDEO)


@cache
def fit_classifier():
    return hscdet.classify.fit(split_into_two_classes())


def classify_images():
    return list(hscdet.classify.predict(split_into_two_classes()["odd"] * 2, fit_classifier()))


def detect_in_video(model, every, **options):
    return list(hscdet.detect(VIDEO, load_detector(model), every=every, **options))


def run_with_threads(thread_count, function):
    hscdet.set_threads(thread_count)
    function()


JOBS = {
    "one": ("`person`, one image at a time", lambda: [load_detector("person").detect(image) for image in IMAGES]),
    "large": ("`person`, 6 megapixels", lambda: load_detector("person").detect(LARGE_IMAGE)),
    "fast": ("`person-fast`, video", lambda: detect_in_video("person-fast", 3)),
    "out": (
        "`person-fast`, video, `--out`",
        lambda: detect_in_video("person-fast", 3, out=output_directory.name, overwrite=True),
    ),
    "person": ("`person`, video", lambda: detect_in_video("person", 6)),
    "voc": ("`voc`, video", lambda: detect_in_video("voc", 25)),
    "train": ("`train`", lambda: hscdet.train(DATA)),
    "train_dpm": ("`train`, `auto-dpm`", lambda: hscdet.train(DATA, config="auto-dpm")),
    "classify": ("`classify predict`", classify_images),
    "label": ("`label`", lambda: hscdet.label(VIDEO)),
    "anomaly": ("`anomaly score`", lambda: hscdet.anomaly.score(VIDEO, fit_anomaly_model())),
    "cells": ("`HSC()`, 6 megapixels", lambda: hscdet.features.HSC()(LARGE_IMAGE)),
    "omp": ("`omp`", lambda: hscdet.sparse.omp(SIFT_SIGNALS, SIFT_ATOMS)),
    "lasso": ("`lasso`", lambda: hscdet.sparse.lasso(SIFT_SIGNALS, SIFT_ATOMS)),
}

print("| Job | Seconds |", *(f"{count} |" for count in THREAD_COUNTS[1:]))
print("|---" * (len(THREAD_COUNTS) + 1) + "|")
for title, function in (JOBS[name] for name in sys.argv[3:] or JOBS):
    functions = {count: partial(run_with_threads, count, function) for count in THREAD_COUNTS}
    [trial_seconds] = measure_median_seconds({"trial": functions[THREAD_COUNTS[-1]]}, 1).values()
    seconds = measure_median_seconds(functions, 3 if trial_seconds < 1 else 1, warm_up=False)
    speed_ups = (f"{seconds[1] / seconds[count]:.1f}× |" for count in THREAD_COUNTS[1:])
    print(f"| {title} | {seconds[1]:.2g} |", *speed_ups, flush=True)
