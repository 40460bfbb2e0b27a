import pickle

import numpy as np
import pytest
from skimage import data

import hscdet
from hscdet import InputError
from hscdet.detector.detector import DETECTOR_FORMAT
from hscdet.storage.settings import load_settings
from hscdet.training.dpm.config import DpmConfig
from tests import synthetic
from tests.detector.models import rename_class

IMAGE = synthetic.make_scene(100)[0]


def test_a_saved_or_pickled_model_gives_the_same_detections(toy_detector, toy_model_path):
    for copy in (hscdet.load(toy_model_path), pickle.loads(pickle.dumps(toy_detector))):
        np.testing.assert_equal(vars(copy.detect(IMAGE, 0)), vars(toy_detector.detect(IMAGE, 0)))
        assert copy.provenance == toy_detector.provenance


@pytest.mark.parametrize("name", ["person", "person-fast", "person-hog"])
def test_shipped_models_come_from_their_configs(name):
    detector = hscdet.load(name)
    assert detector.labels == ["person"]
    assert DpmConfig.model_validate(detector.provenance["config"]).to_dict() == load_settings(DpmConfig, name).to_dict()
    assert len(detector.detect(data.coffee())) == 0


def test_an_unknown_name_lists_near_matches():
    with pytest.raises(InputError, match="did you mean 'person-fast'"):
        hscdet.load("person_fast")


def test_models_in_a_directory_are_merged_only_if_they_share_a_feature(toy_detector, tmp_path):
    for label in ("a", "b"):
        rename_class(toy_detector, label).save(tmp_path / f"{label}.npz")
    merged = hscdet.load(tmp_path)
    np.testing.assert_allclose(
        merged.detect(IMAGE).select_label("b").boxes, toy_detector.detect(IMAGE).boxes, atol=1e-3
    )
    assert (merged.labels, merged.provenance["signatures"]) == (["a", "b"], toy_detector.provenance["signatures"])
    hscdet.load("person-hog").save(tmp_path / "c.npz")
    with pytest.raises(InputError, match="cannot be joined"):
        hscdet.load(tmp_path)


SCANNER = "scanner", "parameters"
COMPONENT = *SCANNER, "mixtures", 0, "components", 0


@pytest.mark.parametrize(
    ("key_path", "value"),
    [
        ((*COMPONENT, "root"), np.zeros((6, 6, 16))),
        ((*COMPONENT, "root"), np.full((6, 6, 32), np.nan)),
        ((*COMPONENT, "extent"), [1e-9, 1]),
        ((*COMPONENT, "parts", "anchors"), np.full((3, 2), 500)),
        ((*COMPONENT, "parts", "anchors"), np.full((3, 2), -1)),
        ((*COMPONENT, "parts", "costs"), np.zeros((1, 4))),
        ((*COMPONENT, "parts", "max_displacement"), 99),
        ((*COMPONENT, "prefilter", "filter"), np.zeros((60, 60, 32))),
        ((*COMPONENT, "regression", "filters"), np.zeros((4, 60, 60, 32))),
        ((*SCANNER, "feature", "matrix"), np.zeros((9000, 31))),
        ((*SCANNER, "feature", "feature", "features", 0, "dictionary"), "some/file.npz"),
        ((*SCANNER, "outside"), np.zeros(3)),
        ((*SCANNER, "mixtures"), []),
        (("classes", 0, "label"), "another"),
        (("classes",), None),
        (("provenance",), {"images": 7}),
    ],
)
def test_an_invalid_value_in_a_file_is_refused_on_loading(toy_detector, key_path, value, tmp_path):
    record = parent = toy_detector.to_dict()
    for key in key_path[:-1]:
        parent = parent[key]
    assert key_path[-1] in parent
    parent[key_path[-1]] = value
    DETECTOR_FORMAT.save(tmp_path / "damaged.npz", record)
    with pytest.raises(InputError, match=r"damaged\.npz"):
        hscdet.load(tmp_path / "damaged.npz")


def test_a_damaged_file_is_refused(toy_model_path, tmp_path):
    original = toy_model_path.read_bytes()
    for content in (b"", b"text", original[: len(original) // 2], original[:9000] + bytes(50) + original[9050:]):
        (tmp_path / "model.npz").write_bytes(content)
        with pytest.raises(InputError, match=r"model\.npz: not a readable"):
            hscdet.load(tmp_path / "model.npz")


def test_a_failed_save_retains_the_existing_file(toy_detector, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.npz").write_bytes(b"existing")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        toy_detector.save(tmp_path / "model.npz")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("model.npz", b"existing")]
