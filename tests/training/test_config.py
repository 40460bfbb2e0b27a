import pytest

from hscdet import InputError
from hscdet.training.dpm.unused_keys import explain_unused_keys
from hscdet.training.model_types import load_training_config


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.prts=8", "did you mean 'model.parts'"),
        ("patch_size=7", "did you mean 'hsc.patch_size'"),
        ("model.parts=many", "model.parts = 'many'"),
        ("hsc.patch_size=4", "must be odd"),
        ("model.C=-1", "greater than 0"),
        ("parts", "key=value"),
        ("model_type=dmp", "unknown model_type 'dmp'"),
        (f"training.cache_mb={10**12}", "training.cache_mb = 1000000000000"),
        (f"training.positives={10**12}", "training.positives = 1000000000000"),
        ("model.min_size=1e300", "model.min_size = 1e"),
        (f"features={['hog'] * 9}", "at most 8"),
    ],
)
def test_an_invalid_override_is_explained(override, message):
    with pytest.raises(InputError, match=message):
        load_training_config("hsc-root", [override])


def test_a_config_file_inherits_from_its_base_and_survives_saving(tmp_path):
    (tmp_path / "custom.toml").write_bytes(b'\xef\xbb\xbfbase = "hsc-parts"\r\n[classes."a.b"]\r\nparts = 2\r\n')
    config, _ = load_training_config(tmp_path / "custom.toml", ["hsc.patch_size=7"])
    (tmp_path / "saved.toml").write_text(config.to_toml())
    for loaded in (config, load_training_config(tmp_path / "saved.toml", None)[0]):
        assert [loaded.get_class_settings(label).parts for label in ("a.b", "other")] == [2, 8]
        assert loaded.hsc.patch_size == (7,)


def test_an_override_of_the_model_table_replaces_inherited_class_settings():
    table = {"classes": {"a": {"C": 0.5, "parts": 2}, "b": {"C": 0.5}}}
    config, keys = load_training_config(table, ["model.C=0.1", "classes.b.C=0.2"])
    assert [config.get_class_settings(label).C for label in "ab"] == [0.1, 0.2]
    assert (config.get_class_settings("a").parts, keys) == (2, ["model.C", "classes.b.C"])


def test_an_override_of_the_dictionary_shape_replaces_an_inherited_dictionary():
    assert load_training_config("auto-dpm", ["hsc.power=0.5"])[0].hsc.dictionary == ("patches-5x5",)
    config, _ = load_training_config("auto-dpm", ["hsc.atoms=52"])
    assert (config.hsc.dictionary, config.hsc.atoms, config.auto) == ((), 52, True)


@pytest.mark.parametrize(
    ("config", "overrides", "expected_keys"),
    [
        ("hog-root", ["hsc.power=0.5", "model.C=1", "seed=2"], ["hsc.power"]),
        ("hsc-root", ["hsc.atoms=52", "hsc.dictionary=patches-5x5", "hsc.sparsity=2"], ["hsc.atoms"]),
        ({"base": "demo", "hsc": {"patch_size": 7}}, [], ["hsc.patch_size"]),
        ("hsc-root", ["model.reach=2", "training.part_rounds=4"], ["model.reach", "training.part_rounds"]),
        ("hsc-root", ["classes.a.parts=2", "model.reach=2", "training.scout=person"], ["training.scout"]),
        ("hsc-root", ["projection.source=data", "context.axes=4"], ["projection.source", "context.axes"]),
        ("hsc-root", ["classes.c.C=1", "classes.a.C=1"], ["classes.c.C"]),
        (
            "voc-hsc-root",
            ["model.components=2", "training.early_images=9"],
            ["model.components", "training.early_images"],
        ),
        ("person", ["model.enlargement=2", "model.reach=2", "training.early_images=9"], ["model.enlargement"]),
    ],
)
def test_keys_without_an_effect_are_identified(config, overrides, expected_keys):
    settings, keys = load_training_config(config, overrides)
    assert list(explain_unused_keys(settings, ["a", "b"], keys)) == expected_keys
