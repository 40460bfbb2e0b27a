"""PASCAL VOC XML, as labelImg and many other tools write it. Corners are inclusive and 1-based."""

from pathlib import Path
from xml.etree import ElementTree

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets.directory import DataDirectory
from hscdet.datasets.formats import per_image
from hscdet.datasets.formats.documents import read_xml
from hscdet.datasets.records import (
    Annotation,
    Record,
    convert_inclusive_box,
    log_skipped_shape,
    parse_flag,
    parse_number,
    parse_shape,
)
from hscdet.datasets.repairs import RepairLog
from hscdet.datasets.splits import Layout

FILE_TYPE = "VOC annotation"
CORNERS = "xmin", "ymin", "xmax", "ymax"
OTHER_SHAPES = "polygon", "robndbox", "point", "line", "segm"  # extensions of other tools


def discover_layouts(directory: DataDirectory) -> list[Layout]:
    """A file with no root element counts if it is beside a VOC file, so that damage is reported and not skipped."""
    root_tags = directory.xml_root_tags
    paths = [path for path, tag in root_tags if tag == "annotation"]
    if not all(tag for _, tag in root_tags):
        parents = {path.parent for path in paths}
        paths = [path for path, tag in root_tags if tag == "annotation" or (not tag and path.parent in parents)]
    return per_image.build_layouts(directory, paths, parse_file)


def parse_file(path: Path, repairs: RepairLog, origin: int = 1) -> Record:
    with wrap_read_errors(path, FILE_TYPE):
        root = read_xml(path, FILE_TYPE)
        if root.tag != "annotation":
            raise InputError(f"is not a {FILE_TYPE}: its root element is <{root.tag}>")
        annotations = []
        for element in root.findall("object"):  # excludes the parts inside an object
            has_box = element.find("bndbox") is not None
            if not has_box and (other_shapes := [child.tag for child in element if child.tag in OTHER_SHAPES]):
                log_skipped_shape(repairs, other_shapes[0], path)
            else:
                annotations.append(_parse_object(element, origin))
        size = root.find("size")
        shape = None if size is None else parse_shape(size.findtext("height"), size.findtext("width"))
        return Record(Path((root.findtext("filename") or "").strip()), annotations, shape)


def _parse_object(element: ElementTree.Element, origin: int) -> Annotation:
    label = (element.findtext("name") or "").strip()
    if not label:
        raise InputError("an object has no name")
    box = element.find("bndbox")  # a path such as "bndbox/xmin" would be evaluated in Python, and not in C
    corners = [parse_number(None if box is None else box.findtext(name), f"{name} of a {label!r}") for name in CORNERS]
    return Annotation(label, convert_inclusive_box(corners, origin), parse_flag(element.findtext("difficult")))
