"""Text files that list a split's images: VOC's `ImageSets/Main/train.txt`, and Darknet's `train.txt`."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from hscdet.datasets.directory import DataDirectory, read_head
from hscdet.datasets.pairing import ImageReference, remove_image_suffix
from hscdet.datasets.splits import SPLIT_NAMES, UNASSIGNED, Layout, find_split, is_split_name
from hscdet.storage.text import read_text

CLASS_LIST_ROW = re.compile(rb"[^\r\n]*[ \t](-1|0|1)[ \t]*([\r\n]|$)")  # VOC's cat_train.txt: a name and a flag
DARKNET_LIST_ENTRY = re.compile(r"(?m)^[ \t]*(train|valid)[ \t]*=(.+)")


def _find_image_sets_directory(path: Path) -> Path | None:
    parent = path.parent.parent if path.parent.name.lower() == "main" else path.parent
    return parent if parent.name.lower() == "imagesets" else None


def _is_split_list(directory: DataDirectory, path: Path) -> bool:
    if _find_image_sets_directory(path) and not path.stem.lower().startswith(("readme", "license")):
        content = read_head(path).strip()
        return bool(content) and not ("_" in path.stem and CLASS_LIST_ROW.match(content))
    if find_split([path.name]) == UNASSIGNED:
        return False
    is_other_task = any(part.lower() == "imagesets" for part in path.parent.parts[-2:])  # ImageSets/Segmentation
    if is_other_task or directory.image_index.find_images(ImageReference(path)):
        return False
    if is_split_name(path.stem.removeprefix("autosplit_")):
        return True
    # With other words in the name, as in `val_list.txt` or `train_log.txt`, the content decides.
    names = (_parse_line(os.fsdecode(line).strip()) for line in read_head(path).splitlines() if line.strip())
    return any(directory.image_index.find_images(ImageReference(path, name)) for name in names)


def _parse_line(line: str) -> str:
    """Return the image's name. An annotation's path may follow it, as in PaddleDetection."""
    first_token = line.split(maxsplit=1)[0] if line else ""
    has_annotation = line.lower().endswith((".xml", ".txt")) and remove_image_suffix(first_token) != first_token
    return first_token if has_annotation else line.strip('"').removesuffix(".xml")


def _read_darknet_splits(directory: DataDirectory) -> dict[str, str]:
    """Map the file name of each list in Darknet's `.data` files to its split."""
    return {
        PureWindowsPath(value.strip()).name: SPLIT_NAMES[key]
        for path in directory.list_annotation_files(".data")
        for key, value in DARKNET_LIST_ENTRY.findall(os.fsdecode(read_head(path)))
    }


def read_references(path: Path) -> list[ImageReference]:
    """Read a list with one image on each line."""
    image_sets_directory = _find_image_sets_directory(path)
    base = image_sets_directory.parent if image_sets_directory else None
    names = map(_parse_line, filter(None, map(str.strip, read_text(path, "image list").splitlines())))
    return [ImageReference(path, name, base) for name in dict.fromkeys(names)]


def _name_splits(paths: Sequence[Path]) -> dict[Path, str]:
    """`test_2020.txt` is the test split, unless another list in its directory could be too."""
    splits = {path: find_split([path.name]) for path in paths}
    counts = Counter((path.parent, split) for path, split in splits.items())
    return {
        path: SPLIT_NAMES.get(path.stem.lower())
        or (split if split != UNASSIGNED and counts[path.parent, split] == 1 else path.stem)
        for path, split in splits.items()
    }


def read_split_lists(directory: DataDirectory, layout: Layout) -> dict[tuple[str, Path], list[Path]]:
    """Return the images of each list, keyed by its split and path. Log missing images in `layout`."""
    darknet_splits, candidates = _read_darknet_splits(directory), directory.list_annotation_files(".txt")
    paths = [path for path in candidates if path.name in darknet_splits or _is_split_list(directory, path)]
    references = [reference for path in paths for reference in read_references(path)]
    images_by_list: dict[Path, list[Path]] = {path: [] for path in paths}
    for reference, image in zip(references, directory.pair_images(references), strict=True):
        if image:
            images_by_list[reference.source].append(image)
        else:
            layout.repairs.add("images in a split list that do not exist", str(reference.name))
    layout.files += paths
    splits = {
        path: split if split in SPLIT_NAMES else darknet_splits.get(path.name, split)
        for path, split in _name_splits(paths).items()
    }
    return {(splits[path], path): images for path, images in images_by_list.items() if images}
