"""Ordered, bounded maps over one thread pool. Kernels are serial and release the GIL."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from weakref import WeakSet

from hscdet.core.errors import InputError
from hscdet.runtime.thread_limits import limit_opencv_threads

MAX_THREADS = 1024
TASKS_PER_THREAD = 4  # pending tasks; enough that one slow item does not leave the other threads idle
BATCH_SIZE = 16  # items per task, where one item costs less than submitting a task

_configured_thread_count: int | None = None
_thread_state = threading.local()


def set_threads(count: int | None) -> None:
    """Set the number of threads for all later work. It never changes a result.

    Args:
        count: From 1 to 1024. None restores the default: `HSCDET_THREADS`, or else the number of usable cores.

    Raises:
        InputError: `count` is not an integer in that range.

    Example:
        >>> hscdet.set_threads(2)
    """
    global _configured_thread_count
    _configured_thread_count = None if count is None else _parse_thread_count(str(count), "the thread count")


def get_thread_count() -> int:
    """Return the count from `set_threads`, from `HSCDET_THREADS`, or else the number of usable cores."""
    if _configured_thread_count:
        return _configured_thread_count
    if text := os.environ.get("HSCDET_THREADS", "").strip():
        return _parse_thread_count(text, "HSCDET_THREADS")
    return os.process_cpu_count() or 1


def _parse_thread_count(text: str, name: str) -> int:
    with suppress(ValueError):
        if 1 <= (count := int(text)) <= MAX_THREADS:
            return count
    raise InputError(f"{name} must be an integer from 1 to {MAX_THREADS}, not {text!r}")


@cache
def _get_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """`process_id` is part of the cache key, because a forked child inherits none of its parent's threads."""
    return ThreadPoolExecutor(thread_count, "hscdet", lambda: setattr(_thread_state, "in_pool", True))


def _is_pool_thread() -> bool:
    return getattr(_thread_state, "in_pool", False)


@contextmanager
def mark_pool_thread() -> Iterator[None]:
    """Run maps serially inside the block, because the caller already uses every core."""
    was_pool_thread = _is_pool_thread()
    _thread_state.in_pool = True
    try:
        with limit_opencv_threads():
            yield
    finally:
        _thread_state.in_pool = was_pool_thread


def submit_in_order[T, R](
    submit: Callable[[T], Future[R]],
    items: Iterable[T],
    max_pending: int,
    get_result: Callable[[Future[R]], R] = Future.result,
) -> Iterator[R]:
    """Submit `items`, at most `max_pending` at a time, and yield their results in order.

    If iterating over `items` raises, the results of the preceding items are yielded first.
    """
    item_iterator = iter(items)
    pending = deque[Future[R]]()
    source_error: Exception | None = None
    try:
        while True:
            try:
                item = next(item_iterator)
            except StopIteration:
                break
            except Exception as error:
                source_error = error
                break
            pending.append(submit(item))
            while pending and (pending[0].done() or len(pending) >= max_pending):
                yield get_result(pending.popleft())
        while pending:
            yield get_result(pending.popleft())
        if source_error:
            raise source_error
    finally:
        for future in pending:
            future.cancel()


def map_ordered[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, on the pool, with bounded read-ahead. A call from a pool thread runs serially.

    The pool keeps working while the caller consumes a result, so limiting OpenCV's threads is left to the caller.
    """
    thread_count = get_thread_count()
    if _is_pool_thread():
        yield from map(function, items)
    elif thread_count == 1 or (isinstance(items, list) and len(items) == 1):
        for item in items:
            with limit_opencv_threads():
                result = function(item)
            yield result
    else:
        pool = _get_pool(thread_count, os.getpid())

        def submit_item(item: T) -> Future[R]:
            future = pool.submit(function, item)
            _get_submitted_futures().add(future)
            return future

        yield from submit_in_order(submit_item, items, thread_count * TASKS_PER_THREAD)


def _get_submitted_futures() -> WeakSet[Future[Any]]:
    """Return the live futures of this thread's `map_ordered` calls. A forked child starts with none."""
    return vars(_thread_state).setdefault(f"futures_{os.getpid()}", WeakSet())


def wait_for_submitted_tasks() -> None:
    """Wait for the tasks of this thread's `map_ordered` calls, which keep running after an interruption."""
    wait([future for future in _get_submitted_futures() if not future.cancelled()])


def map_batches[T, R](
    function: Callable[[list[T]], Iterable[R]], items: Iterable[T], size: int = BATCH_SIZE
) -> Iterator[R]:
    """Apply `function` to batches of `size` items on the pool, and yield the concatenation of its results."""
    batch_results = map_ordered(lambda batch: list(function(batch)), iterate_batches(items, lambda: size))
    return itertools.chain.from_iterable(batch_results)


def iterate_batches[T](items: Iterable[T], get_batch_size: Callable[[], int]) -> Iterator[list[T]]:
    """Yield lists of the current `get_batch_size()` items. If `items` raises, the partial batch is yielded first."""
    batch: list[T] = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) >= get_batch_size():
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def map_all[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map a few short tasks. The calling thread runs tasks too, which avoids one wake-up per result."""
    if _is_pool_thread():
        return list(map(function, items))
    if len(items) < 2 or (helper_count := min(get_thread_count(), len(items)) - 1) < 1:
        with limit_opencv_threads():
            return list(map(function, items))
    results: list[Any] = [None] * len(items)
    task_queue = deque(enumerate(items))

    def pop_task() -> tuple[int, T] | None:
        with suppress(IndexError):
            return task_queue.popleft()
        return None

    def run_tasks() -> None:
        try:
            for index, item in iter(pop_task, None):
                results[index] = function(item)
        finally:
            task_queue.clear()  # after an exception, stop the other threads

    with mark_pool_thread():
        pool = _get_pool(get_thread_count(), os.getpid())
        futures = [pool.submit(run_tasks) for _ in range(helper_count)]
        run_tasks()
        for future in futures:
            if not future.cancel():
                future.result()
    return results
