"""The types that a format's reader returns, and the parsing of coordinates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hscdet.core.errors import InputError
from hscdet.datasets.repairs import RepairLog
from hscdet.media.frame_reader import FrameReader

type Box = tuple[float, float, float, float]
MAX_MAGNITUDE = 1e30  # so that no area overflows


class NoImagesError(InputError):
    """Annotations that match no image. Discovery discards them if the directory holds others that do."""


class Annotation(NamedTuple):
    """One object, with its box in hscdet's convention."""

    label: str
    box: Box
    difficult: bool = False
    crowd: bool = False
    area: float | None = None  # COCO's field, in square pixels
    is_polygon: bool = False  # a COCO annotation with a `segmentation`


class Record(NamedTuple):
    """One image or frame, as its annotation file describes it."""

    path: Path  # of the image or video; before pairing, the name that the annotation states
    annotations: Sequence[Annotation] = ()
    stated_shape: tuple[float, float] | None = None  # the height and width that the boxes refer to
    is_normalized: bool = False  # coordinates are fractions of the image's size
    ignores_exif: bool = False  # the tool draws on the stored pixels, not on the upright image
    is_label_studio: bool = False  # its COCO export draws on the upright image, but states the stored size
    frame: int | None = None
    video: FrameReader | None = None
    coco_id: int | str | None = None
    split: str | None = None  # if the annotation file assigns one
    annotation_file: Path | None = None
    read_embedded_image: Callable[[], np.ndarray] | None = None  # used if `path` is `annotation_file`


@dataclass
class Listing:
    """The parsed annotations of a split, or of a part of one."""

    records: list[Record] = field(default_factory=list)
    repairs: RepairLog = field(default_factory=RepairLog)
    category_ids: dict[str, int] = field(default_factory=dict)


def parse_number(text: object, name: str) -> float:
    """Parse a coordinate or a score. `name` identifies the value in the error message."""
    try:
        value = float(str(text).replace("−", "-"))
    except ValueError:
        value = math.nan
    if abs(value) > MAX_MAGNITUDE:
        raise InputError(f"{name} is {text!r}, which is too large")
    if math.isnan(value):
        raise InputError(f"{name} is missing" if text is None or text == "" else f"{name} is {text!r}, not a number")
    return value


def parse_shape(height: object, width: object) -> tuple[float, float] | None:
    """Parse the image size that an annotation states. An absent, blank or zero value gives `None`."""
    shape = (
        parse_number(str(height or "").strip() or 0, "the image height"),
        parse_number(str(width or "").strip() or 0, "the image width"),
    )
    return shape if min(shape) >= 1 else None


def parse_flag(value: object) -> bool:
    """Parse a boolean field, in any of the spellings that tools and spreadsheets write."""
    return str(value).strip().lower() in ("1", "1.0", "1,0", "true", "yes")


def convert_inclusive_box(corners: Sequence[float], origin: int) -> Box:
    """Convert inclusive corners, counted from `origin`, to hscdet's convention. Swapped corners stay swapped."""
    x1, y1, x2, y2 = (value - origin for value in corners)
    return x1 + (x1 > x2), y1 + (y1 > y2), x2 + (x1 <= x2), y2 + (y1 <= y2)


def scale_box(box: Box, x_scale: float, y_scale: float) -> Box:
    return box[0] * x_scale, box[1] * y_scale, box[2] * x_scale, box[3] * y_scale


def compute_enclosing_box(coordinates: Sequence[float]) -> Box:
    """Return the smallest box that contains the points `x1, y1, x2, y2, ...`."""
    if not coordinates or len(coordinates) % 2:
        raise InputError(f"a shape has {len(coordinates)} coordinates, but needs pairs of x and y")
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def log_skipped_shape(repairs: RepairLog, shape_type: str, source: Path | str) -> None:
    """Count a geometry, such as a point or a line, that has no box."""
    repairs.add(f"shapes of type {shape_type!r} skipped, which a box cannot represent", source)
