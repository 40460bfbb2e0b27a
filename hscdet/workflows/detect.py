"""`hscdet.detect`: running a model on images, directories, videos and streams."""

import itertools
import warnings
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import cast

from hscdet.core.errors import ErrorHandler, InputError, raise_error
from hscdet.core.paths import PathLike, Paths
from hscdet.detector.detector import Detector, check_options
from hscdet.detector.loading import load
from hscdet.runtime.scheduler import connect_workers
from hscdet.runtime.thread_limits import limit_opencv_threads
from hscdet.runtime.workers import Scheduler
from hscdet.storage.outputs import plan_output_directory
from hscdet.workflows.job_runner import JobRunner, Result
from hscdet.workflows.jobs import assign_output_paths, list_jobs


def detect(
    inputs: Paths,
    model: PathLike | Detector = "person",
    *,
    threshold: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    every: int = 1,
    exhaustive: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    on_result: Callable[[Result], None] | None = None,
    on_problem: ErrorHandler = raise_error,
    scheduler: Scheduler = None,
) -> Generator[Result]:
    """Detect objects in images, videos and streams.

    Without `out` and `on_result`, the work is done as the returned generator is iterated, in constant memory. With
    `out`, the files are written before the call returns. Only a live stream, which has no end, still needs iteration.

    Args:
        inputs: Images, videos, directories of them, stream URLs, `camera:DEVICE`, or `-` for standard input.
        model: A `Detector`, or a name or path that `hscdet.load` accepts.
        threshold: The minimum score, from 0 to 1. The default is each class's threshold.
        min_size: The minimum object height in pixels. Images are enlarged if necessary.
        max_size: The maximum object height in pixels.
        every: Process every n-th frame of a video, and every n-th image of a directory.
        exhaustive: Disable the cascade.
        out: A directory for copies of the inputs with the boxes drawn.
        overwrite: Allow `out` to be non-empty, and replace the earlier results in it.
        on_result: Receives each result when it is ready. The call then does all the work, also on a live stream, and
            retains no results, so the returned generator is empty.
        on_problem: Receives the error of an unreadable file or frame. If it returns, the batch continues.
        scheduler: A Dask scheduler's address or a `Client`, to do the work on a cluster.

    Returns:
        A `Result` for each image and frame, in order.

    Raises:
        InputError: An option or the model is invalid, an output would replace an input or a file that hscdet did not
            write, or `on_problem` raised it.

    Example:
        >>> for result in hscdet.detect("clip.mp4", every=5, out="annotated"):
        ...     print(result.frame, result.detections.boxes)
    """
    check_options(threshold, min_size, max_size)
    if every < 1:
        raise InputError(f"every must be at least 1, not {every}")
    detect_objects = partial(
        load(model).detect, threshold=threshold, min_size=min_size, max_size=max_size, exhaustive=exhaustive
    )
    output_directory = None if out is None else Path(out)
    jobs, input_locations = list_jobs(inputs, every, output_directory, on_problem)

    has_failed = False

    def handle_problem(error: InputError) -> None:
        nonlocal has_failed
        has_failed = True
        on_problem(error)

    def run_jobs() -> Generator[Result | None]:
        with (
            plan_output_directory(out if jobs else None, inputs=[model, *input_locations], overwrite=overwrite) as plan,
            connect_workers(scheduler) as workers,
        ):
            workers.resolve_shared_paths([plan.directory] if plan else [])
            planned_jobs = assign_output_paths(jobs, plan) if plan else jobs
            yield from JobRunner(detect_objects, every, workers, handle_problem).run_jobs(planned_jobs)
            if plan and has_failed:
                plan.preserve_recordings()

    pending_results = run_jobs()
    completed_results = []
    if on_result is not None:
        with closing(pending_results):
            for result in filter(None, pending_results):
                on_result(result)
    elif out is not None:
        with limit_opencv_threads():
            completed_results = list(itertools.takewhile(bool, pending_results))  # None precedes a live stream
    has_pending_output = out is not None and pending_results.gi_suspended  # type: ignore[attr-defined]
    results = _chain_results(completed_results, pending_results, has_pending_output)
    next(results)
    return cast(Generator[Result], results)


def _chain_results(
    completed_results: list[Result | None], pending_results: Generator[Result | None], has_pending_output: bool
) -> Generator[Result | None]:
    """Yield None, then all results. After the first `next`, discarding this generator closes `pending_results`."""
    with closing(pending_results):
        try:
            yield None
        except GeneratorExit:
            if has_pending_output:
                message = "hscdet.detect: the live stream was not written; iterate the results, or pass on_result"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            raise
        yield from completed_results
        yield from filter(None, pending_results)
