"""Training on all of INRIA, against one scan of the same images by OpenCV's HOG detector.

usage: training.py INRIA RUNS [CONFIG...]

Each model is written to RUNS/CONFIG. hscdet's time is the whole process; OpenCV's excludes reading the images.
"""

import sys
import time
from pathlib import Path

from common import build_opencv_person_detector, measure_process

import hscdet

data = sys.argv[1]
runs_directory = Path(sys.argv[2])
configs = sys.argv[3:] or ["hsc-root", "hsc-parts"]
detect, scan_seconds = build_opencv_person_detector(), 0.0
for sample in hscdet.read_dataset(data, training=True, decode=False):
    image, start_time = sample.pixels(), time.perf_counter()
    detect(image)
    scan_seconds += time.perf_counter() - start_time
print(f"{'OpenCV HOG scan':18}{scan_seconds:6.0f} s", flush=True)
for config in configs:
    wall_seconds, _, peak_megabytes, _ = measure_process(
        "-m", "hscdet", "train", data, "--config", config, "--out", runs_directory / config, "--overwrite"
    )
    print(f"{config:18}{wall_seconds:6.0f} s{scan_seconds / wall_seconds:6.2f}×{peak_megabytes:7.0f} MB", flush=True)
