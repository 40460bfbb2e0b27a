"""Split names in paths, and `Layout`: the splits that a format's discovery finds."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hscdet.datasets.records import Listing
from hscdet.datasets.repairs import RepairLog

ALL = "all"  # as an argument: every split
UNASSIGNED = "unassigned"  # the images that belong to no split
TRAINING_SPLITS = "trainval", "train"
HELD_OUT_SPLITS = "test", "val"
SPLIT_NAMES = {
    "trainval": "trainval",
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
GENERIC_WORDS = re.compile(r"(data|dataset|set|split|images?|imgs?|labels?|annotations?|obj)$")

type PathParts = tuple[str, ...]


class SplitSource(NamedTuple):
    """A file or directory that contributes images to a split."""

    path: Path
    read: Callable[[], Listing]
    list_images: Callable[[], Iterable[Path]]  # cheaper than `read` where the format allows


@dataclass
class Layout:
    """One plausible reading of a data set."""

    splits: dict[str, list[SplitSource]] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)  # class lists and split lists
    config_file: Path | None = None  # the file that selects this layout when it is passed as the data set
    unavailable: dict[str, str] = field(default_factory=dict)  # why a declared split cannot be the default
    repairs: RepairLog = field(default_factory=RepairLog)  # those that belong to no single split

    def add_source(self, split: str, source: SplitSource) -> None:
        self.splits.setdefault(split, []).append(source)

    def list_images(self, splits: Iterable[str]) -> list[Path]:
        return [image for split in splits for source in self.splits.get(split, ()) for image in source.list_images()]


def _split_words(name: str) -> list[str]:
    """Split at case changes and non-letters, and drop generic words: `TrainImages2017` gives `train`."""
    words = (GENERIC_WORDS.sub("", word.lower()) for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    return [word for word in words if word]


def _parse_split(name: str) -> str | None:
    splits = [SPLIT_NAMES[word] for word in _split_words(name) if word in SPLIT_NAMES]
    if splits[-2:] == ["train", "val"]:
        return "trainval"
    is_container = splits[-2:] in (["train", "test"], ["val", "test"]) and "." not in name  # train_test_split/
    return splits[-1] if splits and not is_container else None


def is_split_name(name: str) -> bool:
    """Return whether `name` denotes only a split, as `val2017` and `test_images` do and `test_tubes` does not."""
    words = _split_words(name)
    return bool(words) and all(word in SPLIT_NAMES for word in words)


def find_split(parts: Iterable[str]) -> str:
    """Return the split that a relative path names, or `UNASSIGNED`.

    File names and pure split names outrank other directory names. Among equals, `test` and `val` outrank `train`,
    so `test/train/` is the class "train" of the test split; then the last one decides.
    """
    split_by_part = {part: split for part in parts if (split := _parse_split(part))}
    explicit_splits = [split for part, split in split_by_part.items() if "." in part or is_split_name(part)]
    splits = explicit_splits or list(split_by_part.values())
    held_out_splits = [split for split in splits if split in HELD_OUT_SPLITS]
    return (held_out_splits or splits or [UNASSIGNED])[-1]


def assign_splits(
    paths: Collection[PathParts], read_labels: Callable[[PathParts], Iterable[str]]
) -> dict[PathParts, str]:
    """Map the relative paths of annotation files or directories to splits.

    Leading directories that all paths share are ignored, unless no other component names a split.

    Args:
        paths: The components of each path.
        read_labels: Returns class names that occur at a path. If some paths name no split, as in `bus/`, `car/`,
            `train/`, a component that equals one of its class names is a class and not a split.
    """
    levels = zip(*paths, strict=False)
    shared_count = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    splits = {parts: find_split(parts[shared_count:]) for parts in paths}
    if set(splits.values()) == {UNASSIGNED}:
        return {parts: find_split(parts) for parts in paths}
    if UNASSIGNED in splits.values():
        for parts in [parts for parts, split in splits.items() if split != UNASSIGNED]:
            labels = [_split_words(label) for label in set(read_labels(parts))]
            other_parts = [part for part in parts if _split_words(Path(part).stem) not in labels]
            if len(other_parts) < len(parts):
                splits[parts] = find_split(other_parts)
    return splits
