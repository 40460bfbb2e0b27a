"""`DataDirectory`: the files of a data set, listed once for all formats."""

import codecs
import os
import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets.pairing import IMAGE_DIRECTORIES, ImageIndex, ImageReference, discard_conflicts
from hscdet.datasets.splits import HELD_OUT_SPLITS, UNASSIGNED, PathParts, find_split
from hscdet.media.images import IMAGE_SUFFIXES
from hscdet.storage import files

ANNOTATION_SUFFIXES = {".csv", ".data", ".json", ".labels", ".names", ".tsv", ".txt", ".xml", ".yaml", ".yml"}
HEAD_BYTES = 4096
XML_TAG = re.compile(rb"(?s)<!--.*?-->|<(?:\w+:)?([A-Za-z][\w.-]*)")  # a comment matches with no name


def read_head(path: Path, size: int = HEAD_BYTES) -> bytes:
    """Read the first `size` bytes (all for -1), without a BOM and UTF-16's zero bytes, to search for ASCII."""
    with wrap_read_errors(path, "file"), path.open("rb", buffering=0) as file:
        return file.read(size).lstrip(codecs.BOM_UTF8 + codecs.BOM_UTF16).replace(b"\0", b"")


class DataDirectory:
    """A data set's directory, or one annotation file and the directory that contains it."""

    def __init__(self, path: Path) -> None:
        self.selected_file = path if path.is_file() else None
        self.root = path.parent if self.selected_file else path

    @cached_property
    def _files(self) -> list[tuple[Path, str]]:
        """Each file with its lower-case suffix."""
        paths = files.list_files(self.root, ANNOTATION_SUFFIXES | IMAGE_SUFFIXES, recursive=True)
        return [(path, path.suffix.lower()) for path in paths]

    @cached_property
    def images(self) -> list[Path]:
        return [path for path, suffix in self._files if suffix in IMAGE_SUFFIXES]

    def list_annotation_files(self, *suffixes: str) -> list[Path]:
        """List the files with these lower-case suffixes. If a file was selected, it is the only candidate."""
        candidates = [(self.selected_file, self.selected_file.suffix.lower())] if self.selected_file else self._files
        return [path for path, suffix in candidates if suffix in suffixes]

    def get_relative_parts(self, path: Path) -> PathParts:
        return Path(os.path.relpath(path, self.root)).parts

    @cached_property
    def xml_root_tags(self) -> list[tuple[Path, str]]:
        """Each XML file with the lower-case name of its root element, or with "" if it has none."""
        return [(path, _read_root_tag(path)) for path in self.list_annotation_files(".xml")]

    @cached_property
    def image_index(self) -> ImageIndex:
        return ImageIndex(self.images)

    @cached_property
    def _has_stems_in_several_splits(self) -> bool:
        groups = self.image_index.list_repeated_stem_groups()
        parents = {image.parent for group in groups for image in group}
        splits = {parent: find_split(self.get_relative_parts(parent)) for parent in parents}
        return any(len({splits[image.parent] for image in group} - {UNASSIGNED}) > 1 for group in groups)

    @cached_property
    def _sibling_index(self) -> ImageIndex:
        """The images in the parent directory, for `annotations/` beside `images/` or `train2017/`."""
        parent = Path(os.path.normpath(self.root / ".."))
        images = files.list_files(parent, IMAGE_SUFFIXES)
        with wrap_read_errors(parent, "directory"):
            for path in sorted(parent.iterdir()):
                if path.name.lower() in IMAGE_DIRECTORIES or find_split([path.name]) != UNASSIGNED:
                    images += files.list_files(path, IMAGE_SUFFIXES, recursive=True)
        return ImageIndex(images)

    def pair_images(
        self, references: Sequence[ImageReference], read_stated_name: Callable[[Path], str] | None = None
    ) -> list[Path | None]:
        """Find the image of each reference: by its relative path, or else by its stem.

        Args:
            references: References that compete for images, such as all those of one annotation file.
            read_stated_name: Reads the image's file name from an annotation file, to select among equal stems.

        Returns:
            For each reference, its image, or `None` if there is none.

        Raises:
            InputError: A reference matches several images equally well.
        """
        images = [_resolve_stated_path(reference) for reference in references]
        find_path_split = cache(lambda path: find_split(self.get_relative_parts(path)))

        def find_by_stem(reference: ImageReference) -> Path | None:
            """A bare stem does not pair a training annotation with a held-out image, or the reverse.

            A file that lists images may divide them anew, which is safe if no two splits share a stem.
            """
            image = _find_image(self.image_index, reference, read_stated_name)
            is_listed = reference.name is not None
            if image is None or (is_listed and (len(reference.parts) > 1 or not self._has_stems_in_several_splits)):
                return image
            splits = (
                find_path_split(reference.source if is_listed else reference.directory),
                find_path_split(image.parent),
            )
            return None if "train" in splits and any(split in HELD_OUT_SPLITS for split in splits) else image

        if None in images:
            images = [image or find_by_stem(reference) for image, reference in zip(images, references, strict=True)]
        if references and not any(images):
            images = [_find_image(self._sibling_index, reference, read_stated_name) for reference in references]
        return discard_conflicts(references, images)


def _read_root_tag(path: Path) -> str:
    return next((match[1].decode().lower() for match in XML_TAG.finditer(read_head(path)) if match[1]), "")


def _resolve_stated_path(reference: ImageReference) -> Path | None:
    if reference.name is None or "." not in reference.name:
        return None
    path = reference.directory / reference.name.strip().replace("\\", "/")
    return path if path.suffix.lower() not in ANNOTATION_SUFFIXES and path.is_file() else None


def _find_image(
    index: ImageIndex, reference: ImageReference, read_stated_name: Callable[[Path], str] | None
) -> Path | None:
    images = index.find_images(reference)
    if len(images) > 1 and read_stated_name:
        stated_name = reference._replace(name=read_stated_name(reference.source)).parts[-1]
        images = [image for image in images if image.name == stated_name] or images
    if len(images) > 1:
        raise InputError(
            f"{reference.source}: the image {reference.parts[-1]} could be {images[0]} or {images[1]}; "
            "rename or remove one"
        )
    return images[0] if images else None
