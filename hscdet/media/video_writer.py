"""Writing H.264 video that plays in a browser."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter

from hscdet.core.images import resize_image
from hscdet.media.decoding import DEFAULT_FRAME_RATE
from hscdet.media.frames import Frame
from hscdet.runtime.parallel import get_thread_count
from hscdet.storage.files import replace_atomically

TIME_BASE = Fraction(1, 90_000)  # MPEG's clock
ENCODER_OPTIONS = {"preset": "superfast", "crf": "22", "bf": "0"}
MIN_THREADED_PIXELS = 500_000  # below this, starting threads for colour conversion costs more than it saves
BT709_COLORSPACE = 1  # matrix coefficients, ITU-T H.273


@contextmanager
def open_video_writer(path: Path) -> Iterator[Callable[[Frame], None]]:
    """Yield a function that appends a frame, at its `time`, to an MP4 file. The first frame sets the size.

    An interruption keeps the frames written so far, because it is how a live stream ends. Without frames, no file is
    written.
    """
    encoder = None
    with ExitStack() as stack:

        def append_frame(frame: Frame) -> None:
            nonlocal encoder
            if encoder is None:
                temporary_path = stack.enter_context(replace_atomically(path, keep_partial=True))
                container = stack.enter_context(av.open(temporary_path, "w", options={"movflags": "faststart"}))
                encoder = _Encoder(container, frame.pixels.shape)
                stack.callback(encoder.flush_frames)
            encoder.encode_frame(frame)

        yield append_frame


class _Encoder:
    """Encodes RGB frames as tagged, limited-range BT.709."""

    def __init__(self, container: av.container.OutputContainer, shape: tuple[int, ...]) -> None:
        self._container, self._shape = container, shape
        self._scaler = VideoReformatter()
        self._last_timestamp = -1
        self._stream = container.add_stream("libx264", round(DEFAULT_FRAME_RATE), options=ENCODER_OPTIONS)
        codec = self._stream.codec_context
        codec.height, codec.width = (side + side % 2 for side in shape[:2])  # 4:2:0 chroma needs even sides
        codec.pix_fmt, codec.thread_count = "yuv420p", get_thread_count()
        codec.time_base = self._stream.time_base = TIME_BASE
        codec.colorspace, codec.color_range = BT709_COLORSPACE, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709

    def encode_frame(self, frame: Frame) -> None:
        pixels = frame.pixels if frame.pixels.shape == self._shape else _letterbox_image(frame.pixels, self._shape)
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:
            pixels = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        rgb_frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        thread_count = get_thread_count() if height * width >= MIN_THREADED_PIXELS else 1
        yuv_frame = self._scaler.reformat(
            rgb_frame, format="yuv420p", dst_colorspace="ITU709", dst_color_range=ColorRange.MPEG, threads=thread_count
        )
        yuv_frame.pts = self._last_timestamp = max(round(frame.time / TIME_BASE), self._last_timestamp + 1)
        yuv_frame.time_base = TIME_BASE
        self._container.mux(self._stream.encode(yuv_frame))

    def flush_frames(self) -> None:
        self._container.mux(self._stream.encode())


def _letterbox_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Scale `image` to fit `shape` at its own aspect ratio, and centre it on black."""
    scale = min(shape[0] / image.shape[0], shape[1] / image.shape[1])
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])
    top, left = (shape[0] - height) // 2, (shape[1] - width) // 2
    canvas = np.zeros(shape, np.uint8)
    canvas[top : top + height, left : left + width] = resize_image(image, (height, width))
    return canvas
