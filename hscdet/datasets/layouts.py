"""`read_dataset`: discover every plausible reading of a data set, select one, and read it."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hscdet.core.errors import InputError, build_unknown_name_error
from hscdet.core.paths import PathLike
from hscdet.datasets import selection
from hscdet.datasets.dataset import Dataset, Sample, Truth, compute_digest
from hscdet.datasets.directory import DataDirectory
from hscdet.datasets.formats import coco, cvat, imglab, inria, labelme, mot, pascal_text, table, voc, yolo
from hscdet.datasets.near_copies import compute_thumbnail
from hscdet.datasets.records import Listing, NoImagesError
from hscdet.datasets.repairs import RepairLog, format_names
from hscdet.datasets.samples import build_samples
from hscdet.datasets.splits import ALL, HELD_OUT_SPLITS, TRAINING_SPLITS, UNASSIGNED, Layout
from hscdet.runtime.parallel import map_ordered

MAX_CORNER_DIFFERENCE = 2.0  # pixels between equivalent annotations: converters round, and shift the origin


class Format(NamedTuple):
    title: str
    discover_layouts: Callable[[DataDirectory], list[Layout]]


# Keyed by the value of `--format`. Of equivalent readings, the first is selected.
FORMATS = {
    "inria": Format("INRIA", inria.discover_layouts),
    "pascal-voc": Format("VOC XML", voc.discover_layouts),
    "coco": Format("COCO JSON", coco.discover_layouts),
    "yolo": Format("YOLO", yolo.discover_layouts),
    "labelme": Format("labelme JSON", labelme.discover_layouts),
    "cvat": Format("CVAT XML", cvat.discover_layouts),
    "imglab": Format("imglab XML", imglab.discover_layouts),
    "csv": Format("CSV", table.discover_layouts),
    "mot": Format("MOTChallenge", mot.discover_layouts),
    "pascal-text": Format("PASCAL text", pascal_text.discover_layouts),
}


class Reading(NamedTuple):
    """A layout with its selected splits parsed."""

    format: str
    layout: Layout
    splits: list[str]
    listing: Listing


def read_dataset(
    data: PathLike | Dataset,
    split: str | None = None,
    *,
    training: bool = False,
    decode: bool = True,
    format: str | None = None,
) -> Dataset:
    """Read a data set's images and boxes.

    Args:
        data: A directory, one annotation file, or a `Dataset`, which is returned with its images checked.
        split: A split's name, or "all". The default is `test` or else `val`, or the whole set if it has no splits.
        training: Default to `trainval` or `train`, and exclude the images that a held-out split also contains.
        decode: Decode every image now. If false, only the images' headers are read.
        format: The annotation format, for a directory that holds several that differ: a key of `FORMATS`.

    Returns:
        The data set. Its `summary()` states the selected annotations and everything that was repaired or skipped.

    Raises:
        InputError: A file is invalid, or several readings are plausible. The message names the option to pass.

    Example:
        >>> dataset = hscdet.read_dataset("my-data", training=True)  # doctest: +SKIP
        >>> dataset.samples[0].truth.boxes  # (n, 4)  # doctest: +SKIP
    """
    if isinstance(data, Dataset):
        if split not in (None, ALL) or format is not None:
            raise InputError("split and format do not apply to a Dataset; pass them to read_dataset with its path")
        if decode and not all(sample.digest for sample in data):
            return replace(data, samples=list(map_ordered(_decode_sample, data)))
        return data
    path = Path(data)
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    directory = DataDirectory(path)
    layouts = _discover_layouts(path, directory, format)
    reading, *alternatives = _read_layouts(path, layouts, split, training=training)
    if not all(_is_equivalent(reading, alternative) for alternative in alternatives):
        choices = "; ".join(_describe_choice(candidate, directory) for candidate in (reading, *alternatives))
        raise InputError(f"{path}: has several sets of annotations that differ. Select one: {choices}")

    layout, splits, listing = reading.layout, reading.splits, reading.listing
    split_title = splits[0] if len(splits) == 1 and list(layout.splits) != [UNASSIGNED] else ALL
    name = f"{path} ({FORMATS[reading.format].title}, {'trainval' if splits == ['train', 'val'] else split_title})"
    lines = _describe_selection(reading, alternatives, directory)
    if UNASSIGNED in layout.splits and UNASSIGNED not in splits:
        selection.log_unassigned_images(listing, layout)
    if training and (split or "").lower() != ALL and splits[0] not in HELD_OUT_SPLITS:
        all_layouts = [layout, *(other for _, other in layouts if other is not layout)]
        identical_splits = selection.exclude_held_out_images(listing, all_layouts, splits, name)
        lines += [f"not held out, as it contains every training image: {held_out}" for held_out in identical_splits]
    samples = build_samples(listing.records, listing.repairs, decode=decode)
    return Dataset(
        samples,
        name,
        listing.repairs.counts,
        listing.category_ids,
        pedestrians=reading.format == "inria",
        annotation_files=_list_annotation_files(reading),
        repair_sources={
            description: [_format_source(source, directory) for source in sources]
            for description, sources in listing.repairs.sources.items()
        },
        selection=lines,
    )


def _decode_sample(sample: Sample) -> Sample:
    pixels = sample.pixels()
    return replace(sample, digest=compute_digest(pixels), thumbnail=compute_thumbnail(pixels))


def _discover_layouts(path: Path, directory: DataDirectory, format: str | None) -> list[tuple[str, Layout]]:
    if format is not None and format not in FORMATS:
        raise build_unknown_name_error("format", format, FORMATS)
    layouts, errors = [], []
    for name in [format] if format else FORMATS:
        try:
            layouts += [(name, layout) for layout in FORMATS[name].discover_layouts(directory)]
        except NoImagesError as error:
            errors.append(error)
        if layouts and name == "inria":  # its annotation files are also valid VOC XML or PASCAL text
            break
    if layouts:
        return layouts
    if errors:
        raise errors[0]
    if format:
        raise InputError(f"{path}: no {FORMATS[format].title} annotations found")
    titles = ", ".join(known_format.title for known_format in FORMATS.values())
    raise InputError(
        f"{path}: no annotations found; the known formats are {titles}. YOLO labels need a data.yaml or classes.txt"
    )


def _read_layouts(path: Path, layouts: list[tuple[str, Layout]], split: str | None, *, training: bool) -> list[Reading]:
    """Read each layout that can supply the split. Layouts that name the split come before those without splits."""
    readings, errors = [], []
    for name, layout in layouts:
        try:
            splits = selection.select_splits(path, layout, split, training=training)
        except InputError as error:
            errors.append(error)
            continue
        try:
            readings.append(Reading(name, layout, splits, selection.read_splits(layout, splits)))
        except NoImagesError as error:
            errors.insert(0, error)
    if not readings:
        raise errors[0]
    if split is None and not training:  # a training split is scored only if there is nothing else
        readings = [reading for reading in readings if reading.splits[0] not in TRAINING_SPLITS] or readings
    return sorted(readings, key=lambda reading: reading.splits == [UNASSIGNED])


def _is_equivalent(reading: Reading, alternative: Reading) -> bool:
    """Return whether two readings give the same boxes. One without splits is compared with all of the other's."""
    listing = reading.listing
    if list(alternative.layout.splits) == [UNASSIGNED]:
        listing = selection.read_splits(reading.layout, reading.layout.splits)
    truths, other_truths = _build_truths(listing), _build_truths(alternative.listing)
    return truths.keys() == other_truths.keys() and all(
        _contains_boxes(truth, other_truths[key]) and _contains_boxes(other_truths[key], truth)
        for key, truth in truths.items()
    )


