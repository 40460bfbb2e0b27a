"""The XML of dlib's imglab: one file for many images, with 0-based boxes in the stored pixels (dlib ignores EXIF)."""

from pathlib import Path
from xml.etree import ElementTree

from hscdet.core.errors import wrap_read_errors
from hscdet.datasets.directory import DataDirectory
from hscdet.datasets.formats import per_split
from hscdet.datasets.formats.documents import read_xml
from hscdet.datasets.records import Annotation, Listing, Record, parse_flag, parse_number, parse_shape
from hscdet.datasets.splits import Layout

FILE_TYPE = "imglab file"
DEFAULT_LABEL = "object"


def discover_layouts(directory: DataDirectory) -> list[Layout]:
    paths = [path for path, tag in directory.xml_root_tags if tag == "dataset"]
    return per_split.build_layouts(directory, paths, parse_file)


def parse_file(path: Path) -> Listing:
    with wrap_read_errors(path, FILE_TYPE):
        root = read_xml(path, FILE_TYPE)
        return Listing([_parse_image(image) for image in root.iter("image")])


def _parse_image(image: ElementTree.Element) -> Record:
    annotations = [_parse_box(box) for box in image.findall("box")]
    shape = parse_shape(image.get("height"), image.get("width"))
    return Record(Path(image.attrib["file"]), annotations, shape, ignores_exif=True)


def _parse_box(element: ElementTree.Element) -> Annotation:
    names = "left", "top", "width", "height"
    left, top, width, height = (parse_number(element.get(name), f"a box's {name}") for name in names)
    box = left, top, left + width, top + height
    if parse_flag(element.get("ignore")):  # applies to every class, whatever its label
        return Annotation("", box, crowd=True)
    label = (element.findtext("label") or "").strip() or DEFAULT_LABEL
    return Annotation(label, box, parse_flag(element.get("difficult")))
