"""A bounded cache of decoded training images."""

import threading
from typing import Any

import numpy as np

from hscdet.datasets.dataset import Sample
from hscdet.features.pyramid import halve_image
from hscdet.runtime.workers import Workers

DEFAULT_CAPACITY_BYTES = 300 << 20


class ImageCache:
    """Retains the pixels of samples until `capacity_bytes` are in use. It is thread-safe.

    Attributes:
        workers: Where the work on these images is done.
    """

    def __init__(self, workers: Workers | None = None, capacity_bytes: int = DEFAULT_CAPACITY_BYTES) -> None:
        self.workers = workers or Workers()
        self._capacity_bytes = capacity_bytes
        self._images: dict[Sample, np.ndarray] = {}
        self._flipped_samples: dict[Sample, Sample] = {}
        self._octave = 0
        self._used_bytes = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A remote worker seldom reads an image twice, so its cache has no capacity."""
        return ImageCache, (None, 0)

    def get_flipped_sample(self, sample: Sample) -> Sample:
        """Return the horizontal flip of `sample`. It is always the same object, so its pixels are cached once."""
        return self._flipped_samples.setdefault(sample, sample.flip_horizontally())

    def read_pixels(self, sample: Sample, octave: int = 0) -> np.ndarray:
        """Return the image, downscaled by `2 ** octave`. A change of `octave` clears the cache."""
        with self._lock:
            if octave != self._octave:
                self._images, self._octave, self._used_bytes = {}, octave, 0
            image = self._images.get(sample)
        if image is None:
            image = sample.pixels()
            for _ in range(octave):
                image = halve_image(image)
            with self._lock:
                if octave == self._octave and self._used_bytes + image.nbytes <= self._capacity_bytes:
                    self._images[sample] = image
                    self._used_bytes += image.nbytes
        return image