def _build_truths(listing: Listing) -> dict[tuple[str, int | None], Truth]:
    samples = build_samples([record for record in listing.records if record.annotations], RepairLog(), decode=False)
    return {(os.path.realpath(sample.source), sample.frame): sample.truth for sample in samples}


def _contains_boxes(truth: Truth, other: Truth) -> bool:
    return all(
        (np.abs(truth.boxes[truth.labels == label] - box) <= MAX_CORNER_DIFFERENCE).all(axis=1).any()
        for box, label in zip(other.boxes, other.labels, strict=True)
    )


def _format_source(source: Path | str, directory: DataDirectory) -> str:
    return source if isinstance(source, str) else "/".join(directory.get_relative_parts(source)) or "."


def _format_splits(layout: Layout, splits: list[str], directory: DataDirectory) -> str:
    return format_names(_format_source(source.path, directory) for split in splits for source in layout.splits[split])


def _describe_choice(reading: Reading, directory: DataDirectory) -> str:
    records = reading.listing.records
    counts = f"{len(records)} images, {sum(len(record.annotations) for record in records)} boxes"
    option = f"--format {reading.format}"
    if reading.layout.config_file:
        option = f"{reading.layout.config_file} as DATA"
    return f"{option} ({_format_splits(reading.layout, reading.splits, directory)}: {counts})"


def _describe_selection(reading: Reading, alternatives: list[Reading], directory: DataDirectory) -> list[str]:
    layout = reading.layout
    config = f", from {_format_source(layout.config_file, directory)}" if layout.config_file else ""
    lines = [f"selected: {_format_splits(layout, reading.splits, directory)}{config}"]
    other_splits = [
        f"{split} ({_format_splits(layout, [split], directory)})"
        for split in layout.splits
        if split not in reading.splits and split not in layout.unavailable
    ]
    other_splits += [f"{split} (no labelled images)" for split in layout.unavailable if split not in reading.splits]
    if other_splits:
        lines.append(f"other splits: {format_names(other_splits)}")
    for other in alternatives:
        config_file = other.layout.config_file
        sources = _format_splits(other.layout, other.splits, directory)
        lines.append(f"equivalent, not used: {_format_source(config_file, directory) if config_file else sources}")
    return lines


def _list_annotation_files(reading: Reading) -> list[Path]:
    layout = reading.layout
    source_files = [source.path for sources in layout.splits.values() for source in sources if source.path.is_file()]
    record_files = [record.annotation_file for record in reading.listing.records]
    return [path for path in dict.fromkeys([layout.config_file, *layout.files, *source_files, *record_files]) if path]
