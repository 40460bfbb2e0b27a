"""Validation of stored content against a schema.

A schema is a type: a `TypedDict` (`NotRequired` marks an optional key), `list[X]`, `dict[str, X]`, `X | Y`,
`Literal[...]`, `np.ndarray`, `str`, `bool`, `int`, `float`, `None` or `Any`. It fixes keys and types; the object that
is built from the content checks shapes and ranges. Pydantic is not used, since `hscdet detect` would have to import it.
"""

import math
import reprlib
from functools import cache
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np

from hscdet.core.errors import InputError

Record = dict[str, Any]

MAX_INTEGER = 2**64 - 1
TYPE_NAMES = {
    NoneType: "null",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "a table",
    np.ndarray: "an array",
}


def check_schema(value: Any, schema: Any, location: str = "content", *, allow_unknown_keys: bool = False) -> None:
    """Raise `InputError` unless `value` matches `schema`. The message has the key path, which starts at `location`."""
    alternatives = get_args(schema) if get_origin(schema) is Union else (schema,)
    candidates = [alternative for alternative in alternatives if _matches_shallowly(value, alternative)]
    if not candidates:
        expected = " or ".join(dict.fromkeys(map(_describe_schema, alternatives)))
        actual = TYPE_NAMES[type(value)] if type(value) in (list, dict, np.ndarray) else reprlib.repr(value)
        raise InputError(f"{location} must be {expected}, not {actual}")
    schema = candidates[0]
    if is_typeddict(schema):
        field_types = _get_field_types(schema)
        if missing_keys := schema.__required_keys__ - value.keys():
            raise InputError(f"{location} lacks the key {min(missing_keys)!r}")
        if not allow_unknown_keys and (unknown_keys := value.keys() - field_types.keys()):
            raise InputError(f"{location} has the unknown key {reprlib.repr(min(unknown_keys))}")
        children = [(f".{key}", value[key], field_types[key]) for key in field_types if key in value]
    elif get_origin(schema) is list:
        (item_type,) = get_args(schema)
        children = [(f"[{index}]", item, item_type) for index, item in enumerate(value)]
    elif get_origin(schema) is dict:
        _, item_type = get_args(schema)
        children = [(f"[{reprlib.repr(key)}]", item, item_type) for key, item in value.items()]
    else:
        return
    for suffix, child, child_type in children:
        check_schema(child, child_type, location + suffix, allow_unknown_keys=allow_unknown_keys)


_get_field_types = cache(get_type_hints)


def _get_runtime_type(schema: Any) -> type:
    return dict if is_typeddict(schema) else get_origin(schema) or schema


def _matches_shallowly(value: Any, schema: Any) -> bool:
    """Whether `value` has the type of `schema`, ignoring its items. The first match resolves a union."""
    if schema is Any:
        return True
    if get_origin(schema) is Literal:
        return any(type(value) is type(option) and value == option for option in get_args(schema))
    if schema in (int, float) and isinstance(value, int):
        return not isinstance(value, bool) and abs(value) <= MAX_INTEGER
    if schema is float:
        return isinstance(value, float) and not math.isnan(value)
    return isinstance(value, _get_runtime_type(schema))


def _describe_schema(schema: Any) -> str:
    if get_origin(schema) is Literal:
        return " or ".join(map(repr, get_args(schema)))
    return TYPE_NAMES[_get_runtime_type(schema)]
