"""`hscdet train --config auto-dpm` against one run of dlib's trainer with separately tuned settings for each set.

usage: own_data.py RACCOON BCCD

hscdet's CPU time is the whole process. dlib's is its training call alone.
"""

import json
import sys
import tempfile
import time

import cv2
import dlib
import numpy as np
from common import measure_process

import hscdet
from hscdet.core import boxes


def measure_dlib_seconds(dataset, label, window_side, C, max_image_side, border, min_box_side):
    """dlib requires boxes of one aspect ratio and a minimum size, and a border around each image."""
    aspect = np.median(
        [width / height for sample in dataset for width, height in boxes.compute_sizes(sample.get_boxes(label))]
    )
    images, rectangles = [], []
    for sample in dataset:
        scale = min(max_image_side / max(sample.shape), 1)
        image = cv2.resize(sample.pixels(), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        images.append(cv2.copyMakeBorder(image, *[border] * 4, cv2.BORDER_REPLICATE))
        scaled_boxes = sample.get_boxes(label) * scale + border
        sides = np.sqrt(boxes.compute_areas(scaled_boxes))[:, None]
        reshaped_boxes = boxes.build_boxes(boxes.compute_centres(scaled_boxes), sides * (aspect**0.5, aspect**-0.5))
        reshaped_boxes = reshaped_boxes[sides[:, 0] >= min_box_side]
        rectangles.append([dlib.rectangle(*box) for box in reshaped_boxes.round().astype(int).tolist()])
    options = dlib.simple_object_detector_training_options()
    options.add_left_right_image_flips, options.upsample_limit, options.num_threads = True, 0, 2
    options.C, options.detection_window_size = C, window_side**2
    start_time = time.process_time()
    dlib.train_simple_object_detector(images, rectangles, options)
    return time.process_time() - start_time


for data, label, dlib_settings in (
    (sys.argv[1], "raccoon", (64, 20, 256, 32, 54)),
    (sys.argv[2], "WBC", (80, 100, 320, 40, 68)),
):
    dlib_seconds = measure_dlib_seconds(hscdet.read_dataset(data, "train"), label, *dlib_settings)
    with tempfile.TemporaryDirectory() as run_directory:
        options = "--config", "auto-dpm", "--split", "train", "--classes", label, "--out", run_directory, "--quiet"
        wall_seconds, cpu_seconds, peak_megabytes, _ = measure_process("-m", "hscdet", "train", data, *options)
        test_process = measure_process("-m", "hscdet", "test", data, "--model", run_directory, "--json", "--quiet")
    scores = json.loads(test_process.output)
    print(
        f"{label}: dlib {dlib_seconds:.1f} s of CPU; hscdet {cpu_seconds:.1f} s "
        f"({cpu_seconds / dlib_seconds:.2f} of it), "
        f"{wall_seconds:.1f} s elapsed, {peak_megabytes:.0f} MB, AP {100 * scores['models'][0]['map']:.1f}"
    )
