import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hscdet.media.frames import Frame
from hscdet.video.streams import FrameTimeline, StridedSample, find_runs, iterate_chunks, iterate_windows, pair_frames


def make_frame(number, time):
    return Frame(number, time, np.full((2, 2, 3), number, np.uint8), (2, 2))


@given(st.integers(0, 12), st.integers(0, 4), st.integers(0, 4))
def test_windows_are_slices_of_the_stream(item_count, before, after):
    items = list(range(item_count))
    expected = [(index, items[max(index - before, 0) : index + after + 1]) for index in items]
    assert list(iterate_windows(iter(items), before, after)) == expected


@given(st.integers(1, 60), st.integers(6, 12), st.integers(1, 3))
def test_chunk_cores_cover_each_row_once(row_count, length, margin):
    chunks = list(iterate_chunks(np.arange(row_count), length, margin))
    assert np.concatenate([rows[core] for rows, core in chunks]).tolist() == list(range(row_count))
    for rows, core in chunks:
        start, end = rows[core][0] - margin, rows[core][-1] + 1 + margin
        assert rows.tolist() == list(range(max(start, 0), min(end, row_count)))


@pytest.mark.parametrize(
    ("times", "interval", "expected_references", "expected_last_scale"),
    [
        ([0, 0.1, 5, 5.01], None, [0, 0, 1, 2], 1),
        ([0, 0.033, 0.067, 0.1], 1 / 30, [0, 0, 1, 2], 1),
        ([0, 0.02, 0.04, 0.06], 0.04, [0, 0, 0, 1], 1),
        ([0, 0.1, 0.2, 0.3], 0.04, [0, 0, 1, 2], 0.4),
    ],
    ids=["no-timestamps", "rounded-timestamps", "faster", "slower"],
)
def test_reference_frame_is_about_one_interval_old(times, interval, expected_references, expected_last_scale):
    pairs = list(pair_frames([make_frame(*entry) for entry in enumerate(times)], interval=interval))
    assert [pair.reference[0, 0, 0] for pair in pairs] == expected_references
    assert pairs[-1].motion_scale == pytest.approx(expected_last_scale)


def test_strided_sample_spans_the_stream():
    sample = StridedSample(4)
    assert list(sample.record_items(range(14))) == list(range(14))
    assert sample.items == [0, 4, 8, 12]


def test_timeline_interpolates_the_times_of_missing_frames():
    timeline = FrameTimeline()
    list(timeline.record_frames(make_frame(number, number / 2) for number in (0, 1, 3, 4)))
    assert timeline.compute_boundary_times().tolist() == [0, 0.5, 1, 1.5, 2, 2.5]


def test_runs_are_half_open():
    assert find_runs(np.array([1, 1, 0, 0, 1], bool)) == [[0, 2], [4, 5]]
