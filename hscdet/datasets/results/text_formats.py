"""Parsing of VOC result files (one per class) and Ultralytics `save_txt` predictions (one per image)."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets.dataset import Dataset
from hscdet.datasets.labels import normalize_label
from hscdet.datasets.records import convert_inclusive_box, parse_number
from hscdet.datasets.results.image_index import ImageReference
from hscdet.datasets.results.rows import ResultRows, is_yolo_data
from hscdet.storage.text import read_text

CLASS_LIST_NAME = "classes.txt"
VOC_PREFIX_PATTERN = re.compile(r"^comp\d+_(.*?_)??det_[^_]+_")
MAX_RELATIVE_COORDINATE = 1.25
ORIENTED_BOX_VALUE_COUNT = 9  # four corners and a confidence
MIN_POSE_LINE_COUNT = 4


def parse_text_results(paths: Sequence[Path], dataset: Dataset, file_labels: Mapping[str, str]) -> ResultRows:
    """Parse the text files of one directory. `file_labels` gives the class of a VOC file, by file name.

    A line of either format can have six numbers. The files are Ultralytics' if the coordinates are normalized.
    """
    result_paths = [path for path in paths if path.name.lower() != CLASS_LIST_NAME]
    first_lines = ((path, line) for path in result_paths for _, line in _iterate_lines(path) if line[0] != "#")
    path, line = next(first_lines, (None, ""))
    if path and not VOC_PREFIX_PATTERN.match(path.name) and _is_normalized_line(line):
        return _parse_ultralytics_files(result_paths, _read_class_names(path.with_name(CLASS_LIST_NAME), dataset))
    rows, known_labels = ResultRows(), dataset.labels
    for path in result_paths:
        with wrap_read_errors(path, "VOC result file"):
            _parse_voc_file(path, file_labels.get(path.name) or _infer_voc_label(path, known_labels), rows)
    return rows


def _iterate_lines(path: Path) -> Iterator[tuple[int, str]]:
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            yield line_number, line.strip()


def _split_numbers(line: str) -> list[str]:
    return line.partition("#")[0].replace(",", ".").split()


def _is_normalized_line(line: str) -> bool:
    try:
        values = [float(field) for field in _split_numbers(line)]
    except ValueError:
        return False
    return len(values) >= 5 and values[0].is_integer() and max(map(abs, values[1:5])) <= MAX_RELATIVE_COORDINATE


def _infer_voc_label(path: Path, known_labels: Sequence[str]) -> str:
    """The class ends the file's name."""
    stem = unquote(path.stem)
    label = normalize_label(VOC_PREFIX_PATTERN.sub("", stem))
    if label != stem or label in known_labels:
        return label
    return max((known for known in known_labels if stem.endswith(f"_{known}")), key=len, default=label)


def _parse_voc_file(path: Path, label: str, rows: ResultRows) -> None:
    """A line is an image's name, a score, and inclusive corners that count from 1."""
    for line_number, line in _iterate_lines(path):
        name, *fields = line.rsplit(None, 5)
        try:
            if len(fields) != 5:
                raise InputError(f"line {line_number} is not an image's name, a score and four corners")
            score, *corners = (parse_number(field, f"line {line_number}: a value") for field in fields)
        except InputError:
            if line.startswith("#"):  # a comment; an image's name may start with "#" too
                continue
            raise
        if not name.startswith("# ") and name != "#":
            rows.append_row(ImageReference("name", name), label, score, *convert_inclusive_box(corners, 1))


def _read_class_names(class_list: Path, dataset: Dataset) -> dict[int, str]:
    if class_list.is_file():
        return dict(enumerate(line for _, line in _iterate_lines(class_list)))
    if is_yolo_data(dataset):
        return {category_id - 1: label for label, category_id in dataset.category_ids.items()}
    if len(dataset.labels) == 1:
        return {0: dataset.labels[0]}
    raise InputError(
        f"{class_list.parent}: Ultralytics (YOLO) predictions give class indices, and the data does not define them; "
        f"list the model's class names, one per line, in {class_list}"
    )


def _parse_ultralytics_files(paths: Sequence[Path], class_names: Mapping[int, str]) -> ResultRows:
    rows, value_counts = ResultRows(is_relative=True), set()
    for path in paths:
        for line_number, line in _iterate_lines(path):
            if fields := _split_numbers(line):
                with wrap_read_errors(f"{path}: line {line_number}", "Ultralytics (YOLO) prediction"):
                    class_index, *values = (parse_number(field, "a value") for field in fields)
                    if class_index not in class_names:
                        raise InputError(
                            f"YOLO class {fields[0]} has no name; list the model's classes in {CLASS_LIST_NAME}"
                        )
                    rows.append_row(
                        ImageReference("stem", path.stem), class_names[int(class_index)], *_parse_prediction(values)
                    )
                value_counts.add(len(values))
    # Outlines vary in length. A box followed by keypoints does not, and would be misread as an outline.
    if (
        len(value_counts) == 1
        and max(value_counts) > ORIENTED_BOX_VALUE_COUNT + 1
        and len(rows.values) >= MIN_POSE_LINE_COUNT
    ):
        raise InputError(
            f"{paths[0].parent}: these YOLO predictions seem to hold keypoints; save them with save_json=True"
        )
    return rows


def _parse_prediction(values: list[float]) -> tuple[float, ...]:
    """Convert a centre and size or an outline, a confidence, and an optional track id to a score and corners."""
    if len(values) >= 6 and len(values) % 2 == 0 and values[-1] >= 1 and values[-1].is_integer():
        values = values[:-1]
    if len(values) < 5 or len(values) % 2 == 0 or not 0 <= values[-1] <= 1:
        raise InputError("this YOLO prediction has no confidence, so it cannot be ranked; predict with save_conf=True")
    *coordinates, score = values
    if max(map(abs, coordinates)) > MAX_RELATIVE_COORDINATE:
        raise InputError(f"{max(coordinates, key=abs):g} is not a normalized YOLO coordinate, from 0 to 1")
    if len(coordinates) == 4:
        x, y, width, height = coordinates
        return score, x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return score, min(coordinates[::2]), min(coordinates[1::2]), max(coordinates[::2]), max(coordinates[1::2])
