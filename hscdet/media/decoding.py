"""Opening videos with PyAV, and giving each decoded frame its number, time and display geometry."""

import heapq
import math
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hscdet.core.errors import ErrorHandler, InputError, wrap_read_errors
from hscdet.core.images import ORIENTATION_TRANSFORMS, check_size
from hscdet.core.paths import PathLike
from hscdet.media.urls import CAMERA_PREFIX, STANDARD_INPUT, get_display_name, is_stream, parse_url

if TYPE_CHECKING:
    import av

DEFAULT_FRAME_RATE = 25.0  # frames per second, for a source without timestamps
STREAM_TIMEOUT_SECONDS = 15.0
MIN_DISCONTINUITY_SECONDS = 1.0  # a larger backward step in the timestamps starts a new timeline
CAMERA_FORMATS = {"linux": "v4l2", "darwin": "avfoundation", "win32": "dshow"}
TEXT_FORMATS = {"adf", "bin", "idf", "tty", "xbin"}  # FFmpeg renders text files as ANSI art
FORMATS_WITHOUT_PTS = {"asf", "avi"}
FORMATS_WITH_EXACT_DURATION = ("mov", "matroska")


class DecodedFrame(NamedTuple):
    """A frame in the decoder's pixel format."""

    number: int
    time: float  # seconds from the first frame
    frame: av.VideoFrame
    pixel_aspect_ratio: float  # a pixel's width over its height
    orientation: int  # the display matrix, as an EXIF orientation


@contextmanager
def open_video(source: PathLike) -> Iterator[av.VideoStream]:
    """Open the video stream of a file, URL, camera or standard input.

    An error in the block becomes an `InputError` that names the source. Its `__cause__` may contain the whole URL, so
    open a URL only through `streams.read_stream`.
    """
    import av

    target, options = _get_open_arguments(source)
    with (
        wrap_read_errors(get_display_name(source), "video", av.FFmpegError),
        av.open(target, "r", **options) as container,
    ):
        cover_art = av.stream.Disposition.attached_pic
        stream = next((stream for stream in container.streams.video if not stream.disposition & cover_art), None)
        if stream is None or container.format.name in TEXT_FORMATS:
            raise InputError("contains no video")
        if not stream.codec_context:
            raise InputError("its video codec cannot be decoded")
        check_size(stream.codec_context.height, stream.codec_context.width)
        yield stream


def _get_open_arguments(source: PathLike) -> tuple[str | Path, dict[str, Any]]:
    if not is_stream(source):
        return Path(source), {}
    if source == STANDARD_INPUT:
        return "pipe:0", {}
    # Measuring the frame rate would delay the first frames by seconds.
    options: dict[str, Any] = {"container_options": {"fpsprobesize": "0"}}
    if str(source).startswith(CAMERA_PREFIX):
        return str(source).removeprefix(CAMERA_PREFIX), options | {"format": CAMERA_FORMATS.get(sys.platform)}
    return str(parse_url(source)), options | {"timeout": STREAM_TIMEOUT_SECONDS}


def decode_frames(stream: av.VideoStream, name: str, on_problem: ErrorHandler) -> Iterator[DecodedFrame]:
    """Yield the frames of `stream` in display order, with strictly increasing times.

    An undecodable frame is reported to `on_problem` under `name`, and later frames keep their numbers.
    """
    timeline = _Timeline(float(stream.guessed_rate or DEFAULT_FRAME_RATE))
    pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
    rotation, orientation = None, 1
    for number, timestamp, frame in _decode_packets(stream, name, on_problem):
        if frame.rotation != rotation:  # reading side data is slow
            rotation, orientation = frame.rotation, read_orientation(frame)
        yield DecodedFrame(number, timeline.compute_time(number, timestamp), frame, pixel_aspect_ratio, orientation)


def read_orientation(frame: av.VideoFrame) -> int:
    """Return the EXIF orientation that is nearest to the display matrix of `frame`."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return 1
    # The matrix maps a stored point (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    transform = (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)
    return next(orientation for orientation, candidate in ORIENTATION_TRANSFORMS.items() if candidate == transform)


class _Timeline:
    """Converts timestamps, which may be missing, repeated or reset, to strictly increasing times from 0."""

    def __init__(self, frame_rate: float) -> None:
        self._frame_rate = frame_rate
        self._offset: float | None = None
        self._anchor_number, self._anchor_time = 0, 0.0  # of the last frame with a usable timestamp
        self._last_time = -math.inf

    def compute_time(self, number: int, timestamp: float | None) -> float:
        time = self._anchor_time + (number - self._anchor_number) / self._frame_rate
        if timestamp is not None:
            if self._offset is None or timestamp - self._offset < self._last_time - MIN_DISCONTINUITY_SECONDS:
                self._offset = timestamp - time
            if timestamp - self._offset > self._last_time:
                time = timestamp - self._offset
                self._anchor_number, self._anchor_time = number, time
        self._last_time = time
        return time


def _decode_packets(
    stream: av.VideoStream, name: str, on_problem: ErrorHandler
) -> Iterator[tuple[int, float | None, av.VideoFrame]]:
    """Yield each frame with its number and its timestamp in seconds."""
    import av

    container: Any = stream.container
    # Without stored PTS, FFmpeg numbers H.264 and HEVC frames in decoding order. The n-th frame to be displayed then
    # takes the timestamp of the n-th packet, which entered the decoder `video_delay` packets earlier.
    uses_packet_times = container.format.name in FORMATS_WITHOUT_PTS and stream.codec_context.name in ("h264", "hevc")
    packet_times = deque[float](maxlen=stream.video_delay + 1)
    lost_timestamps: list[float] = []  # a heap of the PTS of undecodable packets
    number, end_time, has_corrupt_packet = 0, 0.0, False
    for packet in _demux_packets(stream):
        if packet.pts is not None and packet.time_base:
            end_time = max(end_time, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        has_corrupt_packet |= packet.is_corrupt
        try:
            frames = stream.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            heapq.heappush(lost_timestamps, -math.inf if packet.pts is None else packet.pts)
            continue
        if uses_packet_times and packet.dts is not None:
            packet_times.append(float(packet.dts * packet.time_base))
        for frame in frames:
            while lost_timestamps and (frame.pts is None or lost_timestamps[0] < frame.pts):
                heapq.heappop(lost_timestamps)
                on_problem(InputError(f"{name}: frame {number} cannot be decoded"))
                number += 1
            if uses_packet_times:
                yield number, packet_times.popleft() if packet_times else None, frame
            else:
                yield number, frame.time, frame
            number += 1
    if number == 0:
        raise InputError("has no frame that can be decoded")
    has_exact_duration = container.format.name.startswith(FORMATS_WITH_EXACT_DURATION)
    stated_duration = (container.duration or 0) / av.time_base if has_exact_duration else 0
    tolerance = max(0.25, 3 * end_time / number)
    if lost_timestamps or has_corrupt_packet or stated_duration > end_time + tolerance:
        on_problem(InputError(f"{name}: is damaged or cut short; {number} frames were read"))


def _demux_packets(stream: av.VideoStream) -> Iterator[av.Packet]:
    """Yield the container's packets. A read error is raised only after the empty packet that flushes the decoder."""
    import av

    try:
        yield from stream.container.demux()  # type: ignore[attr-defined]
    except av.FFmpegError:
        flush_packet: av.Packet = av.Packet()
        flush_packet.stream, flush_packet.time_base = stream, stream.time_base
        yield flush_packet
        raise
