import csv
import json

import cv2
import numpy as np
import pytest
from skimage import data

import hscdet
from hscdet import InputError
from hscdet.core.images import convert_to_rgb, resize_image
from hscdet.media.images import read_image
from hscdet.media.videos import read_frames
from hscdet.storage.archive import read_archive, write_archive
from hscdet.storage.files import list_shipped_files
from tests import synthetic
from tests.synthetic import write_file

BACKGROUND = resize_image(convert_to_rgb(data.gravel()), (64, 96)) // 2 + 100
EVENT_FRAMES = range(40, 64)


def render_street(frame_count, phase=0, has_anomaly=False):
    """Discs move along three lanes at one pixel a frame. The anomaly crosses the lowest at three times that speed."""
    for index in range(frame_count):
        frame = BACKGROUND.copy()
        for lane, y in enumerate((12, 32, 52)):
            x = (index + phase) * (-1) ** lane
            for offset in (0, 48):
                cv2.circle(frame, ((x + offset) % 96, y), 5, (20, 20, 20), -1)
        if has_anomaly and index in EVENT_FRAMES:
            stripes = np.indices((16, 20)).sum(axis=0)[..., None] // 6 % 2 * 200
            frame[44:60, 3 * (index - EVENT_FRAMES.start) :][:, :20] = stripes
        yield frame


def score_clip(clip, model, **options):
    (video,) = hscdet.anomaly.score(clip, model, **options)["videos"]
    return video


def read_csv_rows(path):
    return list(csv.reader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def street_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("street")
    synthetic.write_video(directory / "normal.mp4", render_street(240))
    synthetic.write_video(directory / "uneventful.mp4", render_street(60, 7))
    synthetic.write_video(directory / "=anomalous.mp4", render_street(100, 13, has_anomaly=True))
    write_file(directory / "truth.csv", "video,start,end\n=anomalous.mp4,40,64\n")
    hscdet.anomaly.fit(directory / "normal.mp4", directory / "model.npz")
    return directory


@pytest.fixture
def street_clips(street_directory, monkeypatch):
    monkeypatch.chdir(street_directory)


pytestmark = pytest.mark.usefixtures("street_clips")


def test_event_is_localized_in_time_and_space(run_command, street_directory, tmp_path):
    clips = street_directory / "uneventful.mp4", street_directory / "=anomalous.mp4"
    output = run_command(
        "anomaly", "score", *clips, "--model", "model.npz", "--truth", "truth.csv", "--out", tmp_path, "--json"
    )
    result = json.loads(output.out)
    normal_result, anomalous_result = result["videos"]
    assert (len(normal_result["scores"]), len(anomalous_result["scores"]), normal_result["events"]) == (60, 100, [])
    (event,) = anomalous_result["events"]
    assert 20 < event["start"] < 45 < 60 < event["end"] < 85
    assert (event["start_time"], event["end_time"]) == pytest.approx((event["start"] / 25, event["end"] / 25))
    assert 30 < event["box"][1] < 52 < event["box"][3]
    assert result["auc"] > 0.95
    assert result["eer"] < 0.1

    overlay = [frame.pixels.astype(int) for frame in read_frames(tmp_path / "=anomalous-scores.mp4")]
    assert [(frame[..., 0] - frame[..., 2]).max() > 60 for frame in (overlay[5], overlay[52])] == [False, True]
    assert read_image(tmp_path / "=anomalous-scores.png").std() > 10
    table_scores = [float(score) for _, _, score in read_csv_rows(tmp_path / "=anomalous-scores.csv")[1:]]
    assert table_scores == pytest.approx(anomalous_result["scores"], abs=1e-6)
    # The name is relative, and escaped so that a spreadsheet does not run it.
    assert read_csv_rows(tmp_path / "events.csv")[1][:3] == ["'=anomalous.mp4", str(event["start"]), str(event["end"])]


@pytest.mark.parametrize(
    "overrides",
    [{"descriptor": name} for name in ("sc", "hog", "hof")] + [{"descriptor": "hsc", "method": "reconstruction"}],
)
def test_grid_model_detects_the_event_with_each_descriptor(tmp_path, overrides):
    hscdet.anomaly.fit("normal.mp4", tmp_path / "grid.npz", config="thesis-anomaly", overrides=overrides)
    assert hscdet.anomaly.score("=anomalous.mp4", tmp_path / "grid.npz", truth="truth.csv")["auc"] > 0.9


def test_novel_appearance_raises_the_score():
    motion_model = hscdet.anomaly.fit("normal.mp4", overrides={"appearance": 0})
    increase = np.subtract(*(score_clip("=anomalous.mp4", model)["scores"] for model in ("model.npz", motion_model)))
    assert increase[52] > 3 * increase[10] >= 0


def test_scores_do_not_depend_on_the_thread_count():
    results = []
    for thread_count in (1, 3):
        hscdet.set_threads(thread_count)
        results.append(hscdet.anomaly.score("=anomalous.mp4", hscdet.anomaly.fit("normal.mp4")))
    assert results[0] == results[1]


def test_larger_video_gets_boxes_at_its_full_resolution(tmp_path):
    frames = (
        cv2.resize(frame, None, fx=3, fy=3, interpolation=cv2.INTER_NEAREST) for frame in render_street(100, 13, True)
    )
    (event,) = score_clip(synthetic.write_video(tmp_path / "large.mp4", frames), "model.npz")["events"]
    assert 3 * 30 < event["box"][1] < 3 * 52 < event["box"][3]


def test_single_frame_has_no_motion(tmp_path):
    assert score_clip(synthetic.write_video(tmp_path / "one.mp4", render_street(1)), "model.npz")["scores"] == [0]


def test_other_aspect_ratio_or_extreme_frame_rate_is_refused(tmp_path):
    with pytest.raises(InputError, match="is 64×64, not the shape"):
        score_clip(
            synthetic.write_video(tmp_path / "square.mp4", (frame[:, :64] for frame in render_street(9))), "model.npz"
        )
    with pytest.raises(InputError, match=r"has 2 frames a second, but a scene learned at 25 needs 7\.5 to 1600"):
        score_clip(synthetic.write_video(tmp_path / "slow.mp4", render_street(9), times=np.arange(9) / 2), "model.npz")


@pytest.mark.filterwarnings("error")
def test_any_motion_is_anomalous_in_a_static_scene(tmp_path):
    static_clip = synthetic.write_video(tmp_path / "static.mp4", [BACKGROUND] * 30)
    result = hscdet.anomaly.score([static_clip, "uneventful.mp4"], hscdet.anomaly.fit(static_clip))
    assert [len(video["events"]) for video in result["videos"]] == [0, 1]


def test_too_few_training_frames_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"short\.mp4: 3 frames are too few"):
        hscdet.anomaly.fit(synthetic.write_video(tmp_path / "short.mp4", [BACKGROUND] * 3))


