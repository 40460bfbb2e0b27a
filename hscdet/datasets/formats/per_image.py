"""Layouts with one annotation file for each image."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from hscdet.datasets.directory import DataDirectory
from hscdet.datasets.pairing import ImageReference
from hscdet.datasets.records import Listing, NoImagesError, Record
from hscdet.datasets.repairs import RepairLog, format_names
from hscdet.datasets.split_lists import read_split_lists
from hscdet.datasets.splits import (
    TRAINING_SPLITS,
    UNASSIGNED,
    Layout,
    PathParts,
    SplitSource,
    assign_splits,
    find_split,
)

BACKGROUND_DIRECTORIES = {"neg", "negative", "negatives", "background", "backgrounds"}

# Parses one annotation file. The record's path is the image's name as the file states it, which may be stale.
type Parser = Callable[[Path, RepairLog], Record]
type AnnotationFiles = dict[Path, list[Path]]  # by image; a background image has none


def build_layouts(
    directory: DataDirectory, paths: Sequence[Path], parse: Parser, *, use_stated_paths: bool = False
) -> list[Layout]:
    """Pair annotation files with images, and assign splits by split lists or else by directory names.

    Args:
        directory: The data set's files.
        paths: The annotation files.
        parse: The format's parser.
        use_stated_paths: If no image has a file's stem, use the image path that the file states. If no file has an
            image, use the images that the files embed.
    """
    if not paths:
        return []
    layout = Layout()
    annotation_files = pair_annotation_files(directory, paths, parse, layout.repairs, use_stated_paths=use_stated_paths)
    images_by_source = read_split_lists(directory, layout)
    listed_images = {image for images in images_by_source.values() for image in images}
    unlisted_files = {image: files for image, files in annotation_files.items() if image not in listed_images}
    images_by_source |= _group_by_directory(directory, unlisted_files, parse)
    for (split, path), images in images_by_source.items():
        read = partial(read_listing, images, annotation_files, parse)
        layout.add_source(split, SplitSource(path, read, images.copy))
    if not directory.selected_file:
        used_images = listed_images | annotation_files.keys()
        _add_unannotated_images(directory, used_images, layout)
    return [layout]


def pair_annotation_files(
    directory: DataDirectory,
    paths: Sequence[Path],
    parse: Parser,
    repairs: RepairLog,
    *,
    use_stated_paths: bool = False,
) -> AnnotationFiles:
    """Map each annotated image to its annotation files. Log the files that have no image."""

    def read_stated_name(path: Path) -> str:
        return str(parse(path, RepairLog()).path)

    images = directory.pair_images([ImageReference(path) for path in paths], read_stated_name)
    paired_images = set(images)
    annotation_files: AnnotationFiles = defaultdict(list)
    for path, image in zip(paths, images, strict=True):
        if image is None and use_stated_paths:
            (image,) = directory.pair_images([ImageReference(path, read_stated_name(path))])
            image = None if image in paired_images else image
        if image:
            annotation_files[image].append(path)
    if not annotation_files and use_stated_paths:
        annotation_files = {path: [path] for path in paths if parse(path, RepairLog()).read_embedded_image}
    if not annotation_files:
        raise NoImagesError(f"{directory.root}: no image matches any annotation file: {format_names(paths)}")
    paired_paths = {path for image_paths in annotation_files.values() for path in image_paths}
    for path in paths:
        if path not in paired_paths:
            repairs.add("annotation files with no image", path)
    return dict(annotation_files)


def read_listing(images: Sequence[Path], annotation_files: AnnotationFiles, parse: Parser) -> Listing:
    """Parse the annotation files of these images. An image that has none is a background image."""
    listing = Listing()
    for image in images:
        for path in annotation_files.get(image, ()):
            listing.records.append(parse(path, listing.repairs)._replace(path=image, annotation_file=path))
        if image not in annotation_files:
            listing.records.append(Record(image))
            listing.repairs.add("listed images with no annotation file, read as background", image)
    return listing


def _group_by_directory(
    directory: DataDirectory, annotation_files: AnnotationFiles, parse: Parser
) -> dict[tuple[str, Path], list[Path]]:
    """Group images by split and annotation directory. The images' directories decide where that names no split."""
    files = {image: paths[0] for image, paths in annotation_files.items()}
    annotation_splits = _assign_directory_splits(directory, {path.parent: path for path in files.values()}, parse)
    image_splits = _assign_directory_splits(directory, {image.parent: path for image, path in files.items()}, parse)
    has_image_splits = len(set(image_splits.values())) > 1
    groups = defaultdict(list)
    for image, path in files.items():
        split = annotation_splits[path.parent]
        if split == UNASSIGNED and has_image_splits:
            split = image_splits[image.parent]
        groups[split, path.parent].append(image)
    return groups


def _assign_directory_splits(
    directory: DataDirectory, example_files: dict[Path, Path], parse: Parser
) -> dict[Path, str]:
    """Map directories to splits, given one annotation file for each."""
    parents = {directory.get_relative_parts(parent): parent for parent in example_files}

    def read_labels(parts: PathParts) -> list[str]:
        return [annotation.label for annotation in parse(example_files[parents[parts]], RepairLog()).annotations]

    splits = assign_splits(parents, read_labels)
    return {parent: splits[directory.get_relative_parts(parent)] for parent in example_files}


def _add_unannotated_images(directory: DataDirectory, used_images: set[Path], layout: Layout) -> None:
    """An image with no annotation file may be unlabelled, so it is background only if its directory's name says so."""
    unused_images = [image for image in directory.images if image not in used_images]
    annotated_directories = {image.parent for image in used_images} if unused_images else set()
    backgrounds = defaultdict(list)
    for image in unused_images:
        if image.parent.name.lower() in BACKGROUND_DIRECTORIES:
            backgrounds[image.parent].append(image)
        elif image.parent in annotated_directories:
            layout.repairs.add("images with no annotation file skipped (background images go in neg/)", image)
    for parent, images in backgrounds.items():
        splits = [find_split(directory.get_relative_parts(parent))]
        if splits == [UNASSIGNED]:
            splits = [split for split in TRAINING_SPLITS if split in layout.splits] or splits
        for split in layout.splits.keys() & splits:
            layout.add_source(split, SplitSource(parent, partial(Listing, list(map(Record, images))), images.copy))
