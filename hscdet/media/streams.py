"""Reading URLs, cameras and standard input.

A background thread receives and decodes the stream. A recording (standard input, or a URL with a size or a duration) is
read once and completely. A live stream is reconnected when it drops, and loses frames rather than fall behind.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable
from typing import Any

import av

from hscdet.core.errors import ErrorHandler, InputError
from hscdet.core.paths import PathLike
from hscdet.media.decoding import DecodedFrame, decode_frames, open_video
from hscdet.media.frame_buffer import FrameBuffer
from hscdet.media.urls import STANDARD_INPUT, get_display_name, parse_url
from hscdet.runtime.progress import log

MAX_LATENCY_SECONDS = 1.5  # from a frame's arrival to the end of its processing
MAX_BUFFERED_PIXELS = 150_000_000  # 1.5 s of 1080p at 48 frames per second
RECORDING_BUFFER_FRAMES = 8
MIN_FRAME_INTERVAL_SECONDS = 0.001  # keeps clock times distinct

MIN_RETRY_DELAY_SECONDS, MAX_RETRY_DELAY_SECONDS = 0.25, 8.0
# An outage may last twice the time that the stream has been up, within these bounds.
MIN_OUTAGE_TIMEOUT_SECONDS, MAX_OUTAGE_TIMEOUT_SECONDS = 20.0, 3600.0
MIN_STABLE_CONNECTION_SECONDS = 1.0  # a shorter connection does not end an outage

# An HTTP response of unknown length is a recording if it runs ahead of the clock by more than a live server's backlog,
# or if it ends after arriving at a multiple of real time.
MAX_LIVE_LEAD_SECONDS = 15.0
MIN_DOWNLOAD_SPEED = 2.0
SEGMENTED_FORMATS = {"dash", "hls"}  # deliver several seconds at once


def read_stream(source: PathLike, every: int, on_problem: ErrorHandler) -> Generator[tuple[DecodedFrame, bool]]:
    """Yield every `every`-th frame of a stream, and whether the stream is live.

    Frame numbers and times continue across reconnections. `on_problem` receives the errors of a damaged recording, and
    the final loss of a live stream. No error refers to the URL's credentials, not even through its `__context__`.

    Raises:
        InputError: The stream cannot be opened, or a recording cannot be read to its end.
    """
    receiver = _Receiver(source, every)
    buffer = receiver.buffer
    thread = threading.Thread(target=receiver.receive_stream, name="hscdet-stream", daemon=True)
    thread.start()
    processing_seconds, has_warned = 0.0, False
    try:
        while True:
            decoded = buffer.get_frame(MAX_LATENCY_SECONDS - processing_seconds)
            while receiver.problems:
                on_problem(receiver.problems.popleft())
            if decoded is None:
                break
            if buffer.dropped_count and not has_warned:
                log.warning("%s: processing is slower than the stream; dropping frames to stay live", receiver.name)
                has_warned = True
            start_time = time.monotonic()
            yield decoded, buffer.drops_frames
            processing_seconds = time.monotonic() - start_time
        if receiver.error:
            raise receiver.error
    finally:
        buffer.close()
        thread.join(timeout=0.5)  # a blocked read ends with its own timeout
        if buffer.dropped_count:
            log.warning("%s: dropped %d of %d frames", receiver.name, buffer.dropped_count, receiver.frame_count)


class _Receiver:
    """Fills a `FrameBuffer` from successive connections to one source."""

    def __init__(self, source: PathLike, every: int) -> None:
        self.name = get_display_name(source)
        self.buffer = FrameBuffer[DecodedFrame]()
        self.problems = deque[InputError]()
        self.error: Exception | None = None
        self.frame_count = 0
        self._source, self._every = source, every
        self._is_http = (parse_url(source) or "").startswith(("http://", "https://"))
        self._first_display_time: float | None = None
        self._last_frame_time = -math.inf
        self._connection_seconds = 0.0  # from the first to the last frame of the latest connection

    def receive_stream(self) -> None:
        """Run the receiving thread."""
        try:
            with av.logging.Capture():  # discards this thread's FFmpeg log, which quotes URLs, if the host enabled it
                self._receive_with_retries()
        except Exception as error:
            self.error = error
        finally:
            self.buffer.close()

    def _receive_with_retries(self) -> None:
        uptime, retry_delay, deadline = 0.0, MIN_RETRY_DELAY_SECONDS, None
        while not self.buffer.closed.is_set():
            error = None
            try:
                self._receive_connection()
            except InputError as chained_error:
                # A new exception, because the chained ones contain the URL.
                error = type(chained_error)(str(chained_error).replace(str(self._source), self.name))
            if not self.buffer.drops_frames or self.frame_count == 0 or self.buffer.closed.is_set():
                self.error = error
                return
            uptime += self._connection_seconds
            if deadline is None or self._connection_seconds >= MIN_STABLE_CONNECTION_SECONDS:
                timeout = min(max(2 * uptime, MIN_OUTAGE_TIMEOUT_SECONDS), MAX_OUTAGE_TIMEOUT_SECONDS)
                retry_delay, deadline = MIN_RETRY_DELAY_SECONDS, time.monotonic() + timeout
                log.warning("%s: connection lost; reconnecting for up to %.0f s", self.name, timeout)
            if time.monotonic() + retry_delay > deadline:
                message = f"{self.name}: connection lost after {self.frame_count} frames, and reconnecting failed"
                self.problems.append(InputError(message))
                return
            self.buffer.closed.wait(retry_delay)
            retry_delay = min(2 * retry_delay, MAX_RETRY_DELAY_SECONDS)

    def _receive_connection(self) -> None:
        """Queue the frames of one connection until it ends. Afterwards, `buffer.drops_frames` says if it was live."""
        self._connection_seconds, connect_time = 0.0, time.monotonic()
        with open_video(self._source) as stream:
            container: Any = stream.container
            if self._source == STANDARD_INPUT or _has_known_length(container):
                self.buffer.drops_frames = False
                frames = decode_frames(stream, self.name, self.problems.append)
                self._queue_frames(((decoded, 0) for decoded in frames), is_segmented=False)
            else:
                self.buffer.drops_frames = True
                is_segmented = container.format.name in SEGMENTED_FORMATS
                self._queue_frames(self._decode_live_frames(stream, connect_time), is_segmented=is_segmented)

    def _decode_live_frames(self, stream: av.VideoStream, connect_time: float) -> Generator[tuple[DecodedFrame, float]]:
        """Yield frames on the timeline of all connections, each with its due time on `time.monotonic`'s clock."""
        format_name = stream.container.format.name
        uses_clock = not _has_timestamps(stream.container.format)
        may_be_recording = self._is_http and not uses_clock and format_name not in SEGMENTED_FORMATS
        first_number, start_time, media_seconds = self.frame_count, None, 0.0
        try:
            # A live stream that is joined between key frames starts with undecodable packets, which are no error.
            for decoded in decode_frames(stream, self.name, lambda error: None):
                arrival_time = time.monotonic()
                start_time = start_time or arrival_time
                self._connection_seconds, media_seconds = arrival_time - start_time, decoded.time
                if may_be_recording and media_seconds > arrival_time - connect_time + MAX_LIVE_LEAD_SECONDS:
                    self.buffer.drops_frames = False
                display_time = arrival_time if uses_clock else start_time + decoded.time
                due_time = max(display_time, arrival_time) if format_name in SEGMENTED_FORMATS else arrival_time
                frame_time = self._compute_frame_time(display_time)
                yield decoded._replace(number=first_number + decoded.number, time=frame_time), due_time
        finally:
            is_download = may_be_recording and media_seconds > MIN_DOWNLOAD_SPEED * (time.monotonic() - connect_time)
            is_snapshot = format_name.endswith("_pipe") and self.frame_count == 1
            if first_number == 0 and (is_download or is_snapshot):
                self.buffer.drops_frames = False

    def _compute_frame_time(self, display_time: float) -> float:
        """Convert a time on `time.monotonic`'s clock to strictly increasing seconds from the stream's first frame."""
        self._first_display_time = self._first_display_time or display_time
        frame_time = max(display_time - self._first_display_time, self._last_frame_time + MIN_FRAME_INTERVAL_SECONDS)
        self._last_frame_time = round(frame_time, 6)
        return self._last_frame_time

    def _queue_frames(self, frames: Iterable[tuple[DecodedFrame, float]], *, is_segmented: bool) -> None:
        for decoded, due_time in frames:
            if self.buffer.closed.is_set():
                return
            self.frame_count = decoded.number + 1
            if decoded.number % self._every == 0:
                is_live = self.buffer.drops_frames
                live_capacity = max(MAX_BUFFERED_PIXELS // (decoded.frame.width * decoded.frame.height), 1)
                capacity = live_capacity if is_live else RECORDING_BUFFER_FRAMES
                self.buffer.put_frame(decoded, due_time, capacity=capacity, block=is_segmented or not is_live)


def _has_known_length(container: av.container.InputContainer) -> bool:
    has_size = (container.size or 0) > 0 and container.format.name not in SEGMENTED_FORMATS  # there, the playlist's
    return has_size or (container.duration or 0) > 0


def _has_timestamps(container_format: av.ContainerFormat) -> bool:
    """Return False for MJPEG and elementary streams, whose timestamps FFmpeg generates at a nominal frame rate."""
    is_image_sequence = container_format.name == "mpjpeg" or container_format.name.endswith("_pipe")
    return not (is_image_sequence or container_format.flags & av.format.Flags.no_timestamps.value)
