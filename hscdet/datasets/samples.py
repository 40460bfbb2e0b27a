"""Building `Sample`s from records: checking each image, and fitting its boxes to the upright pixels."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hscdet.core import boxes as geometry
from hscdet.core.errors import InputError
from hscdet.datasets.dataset import Sample, Truth, compute_digest, repair_boxes
from hscdet.datasets.labels import normalize_label
from hscdet.datasets.near_copies import compute_thumbnail
from hscdet.datasets.records import Record, scale_box
from hscdet.datasets.repairs import RepairLog, format_names
from hscdet.media.images import read_header, read_image, read_image_and_orientation
from hscdet.runtime.parallel import map_ordered
from hscdet.runtime.progress import track_progress

# EXIF orientations: those that transpose the stored pixels, and those that then reverse an axis.
TRANSPOSING_ORIENTATIONS = 5, 6, 7, 8
X_REVERSING_ORIENTATIONS = 2, 3, 6, 7
Y_REVERSING_ORIENTATIONS = 3, 4, 7, 8
MAX_ASPECT_ERROR = 0.01  # between a stated size and a scaled copy of the image
MIN_BOX_COVERAGE = 0.9  # of a box that fits an image


class ImageInfo(NamedTuple):
    read_pixels: Callable[[], np.ndarray]
    shape: tuple[int, int]  # upright
    orientation: int
    digest: str = ""
    thumbnail: bytes = b""


def build_samples(records: Sequence[Record], repairs: RepairLog, *, decode: bool) -> list[Sample]:
    """Build a sample for each record. With `decode`, every image is decoded, so damage is reported up front."""
    results = map_ordered(partial(_inspect_image, decode=decode), records)
    images, errors = [], {}
    for result, record in zip(track_progress(results, "Checking images", len(records)), records, strict=True):
        if isinstance(result, InputError):
            errors[record.path] = result
        else:
            images.append(result)
    if errors:
        first_path, *other_paths = errors
        others = f" ({len(other_paths)} more cannot be read: {format_names(other_paths)})" if other_paths else ""
        raise type(errors[first_path])(f"{errors[first_path]}{others}")
    records = list(map(_correct_label_studio_record, records, images, strict=True))
    stored_flags = _infer_stored_coordinates(records, images, repairs)
    return [
        _build_sample(name, record, image, is_stored, repairs)
        for name, record, image, is_stored in zip(_build_names(records), records, images, stored_flags, strict=True)
    ]


def _inspect_image(record: Record, *, decode: bool) -> ImageInfo | InputError:
    read_pixels: Callable[[], np.ndarray]
    try:
        if record.video and record.frame is not None:
            read_pixels = partial(record.video.read, record.frame)
            pixels, orientation = read_pixels(), 1
        elif record.read_embedded_image and record.path == record.annotation_file:
            read_pixels = record.read_embedded_image
            pixels, orientation = read_pixels(), 1
        else:
            read_pixels = partial(read_image, record.path.absolute())
            if not decode:
                return ImageInfo(read_pixels, *read_header(record.path))
            pixels, orientation = read_image_and_orientation(record.path)
    except InputError as error:
        return error
    shape = pixels.shape[0], pixels.shape[1]
    return ImageInfo(read_pixels, shape, orientation, compute_digest(pixels), compute_thumbnail(pixels))


def _build_names(records: Sequence[Record]) -> list[str]:
    """Return the file stems or, if two are equal, the relative paths. Non-UTF-8 bytes are percent-encoded."""
    frame_suffixes = [f"/{record.frame}" if record.video else "" for record in records]
    names = [record.path.stem + suffix for record, suffix in zip(records, frame_suffixes, strict=True)]
    if len(set(names)) < len(names):
        paths = [record.path.absolute() for record in records]
        root = os.path.commonpath([path.parent for path in paths])
        names = [path.relative_to(root).as_posix() + suffix for path, suffix in zip(paths, frame_suffixes, strict=True)]
    return [re.sub("[\udc80-\udcff]", lambda match: f"%{ord(match[0]) & 0xFF:X}", name) for name in names]


def _states_stored_shape(record: Record, image: ImageInfo) -> bool | None:
    """Return whether the stated size is the stored one and not the upright one, or `None` if it cannot tell."""
    if record.stated_shape is None or image.orientation not in TRANSPOSING_ORIENTATIONS:
        return None
    stated_aspect, aspect = record.stated_shape[1] / record.stated_shape[0], image.shape[1] / image.shape[0]
    matches_upright = abs(stated_aspect / aspect - 1) < MAX_ASPECT_ERROR
    matches_stored = abs(stated_aspect * aspect - 1) < MAX_ASPECT_ERROR
    return None if matches_upright == matches_stored else matches_stored


def _correct_label_studio_record(record: Record, image: ImageInfo) -> Record:
    """State the upright size, which the export's rectangles refer to. Its polygons are scaled to the stored size."""
    if not (record.is_label_studio and record.stated_shape and _states_stored_shape(record, image)):
        return record
    height, width = record.stated_shape
    annotations = [
        annotation._replace(box=scale_box(annotation.box, height / width, width / height))
        if annotation.is_polygon
        else annotation
        for annotation in record.annotations
    ]
    return record._replace(annotations=annotations, stated_shape=(width, height))


