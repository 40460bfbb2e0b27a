"""Running the jobs of `detect` on local threads or on a cluster."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hscdet.core.detections import Detections, ResultRecord
from hscdet.core.errors import ClusterError, ErrorHandler, InputError, ResourceError, wrap_resource_errors
from hscdet.media.frames import Frame
from hscdet.media.images import open_page_writer, read_image, write_image
from hscdet.media.urls import get_display_name
from hscdet.media.videos import count_frames, read_frames
from hscdet.report.drawing import draw_detections
from hscdet.runtime.progress import log, track_progress
from hscdet.runtime.workers import Workers
from hscdet.workflows.jobs import Job, SourceKind

type DetectFunction = Callable[[np.ndarray], Detections]

NO_PIXELS = np.empty((0, 0, 3), np.uint8)
WARM_UP_SHAPE = (192, 192, 3)


class Result(NamedTuple):
    """The detections in one image, or in one frame of a video.

    Attributes:
        source: The path, or a stream's URL without its credentials.
        frame: The 0-based frame or page number, or None for a still image.
        time: Seconds from the first frame, or None for a still image.
        detections: The objects, in order of descending score.
    """

    source: str
    frame: int | None
    time: float | None
    detections: Detections

    def to_record(self) -> ResultRecord:
        """Return the line that `hscdet detect --json` prints."""
        return self.detections.to_record(self.source, self.frame, self.time)


@dataclass(frozen=True)
class JobRunner:
    """Detects objects in the source of each job, and writes its annotated copy."""

    detect_objects: DetectFunction
    every: int
    workers: Workers
    on_problem: ErrorHandler

    def run_jobs(self, jobs: list[Job]) -> Generator[Result | None]:
        """Yield the results in order, and None just before the first result of each live stream."""
        for kind, group in itertools.groupby(jobs, lambda job: job.kind):
            kind_jobs = list(group)
            fills_cluster = self.workers.is_remote and len(kind_jobs) >= self.workers.get_thread_count()
            if kind is SourceKind.IMAGE:
                yield from self._distribute_files(kind_jobs, partial(_process_image, self.detect_objects))
            elif kind is not SourceKind.STREAM and fills_cluster:
                yield from self._distribute_files(kind_jobs, partial(_process_video, self.detect_objects, self.every))
            else:
                for job in kind_jobs:
                    yield from self._run_in_sequence(job, is_last=job is jobs[-1])

    def _run_in_sequence(self, job: Job, *, is_last: bool) -> Generator[Result | None]:
        with closing(self.run_video_job(job)) as results:
            for result in results:
                if result is None and not is_last:
                    name = job.source.name
                    log.warning("%s: is live, so later inputs wait until it ends; run one command per camera", name)
                yield result

    def run_video_job(self, job: Job) -> Generator[Result | None]:
        """Decode and encode in this thread, while the workers detect and draw."""
        try:
            with _name_errors(job):
                frame_count = count_frames(job.source.location)
                if job.kind is SourceKind.STREAM and not self.workers.is_remote:
                    # Load the kernels now, or a live stream would lose its first frames.
                    self.detect_objects(np.random.default_rng(0).integers(0, 256, WARM_UP_SHAPE, np.uint8))
                with closing(read_frames(job.source.location, self.every, self.on_problem)) as frames:
                    yield from self._process_frames(job, frames, frame_count)
        except InputError as error:
            if job.output_path and job.is_staged and job.kind is not SourceKind.STREAM:
                job.output_path.unlink(missing_ok=True)  # an incomplete copy must not replace the earlier result
            if isinstance(error, ClusterError):
                raise
            self.on_problem(error)

    def _process_frames(self, job: Job, frames: Iterator[Frame], frame_count: int | None) -> Iterator[Result | None]:
        first_frame = next(frames, None)
        if first_frame is None:
            return
        if first_frame.is_live:
            yield None
        # For latency, a live stream has one frame in flight, on which the detector uses all local threads.
        map_frames = map if first_frame.is_live and not self.workers.is_remote else self.workers.map
        process_frame = partial(_process_frame, self.detect_objects, job.output_path is not None)
        processed_frames = map_frames(process_frame, itertools.chain([first_frame], frames))
        total = frame_count and -(-frame_count // self.every)
        with _open_frame_writer(job) as append_frame:
            for frame, detections in track_progress(processed_frames, Path(job.source.name).name, total, "frame"):
                append_frame(frame)
                yield Result(job.source.name, frame.number, frame.time, detections)

    def _distribute_files(
        self, jobs: list[Job], process_file: Callable[[Job], list[Result | InputError]]
    ) -> Iterator[Result]:
        """Let the workers read and write whole files."""
        locations = self.workers.resolve_shared_paths([job.source.location for job in jobs])
        worker_jobs = [
            replace(
                job,
                source=replace(job.source, location=location),
                output_path=job.output_path and job.output_path.absolute(),
            )
            for job, location in zip(jobs, locations, strict=True)
        ]
        job_results = track_progress(self.workers.map(process_file, worker_jobs), "Detecting", len(jobs), "file")
        shares_memory = not self.workers.is_remote and self.workers.get_thread_count() > 1 and len(jobs) > 1
        for results, job in zip(job_results, worker_jobs, strict=True):
            if shares_memory and any(isinstance(result, ResourceError) for result in results):
                results = process_file(job)  # a larger image on another thread may have exhausted the memory
            for result in results:
                if isinstance(result, InputError):
                    self.on_problem(result)
                else:
                    yield result


def _process_image(detect_objects: DetectFunction, job: Job) -> list[Result | InputError]:
    try:
        with _name_errors(job):
            image = read_image(job.source.location)
            detections = detect_objects(image)
            if job.output_path:
                write_image(job.output_path, draw_detections(image, detections))
    except InputError as error:
        return [type(error)(str(error))]  # without the traceback, whose frames keep the image in memory
    return [Result(job.source.name, None, None, detections)]


def _process_video(detect_objects: DetectFunction, every: int, job: Job) -> list[Result | InputError]:
    results: list[Result | InputError] = []
    for result in filter(None, JobRunner(detect_objects, every, Workers(), results.append).run_video_job(job)):
        results.append(result)
    return results


def _process_frame(detect_objects: DetectFunction, annotate: bool, frame: Frame) -> tuple[Frame, Detections]:
    with wrap_resource_errors(f"frame {frame.number}"):  # as an InputError, it keeps the recording so far
        detections = detect_objects(frame.pixels)
        return frame._replace(pixels=draw_detections(frame.pixels, detections) if annotate else NO_PIXELS), detections


@contextmanager
def _open_frame_writer(job: Job) -> Iterator[Callable[[Frame], None]]:
    if job.output_path is None:
        yield lambda frame: None
    elif job.kind is SourceKind.PAGES:
        with open_page_writer(job.output_path) as append_page:
            yield lambda frame: append_page(frame.pixels)
    else:
        from hscdet.media.video_writer import open_video_writer

        with open_video_writer(job.output_path) as append_frame:
            yield append_frame


@contextmanager
def _name_errors(job: Job) -> Iterator[None]:
    """Convert a failed allocation or write to an `InputError`, and make each `InputError` name the job's source."""
    try:
        with wrap_resource_errors(job.source.name):
            yield
    except ClusterError:
        raise
    except InputError as error:
        names = job.source.name, get_display_name(job.source.location)
        if any(name in str(error) for name in names):
            raise
        raise type(error)(f"{job.source.name}: {error}") from error
