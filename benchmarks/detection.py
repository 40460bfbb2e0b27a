"""The shipped models against OpenCV's HOG detector and its DPM cascade.

usage: detection.py person IMAGES [DPM_PROGRAM DPM_MODEL] | voc IMAGES DPM_PROGRAM DPM_MODEL

The images are resized to 640×480 for the person models, and not resized for `voc`.
DPM_PROGRAM runs `cv::dpm::DPMDetector` on one thread as `DPM_PROGRAM DPM_MODEL IMAGE...`, and prints a JSON line
with `cpu_seconds` for each image. OpenCV has no working Python binding for it.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
from common import build_opencv_person_detector, measure_median_seconds, read_sample_images

import hscdet
from hscdet.media.images import write_image

is_person = sys.argv[1] == "person"
images = read_sample_images(sys.argv[2], 24, (640, 480) if is_person else None)
model_names = ["person-fast", "person-hog", "person"] if is_person else ["voc"]


def detect_all(detect):
    return [detect(image) for image in images]


def print_times(title, times):
    """Print the time per image, and the speed relative to the first entry of `times`."""
    print(title)
    baseline_seconds = next(iter(times.values()))
    for name, seconds in times.items():
        print(f"  {name:14}{1000 * seconds / len(images):7.1f} ms{baseline_seconds / seconds:7.2f}×")


def measure_dpm_seconds(program, model):
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.png") for index in range(len(images))]
        for path, image in zip(paths, images, strict=True):
            write_image(path, image)
        output = subprocess.run([program, model, *paths], capture_output=True, text=True, check=True).stdout
    return sum(json.loads(line)["cpu_seconds"] for line in output.splitlines() if line.startswith("{"))


functions = {name: partial(detect_all, hscdet.load(name).detect) for name in model_names}
hscdet.set_threads(2)
cv2.setNumThreads(2)
print_times(
    "two threads",
    measure_median_seconds({"OpenCV HOG": partial(detect_all, build_opencv_person_detector())} | functions),
)

hscdet.set_threads(1)
peer_times = {"OpenCV DPM": measure_dpm_seconds(*sys.argv[3:5])} if sys.argv[3:] else {}
print_times("one thread", peer_times | measure_median_seconds(functions, 3))
