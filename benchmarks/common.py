"""Shared benchmark code. Timed functions are interleaved and compared by medians, which tolerates varying load."""

import itertools
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import av
import cv2

from hscdet.media.images import read_image
from hscdet.media.inputs import find_images


class ProcessResult(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float
    output: str


def measure_median_seconds(functions, repeats=5, warm_up=True):
    """Return the median seconds of each of `functions`, a dict by name. With `warm_up`, the first call is untimed."""
    durations = {name: [] for name in functions}
    for _ in range(repeats + warm_up):
        for name, function in functions.items():
            start = time.perf_counter()
            function()
            durations[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[warm_up:]) for name, seconds in durations.items()}


def read_sample_images(directory, count, size=(640, 480)):
    """Read `count` evenly spaced images below `directory`, resized to `size` unless that is None."""
    paths = find_images(Path(directory))
    images = map(read_image, paths[:: max(len(paths) // count, 1)][:count])
    return [cv2.resize(image, size, interpolation=cv2.INTER_AREA) if size else image for image in images]


def write_repeated_video(source_path, output_path, n_frames):
    """Write a video of `n_frames` by repeating the packets of `source_path`, without encoding. Return its path."""
    with av.open(str(source_path)) as source, av.open(str(output_path), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        stream.time_base = time_base = 1 / source.streams.video[0].average_rate
        packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux(video=0) if packet.size]
        for index, (payload, is_keyframe) in zip(range(n_frames), itertools.cycle(packets)):
            packet = av.Packet(payload)
            packet.stream, packet.time_base, packet.is_keyframe = stream, time_base, is_keyframe
            packet.pts = packet.dts = index
            output.mux(packet)
    return output_path


# A child process inherits its parent's peak memory, so a minimal launcher starts and measures it.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, [sys.executable, *sys.argv[1:]]), 0)
print(status, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, end="")
"""


def measure_process(*arguments, **environment):
    """Run Python with `arguments` and additional `environment` variables, and return its `ProcessResult`."""
    command = [sys.executable, "-S", "-c", LAUNCHER, *map(str, arguments)]
    output, _, last_line = subprocess.check_output(command, text=True, env=os.environ | environment).rpartition("\n")
    status, *usage = map(float, last_line.split())
    if status:
        sys.exit(f"failed: {arguments}")
    return ProcessResult(*usage, output)


# The lower bound on the start-up time of a program that uses Numba and OpenCV.
BARE_PROGRAM = """
import cv2, numba, numpy

@numba.njit(cache=True)
def compute_sum(values):
    result = 0.0
    for value in values:
        result += value
    return result

compute_sum(numpy.ones(3))
"""


def build_opencv_person_detector():
    """Return OpenCV's HOG person detector, as a function of an image."""
    hog = cv2.HOGDescriptor()
    hog.setSVMDetector(cv2.HOGDescriptor_getDefaultPeopleDetector())
    return lambda image: hog.detectMultiScale(image, winStride=(8, 8), scale=1.05)
