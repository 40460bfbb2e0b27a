"""Finding the class names, splits and images of a YOLO data set."""

import os
from collections import defaultdict
from functools import partial
from pathlib import Path

from hscdet.core.errors import InputError
from hscdet.datasets.directory import DataDirectory
from hscdet.datasets.formats.yolo.config import YoloConfig, is_config_file, read_config, resolve_entry
from hscdet.datasets.formats.yolo.labels import is_label_file, pair_label_files, parse_label_file
from hscdet.datasets.labels import normalize_label
from hscdet.datasets.pairing import ImageReference
from hscdet.datasets.records import Listing, NoImagesError, Record
from hscdet.datasets.repairs import format_names
from hscdet.datasets.split_lists import read_references, read_split_lists
from hscdet.datasets.splits import Layout, SplitSource, assign_splits
from hscdet.media.images import IMAGE_SUFFIXES
from hscdet.storage import files
from hscdet.storage.text import read_text

RESULT_DIRECTORIES = {"runs", "predict", "predictions"}  # plots and predictions, in the syntax of labels

type SplitImages = dict[tuple[str, Path], list[Path]]  # by split, and the directory or list that gives them


def discover_layouts(directory: DataDirectory) -> list[Layout]:
    """Return a layout for each YAML file that has labelled images or, if there is no YAML file, for the class list."""
    yaml_paths = directory.list_annotation_files(".yaml", ".yml")
    configs = [read_config(path) for path in yaml_paths if directory.selected_file or is_config_file(path)]
    if not configs:
        return _discover_with_class_list(directory)
    layouts, errors = [], []
    for config in configs:
        try:
            layouts.append(_build_config_layout(directory, config))
        except NoImagesError as error:
            errors.append(error)
    if not layouts:
        raise errors[0]
    return layouts


def _read_class_list(path: Path) -> dict[int, str]:
    return dict(enumerate(filter(None, map(str.strip, read_text(path, "class list").splitlines()))))


def _discover_with_class_list(directory: DataDirectory) -> list[Layout]:
    candidates = directory.list_annotation_files(".txt", ".names", ".labels")
    paths = [path for path in candidates if path.name.lower() == "classes.txt" or path.suffix.lower() != ".txt"]
    if not paths:
        return []
    names = _read_class_list(paths[0])
    for path in paths[1:]:
        if _read_class_list(path) != names:
            raise InputError(f"{paths[0]} and {path} list different classes; pass one of them as DATA")
    if directory.selected_file:
        is_in_labels = directory.root.absolute().name.lower() == "labels"
        directory = DataDirectory(directory.root.absolute().parent if is_in_labels else directory.root)
    return [_build_layout(directory, Layout(files=paths), names, None)]


def _build_config_layout(directory: DataDirectory, config: YoloConfig) -> Layout:
    # A YAML file in configs/ has its paths relative to a directory above it.
    is_in_subdirectory = config.path.parent != directory.root
    if directory.selected_file:
        directory = DataDirectory(directory.root)
    fallback_directories = [directory.root] if is_in_subdirectory else []
    if not directory.images:
        fallback_directories.append(Path(os.path.normpath(directory.root / "..")))
    layout = Layout(config_file=config.path)
    split_images = _resolve_splits(directory, config, fallback_directories, layout) if config.entries else None
    return _build_layout(directory, layout, config.names, split_images, has_keypoints=config.has_keypoints)


def _resolve_splits(
    directory: DataDirectory, config: YoloConfig, fallback_directories: list[Path], layout: Layout
) -> SplitImages:
    """List the images of each split in a YAML file. Record in `layout` the splits that do not exist."""
    paths = {
        (split, entry): resolve_entry(config, entry, fallback_directories)
        for split, entries in config.entries.items()
        for entry in entries
    }
    ancestors = {ancestor for path in paths.values() if path for ancestor in path.parents}
    for (split, entry), path in paths.items():
        # A missing `../site2/images` must not become the `images` that contains the other splits.
        is_overshortened = path in ancestors and len(ImageReference(config.path, entry.strip("./\\")).parts) > 1
        if path is None or (is_overshortened and split != "train"):
            layout.unavailable[split] = f"{config.path}: {entry} does not exist, under its `path` or beside the file"
    split_images = {}
    for (split, _), path in paths.items():
        if path and split not in layout.unavailable:
            split_images[split, path] = _list_entry_images(directory, path, layout)
    return split_images


