"""CSV with one row for each box. A row with a file name and no box is a background image.

With a header, corners are inclusive and 1-based, like the VOC XML from which such tables are usually generated.
Without one, six columns are keras-retinanet's format, whose corners are 0-based.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets.directory import DataDirectory, read_head
from hscdet.datasets.formats import per_split
from hscdet.datasets.formats.voc import CORNERS
from hscdet.datasets.pairing import remove_image_suffix
from hscdet.datasets.records import Annotation, Listing, Record, convert_inclusive_box, parse_flag
from hscdet.datasets.splits import Layout, find_split
from hscdet.datasets.tables import (
    Columns,
    HeaderlessTable,
    MissingColumnsError,
    Row,
    parse_headerless_table,
    read_table,
)
from hscdet.storage.text import read_text

REQUIRED_COLUMNS: Columns = {
    "filename": ("file", "image", "imagename", "imagepath", "filepath", "path", "imageid"),
    "class": ("label", "classname", "category", "name"),
    "xmin": ("x1", "left"),
    "ymin": ("y1", "top"),
    "xmax": ("x2", "right"),
    "ymax": ("y2", "bottom"),
}
OPTIONAL_COLUMNS: Columns = {"width": (), "height": (), "difficult": (), "split": ("subset", "set")}
MAX_NORMALIZED_VALUE = 1.1  # a table with no larger corner is not in pixels
MIN_ORDERED_FRACTION = 0.9  # of a headerless table's rows, in which xmin <= xmax and ymin <= ymax
MIN_HEADER_CELLS = 5  # a row above the data with fewer values is a title
NUMBER_PATTERN = re.compile(r"[-−]?\d[\d.,\s]*(e[-+]?\d+)?", re.IGNORECASE)


class ColumnOrder(NamedTuple):
    columns: tuple[str, ...]
    is_inclusive: bool


HEADERLESS_ORDERS = [
    ColumnOrder(("filename", *CORNERS, "class"), is_inclusive=False),
    ColumnOrder(("filename", "class", *CORNERS), is_inclusive=False),
    ColumnOrder(("filename", "width", "height", "class", *CORNERS), is_inclusive=True),  # TensorFlow's tutorials
]


def discover_layouts(directory: DataDirectory) -> list[Layout]:
    paths = directory.list_annotation_files(".csv", ".tsv")
    paths = [path for path in paths if directory.selected_file or _is_annotation_table(path)]
    return per_split.build_layouts(directory, paths, parse_file)


def _is_annotation_table(path: Path) -> bool:
    """Recognise a table of boxes by its first rows. One with a score column holds a detector's results."""
    head = read_head(path).decode("ascii", "replace").replace("\r", "\n")
    if header := re.search(r"(?im)^.*(\bx[ _-]?min\b|\bx1\b|\bleft\b.*\btop\b).*$", head):
        return not re.search(r"(?i)\b(score|conf)\b", header[0])
    table = _split_headerless_table(head)
    return table is not None and len(table.rows[0][1]) >= len(REQUIRED_COLUMNS)


def _split_headerless_table(text: str) -> HeaderlessTable | None:
    table = parse_headerless_table(text, lambda cell: remove_image_suffix(cell) != cell)
    has_header = table and any(sum(map(bool, cells)) >= MIN_HEADER_CELLS for cells in table.title_rows)
    return None if has_header else table


def parse_file(path: Path) -> Listing:
    with wrap_read_errors(path, "table of boxes"):
        try:
            rows, is_inclusive = list(read_table(path, REQUIRED_COLUMNS, OPTIONAL_COLUMNS)), True
        except MissingColumnsError:
            table = _split_headerless_table(read_text(path, "table"))
            if table is None:
                raise
            rows, is_inclusive = _infer_columns(table)
        rows_by_image = defaultdict(list)
        for row in rows:
            if not row.cells["filename"]:
                raise InputError(f"line {row.line}: the filename is missing")
            rows_by_image[row.cells["filename"], row.cells.get("split", "")].append(row)
        records = [_build_record(image_rows, is_inclusive=is_inclusive) for image_rows in rows_by_image.values()]
        corners = [value for record in records for annotation in record.annotations for value in annotation.box]
        if corners and max(corners) <= MAX_NORMALIZED_VALUE:
            raise InputError("every corner lies in 0–1, but this format counts in pixels")
        return Listing(records)


def _has_box(row: Row) -> bool:
    return any(row.cells[corner] for corner in CORNERS)


def _infer_columns(table: HeaderlessTable) -> tuple[list[Row], bool]:
    """Return the rows under the only column order that fits, and whether its corners are inclusive."""
    column_count = max(max(index for index, cell in enumerate(cells, 1) if cell) for _, cells in table.rows)
    candidates = []
    for columns, is_inclusive in HEADERLESS_ORDERS:
        if column_count in (1, len(columns)):
            rows = [
                Row(line, dict(zip(columns, cells + [""] * len(columns), strict=False)), table.number_parser)
                for line, cells in table.rows
            ]
            if _has_ordered_corners(rows):
                candidates.append((rows, is_inclusive))
    if len(candidates) != 1 and column_count > 1:
        orders = " or ".join(",".join(order.columns) for order in HEADERLESS_ORDERS)
        cause = "fit more than one of" if candidates else "are not"
        raise InputError(f"has no header, and its {column_count} columns {cause} {orders}; add a header row")
    return candidates[0]


def _has_ordered_corners(rows: Sequence[Row]) -> bool:
    """Return whether the corner columns hold corners, and not class names or a width and height."""
    box_rows = [row for row in rows if _has_box(row)]
    numeric_rows = [row for row in box_rows if all(NUMBER_PATTERN.fullmatch(row.cells[name]) for name in CORNERS)]
    if len(numeric_rows) * 2 < len(box_rows):
        return False
    boxes = [[row.parse_number(name) for name in CORNERS] for row in box_rows]
    return sum(x1 <= x2 and y1 <= y2 for x1, y1, x2, y2 in boxes) >= MIN_ORDERED_FRACTION * len(boxes)


def _build_record(rows: Sequence[Row], *, is_inclusive: bool) -> Record:
    annotations, shapes = [], set()
    for row in filter(_has_box, rows):
        if not row.cells["class"]:
            raise InputError(f"line {row.line}: the class is missing")
        x1, y1, x2, y2 = corners = [row.parse_number(name) for name in CORNERS]
        box = convert_inclusive_box(corners, 1) if is_inclusive else (x1, y1, x2, y2)
        annotations.append(Annotation(row.cells["class"], box, parse_flag(row.cells.get("difficult"))))
        if row.cells.get("height") and row.cells.get("width"):
            height, width = row.parse_number("height"), row.parse_number("width")
            is_box_size = max(abs(height - (y2 - y1)), abs(width - (x2 - x1))) <= 1
            if not is_box_size and min(height, width) >= 1:
                shapes.add((height, width))
    name, split = rows[0].cells["filename"], rows[0].cells.get("split")
    stated_shape = shapes.pop() if len(shapes) == 1 else None
    return Record(Path(name), annotations, stated_shape, split=find_split([split]) if split else None)
