"""Each command as a whole process, on a small and a large input: its time and its peak memory.

usage: growth.py VOC2007 CALTECH VIDEO [JOB...]

Growth is the ratio of the times divided by the ratio of the input sizes; 1 or less is linear.
VIDEO is a short clip, which is repeated. Run the script twice if the kernels are not yet compiled.
"""

import json
import shutil
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import measure_process, read_sample_images, write_repeated_video
from PIL import Image
from workspace import allocate_path

import hscdet
from hscdet.datasets.tables import write_table
from hscdet.storage import files

VOC, CALTECH, VIDEO = map(Path, sys.argv[1:4])
SAMPLES = hscdet.read_dataset(VOC.absolute(), "trainval", decode=False).samples
LABELS = sorted({label for sample in SAMPLES for label in sample.truth.labels})


@cache
def write_annotations(count):
    """Write a CSV of the boxes in VOC's first `count` images."""
    rows = (
        [sample.source, label, *box]
        for sample in SAMPLES[:count]
        for box, label in zip(sample.truth.boxes.tolist(), sample.truth.labels, strict=True)
    )
    write_table(path := allocate_path(".csv"), ["filename", "class", "xmin", "ymin", "xmax", "ymax"], rows)
    return path


def write_detections(count):
    rng, path = np.random.default_rng(0), allocate_path(".jsonl")
    with path.open("w") as file:
        for sample in SAMPLES[:500]:
            boxes = sample.truth.boxes[0] + rng.normal(0, 20, (count // 500, 4))
            detections = [{"label": rng.choice(LABELS), "score": rng.random(), "box": box} for box in boxes.tolist()]
            print(json.dumps({"source": sample.source, "detections": detections}), file=file)
    return path


def write_mosaic(megapixels):
    side = round(1000 * megapixels**0.5)
    images = read_sample_images(VOC / "JPEGImages", 16, (512, 512))
    block = np.vstack([np.hstack(images[row::4]) for row in range(4)])
    Image.fromarray(np.tile(block, (4, 4, 1))[:side, :side]).save(path := allocate_path(".jpg"))
    return path


@cache
def copy_class_directories(count):
    """Copy `count` images: ten from each of Caltech-101's first classes."""
    directory = allocate_path()
    for class_directory in sorted(CALTECH.iterdir())[: count // 10]:
        (directory / class_directory.name).mkdir(parents=True)
        for path in files.list_files(class_directory, {".jpg"})[:10]:
            shutil.copy(path, directory / class_directory.name)
    return directory


@cache
def write_video(n_frames):
    return write_repeated_video(VIDEO, allocate_path(VIDEO.suffix), n_frames)


@cache
def fit_model(command, data):
    measure_process("-m", "hscdet", command, "fit", data, "--out", path := allocate_path(".npz"), "--quiet")
    return path


def build_train_arguments(config, count):
    return ["train", write_annotations(count), "--config", config, "--classes", "car", "--out", allocate_path()]


FAST_OPTIONS, ROOT_OPTIONS = ("--model", "person-fast"), ("--config", "hog-root", "--set", "model.negatives=all")
JOBS = {
    "pixels": ("`detect`", "megapixels", 6.7, 67, lambda size: ["detect", write_mosaic(size)]),
    "images": ("`detect`", "images", 100, 1000, lambda size: ["detect", *(sample.source for sample in SAMPLES[:size])]),
    "video": (
        "`detect --out`",
        "frames",
        1500,
        15_000,
        lambda size: ["detect", write_video(size), *FAST_OPTIONS, "--out", allocate_path()],
    ),
    "train": ("`train`", "images", 100, 1000, partial(build_train_arguments, "auto")),
    "train_dpm": ("`train`, `auto-dpm`", "images", 100, 1000, partial(build_train_arguments, "auto-dpm")),
    "classes": (
        "`train`, 300 images",
        "classes",
        2,
        20,
        lambda size: [
            "train",
            write_annotations(300),
            *ROOT_OPTIONS,
            "--classes",
            ",".join(LABELS[:size]),
            "--out",
            allocate_path(),
        ],
    ),
    "test": (
        "`test --out`",
        "images",
        200,
        2000,
        lambda size: ["test", write_annotations(size), *FAST_OPTIONS, "--out", allocate_path()],
    ),
    "evaluate": (
        "`evaluate`",
        "detections",
        50_000,
        500_000,
        lambda size: ["evaluate", write_annotations(500), write_detections(size)],
    ),
    "dictionary": (
        "`dictionary`",
        "images",
        100,
        1000,
        lambda size: ["dictionary", copy_class_directories(size), "--out", allocate_path(".npz")],
    ),
    "fit": (
        "`classify fit`",
        "images",
        100,
        1000,
        lambda size: ["classify", "fit", copy_class_directories(size), "--out", allocate_path(".npz")],
    ),
    "predict": (
        "`classify predict`",
        "images",
        100,
        1000,
        lambda size: [
            "classify",
            "predict",
            copy_class_directories(size),
            "--model",
            fit_model("classify", copy_class_directories(100)),
        ],
    ),
    "label": ("`label`", "frames", 1500, 90_000, lambda size: ["label", write_video(size)]),
    "scene": (
        "`anomaly fit`",
        "frames",
        1500,
        15_000,
        lambda size: ["anomaly", "fit", write_video(size), "--out", allocate_path(".npz")],
    ),
    "score": (
        "`anomaly score`",
        "frames",
        1500,
        90_000,
        lambda size: ["anomaly", "score", write_video(size), "--model", fit_model("anomaly", write_video(1500))],
    ),
}

print("| Command | Input | Seconds | Growth | Peak MB |\n|---|---|---|---|---|")
for title, unit, small_size, large_size, build_arguments in (JOBS[name] for name in sys.argv[4:] or JOBS):
    small, large = (
        measure_process("-m", "hscdet", *build_arguments(size), "--quiet") for size in (small_size, large_size)
    )
    cells = (
        f"{small_size:,} → {large_size:,} {unit}",
        f"{small.wall_seconds:.1f} → {large.wall_seconds:.1f}",
        f"{large.wall_seconds / small.wall_seconds * small_size / large_size:.1f}",
        f"{small.peak_megabytes:.0f} → {large.peak_megabytes:.0f}",
    )
    print(f"| {title} | {' | '.join(cells)} |", flush=True)
