import cv2
import numpy as np
import pytest

import hscdet
from hscdet import InputError
from hscdet.features import Feature
from tests import synthetic
from tests.synthetic import QUICK_CONFIG

PART_OVERRIDES = {"model.parts": 3}


def measure_map(detector, image_count=10, **scene_options):
    return hscdet.test(synthetic.make_dataset(image_count, 100, **scene_options), detector)["models"][0]["map"]


def test_the_model_does_not_depend_on_the_thread_count(toy_detector):
    for thread_count in (1, 3):
        hscdet.set_threads(thread_count)
        detector = hscdet.train(synthetic.make_dataset(16), config=QUICK_CONFIG, overrides=PART_OVERRIDES)
        np.testing.assert_equal(detector.to_dict(), toy_detector.to_dict())


def test_the_held_out_ap_lies_in_its_interval(toy_detector):
    metrics = toy_detector.provenance["held_out"]["ring"]
    lower, upper = metrics["ap_interval"]
    assert metrics["boxes"] == 8
    assert 0.2 < lower < metrics["ap"] <= upper <= 1


def test_classes_with_and_without_parts_share_one_model():
    labels = ["ring", "cross"]
    detector = hscdet.train(
        synthetic.make_dataset(12, labels=labels), config=QUICK_CONFIG, overrides={"classes.ring.parts": 2}
    )
    assert measure_map(detector, labels=labels) > 0.9
    detections = detector.detect(synthetic.make_scene(100, labels)[0])
    assert sorted(detections.labels) == ["cross", "ring"]
    assert np.isfinite(detections.select_label("ring").parts).all()
    assert np.isnan(detections.select_label("cross").parts).all()


def test_a_teacher_determines_the_shapes_and_the_anchors(toy_detector, toy_model_path):
    overrides = {"features": "hog", "model.parts": 8, "training.teacher": str(toy_model_path)}
    student = hscdet.train(synthetic.make_dataset(12), config=QUICK_CONFIG, overrides=overrides)
    parts = student.scanner.components[0].parts
    np.testing.assert_array_equal(parts.anchors, toy_detector.scanner.components[0].parts.anchors)
    assert (parts.costs[:, ::2] >= 0.001 - 1e-6).all()
    assert measure_map(student) > 0.9


@pytest.mark.parametrize(
    "overrides",
    [
        {"hsc.flips": "none", "hsc.atoms": 12, "hsc.sparsity": 2, "hsc.patch_size": [3, 5]},
        {"projection.source": "data"},
        {"training.cache_mb": 1, "model.components": 2},
    ],
)
def test_other_settings_give_an_accurate_model(overrides):
    assert measure_map(hscdet.train(synthetic.make_dataset(8), config=QUICK_CONFIG, overrides=overrides)) > 0.8


@pytest.mark.parametrize(
    "name", ["hog-root", "hsc-root", "hog-parts", "hsc-parts", "person", "person-fast", "person-hog"]
)
def test_every_shipped_dpm_config_gives_an_accurate_model(name):
    overrides = {
        "model": {"window_area": [1024, 1024], "min_size": 30, "negatives": "all"},
        "training": QUICK_CONFIG["training"],
    }
    assert measure_map(hscdet.train(synthetic.make_dataset(8), config=name, overrides=overrides), 6) > 0.8


class CellBrightness(Feature):
    """The smoothed grey level at the centre of each cell."""

    channels = 1

    def encode(self, image):
        return cv2.blur(image.mean(axis=2) / 64, (3, 3))

    def pool(self, codes, grid, out):
        ys = grid.top + (np.arange(grid.rows) + 0.5) * grid.cell_height
        xs = grid.left + (np.arange(grid.cols) + 0.5) * grid.cell_width
        out[..., 0] = codes.take(ys.astype(int), 0, mode="clip").take(xs.astype(int), 1, mode="clip")


def test_a_users_feature_is_trained_saved_and_loaded(tmp_path, caplog):
    dataset = synthetic.make_dataset(8)
    hscdet.train(
        dataset, tmp_path, config=QUICK_CONFIG, overrides=["hsc.power=0.5"], feature=CellBrightness(cell_size=4)
    )
    assert "hsc.power has no effect: the argument `feature` replaces it" in caplog.text
    detector = hscdet.load(tmp_path)
    assert (type(detector.scanner.feature), detector.scanner.feature.cell_size) == (CellBrightness, 4)
    assert measure_map(detector) > 0.7
    with pytest.raises(InputError, match="feature was CellBrightness"):
        hscdet.train(
            dataset, tmp_path, config=QUICK_CONFIG, overrides=["hsc.power=0.5"], feature=CellBrightness(cell_size=5)
        )
    with pytest.raises(InputError, match="feature must be an instance"):
        hscdet.train(dataset, feature=CellBrightness)


