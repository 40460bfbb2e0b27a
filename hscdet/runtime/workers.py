"""The executor for whole images and videos: local threads here, or a Dask cluster in `cluster`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from hscdet.core.paths import PathLike
from hscdet.runtime import parallel

type Scheduler = Any  # a Dask scheduler's address, a `distributed.Client`, or None for local threads


class Workers:
    """Runs tasks on the local thread pool."""

    is_remote = False

    def get_thread_count(self) -> int:
        """Return the number of tasks that run concurrently."""
        return parallel.get_thread_count()

    def resolve_shared_paths(self, paths: Sequence[PathLike]) -> list[Any]:
        """Check that every worker can access `paths`, and return them in the form that the workers need."""
        return list(paths)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `function(item)` for each item, in order and with bounded read-ahead."""
        return parallel.map_ordered(function, items)
