"""Pairing annotations with images, in time linear in their number."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from hscdet.core.errors import InputError
from hscdet.datasets.splits import SPLIT_NAMES, UNASSIGNED, PathParts, find_split, is_split_name
from hscdet.media.images import IMAGE_SUFFIXES

IMAGE_DIRECTORIES = {"image", "images", "img", "imgs", "jpegimages", "pngimages", "pos"}
ANNOTATION_DIRECTORIES = {"ann", "annotation", "annotations", "anns", "json", "label", "labels", "xml", "xmls"}
ROLE_DIRECTORIES = IMAGE_DIRECTORIES | ANNOTATION_DIRECTORIES
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's


class ImageReference(NamedTuple):
    """An annotation's reference to an image."""

    source: Path  # the file that holds the reference
    name: str | None = None  # the stated path; `None` if the image has the stem of `source`
    base: Path | None = None  # what `name` is relative to, if not the directory of `source`

    @property
    def directory(self) -> Path:
        return self.base or self.source.parent

    @property
    def parts(self) -> list[str]:
        """The components of the stated path, which may come from another operating system."""
        return [self.source.stem] if self.name is None else re.split(r"[\\/]+", self.name.strip())


def fold_name(name: str) -> str:
    """Return a key under which names that differ only in case or Unicode form are equal."""
    return unicodedata.normalize("NFC", name).casefold()


def remove_image_suffix(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if stem and f".{suffix.lower()}" in IMAGE_SUFFIXES else name


def normalize_stem(name: str) -> str:
    """Remove what tools add to an image's stem: an upload prefix, percent-encoding, or the image's suffix."""
    return fold_name(remove_image_suffix(UPLOAD_PREFIX.sub("", unquote(name))))


def _fold_directory(directory: Path) -> PathParts:
    return tuple(fold_name(os.path.abspath(directory)).split(os.sep))  # noqa: PTH100, PTH206 - collapses `..`


def _remove_roles(parts: Iterable[str]) -> PathParts:
    """Drop directories such as `images` and `labels`, so that parallel trees have equal paths."""
    return tuple(SPLIT_NAMES.get(part, part) for part in parts if part not in ROLE_DIRECTORIES and part != ".")


class ImageIndex:
    """Finds images by stem. Among images with one stem, it selects by relative path."""

    def __init__(self, images: Iterable[Path]) -> None:
        self._images_by_stem: dict[str, list[Path]] = defaultdict(list)
        for image in images:
            self._images_by_stem[fold_name(image.stem)].append(image)
        self._key_indices: dict[str, dict[Hashable, set[Path]]] = {}

    def list_repeated_stem_groups(self) -> list[list[Path]]:
        return [images for images in self._images_by_stem.values() if len(images) > 1]

    def find_images(self, reference: ImageReference) -> list[Path]:
        """Return the images that match best: none, one, or several if the reference is ambiguous."""
        name = reference.parts[-1]
        stems = (name, remove_image_suffix(name)) if reference.name is None else (remove_image_suffix(name), name)
        for stem in stems:
            images = self._images_by_stem.get(fold_name(stem), [])
            if images:
                return images if len(images) == 1 else self._narrow_images(images, reference, stem)
        return [] if reference.name is None else list(self._images_by_stem.get(normalize_stem(name), []))

    def _narrow_images(self, images: list[Path], reference: ImageReference, stem: str) -> list[Path]:
        if (stem_key := fold_name(stem)) not in self._key_indices:
            self._key_indices[stem_key] = _index_by_key(images)
        candidates: set[Path] | None = None
        for key in _generate_reference_keys(reference, stem):
            matches = self._key_indices[stem_key].get(key, set())
            if 0 < len(matches) < len(images):
                candidates = matches if candidates is None else (candidates & matches or candidates)
                if len(candidates) == 1:
                    break
        return sorted(candidates or images)


def _index_by_key(images: list[Path]) -> dict[Hashable, set[Path]]:
    index: dict[Hashable, set[Path]] = defaultdict(set)
    for image in images:
        parts = _fold_directory(image.parent)
        split_directories = [part for part in parts if is_split_name(part)]
        keys: list[Hashable] = [
            ("parallel", _remove_roles(parts)),
            ("name", fold_name(image.name)),
            ("split", find_split(split_directories[-1:])),
            ("stem", image.stem),
            ("directory", parts),
            ("in image directory", parts[-1] in IMAGE_DIRECTORIES),
            *(("prefix", parts[:length]) for length in range(1, len(parts) + 1)),
            *(("suffix", parts[start:]) for start in range(len(parts))),
        ]
        for key in keys:
            index[key].add(image)
    return index


def _generate_reference_keys(reference: ImageReference, stem: str) -> Iterator[Hashable]:
    """Yield the keys of `_index_by_key` that the referenced image should have, strongest evidence first."""
    *stated_parts, name = map(fold_name, reference.parts)
    base_parts = _fold_directory(reference.directory)
    file_split = UNASSIGNED if reference.name is None else find_split([reference.source.name])
    if file_split != UNASSIGNED:
        yield "parallel", _remove_roles((*base_parts, file_split, *stated_parts))
    yield "parallel", _remove_roles((*base_parts, *stated_parts))
    yield "name", name
    for length in range(len(base_parts), 0, -1):
        yield "prefix", base_parts[:length]
    for start in range(len(stated_parts)):
        yield "suffix", tuple(stated_parts[start:])
    if (split := find_split(base_parts[-2:]) if file_split == UNASSIGNED else file_split) != UNASSIGNED:
        yield "split", split
    for start in range(len(base_parts)):
        yield "suffix", base_parts[start:]
    yield "stem", stem
    yield "directory", base_parts
    yield "in image directory", True


def discard_conflicts(references: Sequence[ImageReference], images: Sequence[Path | None]) -> list[Path | None]:
    """Unpair each reference whose image another reference matches more closely.

    If `cam1/001.jpg` exists and `cam2/001.jpg` does not, the stem is unique but the second reference has no image.
    """
    indices_by_image = defaultdict(list)
    for index, image in enumerate(images):
        if image is not None:
            indices_by_image[image].append(index)
    paired_images = list(images)
    for image, indices in indices_by_image.items():
        if len({references[index].name or references[index].source for index in indices}) == 1:
            continue
        mismatches = {index: _find_mismatches(references[index], image) for index in indices}
        min_count = min(map(len, mismatches.values()))
        closest = {mismatch: references[index] for index, mismatch in mismatches.items() if len(mismatch) == min_count}
        if len(closest) > 1:
            first, second, *_ = (reference.name or reference.source for reference in closest.values())
            raise InputError(f"{image}: could be the image of {first} or of {second}; rename or remove one")
        for index in indices:
            if len(mismatches[index]) > min_count:
                paired_images[index] = None
    return paired_images


def _find_mismatches(reference: ImageReference, image: Path) -> tuple[str, ...]:
    """Return the referenced directory name and file name, where they contradict the image's."""
    *stated_parts, name = map(fold_name, reference.parts)
    parts = _fold_directory(reference.directory) if reference.name is None else stated_parts
    directory_name = _remove_roles(part for part in parts if part != "..")[-1:]
    mismatches = () if directory_name == _remove_roles(_fold_directory(image.parent))[-1:] else directory_name
    return mismatches if name in (fold_name(image.name), fold_name(image.stem)) else (*mismatches, name)
