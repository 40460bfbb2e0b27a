"""`Workers` on a dask.distributed cluster.

A map's function, including the model in its closure, is sent to each worker once, as a plugin. Tasks carry only
pickled batches of items, so the scheduler neither inspects them nor needs hscdet.
"""

import asyncio
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, Security, WorkerPlugin, get_worker, rpc
from distributed.comm import CommClosedError, get_address_host_port

import hscdet
from hscdet.core.errors import ClusterError
from hscdet.core.paths import PathLike
from hscdet.runtime.parallel import TASKS_PER_THREAD, iterate_batches, mark_pool_thread, submit_in_order
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.runtime.workers import Workers

CONNECT_TIMEOUT_SECONDS = 4
FIRST_WORKER_TIMEOUT_SECONDS = 8
REPLACEMENT_WORKER_TIMEOUT_SECONDS = 60  # after every worker has left
ADAPTIVE_WORKER_TIMEOUT_SECONDS = 600  # replaces both; an adaptive cluster may wait in a job queue
TARGET_BATCH_SECONDS = 0.2  # submitting a task costs milliseconds
MAX_BATCH_SIZE = 32


@contextmanager
def connect_cluster(scheduler: str | Client) -> Iterator[Cluster]:
    """Yield the cluster at an address, or that of a `Client`, which stays open."""
    if isinstance(scheduler, Client):
        yield Cluster(scheduler)
        return
    try:
        get_address_host_port(scheduler)
    except ValueError, TypeError, NotImplementedError:
        raise ClusterError(f"{scheduler}: not a scheduler's address, such as tcp://host:8786") from None
    with ThreadPoolExecutor(1) as executor:  # the calling thread may have a running event loop, as in a notebook
        if not executor.submit(asyncio.run, _probe_scheduler(scheduler)).result():
            raise ClusterError(f"{scheduler}: no Dask scheduler responds at this address")
    with closing(Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)) as client:
        yield Cluster(client)


async def _probe_scheduler(address: str) -> bool:
    """Return whether a scheduler responds. A `Client` blocks forever on a port that accepts but sends nothing."""
    with suppress(Exception):
        async with (
            asyncio.timeout(CONNECT_TIMEOUT_SECONDS),
            rpc(address, connection_args=Security().get_connection_args("client")) as peer,
        ):
            return bool((await peer.identity())["type"] == "Scheduler")
    return False


