import cv2
import numpy as np
import pytest

import hscdet
from hscdet import InputError
from hscdet.storage.archive import read_archive, write_archive
from hscdet.training.checkpoint import Checkpoint
from hscdet.training.model_types import load_training_config
from hscdet.training.network import train as network_training
from tests import synthetic

LABELS = ["ring", "cross"]
SHORT = {"network.steps": 60}


def measure_map(detector, dataset):
    return hscdet.test(dataset, detector)["models"][0]["map"]


@pytest.fixture(scope="module")
def training_set():
    return synthetic.make_dataset(16, labels=LABELS)


@pytest.fixture(scope="module")
def run_directory(training_set, tmp_path_factory):
    directory = tmp_path_factory.mktemp("head")
    hscdet.train(training_set, directory, overrides=SHORT)
    return directory


def test_auto_trains_an_accurate_small_head_with_one_box_for_each_object(run_directory):
    detector = hscdet.load(run_directory)
    assert detector.scanner.kind == "network"
    assert measure_map(detector, synthetic.make_dataset(10, 100, labels=LABELS)) > 0.95
    assert sorted(detector.detect(synthetic.make_scene(100, LABELS)[0]).labels) == sorted(LABELS)
    assert (run_directory / "model.npz").stat().st_size < 2e6
    assert "cross" in (run_directory / "report.html").read_text()


@pytest.mark.parametrize("factor", [0.6, 2])
def test_images_of_another_resolution_need_no_options(run_directory, factor):
    images, boxes, labels = zip(*(synthetic.make_scene(seed, LABELS) for seed in range(100, 108)), strict=True)
    images = [cv2.resize(image, None, fx=factor, fy=factor) for image in images]
    dataset = hscdet.Dataset.from_arrays(images, [factor * image_boxes for image_boxes in boxes], labels)
    assert measure_map(run_directory, dataset) > 0.9


def test_the_saved_config_states_every_choice(run_directory):
    config, _ = load_training_config(run_directory / "config.toml", None)
    assert (config.model_type, config.cell_size, config.network.exclusive) == ("network", 6, True)
    assert config.network.min_size < 32 < 52 < config.network.max_size
    assert None not in (config.network.flip, config.network.rotate)


