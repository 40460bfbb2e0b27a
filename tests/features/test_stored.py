import re
import sys

import numpy as np
import pytest

from hscdet import InputError
from hscdet.features import HOG, HSC, Colour, Concatenation, Feature, Projected
from hscdet.features.stored import build_feature, is_same_feature, serialize_feature
from hscdet.storage.archive import Archive, read_archive, write_archive


class ConstantFeature(Feature):
    channels = 2

    def __init__(self, values, options=None):
        super().__init__()
        self.values, self.options = values, options

    def encode(self, image):
        return None

    def pool(self, codes, grid, out):
        out[:] = self.values

    def get_settings(self):
        return {"values": self.values, "options": self.options}


class UnnamedSubclass(HOG):
    pass


class NamedSubclass(HOG):
    kind = "named-hog"


def save_and_load(feature, directory):
    write_archive(directory / "feature.npz", Archive("feature", 2, serialize_feature(feature)))
    return build_feature(read_archive(directory / "feature.npz").content)


def test_builtin_features_round_trip(rng, astronaut_image, tmp_path):
    concatenation = Concatenation([HSC(cell_size=6, softening=0.5), HOG(cell_size=6), Colour(cell_size=6)])
    feature = Projected(concatenation, rng.normal(size=(concatenation.channels, 5)))
    loaded = save_and_load(feature, tmp_path)
    np.testing.assert_array_equal(loaded(astronaut_image[:64]), feature(astronaut_image[:64]))
    assert is_same_feature(loaded, feature)
    assert not is_same_feature(loaded, Projected(concatenation, -feature.matrix))


def test_custom_feature_round_trips_inside_a_builtin_one(tmp_path):
    feature = Concatenation([ConstantFeature(np.array([3.0, 4.0]), {"names": ["a"], "inner": HOG(cell_size=5)})])
    loaded = save_and_load(feature, tmp_path)
    assert loaded(np.zeros((8, 8), np.uint8)).tolist() == [[[3, 4]]]
    options = loaded.features[0].options
    assert (options["names"], type(options["inner"]), options["inner"].cell_size) == (["a"], HOG, 5)


@pytest.mark.parametrize(("subclass", "kind"), [(UnnamedSubclass, "UnnamedSubclass"), (NamedSubclass, "named-hog")])
def test_subclass_of_a_builtin_feature_loads_as_the_subclass(subclass, kind):
    record = serialize_feature(subclass(cell_size=4))
    assert record == {"kind": kind, "cell_size": 4}
    assert type(build_feature(record)) is subclass


def test_unknown_kind_is_an_error_and_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "custom_features.py").write_text("class Edges: pass")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"unknown feature kind 'custom_features\.Edges'.*import its Feature subclass"):
        build_feature({"kind": "custom_features.Edges"})
    assert "custom_features" not in sys.modules


def test_redefined_class_replaces_the_earlier_definition():
    old_class, new_class = (type("Redefined", (HOG,), {}) for _ in range(2))
    assert type(build_feature(serialize_feature(old_class()))) is new_class


def test_kind_that_another_class_has_is_rejected():
    with pytest.raises(InputError, match="kind 'hog' is built in"):
        serialize_feature(type("Shadowing", (HOG,), {"kind": "hog"})())
    classes = [type(name, (HOG,), {"kind": "ambiguous"}) for name in ("First", "Second")]
    with pytest.raises(InputError, match=r"First and .*Second share the feature kind 'ambiguous'"):
        serialize_feature(classes[0]())


def test_constructor_argument_that_would_not_be_stored_is_rejected():
    class BlurredHOG(HOG):
        def __init__(self, sigma=1.0, cell_size=8):
            super().__init__(cell_size=cell_size)

    with pytest.raises(InputError, match="must return the constructor's argument 'sigma'"):
        serialize_feature(BlurredHOG(sigma=3))


@pytest.mark.parametrize("options", [len, {"kind": 1}, {1: 2}, np.array(["a"])])
def test_setting_that_cannot_be_stored_is_rejected(options):
    with pytest.raises(InputError, match=re.escape("ConstantFeature.get_settings()['options'] cannot be stored")):
        serialize_feature(ConstantFeature([1, 2], options))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({}, "feature lacks the key 'kind'"),
        ({"kind": "hog", "cell_size": "8"}, "hog.cell_size must be a number, not '8'"),
        ({"kind": "hog", "cell_size": 8, "bins": 9}, "unexpected keyword argument 'bins'"),
        ({"kind": "concatenation", "features": [3]}, "concatenation.features[0] must be a table, not 3"),
        ({"kind": "ConstantFeature"}, "missing a required argument: 'values'"),
        (serialize_feature(HSC()) | {"dictionary": "atoms.npz"}, "hsc.dictionary must be an array, not 'atoms.npz'"),
    ],
)
def test_damaged_record_is_rejected(record, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build_feature(record)
