import json
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import hscdet
from hscdet import InputError
from hscdet.storage.archive import read_archive, write_archive
from hscdet.storage.journal import MANIFEST_NAME
from hscdet.training.checkpoint import Checkpoint
from hscdet.training.dpm import pipeline
from tests import synthetic
from tests.synthetic import QUICK_CONFIG

PART_OVERRIDES = {"model.parts": 3}
RESULT_NAMES = ["config.toml", "model.npz", "report.html"]


def train_small_model(run_directory, image_count=4, **options):
    return hscdet.train(synthetic.make_dataset(image_count), run_directory, config=QUICK_CONFIG, **options)


def assert_same_parameters(detector, expected):
    np.testing.assert_equal(replace(detector, provenance={}).to_dict(), replace(expected, provenance={}).to_dict())


def list_names(directory):
    return sorted(path.name for path in directory.iterdir() if path.name != MANIFEST_NAME)


def interrupt_after_each_stage(monkeypatch):
    save_state = Checkpoint.save_state

    def save_and_interrupt(self, serialize):
        save_state(self, serialize)
        raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save_state", save_and_interrupt)


@pytest.fixture(scope="module")
def finished_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    train_small_model(directory)
    return directory


@pytest.fixture
def finished_run(finished_template, tmp_path):
    return Path(shutil.copytree(finished_template, tmp_path / "run"))


@pytest.fixture(scope="module")
def interrupted_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("interrupted")
    with pytest.MonkeyPatch.context() as patch:
        interrupt_after_each_stage(patch)
        with pytest.raises(KeyboardInterrupt):
            train_small_model(directory)
    return directory


@pytest.fixture
def interrupted_run(interrupted_template, tmp_path):
    return Path(shutil.copytree(interrupted_template, tmp_path / "run"))


def test_a_run_interrupted_after_every_stage_gives_the_same_model(toy_detector, tmp_path, monkeypatch):
    interrupt_after_each_stage(monkeypatch)
    for _ in range(11):
        with pytest.raises(KeyboardInterrupt):
            train_small_model(tmp_path, 16, overrides=PART_OVERRIDES)
    train_small_model(tmp_path, 16, overrides=PART_OVERRIDES)
    np.testing.assert_equal(hscdet.load(tmp_path).to_dict(), toy_detector.to_dict())
    assert list_names(tmp_path) == RESULT_NAMES


def test_a_killed_process_resumes(toy_detector, tmp_path, run_command):
    data = synthetic.write_labelled_directory(tmp_path / "data", 16)
    config = synthetic.write_file(tmp_path / "quick.toml", tomli_w.dumps(QUICK_CONFIG))
    command = ["train", data, "--out", tmp_path / "run", "--config", config, "--set", "model.parts=3"]
    process = subprocess.Popen([sys.executable, "-m", "hscdet", *command, "--quiet"])
    while process.poll() is None and not (tmp_path / "run" / "checkpoint.npz").exists():
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert not (tmp_path / "run" / "model.npz").exists()
    assert "Resuming" in run_command(*command).err
    assert_same_parameters(hscdet.load(tmp_path / "run"), toy_detector)
    report = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert "Scores are on 4 held-out images" in report
    assert str(tmp_path) not in report