@pytest.mark.parametrize("last_step", [5, 55])
def test_an_interrupted_run_resumes_to_the_same_model_on_other_threads(
    training_set, run_directory, tmp_path, monkeypatch, last_step
):
    save_state = Checkpoint.save_state

    def save_and_interrupt(checkpoint, serialize):
        if len(serialize()["losses"]) == last_step:
            save_state(checkpoint, serialize)
            raise KeyboardInterrupt

    hscdet.set_threads(1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(network_training, "CHECKPOINT_STEPS", 5)
        patch.setattr(Checkpoint, "save_state", save_and_interrupt)
        hscdet.train(training_set, tmp_path, overrides=SHORT)
    archive = read_archive(tmp_path / "checkpoint.npz")

    damaged = archive.content | {"state": archive.content["state"] | {"whitening": [np.ones(3), np.eye(3)]}}
    write_archive(tmp_path / "checkpoint.npz", archive._replace(content=damaged))
    with pytest.raises(InputError, match=r"checkpoint\.npz.*whitening"):
        hscdet.train(training_set, tmp_path, overrides=SHORT)

    write_archive(tmp_path / "checkpoint.npz", archive)
    hscdet.set_threads(3)
    np.testing.assert_equal(
        hscdet.train(training_set, tmp_path, overrides=SHORT).to_dict(), hscdet.load(run_directory).to_dict()
    )


def test_init_from_keeps_shared_classes_and_learns_new_ones(run_directory):
    rings = hscdet.train(synthetic.make_dataset(6, 50), init_from=run_directory, overrides={"network.steps": 1})
    assert measure_map(rings, synthetic.make_dataset(8, 100)) > 0.95
    labels = ["left", "ring"]
    extended = hscdet.train(
        synthetic.make_dataset(12, 50, labels=labels),
        init_from=run_directory,
        schedule=2,
        overrides={"network.steps": 25},
    )
    assert measure_map(extended, synthetic.make_dataset(8, 100, labels=labels)) > 0.9


def test_init_from_validates_only_on_new_images_and_remembers_the_old_ones(run_directory, tmp_path):
    source = hscdet.load(run_directory)
    source.save(tmp_path / "source.npz")
    options = {"init_from": tmp_path / "source.npz", "overrides": {"network.steps": 1}}
    repeated = hscdet.train(synthetic.make_dataset(8, labels=LABELS), tmp_path / "run", **options)
    assert repeated.provenance["held_out"]["ring"]["boxes"] == 0
    assert repeated.provenance["images"] == source.provenance["images"]
    extended = hscdet.train(synthetic.make_dataset(18, labels=LABELS), **options)
    assert extended.provenance["held_out"]["ring"]["boxes"] == 1

    extended.save(tmp_path / "source.npz")
    with pytest.raises(InputError, match="init_from was"):
        hscdet.train(synthetic.make_dataset(8, labels=LABELS), tmp_path / "run", **options)


def test_mirroring_and_rotation_are_disabled_where_they_swap_classes(monkeypatch):
    monkeypatch.setattr(network_training, "PROBE_FRACTION", 0.8)
    choices = {}
    for labels in (("left", "right"), ("ring", "cross")):
        config = hscdet.train(synthetic.make_dataset(16, labels=labels), overrides={"network.steps": 80}).provenance[
            "config"
        ]
        choices[labels[0]] = config["network"]["flip"], config["network"]["rotate"]
    assert choices == {"left": (False, False), "ring": (True, True)}


@pytest.mark.parametrize("config", ["hsc-net", "hog-net"])
def test_a_head_learns_from_random_weights_within_a_small_cache(config):
    overrides = {"network.steps": 120, "network.widths": [16, 32, 32], "training.cache_mb": 1}
    detector = hscdet.train(synthetic.make_dataset(24), config=config, overrides=overrides)
    assert measure_map(detector, synthetic.make_dataset(8, 100)) > 0.9


def test_one_image_is_enough_to_train():
    image, boxes, labels = synthetic.make_scene(0)
    detector = hscdet.train(hscdet.Dataset.from_arrays([image], [boxes], [labels]), overrides={"network.steps": 40})
    assert detector.provenance["held_out"]["ring"]["ap"] is None
    assert len(detector.detect(image)) == len(boxes)


@pytest.mark.parametrize(
    ("config", "overrides", "model_type"),
    [
        ("auto", {}, "network"),
        ("auto", {"seed": 3, "training.held_out": 0.2, "classes.ring.threshold": 0.5}, "network"),
        ("auto", {"model.threshold": 0.5}, "dpm"),
        ("auto", {"training.rounds": 1}, "dpm"),
        ("auto", {"classes.ring.parts": 4}, "dpm"),
        ({"base": "auto", "model": {"parts": 4}}, {}, "dpm"),
        ({"features": "hog"}, {}, "dpm"),
    ],
)
def test_keys_of_the_deformable_model_select_it(config, overrides, model_type):
    assert load_training_config(config, overrides)[0].model_type == model_type


def test_auto_with_model_keys_equals_auto_dpm():
    assert load_training_config("auto", ["model.parts=4"]) == load_training_config("auto-dpm", ["model.parts=4"])
    assert load_training_config("auto", ["model_type=dpm"])[0] == load_training_config("auto-dpm", None)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": 2, "config": "hog-root"}, "need a head"),
        ({"schedule": 2, "overrides": ["model.parts=4"]}, "need a head"),
        ({"schedule": 0}, "network.schedule"),
        ({"init_from": "person-hog"}, "needs a convolutional head"),
        ({"init_from": "voc-net", "overrides": ["cell_size=8"]}, "cell_size would have no effect"),
    ],
)
def test_contradictory_options_are_refused(training_set, options, message):
    with pytest.raises(InputError, match=message):
        hscdet.train(training_set, **options)
