"""Fuzzing of file readers, and killed training. `HSCDET_FAULTS=10` runs ten times as many iterations."""

import copy
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import hscdet
from hscdet import InputError
from hscdet.datasets.events import read_events
from hscdet.storage.archive import read_archive, write_archive
from tests import stored, synthetic
from tests.datasets.writers import WRITERS
from tests.synthetic import write_file

ITERATION_FACTOR = int(os.environ.get("HSCDET_FAULTS", "1"))
FUZZ_TOKENS = [
    b"",
    b"-1",
    b"0",
    b"1e308",
    b"9" * 30,
    b"nan",
    b"null",
    b"[]",
    b"{}",
    b'"',
    b"\0",
    b"\xff",
    b"\n",
    b"a",
    b"../",
]
FUZZ_VALUES = [None, -1, 0, 0.5, 3, 10**6, 1e300, float("nan"), "", "x", [], [1], {}, True]


def corrupt_bytes(content, rng):
    """Replace a word or a number, or else delete, duplicate or randomize a byte range."""
    start, stop = sorted(rng.integers(len(content) + 1, size=2))
    if rng.random() < 0.7:
        tokens = list(re.finditer(rb"[\w.]+", content))
        start, stop = tokens[rng.integers(len(tokens))].span()
        return content[:start] + FUZZ_TOKENS[rng.integers(len(FUZZ_TOKENS))] + content[stop:]
    replacement = [b"", 2 * content[start:stop], rng.bytes(stop - start)][rng.integers(3)]
    return content[:start] + replacement + content[stop:]


def count_refusals(paths, read_file, rng, count):
    """Count the `InputError`s that `read_file` raises on corrupted files. Any other exception fails the test."""
    refusal_count = 0
    for path in rng.choice(paths, count * ITERATION_FACTOR):
        original = path.read_bytes()
        path.write_bytes(corrupt_bytes(original, rng))
        try:
            read_file()
        except InputError:
            refusal_count += 1
        path.write_bytes(original)
    return refusal_count


def write_mot(root):
    for index in range(2):
        write_file(root / "img1" / f"{index}.png", synthetic.make_scene(index)[0])
    write_file(root / "gt" / "gt.txt", "1,1,10,10,30,30,1,1,1\n2,1,12,10,30,30,0,7,1\n")
    return root


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("write_dataset", [*WRITERS, write_mot])
def test_damaged_annotations_give_valid_boxes_or_an_input_error(write_dataset, tmp_path, rng):
    data = write_dataset(tmp_path)

    def read_file():
        dataset = hscdet.read_dataset(data, decode=False)
        assert dataset.summary()
        for sample in dataset:
            assert ((sample.truth.boxes >= 0) & (sample.truth.boxes <= 2 * sample.shape[::-1])).all()

    annotation_paths = sorted(path for path in tmp_path.rglob("*.*") if path.suffix != ".png")
    assert count_refusals(annotation_paths, read_file, rng, 40)


@pytest.mark.parametrize("name", ["truth.csv", "truth.m"])
def test_damaged_truth_gives_ranges_or_an_input_error(name, tmp_path, rng):
    rows = "video,start,end\nTest1,4,9\nTest2,0,3\n"
    path = write_file(
        tmp_path / name, rows if name.endswith("csv") else "a.gt_frame = [5:9];\nb.gt_frame = [1:3, 7:8];\n"
    )

    def read_file():
        for spans in read_events(path, [Path("Test1"), Path("Test2")]):
            assert all(span.start >= 0 for span in spans)

    assert count_refusals([path], read_file, rng, 200)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_damaged_results_give_scores_or_an_input_error(toy_detector, tmp_path, rng):
    dataset = hscdet.read_dataset(synthetic.write_labelled_directory(tmp_path / "data", 2, 100))
    hscdet.test(dataset, toy_detector, out=tmp_path / "out")
    result_paths = sorted((tmp_path / "out" / "model").rglob("*.*"))
    assert len(result_paths) >= 3
    for path in result_paths:
        assert count_refusals([path], lambda path=path: hscdet.evaluate(dataset, path), rng, 40)


def iterate_entries(node):
    """Yield a `(container, key)` pair for every value in nested dicts and lists."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        if key not in ("provenance", "images"):
            yield node, key
            yield from iterate_entries(node[key])


def corrupt_value(value, rng):
    if isinstance(value, np.ndarray) and value.ndim and rng.random() < 0.8:
        axis = rng.integers(value.ndim)
        shortened = np.delete(value, 0, axis) if value.size else value
        reshaped = [shortened, value.repeat(2, axis), value.T, value.ravel(), value.take([], axis)]
        return [*reshaped, value * 0, value * -1000][rng.integers(7)]
    return FUZZ_VALUES[rng.integers(len(FUZZ_VALUES))]


@pytest.mark.parametrize("name", stored.RESULT_FUNCTIONS)
def test_damaged_model_works_or_gives_an_input_error(name, tmp_path, rng):
    archive = read_archive(stored.get_path(name))
    path = tmp_path / "damaged.npz"
    refusal_count = 0
    for _ in range(60 * ITERATION_FACTOR):
        content = copy.deepcopy(archive.content)
        entries = list(iterate_entries(content))
        node, key = entries[rng.integers(len(entries))]
        node[key] = corrupt_value(node[key], rng)
        write_archive(path, archive._replace(content=content), compress=False)
        try:
            stored.RESULT_FUNCTIONS[name](path, tmp_path)
        except InputError:
            refusal_count += 1
    assert refusal_count


def test_training_killed_at_a_random_time_resumes_to_the_same_model(toy_detector, tmp_path, rng):
    data = synthetic.write_labelled_directory(tmp_path / "data", 16)
    config = write_file(tmp_path / "quick.toml", tomli_w.dumps(synthetic.QUICK_CONFIG))
    image = synthetic.make_scene(100)[0]
    expected_margins = toy_detector.detect(image, 0).margins
    for run_directory in (tmp_path / f"run{index}" for index in range(2 * ITERATION_FACTOR)):
        command = "train", data, "--out", run_directory, "--config", config, "--set", "model.parts=3"
        with subprocess.Popen([sys.executable, "-m", "hscdet", *command], stderr=subprocess.PIPE, text=True) as child:
            stage = f"[{rng.integers(1, 7)}/"
            assert any(line.startswith(stage) for line in child.stderr)
            time.sleep(rng.uniform(0, 0.05))
            child.kill()
        resumed = hscdet.train(data, run_directory, config=config, overrides={"model.parts": 3})
        np.testing.assert_array_equal(resumed.detect(image, 0).margins, expected_margins)
