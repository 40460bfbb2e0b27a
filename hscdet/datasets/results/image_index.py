"""Resolution of a result file's image references to the samples of a data set."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple

from hscdet.core.errors import InputError
from hscdet.datasets.dataset import Sample
from hscdet.datasets.formats.coco import normalize_id


class ImageReference(NamedTuple):
    """How a file names an image. The format fixes the kind: `1` may be one image's COCO id and another's name."""

    kind: Literal["id", "name", "stem", "path"]
    text: str
    frame: int | None = None


def escape_name(name: str) -> str:
    """Escape the characters that one field of a text line cannot hold: unprintable ones, and outer spaces."""
    escaped = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in name)
    return escaped if escaped == escaped.strip() else escaped.replace(" ", r"\x20")


class ImageIndex:
    """Finds samples by COCO id, name, number (`42` for `000042.jpg`), file stem, or a path from any machine."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        self._by_id = {
            normalize_id(sample.coco_id): index for index, sample in enumerate(samples) if sample.coco_id is not None
        }
        self._by_name: dict[str, int] = {}
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        self._by_number: dict[str, list[int]] = defaultdict(list)
        self._by_path_suffix: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for index, sample in enumerate(samples):
            self._by_name[sample.name] = self._by_name[escape_name(sample.name)] = index
            path = PureWindowsPath(os.path.abspath(sample.source))  # noqa: PTH100 (also removes "..")
            frame = sample.frame if sample.name.endswith(f"/{sample.frame}") else None
            stem = path.stem if frame is None else f"{path.stem}_{frame + 1}"  # Ultralytics' name for a video frame
            self._by_stem[stem].append(index)
            if stem.isdecimal():
                self._by_number[stem.lstrip("0") or "0"].append(index)
            self._by_path_suffix[frame, path.stem].append(index)
            for length in range(1, len(path.parts) + 1):
                self._by_path_suffix[frame, path.parts[-length:]].append(index)

    def resolve_references(self, references: Iterable[ImageReference]) -> dict[ImageReference, int]:
        """Map references to sample indices, omitting those that match no sample.

        Where paths such as `train/1.jpg` and `val/1.jpg` match one sample, the longer match is kept.

        Raises:
            InputError: A reference matches several samples, or several paths match one sample equally.
        """
        matches: dict[int, list[tuple[int, ImageReference]]] = defaultdict(list)
        for reference in references:
            indices, match_length = self._find_candidates(reference)
            if len(indices) > 1:
                first, second = (self._samples[index].source for index in indices[:2])
                raise InputError(f"{reference.text} could be {first} or {second}")
            if indices:
                matches[indices[0]].append((match_length, reference))
        resolved: dict[ImageReference, int] = {}
        for index, candidates in matches.items():
            max_length = max(length for length, _ in candidates)
            best = [reference for length, reference in candidates if length == max_length]
            if len({PureWindowsPath(reference.text) for reference in best if reference.kind == "path"}) > 1:
                raise InputError(f"{self._samples[index].source} could be {best[0].text} or {best[-1].text}")
            resolved |= dict.fromkeys(best, index)
        return resolved

    def _find_candidates(self, reference: ImageReference) -> tuple[list[int], int]:
        """Return the matching samples, and the number of path components that matched."""
        kind, text, frame = reference
        if kind == "id" and self._by_id and normalize_id(text) in self._by_id:
            return [self._by_id[normalize_id(text)]], 0
        if kind == "id" and self._by_id and text.isdecimal():
            return [], 0  # an image of another split, even if a file here has that number as its name
        if kind == "stem":
            return self._by_stem.get(text, []), 0
        if kind == "path" and (match := self._match_path(text, frame))[0]:
            return match
        if text in self._by_name:
            return [self._by_name[text]], 0
        if kind == "name" and text not in self._by_stem and text in self._by_id:
            return [self._by_id[text]], 0
        indices = self._by_stem.get(text) or self._by_number.get(text.removesuffix(".0"))
        return (indices, 0) if indices else self._match_path(text, frame)

    def _match_path(self, text: str, frame: int | None) -> tuple[list[int], int]:
        path = PureWindowsPath(text)
        suffixes: list[tuple[object, int]] = [
            (path.parts[-length:], length) for length in range(len(path.parts), 0, -1)
        ]
        for suffix, length in [*suffixes, (path.stem, 0)]:
            if indices := self._by_path_suffix.get((frame, suffix)) or self._by_path_suffix.get((None, suffix)):
                return indices, length
        return [], 0
