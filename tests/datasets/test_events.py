from pathlib import Path

import pytest

from hscdet import InputError
from hscdet.datasets.events import read_events
from tests.synthetic import write_file


def read_csv_events(directory, text, *clips):
    return read_events(write_file(directory / "truth.csv", text), [Path(clip) for clip in clips])


def test_matlab_ranges_are_one_based_and_matched_by_clip_number(tmp_path):
    text = "T = {};\n% T{end+1}.gt_frame = [7:8];\nT{end+1}.gt_frame = [1:5, ...\n 9:10];\nT{end+1}.gt_frame = [41:64];"
    events = read_events(write_file(tmp_path / "ped.m", text), [Path("Test002"), Path("Test001.avi")])
    assert events == [[range(40, 64)], [range(5), range(8, 10)]]


@pytest.mark.parametrize(
    "text",
    [
        "start,end\n3,6\n",
        "First frame;Last frame\n3;5\n",
        "First week\nstart_frame,end_frame\n3,6\n",
        "From start to end\nfirst_frame,last_frame\n3,5\n",
        "video,start,end\nC:\\clips\\A.MP4,3,6\n",
    ],
)
def test_header_decides_whether_the_end_is_inclusive(tmp_path, text):
    assert read_csv_events(tmp_path, text, "a.mp4") == [[range(3, 6)]]


def test_clips_with_one_name_are_told_apart_by_directory(tmp_path):
    text = "video,start,end\nnorth/a.mp4,1,2\nsouth/a.mp4,3,4\n"
    assert read_csv_events(tmp_path, text, "data/south/a.mp4", "data/north/a.mp4") == [[range(3, 4)], [range(1, 2)]]
    assert read_csv_events(tmp_path, text, "data/south/a.mp4") == [[range(3, 4)]]
    with pytest.raises(InputError, match="could be the video in north or in south"):
        read_csv_events(tmp_path, text, "a.mp4")


def test_name_matches_in_either_unicode_form(tmp_path):
    assert read_csv_events(tmp_path, "video,start,end\ncafe\u0301.mp4,1,2\n", "caf\u00e9.mp4") == [[range(1, 2)]]


def test_empty_range_marks_a_normal_clip(tmp_path):
    assert read_csv_events(tmp_path, "video,start,end\na.mp4,,\nb.mp4,3,5\n", "a.mp4") == [[]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,start,end\nb.mp4,3,5\n", "names none of the videos"),
        ("video,start,end\na.mp4,3,5\n", r"a\.mp4 could be x/a\.mp4 or y/a\.mp4"),
        ("video,start,end\nx/a.mp4,5,3\n", "line 2: 5 to 3 is not a range"),
        ("video,start,end\nx/a.mp4,1.5,3\n", r"line 2: 1\.5 to 3 is not a range"),
        ("video,first,last\nx/a.mp4,1,3,9\n", "line 2 has 4 values"),
        ("start,end\n1,3\n", "needs a header .* and video"),
        ("video,Start (s),End (s)\nx/a.mp4,1,3\n", "holds times; give frame numbers"),
    ],
)
def test_ambiguous_or_malformed_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_csv_events(tmp_path, text, "x/a.mp4", "y/a.mp4")
