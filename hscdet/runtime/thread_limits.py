"""Limiting BLAS and OpenCV to one thread.

Their thread pools would compete with hscdet's for the cores, and the rounding of a threaded BLAS depends on the thread
count. Both limits are process-wide, so a generator must not hold one while it yields to the user's code.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any

import cv2

type RestoreFunction = Callable[[], Any]


class _SharedLimit:
    """A reference-counted, process-wide setting. `apply_limit` sets it and returns the function that restores it."""

    def __init__(self, apply_limit: Callable[[], RestoreFunction]) -> None:
        self._apply_limit = apply_limit
        self._reference_count = 0
        self._lock = lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    @contextmanager
    def hold_limit(self) -> Iterator[None]:
        with self._lock:
            if not self._reference_count:
                self._restore_setting = self._apply_limit()
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    self._restore_setting()


def _apply_opencv_limit() -> RestoreFunction:
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    return lambda: cv2.setNumThreads(previous_count)


@lru_cache(1)
def _find_blas_libraries(module_count: int) -> Any:
    """The search takes milliseconds, so it repeats only when an import has changed `module_count`."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _apply_blas_limit() -> RestoreFunction:
    return _find_blas_libraries(len(sys.modules)).limit(limits=1).restore_original_limits


_opencv_limit = _SharedLimit(_apply_opencv_limit)
_blas_limit = _SharedLimit(_apply_blas_limit)


def limit_opencv_threads() -> AbstractContextManager[None]:
    """Limit OpenCV to one thread inside the block."""
    return _opencv_limit.hold_limit()


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit both BLAS and OpenCV to one thread inside the block. Code that calls no BLAS can skip the search for it."""
    with _blas_limit.hold_limit(), _opencv_limit.hold_limit():
        yield
