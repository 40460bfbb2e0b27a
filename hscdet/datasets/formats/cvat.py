"""CVAT for images XML: one file for a task or project, with 0-based coordinates in the upright image."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets.directory import DataDirectory
from hscdet.datasets.formats import per_split
from hscdet.datasets.formats.documents import read_xml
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
from hscdet.datasets.repairs import RepairLog
from hscdet.datasets.splits import Layout, find_split

FILE_TYPE = "CVAT file"


def discover_layouts(directory: DataDirectory) -> list[Layout]:
    paths = [path for path, tag in directory.xml_root_tags if tag == "annotations"]
    return per_split.build_layouts(directory, paths, parse_file)


def parse_file(path: Path) -> Listing:
    with wrap_read_errors(path, FILE_TYPE):
        root, listing = read_xml(path, FILE_TYPE), Listing()
        if root.find("track") is not None:
            raise InputError("is in the format 'CVAT for video'; export it as 'CVAT for images' or 'MOT'")
        listing.records = [_parse_image(image, listing.repairs) for image in root.findall("image")]
        return listing


def _parse_image(image: ElementTree.Element, repairs: RepairLog) -> Record:
    name, subset, annotations = image.attrib["name"], image.get("subset", "").strip(), []
    for element in image:
        if box := _parse_box(element):
            difficult = parse_flag(element.findtext("attribute[@name='difficult']"))
            annotations.append(Annotation(element.attrib["label"], box, difficult))
        else:
            log_skipped_shape(repairs, element.tag, name)
    shape = parse_shape(image.get("height"), image.get("width"))
    # A project's export has its images in images/SUBSET/.
    return Record(Path(subset, name), annotations, shape, split=find_split([subset]) if subset else None)


def _parse_box(element: ElementTree.Element) -> Box | None:
    """Return the box that encloses a shape, or `None` for points, polylines, cuboids, skeletons and tags."""

    def parse_attributes(*names: str) -> list[float]:
        return [parse_number(element.get(name), f"{name} of a {element.tag}") for name in names]

    angle = math.radians(parse_number(element.get("rotation") or 0, "a rotation"))  # about the shape's centre
    cosine, sine = abs(math.cos(angle)), abs(math.sin(angle))
    match element.tag:
        case "box":
            left, top, right, bottom = parse_attributes("xtl", "ytl", "xbr", "ybr")
            if not angle:
                return left, top, right, bottom
            x, y, x_radius, y_radius = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
            half_width, half_height = x_radius * cosine + y_radius * sine, x_radius * sine + y_radius * cosine
        case "ellipse":
            x, y, x_radius, y_radius = parse_attributes("cx", "cy", "rx", "ry")
            half_width = math.hypot(x_radius * cosine, y_radius * sine)
            half_height = math.hypot(x_radius * sine, y_radius * cosine)
        case "polygon":
            values = re.split("[,;]", element.attrib["points"].strip(" ;"))
            return compute_enclosing_box([parse_number(value, "a polygon's vertex") for value in values])
        case "mask":
            left, top, width, height = parse_attributes("left", "top", "width", "height")
            return left, top, left + width, top + height
        case _:
            return None
    return x - half_width, y - half_height, x + half_width, y + half_height
