"""Log messages and progress on standard error. Both follow the level of the `hscdet` logger."""

import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

LOG_INTERVAL_SECONDS = 30  # between progress lines, when standard error is not a terminal

log = logging.getLogger("hscdet")


def track_progress[T](items: Iterable[T], description: str, total: int | None, unit: str = "image") -> Iterable[T]:
    """Iterate over `items`, and report progress: a bar on a terminal, and otherwise periodic log lines."""
    if total == 1 or not log.isEnabledFor(logging.INFO):
        return items
    if not (sys.stderr and sys.stderr.isatty()):
        return _log_progress(items, description, total, unit)
    return _get_bar_class()(items, desc=description, total=total, unit=unit, leave=False, delay=1, mininterval=0.5)


def _log_progress[T](items: Iterable[T], description: str, total: int | None, unit: str) -> Iterator[T]:
    start_time = last_log_time = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - last_log_time >= LOG_INTERVAL_SECONDS:
            last_log_time = now
            log.info("%s: %s %d%s, %.0f s", description, unit, count, f" of {total}" if total else "", now - start_time)


@cache
def _get_bar_class() -> Any:
    """Subclass tqdm, whose defaults start a thread and fix the process's `multiprocessing` start method."""
    from tqdm import tqdm

    class ProgressBar(tqdm):
        monitor_interval = 0

    ProgressBar.set_lock(threading.RLock())
    return ProgressBar
