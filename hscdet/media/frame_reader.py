"""Random access to the frames of a video file."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hscdet.core.errors import InputError, raise_error
from hscdet.core.images import orient_shape
from hscdet.media.decoding import decode_frames, open_video
from hscdet.media.frames import FrameConverter


class FrameReader:
    """Reads the frames of an annotated video by number, from any thread. Nearly sequential reads decode each once.

    Frames are as a player shows them, so their pixels are square.
    """

    MAX_CACHE_BYTES = 128 << 20
    MAX_SKIPPED_FRAMES = 32  # up to this many are cheaper to decode than to seek past

    def __init__(self, path: Path, timestamps: list[int | None] | None = None) -> None:
        if timestamps is None:
            with open_video(path) as stream:
                timestamps = [decoded.frame.pts for decoded in decode_frames(stream, str(path), raise_error)]
        self.path = path
        self._timestamps = timestamps
        self._is_seekable = all(
            first is not None and second is not None and first < second
            for first, second in itertools.pairwise(timestamps)
        )
        self._lock = threading.Lock()
        self._cache = OrderedDict[int, np.ndarray]()
        self._frames: Iterator[tuple[int, np.ndarray]] = iter(())
        self._next_number = len(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameReader, (self.path.absolute(), self._timestamps)

    def __len__(self) -> int:
        return len(self._timestamps)

    def read_shapes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the upright `(height, width)` in stored pixels, to which annotations refer, and as displayed."""
        with open_video(self.path) as stream:
            decoded = next(decode_frames(stream, str(self.path), raise_error))
            stored_shape = orient_shape((decoded.frame.height, decoded.frame.width), decoded.orientation)
            return stored_shape, FrameConverter().convert_frame(decoded).shape

    def read(self, number: int) -> np.ndarray:
        """Return the RGB pixels of frame `number`."""
        with self._lock:
            max_skipped_frames = self.MAX_SKIPPED_FRAMES if self._is_seekable else len(self)
            if number not in self._cache and not 0 <= number - self._next_number <= max_skipped_frames:
                self._frames = self._decode_from_key_frame(number)
            while number not in self._cache:
                decoded_number, pixels = next(self._frames, (-1, np.empty(0)))
                if 0 <= decoded_number <= number:
                    self._cache_frame(decoded_number, pixels)
                elif self._is_seekable:  # the seek passed the frame
                    self._is_seekable, self._frames = False, self._decode_from_key_frame(0)
                else:
                    raise InputError(f"{self.path}: frame {number} cannot be read")
            return self._cache[number]

    def _cache_frame(self, number: int, pixels: np.ndarray) -> None:
        while len(self._cache) * pixels.nbytes > self.MAX_CACHE_BYTES:
            self._cache.popitem(last=False)
        self._cache[number], self._next_number = pixels, number + 1

    def _decode_from_key_frame(self, number: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the numbers and pixels of frames, from the last key frame at or before `number`."""
        uses_seek = self._is_seekable and number > 0
        numbers_by_timestamp = {timestamp: index for index, timestamp in enumerate(self._timestamps)}
        with open_video(self.path) as stream:
            if uses_seek:
                container: Any = stream.container
                container.seek(self._timestamps[number], stream=stream)
            converter = FrameConverter()
            # The constructor has checked every frame. After a seek, those before the first key frame are undecodable.
            for decoded in decode_frames(stream, str(self.path), lambda error: None):
                pixels = converter.convert_frame(decoded).pixels
                yield numbers_by_timestamp.get(decoded.frame.pts, -1) if uses_seek else decoded.number, pixels
