import errno
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import hscdet
from hscdet.media.images import read_image
from hscdet.media.videos import read_frames
from hscdet.workflows import job_runner
from tests import synthetic
from tests.media.servers import send_file, send_mjpeg, serve_http

IMAGE = synthetic.make_scene(100)[0]


def parse_lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


def list_outputs(directory):
    return sorted(path.name for path in directory.glob("[!.]*"))


@pytest.fixture
def run_detect(run_command, toy_model_path):
    return lambda *arguments: run_command("detect", *arguments, "--model", toy_model_path, "--json")


@pytest.fixture
def camera_url():
    with serve_http(lambda handler, index: send_mjpeg(handler, itertools.repeat(IMAGE, 50))) as url:
        yield url


def test_image_gives_one_json_line_and_an_annotated_copy(run_detect, toy_detector, tmp_path):
    path = synthetic.write_file(tmp_path / "é a.png", IMAGE)
    result = run_detect(path, "--out", tmp_path / "out", "--threads", 1, "--quiet")
    detections = toy_detector.detect(IMAGE)
    expected = [{"label": "ring", "score": score, "box": box} for box, score, _ in detections.iterate_rows()]
    assert parse_lines(result) == [{"source": str(path), "frame": None, "time": None, "detections": expected}]
    assert (result.status, result.err, len(expected)) == (0, "", 2)
    assert 0 < np.mean(read_image(tmp_path / "out" / "é a.png") != IMAGE) < 0.5


def test_truncated_file_is_reported_and_the_batch_continues(run_detect, tmp_path):
    for name in ("1.jpg", "2.jpg", "10.jpg"):
        synthetic.write_file(tmp_path / name, IMAGE)
    (tmp_path / "2.jpg").write_bytes((tmp_path / "2.jpg").read_bytes()[:1500])
    for name in ("._1.jpg", "Thumbs.db", "README.md"):
        synthetic.write_file(tmp_path / name, "not data")
    result = run_detect(tmp_path)
    assert result.has_error_line("2.jpg", "truncated")
    assert [line["source"] for line in parse_lines(result)] == [str(tmp_path / name) for name in ("1.jpg", "10.jpg")]


@pytest.mark.parametrize(
    ("error", "cause"), [(MemoryError(), "out of memory"), (OSError(errno.ENOSPC, "No space left"), "No space left")]
)
@pytest.mark.parametrize("name", ["1.png", "1.mp4"])
def test_resource_error_names_the_file_and_the_batch_continues(run_detect, tmp_path, monkeypatch, name, error, cause):
    def draw_or_fail(image, detections):
        if image.shape != IMAGE.shape:
            raise error
        return image

    monkeypatch.setattr(job_runner, "draw_detections", draw_or_fail)
    path = tmp_path / name
    synthetic.write_video(path, [IMAGE[:64]]) if name.endswith("mp4") else synthetic.write_file(path, IMAGE[:64])
    result = run_detect(path, synthetic.write_file(tmp_path / "2.png", IMAGE), "--out", tmp_path / "out")
    assert result.has_error_line(name, cause)
    assert list_outputs(tmp_path / "out") == ["2.png"]


def test_image_that_ran_out_of_memory_beside_another_is_retried(toy_detector, tmp_path, monkeypatch):
    errors = [MemoryError()]

    def read_or_fail(path):
        if path.name == "1.png" and errors:
            raise errors.pop()
        return read_image(path)

    monkeypatch.setattr(job_runner, "read_image", read_or_fail)
    hscdet.set_threads(2)
    paths = [synthetic.write_file(tmp_path / name, IMAGE) for name in ("1.png", "2.png")]
    assert [len(result.detections) for result in hscdet.detect(paths, toy_detector)] == [2, 2]


def test_every_counts_images_within_each_directory(toy_detector, tmp_path):
    for directory, index in itertools.product("ab", range(3)):
        synthetic.write_file(tmp_path / directory / f"{index}.png", IMAGE[:16, :16])
    results = hscdet.detect([tmp_path / "a", tmp_path / "b"], toy_detector, every=2)
    assert [result.source[-7:-4] for result in results] == ["a/0", "a/2", "b/0", "b/2"]


def test_overwrite_replaces_only_earlier_results(run_detect, tmp_path):
    first, second = (synthetic.write_file(tmp_path / directory / "a.png", IMAGE) for directory in "xy")
    assert run_detect(first, second, "--out", tmp_path / "out").status == 0
    assert list_outputs(tmp_path / "out") == ["a-2.png", "a.png"]
    assert run_detect(first, "--out", tmp_path / "out").has_error_line("--overwrite")
    assert run_detect(first, "--out", tmp_path / "out", "--overwrite").status == 0
    assert run_detect(first, "--out", tmp_path / "x", "--overwrite").has_error_line("is an input")
    assert run_detect(first, "--out", tmp_path / "y", "--overwrite").has_error_line("not a recorded result")
    for path in (first, second):
        np.testing.assert_array_equal(read_image(path), IMAGE)


def test_python_call_with_out_writes_without_iteration(toy_detector, tmp_path):
    results = hscdet.detect(synthetic.write_file(tmp_path / "a.png", IMAGE), toy_detector, out=tmp_path / "out")
    assert list_outputs(tmp_path / "out") == ["a.png"]
    assert [len(result.detections) for result in results] == [2]