class Cluster(Workers):
    """Runs tasks on the workers of a Dask `Client`."""

    is_remote = True

    def __init__(self, client: Client) -> None:
        self.client = client
        self.address = client.scheduler.address if client.scheduler else "the client"
        self._is_adaptive = getattr(client.cluster, "_adaptive", None) is not None
        self._wait_for_worker()
        with self._translate_errors():
            versions: Any = client.get_versions(packages=["hscdet"])
        expected = _format_versions(versions["client"])
        for worker, worker_versions in versions["workers"].items():
            if (actual := _format_versions(worker_versions)) != expected:
                raise ClusterError(f"worker {worker} has {actual}, but this is {expected}")

    def _wait_for_worker(self) -> None:
        """Wait with one task pending, because an adaptive cluster starts workers only for pending tasks."""
        if self.get_thread_count():
            return
        timeout = ADAPTIVE_WORKER_TIMEOUT_SECONDS if self._is_adaptive else FIRST_WORKER_TIMEOUT_SECONDS
        with self._translate_errors():
            self._probe_task = self.client.submit(abs, 0, pure=False)  # dropping the future would cancel the task
            try:
                self.client.wait_for_workers(1, timeout=timeout)
            except TimeoutError:
                self._probe_task.cancel()
                message = f"{self.address}: has no workers; start one with `dask worker {self.address}`"
                raise ClusterError(message) from None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert Dask's exceptions for a dead worker or a lost scheduler into `ClusterError`."""
        connection_error = ClusterError(f"{self.address}: the connection to the scheduler is lost")
        if self.client.status != "running":
            raise connection_error
        try:
            yield
        except KilledWorker as error:
            raise ClusterError(f"worker {error.last_worker.address} and others died; they may lack memory") from None
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise
            raise connection_error from None
        except asyncio.CancelledError:
            raise connection_error from None

    def get_thread_count(self) -> int:
        with self._translate_errors():
            return sum(self.client.nthreads().values())

    def resolve_shared_paths(self, paths: Sequence[PathLike]) -> list[Any]:
        absolute_paths = [Path(path).absolute() for path in paths]
        expected_sizes = cloudpickle.dumps({str(path): _get_file_size(path) for path in absolute_paths})
        if self._is_adaptive:  # it may have scaled down to no workers
            self._wait_for_worker()
        with self._translate_errors():
            missing_paths = self.client.run(_find_missing_path, expected_sizes, on_error="ignore")
        for worker, path in missing_paths.items():
            if path:
                raise ClusterError(f"{path}: worker {worker} cannot access it; put it on a shared disk, at this path")
        return absolute_paths

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        plugin_name = f"hscdet-{uuid.uuid4().hex}"
        batch_size = 1
        executor = self.client.get_executor(pure=False)

        def run_hscdet_batch(pickled_batch: bytes) -> tuple[list[R], float]:  # Dask's dashboard shows this name
            return get_worker().plugins[plugin_name].run_batch(pickled_batch)  # type: ignore[attr-defined]

        def submit_batch(batch: list[T]) -> Future[tuple[list[R], float]]:
            with self._translate_errors():
                return executor.submit(run_hscdet_batch, cloudpickle.dumps(batch))

        max_pending = TASKS_PER_THREAD * max(self.get_thread_count(), 1)
        with self._translate_errors(), suppress(CommClosedError):  # a worker may die during the registration
            self.client.register_plugin(_FunctionPlugin(cloudpickle.dumps(function)), plugin_name)
        batches = iterate_batches(items, lambda: batch_size)
        try:
            for results, seconds in submit_in_order(submit_batch, batches, max_pending, self._wait_for_result):
                target_size = int(TARGET_BATCH_SECONDS * len(results) / seconds)
                batch_size = max(min(target_size, 2 * batch_size, MAX_BATCH_SIZE), 1)
                yield from results
        finally:
            with suppress(ClusterError, OSError), self._translate_errors():
                executor.shutdown(wait=False)
                self.client.unregister_worker_plugin(plugin_name)

    def _wait_for_result[R](self, future: Future[R]) -> R:
        """Dask reassigns a dead worker's tasks, but with no worker left it would block forever."""
        timeout = ADAPTIVE_WORKER_TIMEOUT_SECONDS if self._is_adaptive else REPLACEMENT_WORKER_TIMEOUT_SECONDS
        deadline = time.monotonic() + timeout
        while not wait([future], timeout=1).done and not future.cancelled():
            if self.get_thread_count():
                deadline = time.monotonic() + timeout
            elif time.monotonic() > deadline:
                raise ClusterError(f"{self.address}: has had no workers for {timeout} seconds")
        with self._translate_errors():
            return future.result()


class _FunctionPlugin(WorkerPlugin):
    """Holds a pickled function on a worker, and unpickles it for the first batch."""

    def __init__(self, pickled_function: bytes) -> None:
        self.pickled_function = pickled_function
        self.client_version = hscdet.__version__
        self.function: Callable[[Any], Any] | None = None

    def setup(self, worker: Any) -> None:
        self.lock = threading.Lock()

    def run_batch(self, pickled_batch: bytes) -> tuple[list[Any], float]:
        """Return the results and the elapsed seconds."""
        if hscdet.__version__ != self.client_version:  # this worker joined after the initial check
            raise ClusterError(
                f"worker {get_worker().address} has hscdet {hscdet.__version__}, "
                f"but this is hscdet {self.client_version}"
            )
        with self.lock:
            function = self.function = self.function or pickle.loads(self.pickled_function)
        start_time = time.perf_counter()
        with mark_pool_thread(), limit_native_threads():
            results = list(map(function, pickle.loads(pickled_batch)))
        return results, time.perf_counter() - start_time + 1e-9


def _format_versions(versions: dict[str, Any]) -> str:
    """Include Python's minor version, which must match because functions are sent as bytecode."""
    hscdet_version = versions["packages"].get("hscdet")
    python_version = ".".join(versions["host"]["python"].split(".")[:2])
    return f"hscdet {hscdet_version} on Python {python_version}" if hscdet_version else "no hscdet"


def _get_file_size(path: Path) -> int | None:
    """Return 0 for a directory, and None for an inaccessible path."""
    with suppress(OSError):
        return 0 if path.is_dir() else path.stat().st_size
    return None


def _find_missing_path(pickled_sizes: bytes) -> str | None:
    """Return the first path that is inaccessible on this worker, or has another size."""
    expected_sizes = pickle.loads(pickled_sizes)
    return next((path for path, size in expected_sizes.items() if _get_file_size(Path(path)) != size), None)
