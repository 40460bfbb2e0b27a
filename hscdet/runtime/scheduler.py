"""Selecting local threads or a Dask cluster from the `scheduler` argument."""

from collections.abc import Iterator
from contextlib import contextmanager

from hscdet.core.errors import InputError
from hscdet.runtime.workers import Scheduler, Workers


@contextmanager
def connect_workers(scheduler: Scheduler) -> Iterator[Workers]:
    """Yield local workers if `scheduler` is None, and otherwise those of the Dask cluster."""
    if scheduler is None:
        yield Workers()
        return
    try:
        from hscdet.runtime.cluster import connect_cluster
    except ModuleNotFoundError:
        raise InputError("a scheduler needs Dask; install it with: pip install 'hscdet[dask]'") from None
    with connect_cluster(scheduler) as cluster:
        yield cluster
