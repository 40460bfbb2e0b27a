"""MOTChallenge: `gt.txt`, with its video or its directory of frames.

Frames and pixels are 1-based. CVAT's export, which has `labels.txt`, writes 0-based pixels.
"""

import itertools
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets.directory import DataDirectory
from hscdet.datasets.records import Annotation, Listing, NoImagesError, Record, scale_box
from hscdet.datasets.repairs import RepairLog
from hscdet.datasets.splits import Layout, SplitSource, assign_splits
from hscdet.datasets.tables import Row, parse_headerless_table
from hscdet.media.frame_reader import FrameReader
from hscdet.media.images import IMAGE_SUFFIXES
from hscdet.media.videos import VIDEO_SUFFIXES
from hscdet.storage import files
from hscdet.storage.text import read_text

COLUMNS = "frame", "track", "left", "top", "width", "height", "flag", "class", "visibility", "z"
MIN_COLUMN_COUNT = 6
LABELS_FILE = "labels.txt"
PEDESTRIAN_CLASSES = {-1, 1}
DISTRACTOR_CLASSES = {2, 7, 8, 12}  # person on a vehicle, static person, distractor, reflection: MOT16 ignores them

type FrameAnnotations = dict[int, list[Annotation]]  # by 0-based frame index


def discover_layouts(directory: DataDirectory) -> list[Layout]:
    paths = [path for path in directory.list_annotation_files(".txt") if path.name.lower() == "gt.txt"]
    path_by_parts = {directory.get_relative_parts(path): path for path in paths}
    layout = Layout(files=[labels_path for path in paths if (labels_path := path.with_name(LABELS_FILE)).is_file()])
    for parts, split in assign_splits(path_by_parts, lambda parts: ()).items():
        path = path_by_parts[parts]
        layout.add_source(split, SplitSource(path, partial(_read_sequence, path), partial(_list_frame_images, path)))
    return [layout] if paths else []


def _get_sequence_directory(path: Path) -> Path:
    parent = path.absolute().parent
    return parent.parent if parent.name == "gt" else path.parent


def _list_frame_images(path: Path) -> list[Path]:
    sequence_directory = _get_sequence_directory(path)
    listings = (
        files.list_files(sequence_directory / name, IMAGE_SUFFIXES) for name in ("img1", "frames", "images", "")
    )
    return next(filter(None, listings), [])


def _read_sequence(path: Path) -> Listing:
    listing = Listing()
    annotations = _parse_annotations(path, listing.repairs)
    frame_count = max(annotations, default=0) + 1
    images = _list_frame_images(path)
    if len(images) < frame_count and (video := _select_video(path, annotations, frame_count)):
        frames = {index: Record(video.path, video=video) for index in range(len(video))}
        annotations = _scale_to_display(annotations, video)
    elif images:
        frames = {index: Record(image) for index, image in _index_frames(path, images, frame_count).items()}
    else:
        raise NoImagesError(f"{path}: has boxes up to frame {frame_count}, but no video or img1 directory is that long")
    for index in sorted(annotations.keys() - frames.keys()):
        listing.repairs.add("annotated frames that do not exist", f"frame {index + 1}")
    listing.records = [
        record._replace(annotations=annotations.get(index, []), frame=index, annotation_file=path)
        for index, record in frames.items()
    ]
    return listing


def _scale_to_display(annotations: FrameAnnotations, video: FrameReader) -> FrameAnnotations:
    """Convert boxes from the video's stored pixels, which may not be square, to its displayed ones."""
    (stored_height, stored_width), (height, width) = video.read_shapes()
    x_scale, y_scale = width / stored_width, height / stored_height

    def scale_annotation(annotation: Annotation) -> Annotation:
        return annotation._replace(box=scale_box(annotation.box, x_scale, y_scale))

    return {index: list(map(scale_annotation, group)) for index, group in annotations.items()}


