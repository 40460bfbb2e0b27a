"""Selecting a layout's splits, reading them, and keeping held-out images out of training."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from hscdet.core.errors import InputError, build_unknown_name_error
from hscdet.datasets.labels import normalize_label
from hscdet.datasets.records import Listing, NoImagesError, Record
from hscdet.datasets.repairs import format_names
from hscdet.datasets.splits import ALL, HELD_OUT_SPLITS, SPLIT_NAMES, TRAINING_SPLITS, UNASSIGNED, Layout, find_split


def select_splits(path: Path, layout: Layout, split: str | None, *, training: bool) -> list[str]:
    """Return the keys of `layout.splits` that the argument `split` denotes, or the default ones for `None`."""
    if split is None:
        return _select_default_splits(path, layout, training=training)
    if split in layout.splits:
        return [split]
    names_by_stem = {source.path.stem: name for name, sources in layout.splits.items() for source in sources}
    name = SPLIT_NAMES.get(split.lower()) or names_by_stem.get(split, split)
    if split.lower() == ALL:
        return list(layout.splits)
    names = ["train", "val"] if name == "trainval" and name not in layout.splits else [name]
    for name in names:
        if name not in layout.splits:
            known_names = {*layout.splits, ALL} - {UNASSIGNED}
            cause = layout.unavailable.get(name) or f"{path}: {build_unknown_name_error('split', split, known_names)}"
            raise InputError(cause)
    return names


def _select_default_splits(path: Path, layout: Layout, *, training: bool) -> list[str]:
    available_splits = [name for name in layout.splits if name not in layout.unavailable]
    defaults = TRAINING_SPLITS if training else HELD_OUT_SPLITS
    if training and "test" not in available_splits:  # `val` is then the only held-out data
        defaults = defaults[::-1]
    for name in defaults:
        if name in available_splits:
            return [name]
    for name in defaults:
        if name in layout.unavailable:
            raise InputError(layout.unavailable[name])
    custom_splits = [name for name in available_splits if name not in (*SPLIT_NAMES, UNASSIGNED)]
    if len(custom_splits) > 1:
        raise InputError(f"{path}: has the splits {format_names(available_splits)}; select one with --split")
    if custom_splits or UNASSIGNED in available_splits:
        return custom_splits or [UNASSIGNED]
    is_selected_file = path.is_file() and available_splits == [find_split([path.name])]
    if training and not is_selected_file:
        raise InputError(
            f"{path}: has no training split, only {format_names(available_splits)}; "
            f"to train on that, pass --split {available_splits[0]} or --split {ALL}"
        )
    return available_splits


def read_splits(layout: Layout, splits: Iterable[str]) -> Listing:
    """Parse the annotations of these splits, with one record for each image."""
    listing = Listing()
    sources = [source for split in splits for source in layout.splits[split]]
    repair_logs = {}  # by identity: the splits of one file share its log
    for source in sources:
        source_listing = source.read()
        listing.records += source_listing.records
        repair_logs[id(source_listing.repairs)] = source_listing.repairs
        listing.category_ids |= source_listing.category_ids
    for repairs in (*repair_logs.values(), layout.repairs):
        listing.repairs.extend(repairs)
    if not listing.records:
        causes = [f"{description}: {format_names(names)}" for description, names in listing.repairs.sources.items()]
        raise NoImagesError("; ".join([f"{format_names(source.path for source in sources)}: has no images", *causes]))
    listing.records = _merge_records(listing.records)
    return listing


def _merge_records(records: Iterable[Record]) -> list[Record]:
    """Merge the records of one image. Files may repeat each other or add classes, but must not disagree."""
    merged: dict[tuple[str, int | None], Record] = {}
    for record in records:
        key = os.path.normpath(record.path), record.frame
        previous = merged.setdefault(key, record)
        if previous is record or Counter(previous.annotations) == Counter(record.annotations):
            continue
        if previous.annotation_file != record.annotation_file and _get_labels(previous) & _get_labels(record):
            raise InputError(
                f"{previous.annotation_file} and {record.annotation_file} give different boxes for {record.path.name}; "
                "pass one of them, or its directory, as DATA"
            )
        merged[key] = previous._replace(annotations=[*previous.annotations, *record.annotations])
    return list(merged.values())


def _get_labels(record: Record) -> set[str]:
    return {normalize_label(annotation.label) for annotation in record.annotations}


def exclude_held_out_images(listing: Listing, layouts: Sequence[Layout], splits: list[str], name: str) -> list[str]:
    """Remove from a training listing the images that a `test` or `val` split of any layout also contains.

    Args:
        listing: The training records, which are modified in place.
        layouts: Every discovered layout; the first is the one that `listing` was read from.
        splits: The keys of the selected splits. `trainval` keeps the `val` images.
        name: The data set's name, for the error message.

    Returns:
        The splits that contain every training image, as in a YAML file whose `train` and `val` are one directory.
        They hold nothing out, and remove nothing.
    """
    identical_splits, real_paths = [], None
    resolve_directory = cache(os.path.realpath)

    def resolve_path(path: Path) -> str:
        """Equal to `os.path.realpath`, but each directory is resolved once."""
        if path.is_symlink():
            return os.path.realpath(path)
        directory, name = os.path.split(path)
        return resolve_directory(directory).rstrip(os.sep) + os.sep + name

    sources = [source.path for split in splits for source in layouts[0].splits[split]]
    for held_out_split in ("test",) if {"trainval", "val"} & set(splits) else HELD_OUT_SPLITS:
        images = {resolve_path(image) for layout in layouts for image in layout.list_images([held_out_split])}
        if not images:
            continue
        real_paths = real_paths or {record.path: resolve_path(record.path) for record in listing.records}
        excluded_paths = dict.fromkeys(record.path for record in listing.records if real_paths[record.path] in images)
        training_records = [record for record in listing.records if record.path not in excluded_paths]
        if training_records:
            listing.records = training_records
            for path in excluded_paths:
                listing.repairs.add(f"images excluded from training, as the {held_out_split} split has them too", path)
        elif len(sources) == 1:
            identical_splits.append(held_out_split)
        else:
            raise InputError(
                f"{name}: every image is in the {held_out_split} split too; pass one of {format_names(sources)} as DATA"
            )
    return identical_splits


def log_unassigned_images(listing: Listing, layout: Layout) -> None:
    """Count the annotated images that belong to no split."""
    assigned_images = set(map(os.path.normpath, layout.list_images(layout.splits.keys() - {UNASSIGNED})))
    for image in dict.fromkeys(layout.list_images([UNASSIGNED])):
        if os.path.normpath(image) not in assigned_images:
            listing.repairs.add(f"annotated images in no split skipped (--split {ALL} reads them)", image)
