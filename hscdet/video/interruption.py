"""Analysis of an endless stream, which an interruption ends like the end of a file."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from queue import Queue, ShutDown

MAX_QUEUED_ITEMS = 16


def consume_until_interrupted[T, R](consume: Callable[[Iterator[T]], R], items: Generator[T]) -> tuple[R, bool]:
    """Return `consume(items)`, and whether a `KeyboardInterrupt` ended `items` early.

    `consume` runs on another thread, because the interrupt would otherwise be raised inside it and lose its state.
    An interrupt before the first item, or a second one, propagates.
    """
    queue, has_items, was_interrupted = Queue[T](MAX_QUEUED_ITEMS), False, False

    def iterate_queue() -> Iterator[T]:
        with suppress(ShutDown):
            while True:
                yield queue.get()

    with ThreadPoolExecutor(1, "hscdet-consumer") as executor, closing(items):
        future = executor.submit(consume, iterate_queue())
        future.add_done_callback(lambda _: queue.shutdown(immediate=True))
        try:
            with suppress(ShutDown):  # `consume` has raised
                for item in items:
                    queue.put(item)
                    has_items = True
        except KeyboardInterrupt:
            if not has_items:
                raise
            was_interrupted = True
        finally:
            queue.shutdown()
    return future.result(), was_interrupted
