"""Configs: TOML files validated by pydantic, which inherit from a `base` and accept `key=value` overrides."""

import os
import re
import reprlib
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from hscdet.core.errors import InputError, build_unknown_name_error, wrap_read_errors
from hscdet.core.paths import PathLike
from hscdet.runtime.progress import log
from hscdet.storage import files
from hscdet.storage.text import read_text

type Overrides = Mapping[str, Any] | Sequence[str] | None
type OneOrMore[T] = Annotated[
    tuple[T, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]

MAX_BASE_DEPTH = 16
MAX_CONFIG_BYTES = 4 << 20
MAX_NESTING_DEPTH = 16
MAX_VALUE_COUNT = 1_000_000
MAX_LIST_LENGTH = 256
MAX_INTEGER_BITS = 64  # as in TOML


class Settings(BaseModel):
    """The base class of every config and config section: immutable, with no unknown keys and no NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_dict())

    def get_unused_keys(self) -> dict[str, str]:
        """Map each dotted key or section that has no effect under these settings to the reason.

        `load_settings` refuses an override of such a key.
        """
        return {}


def load_settings[S: Settings](
    settings_class: type[S], config: PathLike | Mapping[str, Any] | S, overrides: Overrides = None
) -> S:
    """Load a config, apply `overrides`, and validate the result.

    Args:
        settings_class: The schema.
        config: A shipped name, a TOML file, a mapping or an instance. A `base` key names a config to inherit from.
        overrides: Dotted keys, as `{"model.parts": 8}` or `["model.parts=8"]`.

    Raises:
        InputError: A key is unknown, a value is invalid or too large, or an override would have no effect.
    """
    table = config.to_dict() if isinstance(config, Settings) else _load_table(config, Path(), 0)
    changes: dict[str, Any] = {}
    for override in _parse_overrides(overrides):
        earlier_values = flatten_table(changes)
        for key, value in flatten_table(override).items():
            if key in earlier_values and earlier_values[key] != value:
                log.warning("%s is set twice; using the last value, %s", key, reprlib.repr(value))
        changes = merge_tables(changes, override)
    try:
        settings = settings_class.model_validate(merge_tables(table, changes))
    except ValidationError as error:
        name = config if isinstance(config, str | os.PathLike) else "the config"
        raise InputError(f"{name}: {_format_error(settings_class, error.errors()[0])}") from None
    unused_keys = settings.get_unused_keys()
    for key in flatten_table(changes):
        for unused_key, reason in unused_keys.items():
            if key == unused_key or key.startswith(f"{unused_key}."):
                raise InputError(f"{key} would have no effect: {reason}")
    return settings


def get_override_keys(overrides: Overrides) -> list[str]:
    """Return the dotted key of every value that `overrides` sets."""
    return [key for override in _parse_overrides(overrides) for key in flatten_table(override)]


def merge_tables(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` recursively updated with `changes`."""
    merged = dict(base)
    for key, value in changes.items():
        both_are_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge_tables(merged[key], value) if both_are_tables else value
    return merged


def flatten_table(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of a nested table by dotted key."""
    values: dict[str, Any] = {}
    for key, value in table.items():
        values |= flatten_table(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return values


def _load_table(config: PathLike | Mapping[str, Any], directory: Path, depth: int) -> dict[str, Any]:
    """Load a config and its bases. `directory` holds the config that names this one as its base."""
    if isinstance(config, Mapping):
        table = dict(config)
        _check_limits(table)
    else:
        if depth and (directory / config).is_file():
            config = directory / config
        path = files.resolve_name(config, "config", files.list_shipped_files("configs", ".toml"))
        directory = path.parent
        with wrap_read_errors(path, "TOML config"):
            if depth > MAX_BASE_DEPTH:
                raise InputError(f"its bases form a cycle, or a chain of more than {MAX_BASE_DEPTH} configs")
            if path.stat().st_size > MAX_CONFIG_BYTES:
                raise InputError(f"is larger than the limit of {MAX_CONFIG_BYTES >> 20} MB for a config")
            table = tomllib.loads(read_text(path, "config"))
            _check_limits(table)
    if "base" not in table:
        return table
    base = table.pop("base")
    return merge_tables(_load_table(str(base), directory, depth + 1), table)


def _check_limits(table: Mapping[str, Any]) -> None:
    """Refuse an oversized table before any recursive function or validator receives it."""
    stack: list[tuple[tuple[str, ...], Any]] = [((), table)]
    for _ in range(MAX_VALUE_COUNT):
        if not stack:
            return
        key_parts, value = stack.pop()
        if len(key_parts) > MAX_NESTING_DEPTH:
            raise InputError(f"{key_parts[0]} is nested more than {MAX_NESTING_DEPTH} levels deep")
        if isinstance(value, Mapping):
            stack += [((*key_parts, str(key)), child) for key, child in value.items()]
        elif isinstance(value, list | tuple):
            if len(value) > MAX_LIST_LENGTH:
                raise InputError(f"{'.'.join(key_parts)} has {len(value)} values; the limit is {MAX_LIST_LENGTH}")
            stack += [((*key_parts, str(index)), child) for index, child in enumerate(value)]
        elif isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
            raise InputError(f"{'.'.join(key_parts)} does not fit in a {MAX_INTEGER_BITS}-bit integer")
    raise InputError(f"a config may have at most {MAX_VALUE_COUNT} values")


def _parse_overrides(overrides: Overrides) -> Iterator[dict[str, Any]]:
    """Yield each override as a nested table."""
    if isinstance(overrides, Mapping):
        assignments = list(overrides.items())
    else:
        assignments = list(map(_parse_assignment, [overrides] if isinstance(overrides, str) else overrides or ()))
    for key, value in assignments:
        for part in reversed(_split_key(key)):
            value = {part: value}
        _check_limits(value)
        yield value


def _parse_assignment(text: str) -> tuple[str, Any]:
    key, separator, value = text.partition("=")
    if not separator:
        raise InputError(f"a setting is written key=value, not {reprlib.repr(text)}")
    with suppress(ValueError, RecursionError):
        table = tomllib.loads(f"value = {value}")
        if len(table) == 1:  # a newline could add assignments, which would be dropped
            return key, table["value"]
    return key, value.strip()  # a string needs no quotes


def _split_key(key: str) -> list[str]:
    """Split a dotted key. As in TOML, a quoted part may contain dots: `classes."no. 1".parts`."""
    parts = re.findall(r'(?:^|\.)\s*(?:"([^"]*)"\s*(?=\.|$)|([^.]*))', key)
    return [quoted or bare.strip() for quoted, bare in parts]


def _iterate_keys(settings_class: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in settings_class.model_fields.items():
        yield prefix + name
        if get_origin(field.annotation) is not dict:
            for field_type in (field.annotation, *get_args(field.annotation)):
                if isinstance(field_type, type) and issubclass(field_type, BaseModel):
                    yield from _iterate_keys(field_type, f"{prefix}{name}.")


def _format_error(settings_class: type[BaseModel], error: Any) -> str:
    """Format one of pydantic's validation errors as a line that names the key."""
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        known_keys = list(_iterate_keys(settings_class))
        matches = [known for known in known_keys if known.rpartition(".")[2] == error["loc"][-1]]
        if matches:
            return f"unknown key {key!r}; did you mean {' or '.join(map(repr, matches))}?"
        return str(build_unknown_name_error("key", key, known_keys))
    message = error["msg"].removeprefix("Value error, ")
    return f"{key} = {reprlib.repr(error['input'])}: {message[0].lower()}{message[1:]}" if key else message