def test_a_full_disk_names_the_checkpoint_and_the_run_resumes(interrupted_run, finished_template, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", raise_disk_full)
        with pytest.raises(InputError, match=r"checkpoint\.npz.*No space"):
            train_small_model(interrupted_run)
    assert list_names(interrupted_run) == ["checkpoint.npz"]
    assert_same_parameters(train_small_model(interrupted_run), hscdet.load(finished_template))


@pytest.mark.parametrize(
    "damage_state",
    [
        lambda state: state["caches"][0].update(examples=state["caches"][0]["examples"][:, :1]),
        lambda state: state["caches"][0].update(examples=state["caches"][0]["examples"][1:]),
        lambda state: state["caches"][0].update(labels=0 * state["caches"][0]["labels"]),
        lambda state: state["caches"][0].update(alphas=np.nan * state["caches"][0]["alphas"]),
        lambda state: state["statistics"].update(means=state["statistics"]["means"][:, :1]),
        lambda state: state.update(caches=[]),
        lambda state: state.update(box_counts=[0]),
        lambda state: state.update(completed_stages=99),
        lambda state: state.update(cache_mb=0),
        lambda state: state.update(validation_detections=[np.ones((1, 6))]),
        lambda state: state.pop("detector"),
    ],
)
def test_a_damaged_checkpoint_is_one_line_that_names_it(interrupted_run, damage_state):
    archive = read_archive(interrupted_run / "checkpoint.npz")
    damage_state(archive.content["state"])
    write_archive(interrupted_run / "checkpoint.npz", archive, compress=False)
    with pytest.raises(InputError, match=r"^\S*checkpoint\.npz: .*delete this checkpoint to restart the training$"):
        train_small_model(interrupted_run)


def test_overwrite_restarts_from_a_damaged_checkpoint(interrupted_run, finished_template):
    archive = read_archive(interrupted_run / "checkpoint.npz")
    archive.content["state"]["caches"] = []
    write_archive(interrupted_run / "checkpoint.npz", archive)
    assert_same_parameters(train_small_model(interrupted_run, overwrite=True), hscdet.load(finished_template))


def test_another_run_is_explained_and_retained(finished_run):
    original_bytes = (finished_run / "model.npz").read_bytes()
    with pytest.raises(InputError, match=r"data was 4 images .* now 5 images"):
        train_small_model(finished_run, 5)
    with pytest.raises(InputError, match="seed was 0, now 1"):
        train_small_model(finished_run, overrides=["seed=1"])
    train_small_model(finished_run)
    assert (finished_run / "model.npz").read_bytes() == original_bytes
    train_small_model(finished_run, 5, overwrite=True)
    assert len(hscdet.load(finished_run).provenance["images"]) == 5


def test_a_config_key_that_was_added_later_does_not_invalidate_a_run(finished_run, monkeypatch):
    detector = hscdet.load(finished_run)
    stored_config = detector.provenance["identity"]["config"]
    del stored_config["model_type"], stored_config["context"], stored_config["training"]["refit"]
    detector.save(finished_run / "model.npz")
    monkeypatch.delattr(pipeline, "run_stage")
    assert train_small_model(finished_run).provenance == detector.provenance


def test_without_a_manifest_only_an_unedited_config_is_overwritten(finished_run):
    for name in (MANIFEST_NAME, "report.html"):
        (finished_run / name).unlink()
    original_text = (finished_run / "config.toml").read_text()
    (finished_run / "config.toml").write_text(original_text.replace("seed = 0", "seed = 7"))
    with pytest.raises(InputError, match=r"config\.toml: is not a recorded result"):
        train_small_model(finished_run, overrides=["seed=1"], overwrite=True)
    (finished_run / "config.toml").write_text(original_text)
    train_small_model(finished_run, overrides=["seed=1"], overwrite=True)
    assert tomllib.loads((finished_run / "config.toml").read_text())["seed"] == 1


def test_the_config_and_the_teacher_are_never_overwritten(finished_run):
    with pytest.raises(InputError, match=r"config\.toml: is an input"):
        hscdet.train(synthetic.make_dataset(4), finished_run, config=finished_run / "config.toml", overwrite=True)
    with pytest.raises(InputError, match="is an input"):
        train_small_model(finished_run, overrides={"training.teacher": str(finished_run)}, overwrite=True)


def test_a_second_training_in_the_directory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "run_stage", lambda *_: train_small_model(tmp_path, overwrite=True))
    with pytest.raises(InputError, match="another hscdet command is writing"):
        train_small_model(tmp_path)


def test_results_contain_no_absolute_path(finished_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = {"training.teacher": str(finished_run / "model.npz")}
    detector = train_small_model(tmp_path / "student", overrides=overrides)
    assert tmp_path.name not in json.dumps(detector.provenance)
    assert tomllib.loads(Path("student/config.toml").read_text())["training"]["teacher"] == "run/model.npz"
    assert train_small_model(tmp_path / "student", overrides=overrides).provenance == detector.provenance
