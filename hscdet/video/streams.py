"""Sliding windows, samples and timestamps of a frame stream, in bounded memory."""

import itertools
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hscdet.core.images import resize_image
from hscdet.media.decoding import DEFAULT_FRAME_RATE
from hscdet.media.frames import Frame

# A reference frame is at least this fraction of the target interval old. A younger one would amplify flow noise.
MIN_REFERENCE_AGE = 0.75
TIMESTAMP_RESOLUTION = 1.1e-3  # seconds; Matroska and FLV round timestamps to milliseconds


class FramePair(NamedTuple):
    """A frame and the earlier frame that its motion is measured against."""

    pixels: np.ndarray
    reference: np.ndarray
    motion_scale: float = 1.0  # converts a displacement between the two to a displacement per target interval


def pair_frames(
    frames: Iterable[Frame], shape: tuple[int, ...] | None = None, interval: float | None = None
) -> Iterator[FramePair]:
    """Pair each frame with an earlier one. The first frame is its own reference.

    Args:
        frames: Frames in time order.
        shape: The `(height, width)` to resize to. The default is that of the first frame.
        interval: The target time in seconds between a frame and its reference. With `None`, timestamps are ignored
            and the reference is the previous frame.
    """
    min_age = MIN_REFERENCE_AGE * (interval or 0)
    history: deque[Frame] = deque()
    for frame in frames:
        shape = shape or frame.pixels.shape
        resized = frame._replace(pixels=resize_image(frame.pixels, shape))
        while len(history) > 1 and (interval is None or frame.time - history[1].time >= min_age):
            history.popleft()
        reference = history[0] if history else resized
        age, motion_scale = frame.time - reference.time, 1.0
        if interval and abs(age - interval) > TIMESTAMP_RESOLUTION:
            motion_scale = interval / max(age, min_age)
        yield FramePair(resized.pixels, reference.pixels, motion_scale)
        history.append(resized)


def iterate_windows[T](items: Iterable[T], before: int, after: int) -> Iterator[tuple[T, list[T]]]:
    """Yield `(items[i], items[i - before : i + after + 1])` for each `i`. Windows are truncated at both ends."""
    window: deque[T] = deque()
    centre_index = 0
    # Empty arrivals after the last item flush the window.
    for arrival in itertools.chain(([item] for item in items), [[]] * after):
        window.extend(arrival)
        if len(window) > centre_index + (after if arrival else 0):
            yield window[centre_index], list(window)
            if centre_index < before:
                centre_index += 1
            else:
                window.popleft()


def iterate_chunks(rows: Iterable[np.ndarray], length: int, margin: int) -> Iterator[tuple[np.ndarray, slice]]:
    """Yield overlapping stacks of rows, each with the slice of its core.

    The cores have `length` rows and cover every row once. Up to `margin` rows of context surround each core.
    """
    buffer: list[np.ndarray] = []
    core_start = 0
    for row in rows:
        buffer.append(row)
        if len(buffer) == core_start + length + margin:
            yield np.stack(buffer), slice(core_start, core_start + length)
            buffer, core_start = buffer[-2 * margin :], margin
    if len(buffer) > core_start:
        yield np.stack(buffer), slice(core_start, len(buffer))


def find_runs(mask: np.ndarray) -> list[list[int]]:
    """Return the half-open range `[start, end]` of each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


class StridedSample[T]:
    """At most `capacity` evenly spaced items of a stream of unknown length. The stride doubles on overflow."""

    def __init__(self, capacity: int) -> None:
        self.items: list[T] = []
        self._capacity = capacity
        self._item_count = 0
        self._stride = 1

    def add(self, item: T) -> None:
        if self._item_count % self._stride == 0:
            self.items.append(item)
        self._item_count += 1
        if len(self.items) > self._capacity:
            self.items = self.items[::2]
            self._stride *= 2

    def record_items(self, items: Iterable[T]) -> Iterator[T]:
        """Yield `items` unchanged, and sample them."""
        for item in items:
            self.add(item)
            yield item


class FrameTimeline:
    """The number and timestamp of each decoded frame, and the video's `(height, width)`."""

    def __init__(self) -> None:
        self.numbers = array("q")
        self.times = array("d")
        self.shape: tuple[int, ...] = ()

    def record_frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Yield `frames` unchanged, and record them."""
        for frame in frames:
            self.numbers.append(frame.number)
            self.times.append(frame.time)
            self.shape = self.shape or frame.shape
            yield frame

    def compute_interval(self) -> float:
        """Return the median time between frames, in seconds."""
        return float(np.median(np.diff(self.times))) if len(self.times) > 1 else 1 / DEFAULT_FRAME_RATE

    def compute_boundary_times(self) -> np.ndarray:
        """Return the start time of every frame, interpolated for undecodable ones, and then the end time."""
        start_times = np.interp(np.arange(self.numbers[-1] + 1), self.numbers, self.times)
        return np.append(start_times, start_times[-1] + self.compute_interval())