def _index_frames(path: Path, images: list[Path], frame_count: int) -> dict[int, Path]:
    """Map frame indices to images: by the numbers in their names if some are missing, otherwise by position."""
    matches = [re.fullmatch(r"(\D*)(\d+)", image.stem) for image in images]
    numbers = [int(match[2]) for match in matches if match]
    is_numbered = len(set(numbers)) == len(images) and len({match[1] for match in matches if match}) == 1
    if is_numbered and numbers[0] <= frame_count:  # larger numbers, such as timestamps, are not frame numbers
        steps = {second - first for first, second in itertools.pairwise(numbers)}
        starts_at_first_frame = numbers[0] <= 1 and steps <= {1}
        if starts_at_first_frame or len(steps) > 1 or frame_count > len(images):
            return {number - min(numbers[0], 1): image for number, image in zip(numbers, images, strict=True)}
        if frame_count < len(images):
            raise InputError(
                f"{path}: its frames could be the numbers in the images' names ({images[0].name}, ...) or the "
                "images' positions; rename the images so that their numbers are 1, 2, 3, ..."
            )
    if len(images) < frame_count:
        raise NoImagesError(
            f"{path}: has boxes up to frame {frame_count}, but {images[0].parent} has {len(images)} images"
        )
    return dict(enumerate(images))


def _select_video(path: Path, annotations: FrameAnnotations, frame_count: int) -> FrameReader | None:
    """Return the video beside `path` that is long and large enough for the boxes, if there is one."""
    readers = map(FrameReader, files.list_files(_get_sequence_directory(path), VIDEO_SUFFIXES))
    videos = [video for video in readers if len(video) >= frame_count]
    if len(videos) > 1:
        boxes = [annotation.box for frame_annotations in annotations.values() for annotation in frame_annotations]
        max_left, max_top = (max((box[axis] for box in boxes), default=0) for axis in (0, 1))
        shapes = [video.read_shapes()[0] for video in videos]
        videos = [
            video
            for video, (height, width) in zip(videos, shapes, strict=True)
            if height > max_top and width > max_left
        ]
    if len(videos) > 1:
        raise InputError(f"{path}: could describe {videos[0].path.name} or {videos[1].path.name}; move one of them")
    return videos[0] if videos else None


def _read_rows(path: Path) -> list[Row]:
    text = read_text(path, "MOT file")
    table = parse_headerless_table(text, re.compile(r"\d+([.,]0*|\.\d*e\+\d+)?").fullmatch, ";\t, ")
    if table is None:
        if text.strip():
            raise InputError("has no row that starts with a frame number")
        return []
    for cells in table.title_rows:
        if sum(cell[:1].isdecimal() for cell in cells) >= MIN_COLUMN_COUNT - 1:
            raise InputError(f"a row starts with {cells[0]!r}, which is not a frame number")
    rows = []
    for line, cells in table.rows:
        if cells[0].lower().startswith("frame"):  # a header, which concatenated files repeat
            continue
        while not cells[-1]:
            cells.pop()
        if not MIN_COLUMN_COUNT <= len(cells) <= len(COLUMNS):
            raise InputError(
                f"line {line} has {len(cells)} values, but needs {', '.join(COLUMNS[:MIN_COLUMN_COUNT])} "
                f"and at most {len(COLUMNS) - MIN_COLUMN_COUNT} more"
            )
        rows.append(Row(line, dict(zip(COLUMNS, cells, strict=False)), table.number_parser))
    return rows


def _parse_annotations(path: Path, repairs: RepairLog) -> FrameAnnotations:
    labels_path = path.with_name(LABELS_FILE)
    labels = dict(enumerate(read_text(labels_path).splitlines(), 1)) if labels_path.is_file() else {}
    origin = 0 if labels else 1
    annotations = defaultdict(list)
    with wrap_read_errors(path, "MOT file"):
        for row in _read_rows(path):
            frame, left, top, width, height = map(row.parse_number, ("frame", "left", "top", "width", "height"))
            if frame < 1 or not frame.is_integer():
                raise InputError(f"line {row.line}: frame is {frame:g}, but frames are integers counted from 1")
            has_class = "class" in row.cells and "z" not in row.cells  # ten columns end with world coordinates
            class_id = int(row.parse_number("class")) if has_class else -1
            label = labels.get(class_id, "").strip()
            if not label and class_id not in PEDESTRIAN_CLASSES | DISTRACTOR_CLASSES:
                repairs.add("boxes of classes other than pedestrians skipped", f"class {class_id}")
                continue
            is_flagged = "flag" in row.cells and row.parse_number("flag") == 0
            is_ignored = is_flagged or (not labels and class_id in DISTRACTOR_CLASSES)
            box = left - origin, top - origin, left - origin + width, top - origin + height
            annotations[int(frame) - 1].append(Annotation(label or "person", box, is_ignored))
    return annotations
