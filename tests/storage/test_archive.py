import re
import zipfile
from typing import Literal, NotRequired, TypedDict

import numpy as np
import pytest

from hscdet.core.errors import InputError
from hscdet.storage.archive import Archive, ArchiveFormat, read_archive, read_kind, write_archive


class LayerRecord(TypedDict):
    weights: np.ndarray
    stride: int


class ModelRecord(TypedDict):
    method: Literal["fast", "exact"]
    layers: list[LayerRecord]
    threshold: float | None
    labels: NotRequired[dict[str, str]]


class ModelRecordV1(TypedDict):
    layer: dict


def migrate_model_v1(content):
    return {"layers": [content.pop("layer")]} | content


MODEL_FORMAT = ArchiveFormat("model", ModelRecord, migrate_model_v1, ModelRecordV1)
LAYER = {"weights": np.arange(3.0), "stride": 2}
CONTENT = {"method": "fast", "layers": [LAYER], "threshold": 0.5}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def test_saved_content_loads_unchanged_as_format_2(path):
    MODEL_FORMAT.save(path, CONTENT | {"threshold": np.float32(0.5)})
    np.testing.assert_equal(MODEL_FORMAT.load(path, dict), CONTENT)
    assert (read_kind(path), read_archive(path).version) == ("model", 2)


def test_format_1_is_migrated(path):
    write_archive(path, Archive("model", 1, {"method": "fast", "layer": LAYER, "threshold": 0.5}))
    np.testing.assert_equal(MODEL_FORMAT.load(path, dict), CONTENT)


@pytest.mark.parametrize(
    ("kind", "version", "changes", "message"),
    [
        ("dictionary", 2, {}, "holds a dictionary, not a model"),
        ("model", 3, {}, "newer hscdet"),
        ("model", 0, {}, "header.format must be a number from 1 to 2"),
        ("model", "2", {}, "header.format must be an integer, not '2'"),
        ("model", 1, {}, "content lacks the key 'layer'"),
        ("model", 2, {"extra": 1}, "content has the unknown key 'extra'"),
        ("model", 2, {"method": np.ones(2)}, "content.method must be 'fast' or 'exact', not an array"),
        ("model", 2, {"threshold": float("nan")}, "content.threshold must be a number or null, not nan"),
        ("model", 2, {"threshold": 10**400}, "content.threshold must be a number or null"),
        ("model", 2, {"layers": [LAYER | {"stride": True}]}, "content.layers[0].stride must be an integer, not True"),
        ("model", 2, {"layers": [LAYER | {"weights": np.array(["a"])}]}, "not a real number type"),
        ("model", 2, {"layers": {"$array": ["a9"]}}, "is missing"),
        ("model", 2, {"labels": {"a": 1}}, "content.labels['a'] must be a string, not 1"),
    ],
)
def test_invalid_content_is_rejected_with_its_location(path, kind, version, changes, message):
    write_archive(path, Archive(kind, version, CONTENT | changes))
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}: .*{re.escape(message)}"):
        MODEL_FORMAT.load(path, dict)


def test_corrupt_byte_is_a_one_line_error_or_has_no_effect(path):
    MODEL_FORMAT.save(path, CONTENT)
    original = path.read_bytes()
    messages = []
    for index, byte in enumerate(original):
        path.write_bytes(original[:index] + bytes([byte ^ 0x55]) + original[index + 1 :])
        try:
            np.testing.assert_equal(MODEL_FORMAT.load(path, dict), CONTENT)
        except InputError as error:
            messages.append(str(error))
    assert len(messages) > len(original) // 2
    assert all(message.startswith(str(path)) and "\n" not in message for message in messages)


def test_foreign_npz_is_rejected(path):
    np.savez(path, weights=np.ones(3))
    with pytest.raises(InputError, match="was not written by hscdet"):
        read_archive(path)


def test_pickled_array_is_rejected(path):
    np.savez(path, header=np.array([{}]))
    with pytest.raises(InputError, match="allow_pickle=False"):
        read_archive(path)


def test_excessive_compression_ratio_is_rejected(path, monkeypatch):
    monkeypatch.setattr("hscdet.storage.archive.UNCHECKED_BYTES", 0)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr("header.npy", bytes(2 << 20))
    with pytest.raises(InputError, match="unpacks to 2 MB"):
        read_archive(path)