def test_unusable_boxes_are_counted_and_skipped(caplog):
    images, boxes, _ = map(list, zip(*(synthetic.make_scene(seed) for seed in range(12)), strict=True))
    for index in range(4):
        boxes[index] = np.vstack([boxes[index], [0, 0, 150, 5] if index % 2 else [0, 0, 3, 3]])
    with caplog.at_level("INFO", "hscdet"):
        detector = hscdet.train(hscdet.Dataset.from_arrays(images, boxes, "ring"), config=QUICK_CONFIG)
    assert "too small or too oddly shaped" in caplog.text
    assert measure_map(detector) > 0.9


def test_a_class_with_only_tiny_boxes_is_skipped(caplog):
    scenes = [synthetic.make_scene(seed) for seed in range(4)]
    scenes = [(image, np.vstack([boxes, [0, 0, 3, 3]]), [*labels, "speck"]) for image, boxes, labels in scenes]
    dataset = hscdet.Dataset.from_arrays(*zip(*scenes, strict=True))
    assert hscdet.train(dataset, config=QUICK_CONFIG).labels == ["ring"]
    assert "every 'speck' is too small" in caplog.text
    with pytest.raises(InputError, match="every 'speck' is too small"):
        hscdet.train(dataset, classes="speck", config="auto-dpm")


def test_one_image_trains_a_model_without_validation_metrics(tmp_path):
    detector = hscdet.train(synthetic.make_dataset(1), tmp_path, config="auto-dpm")
    assert detector.provenance["held_out"] == {"ring": {"ap": None, "boxes": 0, "ap_interval": None}}
    assert "No held-out box" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert measure_map(detector) > 0.5


def test_auto_dpm_does_not_mirror_arrows_and_its_saved_config_gives_the_same_model(tmp_path):
    arrows = synthetic.make_dataset(20, labels=["left", "right"])
    detector = hscdet.train(arrows, tmp_path, classes=["left"], config="auto-dpm")
    assert detector.provenance["config"]["classes"]["left"]["mirror"] == "none"
    assert measure_map(detector, labels=["left", "right"]) > 0.9
    retrained = hscdet.train(arrows, classes=["left"], config=tmp_path / "config.toml")
    np.testing.assert_equal(retrained.scanner.to_dict(), detector.scanner.to_dict())


def test_auto_dpm_retains_overridden_keys():
    overrides = {
        "training.cache_mb": 3,
        "model.components": 2,
        "model.C": 0.5,
        "model.mirror": "none",
        "features": "hog",
    }
    config = hscdet.train(synthetic.make_dataset(3), overrides=overrides).provenance["config"]
    assert config["training"]["cache_mb"] == 3
    assert [config["classes"]["ring"][key] for key in ("components", "C", "mirror")] == [2, 0.5, "none"]


@pytest.mark.parametrize(
    "scene_options",
    [
        {"labels": ["ring"], "shape": (100, 100), "sizes": (92, 101)},
        {"labels": ["ring"] * 25, "shape": (120, 120), "sizes": (12, 16)},
    ],
    ids=["objects that fill the image", "many small objects"],
)
def test_auto_dpm_learns_from_five_images(scene_options):
    detector = hscdet.train(synthetic.make_dataset(5, **scene_options), config="auto-dpm")
    assert measure_map(detector, **scene_options) > 0.9


def test_prefilters_on_a_cheaper_feature_do_not_change_the_margins(tmp_path):
    overrides = PART_OVERRIDES | {"training.scout": "person-hog"}
    hscdet.train(synthetic.make_dataset(16), config=QUICK_CONFIG, overrides=overrides).save(tmp_path / "model.npz")
    detector = hscdet.load(tmp_path)
    feature = detector.scanner.prefilter_feature.feature
    assert (feature.channels, feature.cell_size) == (31, 5)
    for seed in range(100, 105):
        image = synthetic.make_scene(seed, shape=(200, 300))[0]
        detections, expected = detector.detect(image), detector.detect(image, exhaustive=True)
        assert len(detections) == 2
        np.testing.assert_allclose(detections.margins, expected.margins, atol=0.01)
        np.testing.assert_allclose(detections.parts, expected.parts, atol=0.01)