def _infer_stored_coordinates(records: Sequence[Record], images: Sequence[ImageInfo], repairs: RepairLog) -> list[bool]:
    """For each record, decide whether its boxes refer to the stored pixels, before the EXIF orientation applies.

    Its own stated size decides if it can. A 180° rotation or a flip keeps the size, so there the tool's convention
    decides, or the other records if they all agree.
    """
    evidence = [_states_stored_shape(record, image) for record, image in zip(records, images, strict=True)]
    conventions = set(evidence) - {None}
    flags = []
    for record, image, is_stored in zip(records, images, evidence, strict=True):
        if is_stored is None and image.orientation != 1 and record.annotations:
            is_stored = record.ignores_exif or conventions == {True}
            if len(conventions) > 1 and not is_stored:
                repairs.add("images whose EXIF orientation is ambiguous, with boxes read as upright", record.path)
        flags.append(bool(is_stored))
    return flags


def _build_sample(name: str, record: Record, image: ImageInfo, is_stored: bool, repairs: RepairLog) -> Sample:
    annotations = record.annotations
    labels = np.array([normalize_label(annotation.label) for annotation in annotations], str)
    difficult = np.array([annotation.difficult for annotation in annotations], bool)
    crowd = np.array([annotation.crowd for annotation in annotations], bool)
    if ((labels == "") & ~crowd).any():
        raise InputError(f"{record.annotation_file or record.path}: a box has a class with an empty name")
    boxes, area_scale = _fit_boxes(record, image, is_stored, repairs)
    truth = repair_boxes(Truth(boxes, labels, difficult, crowd), image.shape, repairs, record.path)
    coco_annotations = coco_labels = None
    if record.coco_id is not None:
        stated_areas = np.array([annotation.area for annotation in annotations], float) * area_scale
        areas = np.where(np.isnan(stated_areas), geometry.compute_areas(boxes), stated_areas)
        coco_annotations, coco_labels = np.column_stack([boxes, areas, crowd]), labels
    return Sample(
        name=name,
        source=str(record.path),
        pixels=image.read_pixels,
        shape=image.shape,
        truth=truth,
        digest=image.digest,
        frame=record.frame,
        coco_id=record.coco_id,
        coco_annotations=coco_annotations,
        coco_labels=coco_labels,
        thumbnail=image.thumbnail,
    )


def _fit_boxes(record: Record, image: ImageInfo, is_stored: bool, repairs: RepairLog) -> tuple[np.ndarray, float]:
    """Return the `(n, 4)` boxes in the upright image's pixels, and the factor by which their areas were scaled."""
    boxes = np.array([annotation.box for annotation in record.annotations], float).reshape(-1, 4)
    if record.is_normalized:
        return (boxes * (image.shape[::-1] * 2)).round(6), 1.0
    is_transposed = is_stored and image.orientation in TRANSPOSING_ORIENTATIONS
    shape = image.shape[::-1] if is_transposed else image.shape
    x_scale = y_scale = 1.0
    if len(boxes) and record.stated_shape not in (None, shape):
        x_scale, y_scale = _compute_scale(record, boxes, shape, repairs)
        boxes = boxes * (x_scale, y_scale, x_scale, y_scale)
    if len(boxes) and is_stored:
        repairs.add("images whose boxes were rotated to match their EXIF orientation", record.path)
        boxes = _apply_orientation(boxes, image.orientation, image.shape)
    return boxes, x_scale * y_scale


def _compute_scale(
    record: Record, boxes: np.ndarray, shape: tuple[int, int], repairs: RepairLog
) -> tuple[float, float]:
    """Return the x and y scale for boxes whose annotation states a size other than the image's `shape`."""
    (stated_height, stated_width), (height, width) = record.stated_shape or shape, shape
    x_scale, y_scale = width / stated_width, height / stated_height
    fits_stated, fits_image = (
        (geometry.compute_coverage(boxes, np.array(bounds)) > MIN_BOX_COVERAGE).all()
        for bounds in ((0, 0, stated_width, stated_height), (0, 0, width, height))
    )
    if fits_stated and (abs(x_scale / y_scale - 1) < MAX_ASPECT_ERROR or not fits_image):
        repairs.add("images resized since labelling, whose boxes were scaled too", record.path)
        return x_scale, y_scale
    repairs.add("images whose stated size is wrong, and was ignored", record.path)
    return 1.0, 1.0


def _apply_orientation(boxes: np.ndarray, orientation: int, upright_shape: tuple[int, int]) -> np.ndarray:
    """Map boxes from the stored pixels to the upright image."""
    height, width = upright_shape
    if orientation in TRANSPOSING_ORIENTATIONS:
        boxes = _transpose_boxes(boxes)
    if orientation in X_REVERSING_ORIENTATIONS:
        boxes = geometry.flip_boxes(boxes, width)
    if orientation in Y_REVERSING_ORIENTATIONS:
        boxes = _transpose_boxes(geometry.flip_boxes(_transpose_boxes(boxes), height))
    return boxes


def _transpose_boxes(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, [1, 0, 3, 2]]