def _list_entry_images(directory: DataDirectory, path: Path, layout: Layout) -> list[Path]:
    if path.is_dir():
        return files.list_files(path, IMAGE_SUFFIXES, recursive=True)
    if ".." in directory.get_relative_parts(path):  # the YAML file's `path` leads to another directory
        directory = DataDirectory(path.parent)
    references = read_references(path)
    images = directory.pair_images(references)
    for reference, image in zip(references, images, strict=True):
        if image is None:
            layout.repairs.add("images in a split list that do not exist", str(reference.name))
    return [image for image in images if image]


def _group_images(
    directory: DataDirectory, images: list[Path], label_files: dict[Path, Path], names: dict[int, str], layout: Layout
) -> SplitImages:
    """Group images by Darknet's lists, or else by directory. A directory with no labels counts only in `images`."""
    split_images = read_split_lists(directory, layout)
    listed_images = {image for list_images in split_images.values() for image in list_images}
    labelled_directories = {image.parent for image in label_files}
    images_by_directory = defaultdict(list)
    for image in images:
        if image not in listed_images:
            images_by_directory[image.parent].append(image)
    parents = {directory.get_relative_parts(parent): parent for parent in images_by_directory}
    parents = {
        parts: parent for parts, parent in parents.items() if parent in labelled_directories or "images" in parts
    }
    for parts, split in assign_splits(parents, lambda parts: names.values()).items():
        split_images[split, parents[parts]] = images_by_directory[parents[parts]]
    return split_images


def _exclude_results(directory: DataDirectory, paths: list[Path]) -> list[Path]:
    root_length = len(directory.root.parts)
    return [path for path in paths if RESULT_DIRECTORIES.isdisjoint(path.parts[root_length:])]


def _build_layout(
    directory: DataDirectory,
    layout: Layout,
    names: dict[int, str],
    split_images: SplitImages | None,
    *,
    has_keypoints: bool = False,
) -> Layout:
    """Pair images with label files, and add a source to `layout` for each group of `split_images`."""
    directory_images = _exclude_results(directory, directory.images)
    images = [image for group in split_images.values() for image in group] if split_images else []
    text_files = [path.absolute() for path in _exclude_results(directory, directory.list_annotation_files(".txt"))]
    label_files = pair_label_files(dict.fromkeys([*images, *directory_images]), text_files)
    paired_files = set(label_files.values())
    orphan_files = [path for path in text_files if path not in paired_files and is_label_file(path)]
    for path in orphan_files:
        layout.repairs.add("label files with no image", path)
    if split_images is None:
        split_images = _group_images(directory, directory_images, label_files, names, layout)

    def read_listing(group: list[Path]) -> Listing:
        listing = Listing(category_ids={normalize_label(name): index + 1 for index, name in names.items()})
        for image in group:
            path = label_files.get(image)
            annotations = parse_label_file(path, names, has_keypoints=has_keypoints) if path else []
            listing.records.append(Record(image, annotations, is_normalized=True, annotation_file=path))
            if orphan_files and not path:
                listing.repairs.add("images with no label file, read as background", image)
        return listing

    for (split, path), group in split_images.items():
        layout.add_source(split, SplitSource(path, partial(read_listing, group), group.copy))
    orphans = f"; label files with no image: {format_names(orphan_files)}" if orphan_files else ""
    for split, sources in layout.splits.items():
        if not any(image in label_files for image in layout.list_images([split])):
            layout.unavailable[split] = f"{sources[0].path}: no image has a YOLO label file{orphans}"
    if layout.splits.keys() <= layout.unavailable.keys():
        raise NoImagesError(
            next(iter(layout.unavailable.values()), f"{directory.root}: has no labelled images{orphans}")
        )
    return layout
