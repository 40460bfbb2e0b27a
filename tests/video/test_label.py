import csv
import itertools
import json
import tracemalloc

import numpy as np
import pytest
from skimage import data

import hscdet
from hscdet.core.images import resize_image
from hscdet.media.images import read_image
from hscdet.media.videos import read_frames
from hscdet.video.segmentation.cues import Trajectory
from tests import synthetic

SUBJECTS = [resize_image(getattr(data, name)(), (100, 140)) for name in ("astronaut", "coffee", "cat", "rocket")]


def render_shot(subject_index, frame_count):
    """Return frames that pan back and forth over one image."""
    return [SUBJECTS[subject_index][10:82, abs(index // 3 % 20 - 10) :][:, :96] for index in range(frame_count)]


def get_segment_tuples(result):
    return [(segment["start"], segment["end"], segment["label"]) for segment in result["segments"]]


def find_boundaries(directory, frames, *arguments, **options):
    result = hscdet.label(synthetic.write_video(directory / "clip.mp4", frames), *arguments, **options)
    return [segment["start"] for segment in result["segments"][1:]]


def list_frame_files(directory):
    return sorted(path.relative_to(directory / "frames").as_posix() for path in directory.rglob("*.jpg"))


@pytest.fixture(scope="module")
def three_shot_video(tmp_path_factory):
    frames = render_shot(0, 128) + render_shot(1, 70) + render_shot(0, 60)
    return synthetic.write_video(tmp_path_factory.mktemp("shots") / "clip.mp4", frames)


def test_cuts_are_exact_and_a_recurring_subject_keeps_its_label(three_shot_video):
    expected = [(0, 128, "subject-1"), (128, 198, "subject-2"), (198, 258, "subject-1")]
    assert get_segment_tuples(hscdet.label(three_shot_video)) == expected


@pytest.mark.parametrize("segment_count", [1, 2, 3, 7])
def test_given_segment_count_selects_the_true_cuts_first(three_shot_video, segment_count):
    starts = [segment["start"] for segment in hscdet.label(three_shot_video, segment_count)["segments"]]
    assert len(starts) == segment_count
    assert len({0, 128, 198}.intersection(starts)) == min(segment_count, 3)


def test_thesis_config_finds_the_cuts_given_their_count(tmp_path):
    frames = render_shot(0, 128) + render_shot(1, 70) + render_shot(2, 60)
    assert find_boundaries(tmp_path, frames, 3, config="thesis-label") == [128, 198]


@pytest.mark.parametrize("length", [6, 24])
def test_dissolve_is_one_change(tmp_path, length):
    first_shot, second_shot = render_shot(2, 80 + length), render_shot(3, 80 + length)
    weights = np.linspace(0, 1, length + 2)[1:-1]
    dissolve = [
        (outgoing * (1 - weight) + incoming * weight).astype(np.uint8)
        for outgoing, incoming, weight in zip(first_shot[80:], second_shot[:length], weights, strict=True)
    ]
    (boundary,) = find_boundaries(tmp_path, first_shot[:80] + dissolve + second_shot[length:])
    assert 80 <= boundary <= 80 + length


def test_fade_through_black_is_one_change(tmp_path):
    gains = np.abs(np.linspace(-6, 6, 120)).clip(max=1)
    frames = render_shot(0, 60) + render_shot(1, 60)
    faded_frames = [(frame * gain).astype(np.uint8) for frame, gain in zip(frames, gains, strict=True)]
    (boundary,) = find_boundaries(tmp_path, faded_frames)
    assert 50 <= boundary <= 70


@pytest.mark.parametrize("flash_index", [0, 5, 40, 79])
def test_white_flash_is_not_a_change(tmp_path, flash_index):
    frames = render_shot(1, 80)
    frames[flash_index] = np.full_like(frames[0], 255)
    assert find_boundaries(tmp_path, frames) == []


def test_appearing_caption_is_not_a_change(tmp_path):
    frames = np.array(render_shot(2, 90))
    frames[40:, -14:-4, 6:-6] = 20, 40, 200
    assert find_boundaries(tmp_path, list(frames)) == []


@pytest.mark.parametrize("config", ["label", "thesis-label"])
@pytest.mark.parametrize(
    "frames",
    [render_shot(0, 1), render_shot(0, 1) * 2, render_shot(0, 1) * 300, [np.zeros((48, 64, 3), np.uint8)] * 20],
    ids=["one-frame", "two-frames", "static", "black"],
)
@pytest.mark.filterwarnings("error")
def test_static_or_tiny_video_is_one_segment(tmp_path, frames, config):
    result = hscdet.label(synthetic.write_video(tmp_path / "clip.avi", frames, codec="png"), config=config)
    assert get_segment_tuples(result) == [(0, len(frames), "subject-1")]


def test_unreadable_frame_is_reported_and_later_frames_keep_their_numbers(run_command, tmp_path):
    for index, frame in enumerate(render_shot(0, 20) + render_shot(1, 20)):
        synthetic.write_file(tmp_path / f"{index}.png", frame)
    synthetic.write_file(tmp_path / "7.png", "not an image")
    output = run_command("label", tmp_path, "--json")
    assert output.has_error_line("7.png")
    assert get_segment_tuples(json.loads(output.out)) == [(0, 20, "subject-1"), (20, 40, "subject-2")]


def test_output_directory_has_tables_a_timeline_and_frames_to_classify(three_shot_video, tmp_path):
    hscdet.label(three_shot_video, out=tmp_path, frames=20)
    assert list(csv.reader((tmp_path / "segments.csv").read_text().splitlines())) == [
        ["start", "end", "label", "start_time", "end_time"],
        ["0", "128", "subject-1", "0.0", "5.12"],
        ["128", "198", "subject-2", "5.12", "7.92"],
        ["198", "258", "subject-1", "7.92", "10.32"],
    ]
    assert (tmp_path / "frames.csv").read_text().splitlines()[-1] == "257,10.28,subject-1"
    assert read_image(tmp_path / "timeline.png").std() > 20
    classifier = hscdet.classify.fit(tmp_path / "frames", overrides=["descriptors=colour"])
    assert classifier.predict(render_shot(1, 9)[-1]).label == "subject-2"


def test_overwrite_removes_only_unmodified_frames_of_the_earlier_run(run_command, three_shot_video, tmp_path):
    assert run_command("label", three_shot_video, "--out", tmp_path, "--frames", 130).status == 0
    assert list_frame_files(tmp_path) == ["subject-1/frame-000000.jpg", "subject-2/frame-000130.jpg"]
    (tmp_path / "frames/subject-1").rename(tmp_path / "frames/subject-alice")
    assert run_command("label", three_shot_video, "--out", tmp_path, "--frames", 200, "--overwrite").status == 0
    expected = ["subject-1/frame-000000.jpg", "subject-1/frame-000200.jpg", "subject-alice/frame-000000.jpg"]
    assert list_frame_files(tmp_path) == expected
    rerun = run_command("label", tmp_path / "frames/subject-1", "--out", tmp_path, "--overwrite")
    assert rerun.has_error_line("is an input")


def test_stream_cannot_be_read_twice_and_its_password_is_not_printed(run_command, tmp_path):
    output = run_command("label", "rtsp://admin:hunter2@127.0.0.1/live", "--out", tmp_path, "--frames", 1)
    assert output.has_error_line("rtsp://127.0.0.1/live: --frames")
    assert "hunter2" not in output.out + output.err


@pytest.mark.parametrize(
    ("segment_count", "overrides", "message"),
    [
        (3, ["threshold=0.5"], "threshold would have no effect"),
        (3, ["rule=third-difference", "signals=2"], "signals would have no effect"),
        (None, ["descriptors=hog", "codebook=sift-1024"], "codebook would have no effect"),
        (None, ["ridge=1e308"], "ridge = "),
    ],
)
def test_unused_or_extreme_override_is_refused(three_shot_video, segment_count, overrides, message):
    with pytest.raises(hscdet.InputError, match=message):
        hscdet.label(three_shot_video, segment_count, overrides=overrides)


def test_memory_grows_by_under_a_kilobyte_a_frame(tmp_path):
    hscdet.set_threads(1)
    peak_bytes = {}
    for frame_count in (600, 2400):
        path = synthetic.write_video(tmp_path / f"{frame_count}.mp4", render_shot(0, frame_count))
        tracemalloc.start()
        hscdet.label(path)
        _, peak_bytes[frame_count] = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes[2400] - peak_bytes[600] < (2400 - 600) * 1000


@pytest.mark.parametrize(("first_offset", "second_offset"), [(-1, 0), (-9, 4), (0, 50)])
def test_trajectory_distances_match_the_direct_computation(rng, first_offset, second_offset):
    points = rng.normal(3, 1, (30, 8))
    expected = [
        np.linalg.norm(points[min(index + second_offset, 29)] - points[max(index + first_offset, 0)])
        for index in range(30)
    ]
    np.testing.assert_allclose(Trajectory(points).compute_distances(first_offset, second_offset), expected, atol=1e-6)


def test_interrupted_stream_is_labelled_up_to_the_interruption(run_command, monkeypatch, three_shot_video, tmp_path):
    def read_frames_until_interrupt(source, **options):
        yield from itertools.islice(read_frames(three_shot_video, **options), 160)
        raise KeyboardInterrupt

    monkeypatch.setattr("hscdet.workflows.label.read_frames", read_frames_until_interrupt)
    result = run_command("label", "-", "--json", "--out", tmp_path)
    assert result.status == 130
    assert get_segment_tuples(json.loads(result.out)) == [(0, 128, "subject-1"), (128, 160, "subject-2")]
    assert len((tmp_path / "frames.csv").read_text().splitlines()) == 161
