"""COCO JSON for object detection. A `bbox` is `x, y, width, height`, 0-based."""

import re
from pathlib import Path
from typing import Any

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets.directory import DataDirectory, read_head
from hscdet.datasets.formats import per_split
from hscdet.datasets.formats.documents import JsonObject, get_objects, get_text, read_json_object
from hscdet.datasets.labels import normalize_label
from hscdet.datasets.records import (
    Annotation,
    Box,
    Listing,
    Record,
    compute_enclosing_box,
    log_skipped_shape,
    parse_flag,
    parse_number,
    parse_shape,
)
from hscdet.datasets.splits import Layout

FILE_TYPE = "COCO file"
TOP_LEVEL_KEY = re.compile(rb'[^\[{]*\{.*"(images|annotations|categories|licenses|info)"\s*:', re.DOTALL)
IMAGES_KEY = re.compile(rb'"images"\s*:\s*\[\s*\{')
OTHER_TASK_PREFIXES = "captions", "person_keypoints", "panoptic", "stuff", "image_info"  # in COCO's own download


def discover_layouts(directory: DataDirectory) -> list[Layout]:
    paths = directory.list_annotation_files(".json")
    if directory.selected_file:
        paths = [path for path in paths if not re.search(rb'"(shapes|imagePath|imageData)"', read_head(path))]
    else:
        paths = [path for path in paths if not path.name.startswith(OTHER_TASK_PREFIXES) and _is_coco_file(path)]
    return per_split.build_layouts(directory, paths, parse_file)


def _is_coco_file(path: Path) -> bool:
    """Require a list of images: Label Studio's `notes.json`, for one, has only `categories` and `info`."""
    head = read_head(path)
    return bool(TOP_LEVEL_KEY.match(head) and (IMAGES_KEY.search(head) or IMAGES_KEY.search(read_head(path, -1))))


def parse_bbox(bbox: Any) -> Box:
    """Convert a COCO `bbox` to corners."""
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise InputError(f"a bbox must be [x, y, width, height], not {bbox!r}")
    x, y, width, height = (parse_number(value, "a bbox value") for value in bbox)
    return x, y, x + width, y + height


def normalize_id(value: object) -> str:
    """Return one key for an id, which tools write as 7, 7.0 or "7"."""
    return str(value).strip().removesuffix(".0")


def parse_file(path: Path) -> Listing:
    with wrap_read_errors(path, FILE_TYPE):
        content, listing = read_json_object(path, FILE_TYPE), Listing()
        categories = get_objects(content, "categories")
        labels = {normalize_id(category["id"]): normalize_label(get_text(category, "name")) for category in categories}
        if len(labels) < len(categories):
            raise InputError("two categories have the same id")
        images = get_objects(content, "images")
        annotations: dict[str, list[Annotation]] = {normalize_id(get_text(image, "id")): [] for image in images}
        if len(annotations) < len(images):
            raise InputError("two images have the same id")
        for item in get_objects(content, "annotations") if "annotations" in content else ():
            image_id, category_id = normalize_id(item["image_id"]), normalize_id(item["category_id"])
            if category_id not in labels:
                raise InputError(f"an annotation has category_id {category_id}, which is not in 'categories'")
            if image_id not in annotations:
                listing.repairs.add("annotations whose image_id is not in 'images'", f"image_id {image_id}")
            elif annotation := _parse_annotation(item, labels[category_id]):
                annotations[image_id].append(annotation)
            else:
                log_skipped_shape(listing.repairs, "keypoints or RLE mask without a bbox", f"image_id {image_id}")
        is_label_studio = isinstance(info := content.get("info"), dict) and info.get("contributor") == "Label Studio"
        for image, image_annotations in zip(images, annotations.values(), strict=True):
            name, shape = get_text(image, "file_name"), parse_shape(image.get("height"), image.get("width"))
            record = Record(Path(name), image_annotations, shape, is_label_studio=is_label_studio, coco_id=image["id"])
            listing.records.append(record)
        listing.category_ids = {label: int(category_id) for category_id, label in labels.items()}
        return listing


def _parse_annotation(item: JsonObject, label: str) -> Annotation | None:
    """Use the `bbox` or, if there is none, the polygons. Return `None` for other geometries."""
    polygons = item.get("segmentation")
    if item.get("bbox") or not (polygons or item.get("keypoints")):
        box = parse_bbox(item["bbox"])
    elif polygons and isinstance(polygons, list) and all(isinstance(polygon, list) for polygon in polygons):
        box = compute_enclosing_box([parse_number(value, "a vertex") for polygon in polygons for value in polygon])
    else:
        return None
    area = None if item.get("area") in (None, "") else parse_number(item["area"], "an area")
    return Annotation(label, box, parse_flag(item.get("ignore")), parse_flag(item.get("iscrowd")), area, bool(polygons))
