"""The queue between the thread that receives a stream and the thread that processes its frames."""

import threading
import time
from collections import deque


class FrameBuffer[T]:
    """A bounded queue that either blocks its producer or drops stale frames.

    Attributes:
        drops_frames: Whether `get_frame` may skip frames. The producer sets it once it knows that the source is live.
        dropped_count: The number of frames dropped so far.
        closed: Is set when either side has finished.
    """

    def __init__(self) -> None:
        self.drops_frames = False
        self.dropped_count = 0
        self.closed = threading.Event()
        self._entries = deque[tuple[float, T]]()
        self._condition = threading.Condition()

    def put_frame(self, frame: T, due_time: float, *, capacity: int, block: bool) -> None:
        """Append a frame that a player would show at `due_time` on `time.monotonic`'s clock.

        If `capacity` frames are queued, wait for the consumer if `block` is true, and otherwise drop the oldest.
        """
        with self._condition:
            if block:
                self._condition.wait_for(lambda: len(self._entries) < capacity or self.closed.is_set())
            elif len(self._entries) >= capacity:
                self._drop_oldest_frame()
            self._entries.append((due_time, frame))
            self._condition.notify_all()

    def get_frame(self, max_age: float) -> T | None:
        """Wait for the oldest frame that is at most `max_age` seconds overdue, or else the newest one.

        Returns None once the buffer is closed and empty.
        """
        with self._condition:
            self._condition.wait_for(lambda: self._entries or self.closed.is_set())
            min_due_time = time.monotonic() - max_age
            while self.drops_frames and len(self._entries) > 1 and self._entries[0][0] < min_due_time:
                self._drop_oldest_frame()
            self._condition.notify_all()
            return self._entries.popleft()[1] if self._entries else None

    def close(self) -> None:
        """Wake both sides. Queued frames can still be read."""
        with self._condition:
            self.closed.set()
            self._condition.notify_all()

    def _drop_oldest_frame(self) -> None:
        self._entries.popleft()
        self.dropped_count += 1
