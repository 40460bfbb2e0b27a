"""The RGB video frame, and its conversion from the decoder's pixel format."""

import threading
from functools import cache
from typing import NamedTuple

import numpy as np

from hscdet.core.images import apply_orientation, check_size, compute_reduced_shape, convert_to_rgb, orient_shape
from hscdet.media.decoding import DecodedFrame

UNSPECIFIED_COLORSPACE = 2  # matrix coefficients, ITU-T H.273
MIN_HD_WIDTH, MIN_HD_HEIGHT = 1280, 720


class Frame(NamedTuple):
    """One frame as a player shows it.

    Attributes:
        number: The 0-based index in the video. Lost and dropped frames leave gaps.
        time: Seconds from the first frame.
        pixels: `(height, width, 3)` uint8 RGB.
        shape: The height and width before any reduction.
        is_live: Whether the source is a live stream, which does not wait for its consumer.
    """

    number: int
    time: float
    pixels: np.ndarray
    shape: tuple[int, ...]
    is_live: bool = False


class FrameConverter:
    """Converts decoded frames to upright RGB with square pixels and no side over `max_side`. It is thread-safe."""

    def __init__(self, max_side: int | None = None) -> None:
        from av.video.reformatter import VideoReformatter

        self._max_side = max_side
        self._get_scaler = cache(lambda thread_id: VideoReformatter())  # slow to set up, and not thread-safe

    def convert_frame(self, decoded: DecodedFrame, is_live: bool = False) -> Frame:
        frame = decoded.frame
        display_shape = frame.height, max(round(frame.width * decoded.pixel_aspect_ratio), 1)
        check_size(*display_shape)
        height, width = compute_reduced_shape(display_shape, self._max_side)
        # Players assume BT.709 for untagged HD video, whereas FFmpeg's scaler always assumes BT.601.
        is_hd = frame.width >= MIN_HD_WIDTH or frame.height >= MIN_HD_HEIGHT
        is_bt709 = is_hd and frame.colorspace == UNSPECIFIED_COLORSPACE and not frame.format.is_rgb
        converted = self._get_scaler(threading.get_ident()).reformat(
            frame,
            width,
            height,
            _select_pixel_format(frame.format.name),
            src_colorspace="ITU709" if is_bt709 else None,
            interpolation="BICUBIC" if width > frame.width else "AREA",
            threads=1,
        )
        pixels = apply_orientation(convert_to_rgb(converted.to_ndarray()), decoded.orientation)
        return Frame(decoded.number, decoded.time, pixels, orient_shape(display_shape, decoded.orientation), is_live)


@cache
def _select_pixel_format(source_format: str) -> str:
    """Select the format to scale to: one that keeps transparency and thermal ranges for `convert_to_rgb`."""
    import av

    components = av.VideoFormat(source_format).components
    if len(components) == 1 and components[0].bits == 16:
        return "gray16le"
    return "rgba" if any(component.is_alpha for component in components) else "rgb24"
