"""Labelled images from a directory tree: `CLASS/`, `SPLIT/CLASS/` or `CLASS/SPLIT/`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from hscdet.core.errors import InputError
from hscdet.core.paths import PathLike
from hscdet.datasets.labels import normalize_label
from hscdet.media.inputs import find_images
from hscdet.runtime.progress import log

SPLIT_PATTERN = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id|idation)?|eval(?:uation)?|dev)|(?P<test>test(?:ing)?))"
    r"(?:set|data|images)?(?![a-z])"
)
GENERIC_WORDS = {"data", "dataset", "dir", "image", "images", "img", "imgs", "set", "split"}
EVALUATION_SPLITS = "test", "val"  # in order of preference
PLAUSIBLE_CLASS_NAMES = {"train", "training", "valid"}


class LabelledImage(NamedTuple):
    path: Path
    label: str


def find_labelled_images(root: PathLike, *, training: bool, known_labels: Collection[str] = ()) -> list[LabelledImage]:
    """List the images of one split below `root`, each labelled by its class directory.

    Args:
        root: A directory with a subdirectory for each class, with or without split directories above or below those.
        training: Select the training split. Otherwise select the test split or, without one, the validation split.
        known_labels: A directory with one of these names is a class, unless it stands beside another split.

    Raises:
        InputError: There are no class directories, or a directory could be either a class or a split.
    """
    return _label_images(Path(root), find_images(root), training, known_labels)


def _label_images(root: Path, paths: list[Path], training: bool, known_labels: Collection[str]) -> list[LabelledImage]:
    groups = _group_by_subdirectory(root, paths)
    if not groups:
        raise InputError(f"{root}: needs a subdirectory of images for each class")
    if unlabelled_count := len(paths) - sum(map(len, groups.values())):
        log.warning("%s: skipped %d images that are in no class directory", root, unlabelled_count)

    splits = _find_split_directories(root, groups, known_labels)
    selected_names = _select_splits(root, splits, groups, training) if splits else _find_wrapper(root, groups)
    if selected_names:
        skipped = ", ".join(name for name in groups if name not in selected_names)
        log.info("%s: reading %s%s", root, ", ".join(selected_names), f", and not {skipped}" if skipped else "")
        return [
            image
            for name in selected_names
            for image in _label_images(root / name, groups[name], training, known_labels)
        ]
    if splits:
        log.info("%s: not reading %s", root, ", ".join(splits))
    class_groups = {name: class_paths for name, class_paths in groups.items() if name not in splits}
    return _label_class_directories(root, class_groups, training)


def _group_by_subdirectory(root: Path, paths: Iterable[Path]) -> dict[str, list[Path]]:
    groups = defaultdict[str, list[Path]](list)
    depth = len(root.parts)
    for path in paths:
        if len(path.parts) > depth + 1:
            groups[path.parts[depth]].append(path)
    return groups


def _parse_split_names(names: Collection[str]) -> dict[str, str]:
    """Map the sibling directory names that denote a split to "train", "val" or "test".

    A name with other words, such as `seg_train`, needs a counterpart, such as `seg_test`. `test tube` has none.
    """
    splits_by_qualifier = defaultdict[frozenset[str], dict[str, str]](dict)
    has_invalid_class = "invalid" in map(str.lower, names)
    for name in names:
        if (match := SPLIT_PATTERN.search(name.lower())) and not (has_invalid_class and match[0] == "valid"):
            other_words = re.findall(r"[^\W\d_]+", SPLIT_PATTERN.sub(" ", name.lower()))
            splits_by_qualifier[frozenset(other_words) - GENERIC_WORDS][name] = str(match.lastgroup)
    return {
        name: split
        for qualifier, splits in splits_by_qualifier.items()
        if not qualifier or len(set(splits.values())) > 1
        for name, split in splits.items()
    }


def _find_split_directories(root: Path, groups: dict[str, list[Path]], known_labels: Collection[str]) -> dict[str, str]:
    """Return the subdirectories of `root` that are splits, and not classes that are named like one."""
    splits = _parse_split_names(groups)
    if len(set(splits.values())) > 1:
        return splits
    splits = {name: split for name, split in splits.items() if normalize_label(name) not in known_labels}
    if len(splits) == len(groups) or any(len(_group_by_subdirectory(root / name, groups[name])) > 1 for name in splits):
        return splits
    if ambiguous_names := [name for name in splits if name.lower() not in PLAUSIBLE_CLASS_NAMES]:
        raise InputError(
            f"{root / ambiguous_names[0]}: could be a split or a class; move it, or rename it if it is a class"
        )
    return {}


def _select_splits(root: Path, splits: dict[str, str], groups: dict[str, list[Path]], training: bool) -> list[str]:
    """Return the split directories to read, or none if the other directories of `root` are the training classes."""
    other_names = [name for name in groups if name not in splits]
    if other_names and set(splits.values()) == {"train"}:
        raise InputError(
            f"{root / min(splits)}: could be the training split, or a class like {other_names[0]}; "
            "pass it as the data, or rename it if it is a class"
        )
    labelled_names = [name for name in splits if _group_by_subdirectory(root / name, groups[name])]
    for candidate in ["train"] if training else [*EVALUATION_SPLITS, "train"]:
        if selected_names := [name for name in labelled_names if splits[name] == candidate]:
            return selected_names
    if not other_names or "train" in splits.values():
        expected = "a training split" if training else "a split"
        raise InputError(f"{root}: has the splits {', '.join(splits)}, but needs {expected} with class subdirectories")
    return []


def _find_wrapper(root: Path, groups: dict[str, list[Path]]) -> list[str]:
    """Return the only subdirectory of `root` if it is an extra level, as unpacking an archive often leaves."""
    if len(groups) > 1:
        return []
    ((name, paths),) = groups.items()
    is_wrapper = name == root.name or name.lower() in GENERIC_WORDS or _find_nested_class_names(root / name, paths)
    return [name] if is_wrapper and _group_by_subdirectory(root / name, paths) else []


def _find_nested_splits(directory: Path, paths: list[Path]) -> dict[Path, str]:
    """Map each outermost split directory below `directory` to its split."""
    groups = _group_by_subdirectory(directory, paths)
    splits = _parse_split_names(groups)
    nested_splits = {directory / name: split for name, split in splits.items()}
    for name in groups.keys() - splits.keys():
        nested_splits |= _find_nested_splits(directory / name, groups[name])
    return nested_splits


def _find_nested_class_names(directory: Path, paths: list[Path]) -> list[str]:
    """Return the subdirectory names of the splits below `directory`, if there are several, so they may be classes."""
    splits = _find_nested_splits(directory, paths)
    parents = {path.parent for path in paths}
    names = {child.name for parent in parents for child in (parent, *parent.parents) if child.parent in splits}
    return sorted(names) if len(names) > 1 else []


def _label_class_directories(root: Path, groups: dict[str, list[Path]], training: bool) -> list[LabelledImage]:
    """Label the images of each class directory. Where classes contain split directories, keep one split."""
    split_directories: dict[Path, str] = {}
    for name, paths in groups.items():
        if nested_names := _find_nested_class_names(root / name, paths):
            raise InputError(
                f"{root / name}: could be a class, or a data set whose splits have the classes "
                f"{', '.join(nested_names[:3])}; pass that directory, or move the images up into its splits"
            )
        split_directories |= _find_nested_splits(root / name, paths)
    images = [LabelledImage(path, normalize_label(name)) for name, paths in groups.items() for path in paths]
    evaluation_splits = [split for split in EVALUATION_SPLITS if split in split_directories.values()]
    if not evaluation_splits:
        return images

    def get_split(path: Path) -> str:
        return next((split_directories[parent] for parent in path.parents if parent in split_directories), "train")

    selected_split = "train" if training else evaluation_splits[0]
    selected_images = [image for image in images if get_split(image.path) == selected_split]
    log.info(
        "%s: reading the %s split of each class, %d of %d images",
        root,
        selected_split,
        len(selected_images),
        len(images),
    )
    return selected_images
