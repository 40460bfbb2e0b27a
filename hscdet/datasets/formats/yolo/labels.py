"""YOLO label files: finding the one for each image, and parsing it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets.directory import read_head
from hscdet.datasets.pairing import IMAGE_DIRECTORIES, fold_name, normalize_stem
from hscdet.datasets.records import Annotation, compute_enclosing_box, parse_number
from hscdet.storage import files
from hscdet.storage.text import read_text

MAX_NORMALIZED_VALUE = 1.25  # a larger value means pixels, or another format
LABEL_DIRECTORIES = "labels", "Labels", "LABELS"
LABEL_ROW = re.compile(rb"(?m)^\W*\d+(\.0*)?(\s+-?[01]([.,]\d*)?([eE][-+]?\d+)?){4}")


def is_label_file(path: Path) -> bool:
    """Return whether a text file has a row in YOLO's syntax."""
    return bool(LABEL_ROW.search(read_head(path)))


def _generate_label_directories(image_directory: Path) -> Iterator[Path]:
    """Yield the directories that may hold the labels, starting with Ultralytics' rule: `labels` for `images`."""
    parts = image_directory.absolute().parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() in IMAGE_DIRECTORIES:
            yield from (Path(*parts[:index], name, *parts[index + 1 :]) for name in LABEL_DIRECTORIES)
    yield image_directory
    for parent in image_directory, image_directory.absolute().parent:
        yield from (parent / name for name in LABEL_DIRECTORIES)


def pair_label_files(images: Collection[Path], text_files: Iterable[Path]) -> dict[Path, Path]:
    """Map images to label files, by relative path or else by a stem that is unique on both sides.

    Args:
        images: Every image of the data set.
        text_files: The candidates for pairing by stem, as absolute paths.

    Returns:
        The absolute path of the label file, for each image that has one.

    Raises:
        InputError: One label file belongs equally to images in two directories.
    """
    images_by_directory = defaultdict(list)
    for image in images:
        images_by_directory[image.parent].append(image)
    listings: dict[Path, dict[str, Path]] = {}
    label_files: dict[Path, Path] = {}
    for image_directory, directory_images in images_by_directory.items():
        for label_directory in _generate_label_directories(image_directory):
            if label_directory not in listings:
                paths = files.list_files(label_directory.absolute(), {".txt"})
                listings[label_directory] = {path.stem: path for path in paths}
            if listing := listings[label_directory]:
                for image in directory_images:
                    if image.stem in listing:
                        label_files.setdefault(image, listing[image.stem])
    _check_distinct_label_files(label_files)
    if len(label_files) < len(images):
        listed_files = {path for listing in listings.values() for path in listing.values()}
        labelled_directories = {image.parent for image in label_files}
        unpaired_files = {*text_files, *listed_files} - set(label_files.values())
        for image, path in _pair_by_stem(images, unpaired_files).items():
            # Where a directory has its labels, a file elsewhere is not ground truth for its background images.
            if image not in label_files and (path in listed_files or image.parent not in labelled_directories):
                label_files[image] = path
    return label_files


def _check_distinct_label_files(label_files: dict[Path, Path]) -> None:
    images_by_file: dict[Path, Path] = {}
    for image, path in label_files.items():
        other_image = images_by_file.setdefault(path, image)
        if other_image is not image and not other_image.parent.samefile(image.parent):
            raise InputError(f"{path}: could label {other_image} or {image}; give each directory its own labels")


def _pair_by_stem(images: Collection[Path], paths: Iterable[Path]) -> dict[Path, Path]:
    image_counts = Counter(fold_name(image.stem) for image in images)
    paths_by_stem = defaultdict(list)
    for path in paths:
        for stem in {fold_name(path.stem), normalize_stem(path.stem)}:
            paths_by_stem[stem].append(path)
    label_files = {}
    for image in images:
        stem = fold_name(image.stem)
        candidates = paths_by_stem.get(stem, [])
        if image_counts[stem] == 1 and len(candidates) == 1 and is_label_file(candidates[0]):
            label_files[image] = candidates[0]
    return label_files


def parse_label_file(path: Path, names: dict[int, str], *, has_keypoints: bool = False) -> list[Annotation]:
    """Parse the rows of a label file into annotations with normalized boxes."""
    annotations = []
    for line_number, line in enumerate(read_text(path, "YOLO label file").splitlines(), 1):
        if values := line.partition("#")[0].split():
            with wrap_read_errors(f"{path}: line {line_number}", "YOLO label"):
                annotations.append(_parse_row(values[:5] if has_keypoints else values, names))
    return annotations


def _parse_row(values: list[str], names: dict[int, str]) -> Annotation:
    """Parse a class index, then a box's centre and size with an optional score, or an outline's vertices."""
    class_index, *coordinates = (parse_number(value.replace(",", "."), "a value") for value in values)
    if class_index not in names:
        raise InputError(f"class {values[0]} has no name; there are {len(names)} names")
    if len(coordinates) in (4, 5):
        x, y, width, height = coordinates = coordinates[:4]
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(coordinates) >= 6 and len(coordinates) % 2 == 0:
        box = compute_enclosing_box(coordinates)
    else:
        raise InputError(f"has {len(values)} values, but needs a class and then x, y, width and height, or an outline")
    if max(map(abs, coordinates)) > MAX_NORMALIZED_VALUE:
        raise InputError(f"{max(coordinates, key=abs):g} is not a fraction of the image's size, from 0 to 1")
    return Annotation(names[int(class_index)], box)
