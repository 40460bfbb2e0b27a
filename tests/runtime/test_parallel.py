import itertools
import threading
import time

import cv2
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import hscdet
from hscdet.runtime.parallel import TASKS_PER_THREAD, get_thread_count, map_all, map_batches, map_ordered
from hscdet.runtime.thread_limits import limit_native_threads


@pytest.fixture
def opencv_thread_count():
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(3)
    yield 3
    cv2.setNumThreads(previous_count)


def yield_then_raise(count):
    yield from range(count)
    raise hscdet.InputError("truncated")


def test_results_keep_their_order():
    hscdet.set_threads(4)
    assert list(map_ordered(lambda index: time.sleep(0.002 * (index % 3)) or index, range(40))) == list(range(40))


def test_read_ahead_is_bounded():
    hscdet.set_threads(2)
    source = itertools.count()
    assert list(itertools.islice(map_ordered(abs, source), 5)) == [0, 1, 2, 3, 4]
    assert next(source) <= 5 + 2 * TASKS_PER_THREAD


def test_results_are_yielded_before_the_source_error():
    hscdet.set_threads(2)
    results = []
    with pytest.raises(hscdet.InputError, match="truncated"):
        results.extend(map_ordered(abs, yield_then_raise(5)))
    assert results == [0, 1, 2, 3, 4]


def test_partial_batch_is_yielded_before_the_source_error():
    results = []
    with pytest.raises(hscdet.InputError, match="truncated"):
        results.extend(map_batches(lambda batch: [batch], yield_then_raise(7), 3))
    assert results == [[0, 1, 2], [3, 4, 5], [6]]


def test_nested_map_runs_on_the_calling_thread():
    def get_other_thread_ids(_):
        return set(map_ordered(lambda _: threading.get_ident(), range(9))) - {threading.get_ident()}

    hscdet.set_threads(2)
    assert list(map_ordered(get_other_thread_ids, range(9))) == [set()] * 9


@pytest.mark.parametrize("thread_count", [1, 2])
def test_consumer_sees_the_host_opencv_thread_count(thread_count, opencv_thread_count):
    hscdet.set_threads(thread_count)
    assert {cv2.getNumThreads() for _ in map_ordered(abs, range(20))} == {opencv_thread_count}


def test_one_thread_also_limits_opencv(opencv_thread_count):
    hscdet.set_threads(1)
    assert set(map_ordered(lambda _: cv2.getNumThreads(), range(4))) == {1}
    assert cv2.getNumThreads() == opencv_thread_count


def test_nested_limits_are_restored_by_the_outermost(opencv_thread_count):
    def get_thread_counts():
        blas_counts = [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]
        return max(blas_counts, default=1), cv2.getNumThreads()

    with threadpool_limits(2):
        expected = get_thread_counts()
        with limit_native_threads():
            with limit_native_threads():
                pass
            assert get_thread_counts() == (1, 1)
        assert get_thread_counts() == expected


def test_environment_sets_the_thread_count(monkeypatch):
    monkeypatch.setenv("HSCDET_THREADS", "3")
    assert get_thread_count() == 3
    monkeypatch.setenv("HSCDET_THREADS", "many")
    with pytest.raises(hscdet.InputError, match="HSCDET_THREADS"):
        get_thread_count()


@pytest.mark.parametrize("thread_count", [1, 3])
def test_map_all_keeps_order_nests_and_propagates_errors(thread_count):
    hscdet.set_threads(thread_count)
    expected = [list(map(str, range(count))) for count in range(9)]
    assert map_all(lambda count: map_all(str, range(count)), range(9)) == expected
    with pytest.raises(ZeroDivisionError):
        map_all(lambda index: 1 / (index - 5), range(9))
