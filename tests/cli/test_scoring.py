import json
import os
from dataclasses import replace
from html.parser import HTMLParser

import pytest
import tomli_w

import hscdet
from hscdet.detector.calibration import Calibration
from tests import synthetic
from tests.detector.models import rename_class
from tests.synthetic import write_file


@pytest.fixture
def data(tmp_path):
    return synthetic.write_labelled_directory(
        tmp_path / "data", 6, 100, labels=["ring", "cross", "ring"], sizes=(14, 50)
    )


def parse_class_metrics(result):
    (model,) = json.loads(result.out)["models"]
    return model["classes"]


def test_trained_images_and_their_near_copies_are_left_out(run_command, data, tmp_path):
    config = write_file(tmp_path / "quick.toml", tomli_w.dumps(synthetic.QUICK_CONFIG))
    result = run_command("train", data, "--out", tmp_path / "run", "--classes", "ring", "--config", config, "--json")
    assert json.loads(result.out)["model"] == str(tmp_path / "run" / "model.npz")
    assert result.err.index("ring: 12 boxes") < result.err.index("held-out boxes")
    model_option = "--model", tmp_path / "run" / "model.npz"
    assert run_command("test", data, *model_option).has_error_line("--include-trained")
    assert (
        "run: not in the model, and left out of the mean: cross"
        in run_command("test", data, *model_option, "--include-trained").out
    )

    synthetic.write_labelled_directory(data / "new", 2, 200)
    write_file(data / "copy.jpg", hscdet.read_dataset(data).samples[0].pixels())
    write_file(data / "copy.xml", (data / "0.xml").read_text())
    result = run_command("test", data, *model_option, "--json", "--out", tmp_path / "out")
    assert "Left out 6 images" in result.err
    assert "Left out 1 near copies" in result.err
    scores = json.loads(result.out)
    assert (scores["images"], scores["left_out"]) == (2, 7)
    for name in ("detections.jsonl", "coco.json", "voc"):
        reproduced = hscdet.evaluate(data, tmp_path / "out" / "run" / name)
        assert (reproduced["images"], reproduced["models"][0]["map"]) == (2, scores["models"][0]["map"])


def test_evaluate_reproduces_test_from_each_file(run_command, data, toy_model_path, tmp_path):
    for index, stem in enumerate([os.fsdecode(b"caf\xe9"), "#1 x", "2.0"]):
        for suffix in (".png", ".xml"):
            (data / f"{index}{suffix}").rename(data / f"{stem}{suffix}")
    expected = parse_class_metrics(
        run_command("test", data, "--model", toy_model_path, "--out", tmp_path / "out", "--json")
    )
    assert 0 < expected["ring"]["ap"] < 1
    for name in ("", "toy/detections.jsonl", "toy/coco.json", "toy/voc", "toy/voc/comp3_det_test_ring.txt"):
        assert parse_class_metrics(run_command("evaluate", data, tmp_path / "out" / name, "--json")) == expected
    for name in ("report.html", "scores.json", "toy/scope.json"):
        assert str(tmp_path) not in (tmp_path / "out" / name).read_text()


def test_evaluate_reads_the_lines_of_detect(run_command, data, toy_model_path, tmp_path):
    lines = run_command("detect", data, "--model", toy_model_path, "--threshold", 0, "--json").out
    metrics = parse_class_metrics(run_command("evaluate", data, write_file(tmp_path / "all.jsonl", lines), "--json"))
    expected = parse_class_metrics(run_command("test", data, "--model", toy_model_path, "--json"))
    assert (metrics["ring"]["ap"], metrics["cross"]["ap"]) == (expected["ring"]["ap"], 0)
    assert (
        "has no line for 5 of 6 images"
        in run_command("evaluate", data, write_file(tmp_path / "one.jsonl", lines.splitlines()[0])).out
    )


def test_no_detections_score_0_and_a_class_with_no_truth_is_absent(data, tmp_path):
    (model,) = hscdet.evaluate(data, write_file(tmp_path / "none.json", "[]"))["models"]
    assert (model["map"], model["coco"]["ap"]) == (0, 0)
    write_file(tmp_path / "voc" / "ghost.txt", "0 0.9 1 1 9 9\n")
    (model,) = hscdet.evaluate(data, tmp_path / "voc")["models"]
    assert (model["absent"], sorted(model["classes"])) == (["ghost"], ["cross", "ring"])


