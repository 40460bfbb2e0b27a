"""Parsing of COCO result files and of the JSON lines of `hscdet detect`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

from pydantic import Field, TypeAdapter, ValidationError

from hscdet.core.errors import InputError
from hscdet.datasets.dataset import Dataset
from hscdet.datasets.formats.coco import normalize_id
from hscdet.datasets.results.image_index import ImageReference
from hscdet.datasets.results.rows import ResultRows, get_category_ids, is_yolo_data
from hscdet.storage.text import read_text

Number = Annotated[float, Field(ge=-1e30, le=1e30, allow_inf_nan=False)]  # so that no area overflows
Quadruple = tuple[Number, Number, Number, Number]


class _CocoEntry(TypedDict):
    image_id: int | float | str
    category_id: int | float | str
    bbox: Quadruple
    score: Number
    file_name: NotRequired[str]  # Ultralytics' image_id is the file's stem, whatever the data's ids are


class _LineDetection(TypedDict):
    label: str | int
    score: Number
    box: Quadruple


class _Line(TypedDict):
    source: str | int
    frame: NotRequired[int | None]
    detections: list[_LineDetection]


def parse_json_results(path: Path, dataset: Dataset) -> ResultRows:
    """Parse COCO entries or `detect` records, given as one JSON array or as one object per line."""
    text = read_text(path).strip()
    # pydantic's own parser rejects the escapes that stand for a file name's non-UTF-8 bytes.
    entries = json.loads(text) if text.startswith("[") else list(map(json.loads, filter(str.strip, text.split("\n"))))
    try:
        if entries and isinstance(entries[0], dict) and "image_id" not in entries[0]:
            return _convert_lines(TypeAdapter(list[_Line]).validate_python(entries))
        coco_entries = TypeAdapter(list[_CocoEntry]).validate_python(entries)
        if path.name.endswith("predictions.json"):
            _check_first_category_id(coco_entries, dataset)
        return _convert_coco_entries(coco_entries, dataset)
    except ValidationError as error:
        detail = error.errors(include_url=False)[0]
        location = "".join(
            f"entry {part + 1}: " if depth == 0 and isinstance(part, int) else f"{part}: "
            for depth, part in enumerate(detail["loc"])
        )
        raise InputError(f"not a readable file of detections: {location}{detail['msg']}") from error


def _convert_lines(lines: Iterable[_Line]) -> ResultRows:
    rows, listed_images = ResultRows(), []
    for line in lines:
        reference = ImageReference("path", str(line["source"]), line.get("frame"))
        listed_images.append(reference)
        for detection in line["detections"]:
            rows.append_row(reference, str(detection["label"]), detection["score"], *detection["box"])
    rows.listed_images = listed_images
    return rows


def _check_first_category_id(entries: list[_CocoEntry], dataset: Dataset) -> None:
    """Refuse Ultralytics' file if its ids could count from 0 or from 1. Releases that write `file_name` use 1."""
    if entries and is_yolo_data(dataset) and "file_name" not in entries[0]:
        decisive_ids = {"0", str(max(dataset.category_ids.values()))}
        if decisive_ids.isdisjoint(normalize_id(entry["category_id"]) for entry in entries):
            raise InputError(
                "its category_id could count from 0 (older Ultralytics releases) or from 1; "
                "if from 1, rename the file to coco.json, and otherwise predict with save_txt=True save_conf=True"
            )


def _convert_coco_entries(entries: list[_CocoEntry], dataset: Dataset) -> ResultRows:
    labels = _map_categories({entry["category_id"] for entry in entries}, dataset)
    rows, references = ResultRows(), dict[object, ImageReference]()
    for entry in entries:
        key = image_id, file_name = entry["image_id"], entry.get("file_name")
        if key not in references:
            references[key] = ImageReference("path", file_name) if file_name else ImageReference("id", str(image_id))
        x, y, width, height = entry["bbox"]
        rows.append_row(references[key], labels[entry["category_id"]], entry["score"], x, y, x + width, y + height)
    return rows


def _map_categories(stated_ids: set[int | float | str], dataset: Dataset) -> dict[int | float | str, str]:
    category_ids = get_category_ids(dataset)
    offset = is_yolo_data(dataset) and "0" in map(normalize_id, stated_ids)  # older Ultralytics releases count from 0
    labels = {str(category_id - offset): label for label, category_id in category_ids.items()}
    if unknown_ids := set(map(normalize_id, stated_ids)) - labels.keys():
        raise InputError(f"category_id {min(unknown_ids)} is not among the data's: {category_ids}")
    return {stated_id: labels[normalize_id(stated_id)] for stated_id in stated_ids}
