"""PASCAL text annotations, version 1.00, which INRIA uses. They are Latin-1, and their header states the origin."""

import re
from pathlib import Path

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets.directory import DataDirectory, read_head
from hscdet.datasets.formats import per_image
from hscdet.datasets.records import Annotation, Record, convert_inclusive_box, parse_number, parse_shape
from hscdet.datasets.repairs import RepairLog
from hscdet.datasets.splits import Layout
from hscdet.storage.text import read_text

FILE_TYPE = "PASCAL text annotation"
SIGNATURE = "PASCAL Annotation"
POINT_PATTERN = r"\(([^,()]*),([^,()]*)\)"
BOX_PATTERN = re.compile(
    rf'(?i)Bounding box for object\s+\d+\s+"([^"]*)"[^:]*:\s*{POINT_PATTERN}\s*-\s*{POINT_PATTERN}'
)


def discover_layouts(directory: DataDirectory) -> list[Layout]:
    paths = [path for path in directory.list_annotation_files(".txt") if SIGNATURE.encode() in read_head(path)]
    return per_image.build_layouts(directory, paths, parse_file)


def parse_file(path: Path, repairs: RepairLog) -> Record:
    with wrap_read_errors(path, FILE_TYPE):
        text = read_text(path, FILE_TYPE, declared_encoding="latin-1")
        if SIGNATURE not in text:
            raise InputError(f"is not a {FILE_TYPE}")
        boxes = BOX_PATTERN.findall(text)
        count_match = re.search(r"Objects with ground truth\s*:\s*(\d+)", text)
        if len(boxes) < max(text.lower().count("bounding box for"), int(count_match[1]) if count_match else 0):
            raise InputError(f"is truncated or malformed: only {len(boxes)} of its boxes can be parsed")
        origin_match = re.search(r"Top left pixel co-ordinates\s*:\s*\(\s*(\d)", text)
        origin = int(origin_match[1]) if origin_match else 1
        annotations = [
            Annotation(label, convert_inclusive_box([parse_number(value, "a corner") for value in corners], origin))
            for label, *corners in boxes
        ]
        size_match = re.search(r"Image size[^:]*:\s*(\d+)\s*x\s*(\d+)", text)
        name_match = re.search(r'Image filename\s*:\s*"([^"]*)"', text)
        shape = parse_shape(size_match[2], size_match[1]) if size_match else None
        return Record(Path(name_match[1] if name_match else ""), annotations, shape)