def test_video_is_written_with_its_times(run_detect, tmp_path):
    path = synthetic.write_video(tmp_path / "clip.avi", [IMAGE] * 10, codec="mjpeg")
    lines = parse_lines(run_detect(path, "--every", 4, "--out", tmp_path / "out"))
    expected = [(0, 0, 2), (4, 0.16, 2), (8, 0.32, 2)]
    assert [(line["frame"], line["time"], len(line["detections"])) for line in lines] == expected
    np.testing.assert_allclose([frame.time for frame in read_frames(tmp_path / "out" / "clip.mp4")], [0, 0.16, 0.32])


def test_interrupted_video_does_not_replace_the_earlier_result(toy_detector, tmp_path):
    def interrupt(result):
        raise KeyboardInterrupt

    path, output_directory = synthetic.write_video(tmp_path / "clip.mp4", [IMAGE] * 3), tmp_path / "out"
    hscdet.detect(path, toy_detector, out=output_directory)
    with pytest.raises(KeyboardInterrupt):
        hscdet.detect(path, toy_detector, out=output_directory, overwrite=True, on_result=interrupt)
    assert len(list(read_frames(output_directory / "clip.mp4"))) == 3


def test_multi_page_tiff_gives_a_result_and_an_annotated_page_for_each_page(run_detect, tmp_path):
    pages = [Image.new("RGB", (40, 30)), Image.fromarray(IMAGE)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    lines = parse_lines(run_detect(tmp_path / "a.tif", "--out", tmp_path / "out"))
    assert [(line["frame"], len(line["detections"])) for line in lines] == [(0, 0), (1, 2)]
    assert [frame.shape for frame in read_frames(tmp_path / "out" / "a.tif")] == [(30, 40), (120, 160)]


def test_url_is_read_and_its_password_is_not_shown(run_detect, tmp_path):
    path = synthetic.write_video(tmp_path / "live.ts", [IMAGE] * 6)

    def handle_request(handler, index):
        send_file(handler, path) if handler.path == "/live.ts" else handler.send_error(404)

    with serve_http(handle_request) as url:
        url = url.replace("//", "//me:secret@")
        success, failure = run_detect(f"{url}/live.ts", "--out", tmp_path / "out"), run_detect(f"{url}/gone.ts")
    assert [len(line["detections"]) for line in parse_lines(success)] == [2] * 6
    assert failure.has_error_line("***.ts", "404")
    assert "secret" not in f"{success} {failure} {list_outputs(tmp_path / 'out')}"


def test_failed_download_does_not_replace_the_earlier_result(run_detect, tmp_path):
    path = synthetic.write_video(tmp_path / "live.ts", [synthetic.make_scene(seed)[0] for seed in range(12)])
    content = path.read_bytes()

    def handle_request(handler, index):
        handler.send_response(200)
        handler.send_header("Content-Length", len(content))
        handler.end_headers()
        handler.wfile.write(content[: len(content) // 2] if is_truncated else content)

    with serve_http(handle_request) as url:
        statuses = []
        for is_truncated in (False, True):  # noqa: B007
            statuses.append(run_detect(f"{url}/live.ts", "--out", tmp_path / "out", "--overwrite").status)
    incomplete_count, complete_count = (len(list(read_frames(path))) for path in sorted(tmp_path.glob("out/*.mp4")))
    assert (statuses, complete_count) == ([0, 2], 12)
    assert 0 < incomplete_count < 12


def test_inputs_behind_a_live_stream_are_reported(toy_detector, camera_url, caplog):
    results = hscdet.detect([camera_url, f"{camera_url}?channel=2"], toy_detector)
    next(results)
    results.close()
    assert "later inputs wait" in caplog.text


def test_closing_a_live_stream_keeps_its_recording(toy_detector, tmp_path, camera_url):
    results = hscdet.detect(camera_url, toy_detector, out=tmp_path)
    assert [len(result.detections) for result in itertools.islice(results, 3)] == [2] * 3
    results.close()
    (recording,) = tmp_path.glob("*.mp4")
    assert len(list(read_frames(recording))) == 3


def test_discarded_live_stream_warns_and_writes_nothing(toy_detector, tmp_path, camera_url):
    with pytest.warns(RuntimeWarning, match="iterate the results"):
        hscdet.detect(camera_url, toy_detector, out=tmp_path)
    assert list_outputs(tmp_path) == []


def test_image_detection_imports_no_video_or_plotting_library(toy_model_path, tmp_path):
    path = synthetic.write_file(tmp_path / "a.jpg", IMAGE)
    program = "import sys, hscdet; hscdet.detect(*sys.argv[1:3], out=sys.argv[3]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program, path, toy_model_path, tmp_path / "out"], text=True)
    assert {"av", "matplotlib", "pillow_heif", "skimage", "sklearn"} & set(output.split()) == set()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["missing.jpg"], "missing.jpg: no such file"),
        (["a.jpg", "--model", "gone.npz"], "gone.npz: no such model"),
        (["a.jpg", "--threshold", "50"], "threshold"),
        (["a.jpg", "--min-size", "90", "--max-size", "20"], "max_size"),
        (["a.jpg", "--every", "0"], "every"),
        (["a.jpg", "--threads", "0"], "thread count"),
        (["a.jpg", "--threshold", "high"], "--threshold"),
        (["a.jpg", "--treshold", "1"], "--threshold"),
    ],
)
def test_invalid_argument_is_one_error_line(run_command, arguments, expected_text):
    result = run_command("detect", *arguments)
    assert result.has_error_line(expected_text)
    assert len(result.err.splitlines()) == 1
