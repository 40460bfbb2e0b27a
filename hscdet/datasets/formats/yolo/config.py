"""Ultralytics' `data.yaml`: class names, and the image directories or lists of each split."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import yaml

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets.directory import read_head
from hscdet.datasets.splits import SPLIT_NAMES, is_split_name
from hscdet.storage.text import read_text

FILE_TYPE = "YOLO YAML file"
MAX_FILE_BYTES = 1 << 20
MAX_NESTING_DEPTH = 32
MAX_CLASS_COUNT = 100_000
MAX_VALUE_LENGTH = 4096  # of a class name or a path; aliases can repeat one value many times
MAX_SPLIT_ENTRIES = 1000
MAX_PATH_COMPONENTS = 64
NULL_VALUES = "", "null", "Null", "NULL", "None", "~"
LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # every scalar is a string, so a class named `no` stays one


class YoloConfig(NamedTuple):
    path: Path
    names: dict[int, str]
    root: str  # the `path` key
    entries: dict[str, list[str]]  # by split
    has_keypoints: bool


def is_config_file(path: Path) -> bool:
    """Recognise a data set's YAML file by its keys. A model's YAML file has `nc` too, but no splits."""
    keys = set(
        re.findall(rb"""(?m)(?:^|[{,\r])[^\w#\r\n{,]*(names|nc|train|val)["']?\s*:""", read_head(path, MAX_FILE_BYTES))
    )
    return b"names" in keys or (b"nc" in keys and len(keys) > 1)


def read_config(path: Path) -> YoloConfig:
    with wrap_read_errors(path, FILE_TYPE, yaml.YAMLError):
        content = {key.lower(): value for key, value in _load_mapping(path).items() if value not in NULL_VALUES}
        entries: dict[str, list[str]] = {}
        for key in filter(SPLIT_NAMES.__contains__, content):
            values = content[key] if isinstance(content[key], list) else [content[key]]
            if len(values) > MAX_SPLIT_ENTRIES:
                raise InputError(f"{key} has {len(values)} entries, over the limit of {MAX_SPLIT_ENTRIES}")
            if values:
                entries[SPLIT_NAMES[key]] = list(dict.fromkeys(_validate_text(value, key) for value in values))
        root = _validate_text(content.get("path", "."), "path")
        return YoloConfig(path, _parse_names(content), root, entries, "kpt_shape" in content)


def _load_mapping(path: Path) -> dict[str, Any]:
    """Load YAML within the limits. Aliases stay shared references, so no value is ever expanded."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"is over the limit of {MAX_FILE_BYTES >> 20} MB for a YAML file")
    text, depth = read_text(path, FILE_TYPE), 0
    for event in yaml.parse(text, LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING_DEPTH:
            raise InputError(f"is nested deeper than the limit of {MAX_NESTING_DEPTH} levels")
    content = yaml.load(text, LOADER)
    if not isinstance(content, dict):
        raise InputError("must be a mapping with the key names or nc")
    return content


def _validate_text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{name} holds a nested list or mapping where text is expected")
    if len(value) > MAX_VALUE_LENGTH:
        raise InputError(f"{name} holds a value over the limit of {MAX_VALUE_LENGTH} characters")
    return value


def _parse_names(content: dict[str, Any]) -> dict[int, str]:
    """Return the class names by index. With only `nc`, they are generated as Ultralytics does."""
    if "names" not in content and "nc" in content:
        count = _validate_text(content["nc"], "nc")
        if not count.isdecimal() or int(count) > MAX_CLASS_COUNT:
            raise InputError(f"nc is {count[:20]!r}, but must be an integer of at most {MAX_CLASS_COUNT}")
        return {index: f"class_{index}" for index in range(int(count))}
    names = content["names"]
    if isinstance(names, str):
        raise InputError("names must be a list, or a mapping from class indices")
    if len(names) > MAX_CLASS_COUNT:
        raise InputError(f"names has {len(names)} entries, over the limit of {MAX_CLASS_COUNT}")
    items = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(index): _validate_text(name, "names") for index, name in items}


def resolve_entry(config: YoloConfig, entry: str, fallback_directories: list[Path]) -> Path | None:
    """Find a split's directory or list file, whose stated path may come from another computer.

    Leading components are dropped until the path exists, but never the last one that names a split: a missing
    `../test/images` must not resolve to `images`.
    """
    root, stated_path = PureWindowsPath(config.root), PureWindowsPath(entry.strip())
    parent = config.path.parent
    bases = [parent / root.as_posix(), parent, parent / root.name, *fallback_directories]
    parts = (stated_path.parts[1:] if stated_path.anchor else stated_path.parts)[-MAX_PATH_COMPONENTS:]
    split_indices = [index for index, part in enumerate(parts) if is_split_name(part) and index >= len(parts) - 2]
    max_dropped_count = split_indices[-1] if split_indices else max(len(parts) - 1, 0)
    tails = [parts[start:] for start in range(max_dropped_count + 1) if ".." not in parts[start:]]
    relocated_paths = [base.joinpath(*tail) for base in bases for tail in tails]
    stated_paths = [base / stated_path.as_posix() for base in bases]
    # Roboflow writes `../train/images` for a directory that is beside the YAML file.
    candidates = [*relocated_paths, *stated_paths] if ".." in parts else [*stated_paths, *relocated_paths]
    return next((path for path in candidates if path.exists()), None)
