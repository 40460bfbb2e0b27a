"""Labelled images: `Dataset`, its `Sample`s, and their ground truth."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from hscdet.core import boxes as geometry
from hscdet.core.errors import InputError, build_unknown_name_error, wrap_read_errors
from hscdet.core.images import convert_to_rgb
from hscdet.core.validation import validate_array
from hscdet.datasets.labels import normalize_label
from hscdet.datasets.near_copies import build_signature, compute_thumbnail
from hscdet.datasets.repairs import RepairLog, format_names


class Truth(NamedTuple):
    """The ground truth of one image, as parallel arrays.

    Attributes:
        boxes: `(n, 4)` float `x1, y1, x2, y2`, 0-based, with exclusive right and bottom edges.
        labels: `(n,)` class names. The empty name marks a crowd region that applies to every class.
        difficult: `(n,)` bool. Detecting the box is neither a true nor a false positive, and it is never a miss.
        crowd: `(n,)` bool. The same for every detection inside the box.
    """

    boxes: np.ndarray
    labels: np.ndarray
    difficult: np.ndarray
    crowd: np.ndarray

    def take(self, index: np.ndarray) -> Truth:
        """Select boxes by an index array or a boolean mask."""
        return Truth(self.boxes[index], self.labels[index], self.difficult[index], self.crowd[index])

    def select_label(self, label: str) -> Truth:
        """Select the boxes of one class, and the crowd regions that apply to every class."""
        return self.take((self.labels == label) | (self.labels == ""))

    @property
    def is_counted(self) -> np.ndarray:
        """`(n,)` bool: the boxes that are neither difficult nor crowds."""
        return ~(self.difficult | self.crowd)


@dataclass(frozen=True, eq=False)
class Sample:
    """One image or video frame with its ground truth.

    Attributes:
        name: Unique in the data set. VOC result files refer to the image by it.
        source: The path of the image or video.
        pixels: Decodes the upright image, `(height, width, 3)` uint8 RGB.
        shape: The upright `(height, width)`.
        truth: The boxes, in upright coordinates.
        digest: A hash of the pixels; empty if they were not decoded.
        frame: The 0-based frame index, in a sequence.
        coco_id: The image's id in a COCO file.
        coco_annotations: For a COCO file, `(m, 6)` rows `x1, y1, x2, y2, area, iscrowd` in file order, in upright
            coordinates but neither clipped nor filtered, so that COCO's metrics match pycocotools.
        coco_labels: The `(m,)` class names of `coco_annotations`.
        thumbnail: A reduced copy of the pixels for `signature`; empty if they were not decoded.
    """

    name: str
    source: str
    pixels: Callable[[], np.ndarray]
    shape: tuple[int, int]
    truth: Truth
    digest: str = ""
    frame: int | None = None
    coco_id: int | str | None = None
    coco_annotations: np.ndarray | None = None
    coco_labels: np.ndarray | None = None
    thumbnail: bytes = b""

    @property
    def signature(self) -> str:
        """A perceptual signature of the pixels and boxes, for `near_copies`."""
        relative_boxes = self.truth.boxes / (self.shape[::-1] * 2)
        return build_signature(self.thumbnail or compute_thumbnail(self.pixels()), relative_boxes, self.truth.labels)

    def get_boxes(self, label: str) -> np.ndarray:
        """Return the `(n, 4)` boxes of one class, without difficult boxes and crowds."""
        return self.truth.boxes[(self.truth.labels == label) & self.truth.is_counted]

    def flip_horizontally(self) -> Sample:
        """Return a sample whose image and boxes are mirrored left to right."""
        flipped_boxes = geometry.flip_boxes(self.truth.boxes, self.shape[1])
        return replace(self, pixels=lambda: cv2.flip(self.pixels(), 1), truth=self.truth._replace(boxes=flipped_boxes))


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images with their boxes. `hscdet.read_dataset` builds one from files, and `from_arrays` from memory.

    Attributes:
        samples: The images, in a fixed order.
        name: The path, format and split.
        repairs: For each kind of change or omission made while reading, how often it occurred.
        category_ids: The class ids that the annotations declare.
        pedestrians: Whether the layout is INRIA's, whose miss rate has a specific protocol.
        annotation_files: The annotation files, split lists and class lists that were read.
        repair_sources: For each key of `repairs`, every file or image that it applied to.
        selection: Lines that state which annotations and splits were selected, and which were not.
    """

    samples: Sequence[Sample]
    name: str = "arrays"
    repairs: Counter[str] = field(default_factory=Counter)
    category_ids: dict[str, int] = field(default_factory=dict)
    pedestrians: bool = False
    annotation_files: Sequence[Path] = ()
    repair_sources: dict[str, list[str]] = field(default_factory=dict)
    selection: Sequence[str] = ()

    @classmethod
    def from_arrays(
        cls, images: Sequence[ArrayLike], boxes: Sequence[ArrayLike], labels: str | Sequence[Sequence[str]] = "object"
    ) -> Dataset:
        """Build a data set from arrays in memory.

        Args:
            images: Grey, RGB or RGBA arrays, `(height, width[, channels])`.
            boxes: For each image, `(n, 4)` `x1, y1, x2, y2` in pixels. An empty array marks a background image.
            labels: For each image, its `n` class names. One string labels every box.

        Returns:
            The data set. Its boxes are clipped to their images, and empty or duplicate boxes are dropped.

        Raises:
            InputError: The lengths differ, or an array has an invalid shape or value.

        Example:
            >>> Dataset.from_arrays([np.zeros((120, 160), np.uint8)], [[[10, 20, 60, 90]]], "face").labels
            ['face']
        """
        if len(boxes) != len(images) or (not isinstance(labels, str) and len(labels) != len(images)):
            raise InputError("images, boxes and labels must have one entry for each image")
        samples, repairs = [], RepairLog()
        for index, (image, image_boxes) in enumerate(zip(images, boxes, strict=True)):
            with wrap_read_errors(f"image {index}", "labelled image"):
                pixels = convert_to_rgb(image)
                truth = _build_truth(image_boxes, labels if isinstance(labels, str) else labels[index])
            name, shape = str(index), (pixels.shape[0], pixels.shape[1])
            truth = repair_boxes(truth, shape, repairs, f"image {index}")
            samples.append(
                Sample(
                    name,
                    name,
                    partial(np.asarray, pixels),
                    shape,
                    truth,
                    compute_digest(pixels),
                    thumbnail=compute_thumbnail(pixels),
                )
            )
        repair_sources = {description: list(map(str, sources)) for description, sources in repairs.sources.items()}
        return cls(samples, repairs=repairs.counts, repair_sources=repair_sources)

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self)} images of {', '.join(self.labels)}>"

    @property
    def labels(self) -> list[str]:
        """The sorted classes that have a box that is neither difficult nor a crowd."""
        return sorted({label for sample in self for label in sample.truth.labels[sample.truth.is_counted].tolist()})

    @property
    def files(self) -> list[str]:
        """The image and video files that the samples are decoded from."""
        return [source for source in dict.fromkeys(sample.source for sample in self) if Path(source).is_file()]

    @property
    def input_files(self) -> list[Path]:
        """Every file that the data set was read from: images, videos and `annotation_files`."""
        return [*map(Path, self.files), *self.annotation_files]

    def resolve_labels(self, classes: str | Sequence[str] | None, extra_labels: Sequence[str] = ()) -> list[str]:
        """Validate and normalize the class names that a user requested.

        Args:
            classes: A list of names, or one comma-separated string. `None` selects every class.
            extra_labels: Names that are valid in addition to `labels`.

        Returns:
            The sorted, distinct names.

        Raises:
            InputError: A name is unknown. The message lists the closest matches.
        """
        known_labels = {*self.labels, *extra_labels}
        if classes is None:
            return sorted(known_labels)
        if isinstance(classes, str):
            is_single_name = normalize_label(classes) in known_labels
            classes = [classes] if is_single_name else [name for name in classes.split(",") if name.strip()]
        for name in classes or [""]:
            if normalize_label(name) not in known_labels:
                raise InputError(f"{self.name}: {build_unknown_name_error('class', name, known_labels)}")
        return sorted({normalize_label(name) for name in classes})

    def summary(self) -> str:
        """Describe the images, the selected annotations, each class's boxes, and the repairs."""
        background_count = sum(not len(sample.truth.boxes) for sample in self)
        height, width = np.median([sample.shape for sample in self], axis=0)
        heading = (
            f"{self.name}: {len(self)} images, typically {width:.0f}×{height:.0f}; {background_count} with no boxes"
        )
        details = [*self.selection, *self._describe_classes(), *self._describe_similar_labels()]
        for description, count in sorted(self.repairs.items()):
            sources = format_names(self.repair_sources.get(description, []))
            details.append(f"{description}: {count}" + (f" ({sources})" if sources else ""))
        return "\n  ".join([heading, *details])

    def _describe_classes(self) -> Iterator[str]:
        sizes_by_label, ignored_counts = defaultdict(list), Counter[str]()
        for sample in self:
            truth = sample.truth
            sizes = geometry.compute_sizes(truth.boxes).tolist()
            for label, size, is_counted in zip(truth.labels.tolist(), sizes, truth.is_counted, strict=True):
                if is_counted:
                    sizes_by_label[label].append(size)
                else:
                    ignored_counts[label] += 1
        for label, sizes in sorted(sizes_by_label.items()):
            widths, heights = np.transpose(sizes)
            ignored = f" and {ignored_counts[label]} to ignore" if ignored_counts[label] else ""
            yield (
                f"{label}: {len(heights)} boxes{ignored}, {heights.min():.0f} to {heights.max():.0f} px tall, "
                f"typically {np.median(widths):.0f}×{np.median(heights):.0f}"
            )

    def _describe_similar_labels(self) -> list[str]:
        spellings = defaultdict(list)
        for label in self.labels:
            spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].append(repr(label))
        groups = [group for group in spellings.values() if len(group) > 1]
        return [f"{' and '.join(group)} are separate classes; is one mistyped?" for group in groups]


