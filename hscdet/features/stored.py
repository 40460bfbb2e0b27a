"""Conversion between features and the records that model files hold.

A record is `{"kind": name, **constructor arguments}`, in format 1 and format 2 alike. A `kind` is resolved among the
`Feature` subclasses that the process has already defined, so a file never causes an import.
"""

import inspect
import json
from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np

from hscdet.core.errors import InputError
from hscdet.features.base import Feature
from hscdet.features.colour import Colour
from hscdet.features.concatenation import Concatenation
from hscdet.features.hog import HOG
from hscdet.features.hsc import HSC
from hscdet.features.projection import Projected
from hscdet.storage.schema import Record, check_schema


class FeatureRecord(TypedDict):
    kind: str


class CellFeatureRecord(FeatureRecord):
    cell_size: float


class HSCRecord(CellFeatureRecord):
    dictionary: np.ndarray  # never a name or path: a model file is self-contained
    n_nonzero: int
    power: float
    softening: float


class ConcatenationRecord(FeatureRecord):
    features: list[FeatureRecord]


class ProjectedRecord(FeatureRecord):
    feature: FeatureRecord
    matrix: np.ndarray


BUILTIN_KINDS: dict[str, tuple[type[Feature], type]] = {
    "colour": (Colour, CellFeatureRecord),
    "concatenation": (Concatenation, ConcatenationRecord),
    "hog": (HOG, CellFeatureRecord),
    "hsc": (HSC, HSCRecord),
    "projected": (Projected, ProjectedRecord),
}


def serialize_feature(feature: Feature) -> Record:
    """Return the record of `feature`.

    Raises:
        InputError: `build_feature` could not rebuild `feature` from the record. Call this before a long training.
    """
    feature_class = type(feature)
    kind, name = _get_kind(feature_class), _get_qualified_name(feature_class)
    if _get_qualified_name(_find_feature_class(kind)) != name:
        raise InputError(f"the feature kind {kind!r} is built in; set another `kind` on {name}")
    settings = feature.get_settings()
    _check_arguments(feature_class, settings)
    for parameter in inspect.signature(feature_class).parameters.values():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if not is_variadic and parameter.name not in settings:  # a loaded model would silently use its default
            raise InputError(f"{name}.get_settings() must return the constructor's argument {parameter.name!r}")
    return {"kind": kind} | _serialize_value(settings, f"{name}.get_settings()")


def build_feature(record: Record) -> Feature:
    """Validate `record`, and build its feature.

    Raises:
        InputError: `record` is damaged, or no class of its kind is defined.
    """
    check_schema(record, FeatureRecord, "feature", allow_unknown_keys=True)
    kind = record["kind"]
    feature_class = _find_feature_class(kind)
    if kind in BUILTIN_KINDS:
        check_schema(record, BUILTIN_KINDS[kind][1], kind, allow_unknown_keys=True)
    settings = {name: _build_value(value) for name, value in record.items() if name != "kind"}
    _check_arguments(feature_class, settings)
    return feature_class(**settings)


def is_same_feature(first: Feature, second: Feature) -> bool:
    """Whether both features have the same kind and settings."""
    first_json, second_json = (
        json.dumps(serialize_feature(feature), default=np.ndarray.tolist) for feature in (first, second)
    )
    return first_json == second_json


def _serialize_value(value: Any, location: str) -> Any:
    match value:
        case Feature():
            return serialize_feature(value)
        case list() | tuple():
            return [_serialize_value(item, f"{location}[{index}]") for index, item in enumerate(value)]
        case dict() if all(isinstance(key, str) and key not in ("kind", "$array") for key in value):
            return {key: _serialize_value(item, f"{location}[{key!r}]") for key, item in value.items()}
        case np.generic():
            return _serialize_value(value.item(), location)
        case np.ndarray() if value.dtype.kind in "biuf":
            return value
        case None | bool() | int() | float() | str():
            return value
    raise InputError(
        f"{location} cannot be stored: use numbers, strings, numeric arrays, features, lists, "
        "and dicts whose keys are strings other than 'kind'"
    )


def _build_value(value: Any) -> Any:
    match value:
        case {"kind": _}:
            return build_feature(value)
        case dict():
            return {key: _build_value(item) for key, item in value.items()}
        case list():
            return [_build_value(item) for item in value]
    return value


def _check_arguments(feature_class: type[Feature], settings: Record) -> None:
    try:
        inspect.signature(feature_class).bind(**settings)
    except TypeError as error:
        raise InputError(f"the settings of {feature_class.__name__} do not fit its constructor: {error}") from None


def _find_feature_class(kind: str) -> type[Feature]:
    """Return the class of `kind`. Of a class that was redefined, as in a notebook, return the latest definition."""
    if kind in BUILTIN_KINDS:
        return BUILTIN_KINDS[kind][0]
    classes = {
        _get_qualified_name(subclass): subclass
        for subclass in _iterate_subclasses(Feature)
        if _get_kind(subclass) == kind and not inspect.isabstract(subclass)
    }
    if not classes:
        raise InputError(
            f"unknown feature kind {kind!r}; in Python, define or import its Feature subclass before loading the model"
        )
    if len(classes) > 1:
        raise InputError(f"{' and '.join(classes)} share the feature kind {kind!r}; set a distinct `kind` on each")
    return classes.popitem()[1]


def _iterate_subclasses(base: Any) -> Iterator[type[Feature]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _iterate_subclasses(subclass)


def _get_kind(feature_class: type[Feature]) -> str:
    """Return the name of `feature_class` in files. It is not inherited: a subclass of `HSC` must not load as `HSC`."""
    builtin_kinds = {builtin_class: kind for kind, (builtin_class, _) in BUILTIN_KINDS.items()}
    return builtin_kinds.get(feature_class) or vars(feature_class).get("kind", feature_class.__name__)


def _get_qualified_name(feature_class: type[Feature]) -> str:
    return f"{feature_class.__module__}.{feature_class.__qualname__}"
