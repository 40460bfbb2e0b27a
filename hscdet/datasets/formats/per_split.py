"""Layouts in which one annotation file describes many images."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from hscdet.datasets.directory import DataDirectory
from hscdet.datasets.pairing import ImageReference
from hscdet.datasets.records import Listing
from hscdet.datasets.splits import HELD_OUT_SPLITS, UNASSIGNED, Layout, PathParts, SplitSource, assign_splits

# Parses one annotation file. Each record's path is the image's name as the file states it.
type Parser = Callable[[Path], Listing]


def build_layouts(directory: DataDirectory, paths: Sequence[Path], parse: Parser) -> list[Layout]:
    """Assign splits by the files' paths or, if none is held out, by each record's split field or image path."""
    if not paths:
        return []
    path_by_parts = {directory.get_relative_parts(path): path for path in paths}
    read = cache(partial(_read_paired_listing, directory, parse))

    def read_labels(parts: PathParts) -> list[str]:
        return [annotation.label for record in read(path_by_parts[parts]).records for annotation in record.annotations]

    layout, splits = Layout(), assign_splits(path_by_parts, read_labels)
    has_held_out_files = not set(splits.values()).isdisjoint(HELD_OUT_SPLITS)
    for parts, path in path_by_parts.items():
        if has_held_out_files:
            layout.add_source(splits[parts], _build_source(path, partial(read, path)))
            continue
        for split, listing in _divide_listing(directory, read(path), splits[parts]).items():
            layout.add_source(split, _build_source(path, partial(replace, listing)))
    return [layout]


def _build_source(path: Path, read: Callable[[], Listing]) -> SplitSource:
    return SplitSource(path, read, lambda: [record.path for record in read().records])


def _read_paired_listing(directory: DataDirectory, parse: Parser, path: Path) -> Listing:
    listing = parse(path)
    images = directory.pair_images([ImageReference(path, str(record.path)) for record in listing.records])
    paired_records = []
    for record, image in zip(listing.records, images, strict=True):
        if image:
            paired_records.append(record._replace(path=image, annotation_file=path))
        else:
            listing.repairs.add("annotated images that do not exist", str(record.path))
    return replace(listing, records=paired_records)


def _divide_listing(directory: DataDirectory, listing: Listing, file_split: str) -> dict[str, Listing]:
    parents = [record.path.parent for record in listing.records]
    parts_by_parent = {parent: directory.get_relative_parts(parent) for parent in set(parents)}
    labels = {annotation.label for record in listing.records for annotation in record.annotations}
    splits = assign_splits(set(parts_by_parent.values()), lambda parts: labels)
    has_directory_splits = file_split == UNASSIGNED and len(set(splits.values())) > 1
    records_by_split = defaultdict(list)
    for record, parent in zip(listing.records, parents, strict=True):
        directory_split = splits[parts_by_parent[parent]] if has_directory_splits else file_split
        records_by_split[record.split if record.split and record.split != UNASSIGNED else directory_split].append(
            record
        )
    divided = {split: replace(listing, records=records) for split, records in records_by_split.items()}
    return divided or {file_split: listing}
