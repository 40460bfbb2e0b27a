"""labelme JSON: one file for each image, with 0-based points in the upright image."""

import base64
import math
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.core.images import convert_to_rgb
from hscdet.datasets.directory import DataDirectory, read_head
from hscdet.datasets.formats import per_image
from hscdet.datasets.formats.documents import JsonObject, get_objects, get_text, read_json_object
from hscdet.datasets.pairing import ImageReference
from hscdet.datasets.records import (
    Annotation,
    Box,
    Record,
    compute_enclosing_box,
    convert_inclusive_box,
    log_skipped_shape,
    parse_flag,
    parse_number,
    parse_shape,
)
from hscdet.datasets.repairs import RepairLog
from hscdet.datasets.splits import Layout
from hscdet.media.image_files import open_image

FILE_TYPE = "labelme file"
TOP_LEVEL_KEY = re.compile(rb'[^\[{]*\{.*"(shapes|imagePath|imageData)"\s*:', re.DOTALL)
IGNORE_LABEL = "__ignore__"  # labelme's name for regions that are excluded from every class
REGION_SHAPES = {"rectangle", "polygon", "circle", "mask", "oriented_rectangle", "rotation"}
GROUPED_SHAPES = {"polygon", "mask"}  # those with one label and `group_id` are the visible pieces of one object


def discover_layouts(directory: DataDirectory) -> list[Layout]:
    """A file that is named after an image counts if it is beside a labelme file, so that damage is reported."""
    paths = directory.list_annotation_files(".json")
    labelme_paths = {path for path in paths if TOP_LEVEL_KEY.match(read_head(path))}
    parents = {path.parent for path in labelme_paths}
    paths = [
        path
        for path in paths
        if path in labelme_paths or (path.parent in parents and directory.image_index.find_images(ImageReference(path)))
    ]
    return per_image.build_layouts(directory, paths, parse_file, use_stated_paths=True)


def parse_file(path: Path, repairs: RepairLog) -> Record:
    with wrap_read_errors(path, FILE_TYPE):
        content = read_json_object(path, FILE_TYPE)
        pieces_by_object = defaultdict(list)
        for index, shape in enumerate(get_objects(content, "shapes")):
            label, shape_type = get_text(shape, "label"), str(shape.get("shape_type") or "polygon").strip().lower()
            if shape_type not in REGION_SHAPES:
                log_skipped_shape(repairs, shape_type, path)
                continue
            flags, is_ignored = shape.get("flags"), label == IGNORE_LABEL
            difficult = parse_flag(shape.get("difficult") or (isinstance(flags, dict) and flags.get("difficult")))
            is_grouped = shape_type in GROUPED_SHAPES and shape.get("group_id") not in (None, "")
            annotation = Annotation("" if is_ignored else label, _parse_box(shape, shape_type), difficult, is_ignored)
            pieces_by_object[(label, str(shape["group_id"])) if is_grouped else index].append(annotation)
        annotations = [
            pieces[0]._replace(box=compute_enclosing_box([value for piece in pieces for value in piece.box]))
            for pieces in pieces_by_object.values()
        ]
        stated_shape = parse_shape(content.get("imageHeight"), content.get("imageWidth"))
        read_image = partial(_read_embedded_image, path.absolute()) if content.get("imageData") else None
        image_path = Path(str(content.get("imagePath") or ""))
        return Record(image_path, annotations, stated_shape, read_embedded_image=read_image)


def _read_embedded_image(path: Path) -> np.ndarray:
    with wrap_read_errors(path, FILE_TYPE):
        content = base64.b64decode(get_text(read_json_object(path, FILE_TYPE), "imageData"))
    with open_image(path, content) as image:
        return convert_to_rgb(image)


def _parse_box(shape: JsonObject, shape_type: str) -> Box:
    points = shape["points"]
    if not isinstance(points, list) or not all(isinstance(point, list) and len(point) == 2 for point in points):
        raise InputError("a shape's points must be a list of [x, y] pairs")
    if len(points) < 2:
        raise InputError(f"a {shape_type} has {len(points)} points, but needs at least 2")
    coordinates = [parse_number(value, "a point's coordinate") for point in points for value in point]
    if shape_type == "circle":  # the centre, then a point on the circumference
        x, y = coordinates[:2]
        radius = math.dist((x, y), coordinates[2:4])
        return x - radius, y - radius, x + radius, y + radius
    box = compute_enclosing_box(coordinates)
    return convert_inclusive_box(box, 0) if shape_type == "mask" else box