def compute_digest(pixels: Any) -> str:
    """Hash a contiguous array's bytes to 16 hexadecimal digits."""
    return hashlib.sha256(pixels).hexdigest()[:16]


def _build_truth(boxes: ArrayLike, labels: str | Sequence[str]) -> Truth:
    corners = validate_array(boxes, "boxes", (None, 4), float) if np.size(boxes) else np.empty((0, 4))
    names = [labels] * len(corners) if isinstance(labels, str) else labels
    if len(names) != len(corners):
        raise InputError(f"has {len(corners)} boxes but {len(names)} labels")
    flags = np.zeros(len(corners), bool)
    return Truth(corners, np.array([normalize_label(name) for name in names], str), flags, flags)


def repair_boxes(truth: Truth, shape: tuple[int, int], repairs: RepairLog, source: Path | str) -> Truth:
    """Order each box's corners, clip it to `shape`, and drop empty and duplicate boxes. Log each change."""
    if _needs_no_repair(truth.boxes.tolist(), shape):
        return truth
    ordered_boxes = np.sort(truth.boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    clipped_boxes = geometry.clip_boxes(ordered_boxes, shape)
    has_area = (geometry.compute_sizes(clipped_boxes) > 1).all(axis=1)  # equal inclusive corners span one pixel
    first_indices: dict[tuple[Any, ...], int] = {}
    for index in np.flatnonzero(has_area).tolist():
        first_indices.setdefault((truth.labels[index], *clipped_boxes[index].round(3)), index)
    was_swapped = (ordered_boxes != truth.boxes).any(axis=1)
    was_clipped = (np.abs(clipped_boxes - ordered_boxes) > 1).any(axis=1)
    repairs.add("boxes with swapped corners reordered", source, int((was_swapped & has_area).sum()))
    repairs.add("boxes clipped to the image", source, int((was_clipped & has_area).sum()))
    repairs.add("boxes with no area in the image dropped", source, int((~has_area).sum()))
    repairs.add("duplicate boxes dropped", source, int(has_area.sum()) - len(first_indices))
    return truth._replace(boxes=clipped_boxes).take(np.array(list(first_indices.values()), int))


def _needs_no_repair(boxes: list[list[float]], shape: tuple[int, int]) -> bool:
    """A conservative check in plain Python, which is faster than NumPy on the few boxes of one image."""
    height, width = shape
    is_inside = all(0 <= x1 < x2 - 1 and x2 <= width and 0 <= y1 < y2 - 1 and y2 <= height for x1, y1, x2, y2 in boxes)
    return is_inside and len({tuple(round(value, 3) for value in box) for box in boxes}) == len(boxes)
