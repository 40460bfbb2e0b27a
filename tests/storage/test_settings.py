import pytest
from pydantic import Field

from hscdet import InputError
from hscdet.storage.settings import OneOrMore, Settings, get_override_keys, load_settings


class Section(Settings):
    size: int = 1


class ExampleConfig(Settings):
    name: str = "default"
    levels: OneOrMore[int] = Field(default=(1,), min_length=1)
    section: Section = Section()
    classes: dict[str, Section] = Field(default_factory=dict)

    def get_unused_keys(self):
        return {"section": "name is 'plain'"} if self.name == "plain" else {}


def test_overrides_take_precedence_over_the_file_and_its_base(tmp_path):
    (tmp_path / "parent.toml").write_text('name = "parent"\nlevels = 7\nsection.size = 2')
    (tmp_path / "child.toml").write_text('base = "parent.toml"\nname = "child"\nsection.size = 3')
    config = load_settings(ExampleConfig, tmp_path / "child.toml", ["section.size = 4", 'classes."no. 1".size=5'])
    expected = {"name": "child", "levels": [7], "section": {"size": 4}, "classes": {"no. 1": {"size": 5}}}
    assert config.to_dict() == expected


def test_repeated_override_is_reported(caplog):
    assert load_settings(ExampleConfig, {}, ["section.size=2", "section={size=3}"]).section.size == 3
    assert caplog.messages == ["section.size is set twice; using the last value, 3"]


def test_override_keys_are_flattened():
    assert get_override_keys({"section": {"size": 2}, "name": "a"}) == ["section.size", "name"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["name=plain", "section.size=2"], "section.size would have no effect: name is 'plain'"),
        (["size=2"], "unknown key 'size'; did you mean 'section.size'"),
        (["section.size=2\nname='a'"], "section.size = "),
        (["section.size"], "key=value"),
        (["levels=[]"], "levels = "),
        ([f"section.size={10**30}"], "section.size does not fit in a 64-bit integer"),
        ([f"levels={[1] * 300}"], "levels has 300 values"),
        (["levels=" + "[" * 5000 + "]" * 5000], "levels"),
        (["section." * 5000 + "size=1"], "section is nested more than 16 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_override_is_refused_in_a_short_message(overrides, message):
    with pytest.raises(InputError, match=message) as raised:
        load_settings(ExampleConfig, {}, overrides)
    assert len(str(raised.value)) < 200


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("levels = " + "[" * 5000 + "]" * 5000, "not a readable TOML config"),
        ("levels = " + "[" * 50 + "]" * 50, "levels is nested"),
        ("a." * 900 + "a = 1", "a is nested"),
        ('base = "config.toml"', "its bases form a cycle"),
        ("#" * (5 << 20), "is larger than the limit of 4 MB"),
    ],
    ids=["recursion", "list", "key", "cycle", "size"],
)
def test_oversized_config_is_refused_with_its_name(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(InputError, match=rf"config\.toml: {message}"):
        load_settings(ExampleConfig, tmp_path / "config.toml")
