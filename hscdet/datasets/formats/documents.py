"""Parsing XML and JSON documents, and validating the types of their fields."""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from hscdet.core.errors import InputError
from hscdet.storage.text import read_text

type JsonObject = dict[str, Any]

UNNORMALIZED_TAG = re.compile(r"<[a-z0-9_.-]*+[A-Z]|xmlns")


def read_xml(path: Path, file_type: str) -> ElementTree.Element:
    """Parse an XML file, and reduce every tag to its lower-case name without a namespace."""
    text = read_text(path, file_type)
    root = ElementTree.fromstring(text.lstrip())
    if UNNORMALIZED_TAG.search(text):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
    return root


def read_json_object(path: Path, file_type: str) -> JsonObject:
    content = json.loads(read_text(path, file_type))
    if not isinstance(content, dict):
        raise InputError(f"is not a {file_type}: it must hold a JSON object")
    return content


def get_objects(parent: JsonObject, key: str) -> list[JsonObject]:
    """Return the list of objects at `key`. A missing key raises `KeyError`."""
    values = parent[key]
    if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
        raise InputError(f"{key!r} must be a list of objects")
    return values


def get_text(parent: JsonObject, key: str) -> str:
    """Return the string or number at `key` as text. A missing key raises `KeyError`."""
    if not isinstance(parent[key], str | int | float):
        raise InputError(f"{key!r} must be text, not {json.dumps(parent[key])[:40]}")
    return str(parent[key])
