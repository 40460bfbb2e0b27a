import itertools
import logging
import threading
import time
from contextlib import nullcontext

import av
import numpy as np
import pytest

from hscdet import InputError
from hscdet.media import streams
from hscdet.media.frame_buffer import FrameBuffer
from hscdet.media.videos import read_frames
from tests import synthetic
from tests.media.servers import send_file, send_mjpeg, serve_http

FRAMES = [np.full((48, 64, 3), 10 * index, np.uint8) for index in range(20)]


def get_frame_index(frame):
    return round(frame.pixels.mean() / 10)


@pytest.fixture(autouse=True)
def _shorten_timeouts(monkeypatch):
    monkeypatch.setattr(streams, "MIN_RETRY_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(streams, "MAX_LATENCY_SECONDS", 60)


def test_dropped_camera_reconnects_and_continues_numbers_and_times():
    def handle_request(handler, index):
        if index == 1:
            handler.send_error(503)
        else:
            send_mjpeg(handler, FRAMES[:3] if index == 0 else FRAMES[3:6])

    with serve_http(handle_request) as url:
        frames = list(itertools.islice(read_frames(url), 6))
    assert [(frame.number, get_frame_index(frame), frame.is_live) for frame in frames] == [
        (index, index, True) for index in range(6)
    ]
    assert frames[0].time == 0
    assert (np.diff([frame.time for frame in frames]) > 0).all()


def test_retry_delay_doubles_until_the_outage_timeout(monkeypatch):
    delays, problems = [], []

    class RecordingEvent(threading.Event):
        def wait(self, timeout=None):
            delays.append(timeout)

    def create_buffer(self, initialize=FrameBuffer.__init__):
        initialize(self)
        self.closed = RecordingEvent()

    monkeypatch.setattr(FrameBuffer, "__init__", create_buffer)
    monkeypatch.setattr(streams, "MIN_RETRY_DELAY_SECONDS", 4)
    monkeypatch.setattr(streams, "MAX_RETRY_DELAY_SECONDS", 1000)
    monkeypatch.setattr(streams, "MIN_OUTAGE_TIMEOUT_SECONDS", 60)
    with serve_http(
        lambda handler, index: handler.send_error(503) if index else send_mjpeg(handler, FRAMES[:3])
    ) as url:
        assert len(list(read_frames(url, on_problem=problems.append))) == 3
    assert delays == [4, 8, 16, 32]
    assert [str(problem) for problem in problems] == [f"{url}: connection lost after 3 frames, and reconnecting failed"]


def test_camera_without_timestamps_is_timed_by_the_clock():
    first_frame_received = threading.Event()

    def generate_frames():
        yield from FRAMES[:4]
        first_frame_received.wait(10)
        time.sleep(0.5)
        yield from FRAMES[4:8]

    with serve_http(lambda handler, index: send_mjpeg(handler, generate_frames())) as url:
        frames = read_frames(url)
        next(frames)
        first_frame_received.set()
        times = [frame.time for frame in itertools.islice(frames, 4)]
        frames.close()
    assert times[-1] >= 0.5  # 0.16 at the nominal frame rate


def test_slow_consumer_skips_to_the_newest_frame_with_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(streams, "MAX_LATENCY_SECONDS", 0)
    reconnected = threading.Event()

    def handle_request(handler, index):
        if index:
            reconnected.set()
        send_mjpeg(handler, [] if index else FRAMES)

    with serve_http(handle_request) as url:
        frames = read_frames(url)
        frame = next(frames)
        assert reconnected.wait(10)  # by then, all frames are queued
        frame = frame if frame.number == 19 else next(frames)
        frames.close()
    assert (frame.number, get_frame_index(frame)) == (19, 19)
    assert "dropping frames" in caplog.text


def test_full_buffer_drops_its_oldest_frame():
    buffer = FrameBuffer()
    for frame in "abc":
        buffer.put_frame(frame, 0, capacity=2, block=False)
    buffer.close()
    assert ([buffer.get_frame(0) for _ in range(3)], buffer.dropped_count) == (["b", "c", None], 1)


@pytest.mark.parametrize("with_length", [True, False])
def test_recording_behind_a_url_is_read_once_with_its_stored_timestamps(tmp_path, with_length):
    times = [0.5 * index for index in range(20)]
    path = synthetic.write_video(tmp_path / "clip.ts", FRAMES, times)
    with serve_http(lambda handler, index: send_file(handler, path, with_length=with_length)) as url:
        frames = []
        # Without a length, FFmpeg cannot tell the end of the file from a broken connection.
        with nullcontext() if with_length else pytest.raises(InputError, match="Input/output error"):
            frames.extend(read_frames(f"{url}/clip.ts"))
    assert [get_frame_index(frame) for frame in frames] == list(range(20))
    np.testing.assert_allclose([frame.time for frame in frames], times, atol=1e-3)


def test_failed_connection_leaks_no_credentials_through_exceptions_or_logs(caplog):
    caplog.set_level(logging.DEBUG)
    av.logging.set_level(av.logging.DEBUG)
    try:
        with serve_http(lambda handler, index: handler.send_error(404)) as url, pytest.raises(InputError) as raised:
            list(read_frames(url.replace("//", "//admin:SECRET@") + "/live?token=SECRET"))
    finally:
        av.logging.set_level(None)
    assert str(raised.value) == f"{url}/live: not a readable video: Server returned 404 Not Found"
    assert (raised.value.__cause__, raised.value.__context__) == (None, None)
    assert "SECRET" not in caplog.text
