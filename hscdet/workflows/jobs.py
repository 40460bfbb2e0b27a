"""The work list of `detect`: how each source is read, and where its annotated copy is written."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from hscdet.core.errors import ErrorHandler
from hscdet.core.paths import PathLike, Paths
from hscdet.media.images import count_image_frames
from hscdet.media.inputs import Source, find_sources
from hscdet.media.urls import is_stream
from hscdet.media.videos import VIDEO_SUFFIXES, is_image_source, is_video_file
from hscdet.storage.files import to_path_list
from hscdet.storage.names import NameAllocator
from hscdet.storage.outputs import OutputPlan

PRESERVED_SUFFIXES = {".jpeg", ".jpg", ".png"}  # other still images are written as PNG
PAGED_SUFFIXES = {".heic", ".heif", ".hif", ".tif", ".tiff"}


class SourceKind(Enum):
    IMAGE = auto()
    PAGES = auto()  # a multi-page image
    VIDEO = auto()  # a video file or an animated image
    STREAM = auto()  # a URL, a device or a pipe, which can be read only once


@dataclass(frozen=True)
class Job:
    """One source of `detect`.

    Attributes:
        source: The image, video or stream.
        kind: How it is read.
        output_path: Where its annotated copy is written, if anywhere.
        is_staged: Whether `output_path` is a staging path, which may later replace an earlier result.
    """

    source: Source
    kind: SourceKind
    output_path: Path | None = None
    is_staged: bool = False


def list_jobs(
    inputs: Paths, every: int, output_directory: Path | None, on_problem: ErrorHandler
) -> tuple[list[Job], list[PathLike]]:
    """Expand `inputs`, keeping every `every`-th still image of each directory.

    Returns:
        The jobs, and the locations of all input files including the skipped ones, which no output may replace.
    """
    sources = find_sources(inputs, on_problem, output_directory=output_directory)
    explicit_paths = {Path(location) for location in to_path_list(inputs)}
    jobs, image_index, current_root = [], 0, None
    for source in sources:
        kind = _get_source_kind(source)
        path = Path(source.location)
        if kind is SourceKind.IMAGE and path not in explicit_paths:
            root = path.parents[len(source.relative_path.parts) - 1]
            image_index, current_root = image_index + 1 if root == current_root else 0, root
            if image_index % every:
                continue
        jobs.append(Job(source, kind))
    return jobs, [source.location for source in sources]


def assign_output_paths(jobs: list[Job], plan: OutputPlan) -> list[Job]:
    """Declare each job's annotated copy in `plan`.

    Raises:
        InputError: An output would replace an input, or a file that hscdet did not write.
    """
    allocator = NameAllocator()
    assigned_jobs = []
    for job in jobs:
        relative_path = job.source.relative_path
        name = allocator.allocate_name(relative_path.stem, _get_output_suffix(job), parent=relative_path.parent)
        output_path = plan.add_file(name, recording=job.kind is SourceKind.STREAM)
        assigned_jobs.append(replace(job, output_path=output_path, is_staged=output_path != plan.directory / name))
    return assigned_jobs


def _get_source_kind(source: Source) -> SourceKind:
    path = Path(source.location)
    if is_stream(source.location):
        return SourceKind.STREAM
    if is_image_source(path):
        if count_image_frames(path) == 1:
            return SourceKind.IMAGE
        return SourceKind.PAGES if path.suffix.lower() in PAGED_SUFFIXES else SourceKind.VIDEO
    if path.exists() and not path.is_file():
        return SourceKind.STREAM
    is_video = path.suffix.lower() in VIDEO_SUFFIXES or is_video_file(path)
    return SourceKind.VIDEO if is_video else SourceKind.IMAGE  # reading it then reports the unknown format


def _get_output_suffix(job: Job) -> str:
    suffix = job.source.relative_path.suffix
    if job.kind is SourceKind.IMAGE:
        return suffix if suffix.lower() in PRESERVED_SUFFIXES else ".png"
    return ".tif" if job.kind is SourceKind.PAGES else ".mp4"
