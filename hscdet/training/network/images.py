"""The decoded training images, of which only a window is in memory when they exceed the cache size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hscdet.datasets.dataset import Sample
from hscdet.detector.network.levels import compute_object_sizes, select_octave
from hscdet.features.pyramid import halve_image
from hscdet.runtime.parallel import map_ordered
from hscdet.training.network.targets import CROWD, DIFFICULT

BYTES_PER_PIXEL = 4  # three channels, and a third more for the coarser octaves
CROPS_PER_DECODE = 32  # drawn from an image each time that it is decoded, if the schedule has that many
MIN_CROPS_PER_DECODE = 4  # a schedule with fewer uses only a part of the images
CLASS_BALANCE = 0.6  # an object is drawn in proportion to its class's count to the power of minus this


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """A decoded image with the boxes of the classes to learn.

    Attributes:
        index: Identifies the image in its `ImageStore`.
        size: The full image's width and height.
        octaves: By the number of halvings. Octaves finer than any level needs are not kept.
        boxes: `(n, 4)` in the full image's pixels.
        class_indices: `(n,)`: an index into the labels, `DIFFICULT` or `CROWD`.
    """

    index: int
    size: np.ndarray
    octaves: dict[int, np.ndarray]
    boxes: np.ndarray
    class_indices: np.ndarray


class ImageWindow:
    """The images that crops are currently drawn from, and a distribution over their objects."""

    def __init__(self, images: Sequence[TrainingImage]) -> None:
        self.images = list(images)
        self.images_by_index = {image.index: image for image in images}
        self.objects = [(image, int(row)) for image in images for row in np.flatnonzero(image.class_indices >= 0)]
        class_indices = np.array([image.class_indices[row] for image, row in self.objects], int)
        self.object_sizes = compute_object_sizes(
            np.array([image.boxes[row] for image, row in self.objects]).reshape(-1, 4)
        )
        self._cumulative_weights = np.cumsum(np.bincount(class_indices)[class_indices] ** -CLASS_BALANCE)

    def draw_object(self, rng: np.random.Generator) -> int:
        """Draw an index into `objects`, favouring rare classes."""
        return int(self._cumulative_weights.searchsorted(rng.random() * self._cumulative_weights[-1]))


class ImageStore:
    """Decodes samples on demand, and keeps the last window.

    Args:
        samples: Every image, held-out ones included.
        labels: The classes to learn.
        scale_range: The smallest and the largest scale of a crop.
        cache_bytes: The most memory for one window's pixels.
    """

    def __init__(
        self, samples: Sequence[Sample], labels: Sequence[str], scale_range: tuple[float, float], cache_bytes: int
    ) -> None:
        self._samples, self._cache_bytes = samples, cache_bytes
        self._class_indices = {label: index for index, label in enumerate(labels)}
        self._last_octave, self._first_octave = map(select_octave, scale_range)
        self._decoded: dict[int, TrainingImage] = {}

    def plan_windows(self, indices: Sequence[int], crop_count: int, rng: np.random.Generator) -> list[list[int]]:
        """Split the sample `indices` into the windows that `crop_count` crops are drawn from, one after another."""
        window_count = min(math.ceil(self._count_bytes(indices) / self._cache_bytes), len(indices))
        if window_count <= 1:
            return [list(indices)]
        epoch_count = max(crop_count // (CROPS_PER_DECODE * len(indices)), 1)
        windows = [
            window.tolist()
            for _ in range(epoch_count)
            for window in np.array_split(rng.permutation(indices), window_count)
        ]
        return windows[: crop_count // (MIN_CROPS_PER_DECODE * len(windows[0])) + 1]

    def load_window(self, indices: Sequence[int]) -> ImageWindow:
        """Decode the samples at `indices`. Earlier ones are released, unless all fit in the cache together."""
        if self._count_bytes([*self._decoded, *indices]) > self._cache_bytes:
            self._decoded = {index: self._decoded[index] for index in indices if index in self._decoded}
        missing = sorted(set(indices) - self._decoded.keys())
        self._decoded.update(zip(missing, map_ordered(self._decode_image, missing), strict=True))
        return ImageWindow([self._decoded[index] for index in indices])

    def _count_bytes(self, indices: Sequence[int]) -> float:
        pixel_count = sum(math.prod(self._samples[index].shape) for index in set(indices))
        return BYTES_PER_PIXEL * pixel_count / 4**self._first_octave

    def _decode_image(self, index: int) -> TrainingImage:
        sample = self._samples[index]
        pixels, octaves = sample.pixels(), {}
        for octave in range(self._last_octave + 1):
            pixels = halve_image(pixels) if octave else pixels
            if octave >= self._first_octave:
                octaves[octave] = pixels
        truth = sample.truth.take(np.isin(sample.truth.labels, ["", *self._class_indices]))
        class_indices = np.array([self._class_indices.get(label, CROWD) for label in truth.labels.tolist()], np.int64)
        class_indices[truth.difficult], class_indices[truth.crowd] = DIFFICULT, CROWD
        return TrainingImage(index, np.array(sample.shape[::-1], float), octaves, truth.boxes, class_indices)