def test_ucsd_layout_gives_pixel_level_metrics(tmp_path):
    for index, frame in enumerate(render_street(100, 13, has_anomaly=True)):
        write_file(tmp_path / "Test002" / f"{index + 1:03}.tif", frame)
        mask = np.zeros((64, 96), np.uint8)
        if index in EVENT_FRAMES:
            mask[44:60, 3 * (index - EVENT_FRAMES.start) :][:, :20] = 255
        write_file(tmp_path / "Test002_gt" / f"{index + 1:03}.bmp", mask)
    truth = write_file(tmp_path / "ped.m", "T{end+1}.gt_frame = [1:5];\nT{end+1}.gt_frame = [41:64];")
    result = hscdet.anomaly.score(tmp_path, "model.npz", truth=truth)
    assert [video["source"] for video in result["videos"]] == [str(tmp_path / "Test002")]
    assert 0.8 < result["pixel_auc"] <= 1


def test_outputs_never_replace_inputs(run_command, street_directory, tmp_path):
    truth = write_file(tmp_path / "events.csv", "video,start,end\nuneventful.mp4,5,10\n")
    output = run_command(
        "anomaly", "score", "uneventful.mp4", "--model", "model.npz", "--truth", truth, "--out", tmp_path, "--overwrite"
    )
    assert output.has_error_line("events.csv", "is an input")
    assert truth.read_text() == "video,start,end\nuneventful.mp4,5,10\n"
    assert run_command("anomaly", "fit", "uneventful.mp4", "--out", "uneventful.mp4", "--overwrite").has_error_line(
        "is an input"
    )


def test_rerun_does_not_score_the_earlier_overlay(tmp_path):
    clip = synthetic.write_video(tmp_path / "a.mp4", render_street(5))
    for _ in range(2):
        assert score_clip(tmp_path, "model.npz", out=tmp_path / "events", overwrite=True)["source"] == str(clip)


def test_batch_continues_after_an_unreadable_clip(run_command, tmp_path):
    output = run_command(
        "anomaly", "score", write_file(tmp_path / "bad.mp4", "text"), "uneventful.mp4", "--model", "model.npz"
    )
    assert output.has_error_line("bad.mp4")
    assert output.out == "uneventful.mp4: nothing unusual\n"


def test_model_file_has_no_absolute_path(tmp_path):
    codebook = list_shipped_files("weights/dictionaries", ".npz")["patches-5x5"].absolute()
    overrides = {"descriptor": "hsc", "codebook": str(codebook)}
    hscdet.anomaly.fit("uneventful.mp4", tmp_path / "grid.npz", config="thesis-anomaly", overrides=overrides)
    assert read_archive(tmp_path / "grid.npz").content["config"]["codebook"] == "patches-5x5.npz"


def test_model_with_inconsistent_shapes_is_refused(tmp_path):
    archive = read_archive("model.npz")
    archive.content["activity"]["reference_speeds"] = np.ones((3, 3))
    write_archive(tmp_path / "bad.npz", archive)
    with pytest.raises(InputError, match=r"bad\.npz: reference_speeds has shape \(3, 3\), not \(16, 24\)"):
        hscdet.anomaly.load(tmp_path / "bad.npz")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["grid=[2,2]"], "grid would have no effect"),
        (["descriptor=hog"], "descriptor would have no effect"),
        (["appearance=0", "centres=9"], "centres would have no effect"),
        (["method=kmeans", "appearance=1"], "appearance would have no effect"),
        (["method=kmeans", "descriptor=hog", "codebook=sift-1024"], "codebook would have no effect"),
        (["method=kmeans", "samples=10000000000"], "samples = 10000000000"),
    ],
)
def test_unused_or_extreme_override_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        hscdet.anomaly.fit("uneventful.mp4", overrides=overrides)
