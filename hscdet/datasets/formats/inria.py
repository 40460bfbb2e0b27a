"""The INRIA Person layout: `Train` and `Test`, each with `annotations`, `pos` and `neg`."""

from functools import partial
from pathlib import Path

from hscdet.datasets.directory import DataDirectory
from hscdet.datasets.formats import pascal_text, per_image, voc
from hscdet.datasets.records import Listing, Record
from hscdet.datasets.repairs import RepairLog
from hscdet.datasets.splits import UNASSIGNED, Layout, SplitSource
from hscdet.media.images import IMAGE_SUFFIXES
from hscdet.storage import files


def discover_layouts(directory: DataDirectory) -> list[Layout]:
    if directory.selected_file:
        return []
    layout, root = Layout(), directory.root
    for split, path in {"train": root / "Train", "test": root / "Test", UNASSIGNED: root}.items():
        if (path / "annotations").is_dir() and (path / "pos").is_dir():
            list_images = partial(files.list_files, path / "pos", IMAGE_SUFFIXES)
            layout.add_source(split, SplitSource(path, partial(_read_split, path), list_images))
    return [layout] if layout.splits else []


def _parse_file(path: Path, repairs: RepairLog) -> Record:
    if path.suffix.lower() == ".xml":  # the XML copies of this set keep the original's 0-based coordinates
        return voc.parse_file(path, repairs, origin=0)
    return pascal_text.parse_file(path, repairs)


def _read_split(path: Path) -> Listing:
    repairs, paths = RepairLog(), files.list_files(path / "annotations", {".txt", ".xml"})
    annotation_files = per_image.pair_annotation_files(DataDirectory(path / "pos"), paths, _parse_file, repairs)
    listing = per_image.read_listing(list(annotation_files), annotation_files, _parse_file)
    listing.repairs.extend(repairs)
    listing.records += map(Record, files.list_files(path / "neg", IMAGE_SUFFIXES))
    return listing