def test_overwrite_keeps_inputs_and_other_files(run_command, data, toy_model_path, tmp_path):
    results_path = write_file(tmp_path / "out" / "scores.json", "[]")
    assert run_command("evaluate", data, results_path, "--out", tmp_path / "out", "--overwrite").has_error_line(
        "is an input"
    )
    assert run_command(
        "test", data, "--model", toy_model_path, "--out", tmp_path / "out", "--overwrite"
    ).has_error_line("scores.json")
    assert results_path.read_text() == "[]"


@pytest.mark.parametrize("command", ["train", "test"])
def test_bad_input_is_reported_before_any_long_work(run_command, data, tmp_path, command):
    arguments = command, data, "--out", tmp_path / "out"
    assert run_command(*arguments, "--classes", "rnig").has_error_line("did you mean 'ring'")
    assert run_command(command, tmp_path / "nowhere", "--out", tmp_path / "out").has_error_line("nowhere")
    (data / "3.png").write_bytes((data / "3.png").read_bytes()[:900])
    assert run_command(*arguments).has_error_line("3.png", "truncated")
    assert not (tmp_path / "out").exists()


def test_bad_config_is_one_error_line(run_command, data, tmp_path):
    arguments = "train", data, "--out", tmp_path / "out", "--config"
    assert run_command(*arguments, "hsc-rot").has_error_line("did you mean 'hsc-root'")
    assert run_command(*arguments, write_file(tmp_path / "c.toml", "[model\n")).has_error_line("c.toml", "line 1")
    assert run_command(*arguments, write_file(tmp_path / "c.toml", "[modle]\nparts = 1")).has_error_line(
        "c.toml", "did you mean 'model'"
    )


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())


@pytest.mark.parametrize("label", ["<script>", "../../x", "$\\frac$ " + "猫" * 40])
def test_label_stays_text_and_inside_the_output_directory(toy_detector, tmp_path, label):
    detector = rename_class(toy_detector, label)
    data = synthetic.write_labelled_directory(tmp_path / "data", 3, 100, labels=[label, label], sizes=(14, 50))
    out = tmp_path / "a" / "b" / "out"
    scores = hscdet.test(data, [detector, detector], out=out)
    page = ParsedPage(out / "report.html")
    assert {label, "model", "model-2 - model", "+0.0", "[+0.0,+0.0]"} <= set(page.texts)
    assert "script" not in dict(page.tags)
    sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert {source.partition(";")[0] for source in sources} == {"data:image/svg+xml", "data:image/jpeg"}
    assert all(path.is_relative_to(out) or path.is_relative_to(data) for path in tmp_path.rglob("*") if path.is_file())
    assert hscdet.evaluate(data, out / "model" / "voc")["models"][0]["map"] == scores["models"][0]["map"]


@pytest.mark.parametrize("is_different", [False, True])
def test_report_shows_where_two_models_differ(data, toy_detector, tmp_path, is_different):
    empty_detector = replace(
        toy_detector, classes=(replace(toy_detector.classes[0], calibration=Calibration(min_margin=9)),)
    )
    hscdet.test(data, [toy_detector, empty_detector if is_different else toy_detector], out=tmp_path / "out")
    captions = [
        attributes["alt"] for tag, attributes in ParsedPage(tmp_path / "out" / "report.html").tags if tag == "img"
    ]
    assert captions.count("The top three of model") == captions.count("The top three of model-2") == 4 * is_different


def test_report_omits_the_absolute_path_of_a_missing_image(tmp_path):
    synthetic.write_file(tmp_path / "data" / "a.png", synthetic.make_scene(0)[0])
    synthetic.write_file(tmp_path / "data" / "boxes.csv", "a.png,1,1,9,9,ring\n/home/alice/b.png,1,1,9,9,ring")
    hscdet.evaluate(tmp_path / "data", synthetic.write_file(tmp_path / "ring.txt", "a 1 2 2 9 9"), out=tmp_path / "out")
    report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "do not exist: 1 (b.png)" in report
