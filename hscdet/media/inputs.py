"""Expanding a command's inputs into images, videos and streams."""

import os
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from hscdet.core.errors import ErrorHandler, InputError, raise_error
from hscdet.core.paths import PathLike, Paths
from hscdet.media.images import IMAGE_SUFFIXES, is_image_file
from hscdet.media.urls import STANDARD_INPUT, get_display_name, is_stream
from hscdet.media.videos import VIDEO_SUFFIXES, is_video_file
from hscdet.runtime.progress import log
from hscdet.storage.files import get_natural_key, list_files, to_path_list
from hscdet.storage.manifest import Manifest

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
UNSUPPORTED_MEDIA_SUFFIXES = set(
    ".arw .braw .cr2 .cr3 .czi .dcm .dng .exr .hdr .jxl .nd2 .nef .orf .pef .raf .raw .rw2 .srw .svg .svs .yuv".split()  # noqa: SIM905
)
NON_MEDIA_SUFFIXES = set(
    ".cache .csv .db .html .ini .json .jsonl .log .m .mat .md .npy .npz .pdf .py .toml .txt .xml .yaml .yml".split()  # noqa: SIM905
)
MAX_LISTED_FILES = 10
MAX_STREAM_STEM_LENGTH = 80


@dataclass(frozen=True)
class Source:
    """One image, video or stream.

    Attributes:
        location: What to open. A URL includes its credentials, so never print it.
        name: The name for results and messages.
        relative_path: The path below the input directory, or else the file name, from which to name outputs.
    """

    location: PathLike = field(repr=False)
    name: str
    relative_path: Path


def find_sources(
    inputs: Paths, on_problem: ErrorHandler = raise_error, *, output_directory: Path | None = None
) -> list[Source]:
    """Expand files, directories and streams into images, videos and streams, in the order of `inputs`.

    Args:
        inputs: Directories are searched recursively, in natural order.
        on_problem: Receives the error for an input that is missing, or that contains no media.
        output_directory: If it lies below an input directory, the earlier results in it are skipped.
    """
    sources = []
    stream_name_counts = Counter[str]()
    for location in to_path_list(inputs):
        if is_stream(location):
            name = get_display_name(location)
            stream_name_counts[name] += 1
            if stream_name_counts[name] > 1:  # the URLs differ only in their credentials
                name = f"{name} ({stream_name_counts[name]})"
            sources.append(Source(location, name, Path(f"{_get_stream_stem(name)}.mp4")))
            continue
        root = Path(location)
        for path in _expand_path(location, MEDIA_SUFFIXES, "images or videos", on_problem, output_directory):
            relative_path = Path(path.name) if path == root else path.relative_to(root)
            sources.append(Source(path, str(path), relative_path))
    return sources


def find_images(inputs: Paths, on_problem: ErrorHandler = raise_error) -> list[Path]:
    """Expand files and directories into image files. `on_problem` receives the error for a missing or empty input."""
    return [
        path
        for location in to_path_list(inputs)
        for path in _expand_path(location, IMAGE_SUFFIXES, "images", on_problem)
    ]


def find_clips(inputs: Paths, on_problem: ErrorHandler = raise_error) -> list[Path]:
    """Expand files and directories into clips: video files and directories of frames.

    An image next to a video is not a frame, and the `*_gt` mask directories of the UCSD data sets are not clips.
    """
    clips = []
    for location in to_path_list(inputs):
        paths = _expand_path(location, MEDIA_SUFFIXES, "videos or frames", on_problem)
        if not Path(location).is_dir():
            clips += paths
            continue
        videos = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
        images = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
        video_directories = {video.parent for video in videos}
        _report_unread_files(location, [image for image in images if image.parent in video_directories])
        image_directories = {image.parent for image in images} - video_directories
        frame_directories = [directory for directory in image_directories if not directory.name.endswith("_gt")]
        if paths and not videos and not frame_directories:
            on_problem(InputError(f"{location}: contains no videos or frames"))
        clips += sorted(videos + frame_directories, key=get_natural_key)
    return clips


def _expand_path(
    location: PathLike,
    suffixes: Collection[str],
    description: str,
    on_problem: ErrorHandler,
    output_directory: Path | None = None,
) -> list[Path]:
    """Return a file as it is, whatever its suffix, or the files with `suffixes` below a directory."""
    path = Path(location)
    if is_stream(location):
        on_problem(InputError(f"{get_display_name(location)}: is a stream; this command reads only files"))
        return []
    if not path.exists():
        on_problem(InputError(f"{get_display_name(location)}: no such file or directory"))
        return []
    if not path.is_dir():
        return [path]

    paths = list_files(path, None, recursive=True)
    if output_directory and path.resolve() in output_directory.resolve().parents:
        result_paths = {(output_directory / name).resolve() for name in Manifest(output_directory).digests}
        paths = [file for file in paths if not result_paths or file.resolve() not in result_paths]
    _report_unread_files(path, _select_media_files([file for file in paths if file.suffix.lower() not in suffixes]))
    paths = [file for file in paths if file.suffix.lower() in suffixes]
    if not paths:
        on_problem(InputError(f"{path}: contains no {description}"))
    return paths


def _select_media_files(paths: list[Path]) -> list[Path]:
    """Select the images and videos among `paths`. Of an unknown suffix, only the first file is probed."""
    is_media = dict.fromkeys(MEDIA_SUFFIXES | UNSUPPORTED_MEDIA_SUFFIXES, True)
    is_media |= dict.fromkeys(NON_MEDIA_SUFFIXES, False)
    media_paths = []
    for path in paths:
        key = path.suffix.lower() or os.fspath(path)
        if key not in is_media:
            is_media[key] = path.is_file() and (is_image_file(path) or is_video_file(path))
        if is_media[key]:
            media_paths.append(path)
    return media_paths


def _report_unread_files(directory: PathLike, paths: list[Path]) -> None:
    if not paths:
        return
    names = ", ".join(str(path.relative_to(directory)) for path in paths[:MAX_LISTED_FILES])
    if unlisted_paths := paths[MAX_LISTED_FILES:]:
        suffixes = sorted({path.suffix.lower() or "no suffix" for path in unlisted_paths})
        names += f" and {len(unlisted_paths)} more ({', '.join(suffixes)})"
    log.warning("%s: skipped media files of a type that this command does not read: %s", directory, names)


def _get_stream_stem(name: str) -> str:
    if name == STANDARD_INPUT:
        return "stream"
    return re.sub(r"\W+", "-", name).strip("-")[-MAX_STREAM_STEM_LENGTH:]
