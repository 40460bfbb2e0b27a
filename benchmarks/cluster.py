"""`hscdet test` on two one-thread Dask workers against two threads, as whole processes; and the cost of one task.

usage: cluster.py DATA MODEL
"""

import pickle
import sys
import time

import cloudpickle
from common import measure_median_seconds, measure_process
from distributed import Client, LocalCluster

import hscdet
from hscdet.runtime.cluster import MAX_BATCH_SIZE
from hscdet.runtime.scheduler import connect_workers

BATCH_COUNT = 1000
SAMPLE_COUNT = 50


def compare_workers_with_threads(data, model, scheduler_address):
    command = ("-m", "hscdet", "test", data, "--model", model, "--json", "--quiet", "--threads", 2)
    outputs = set()

    def run_test(*options):
        outputs.add(measure_process(*command, *options).output)

    programs = {"two threads": run_test, "two workers": lambda: run_test("--scheduler", scheduler_address)}
    median_seconds = measure_median_seconds(programs, 1)
    assert len(outputs) == 1
    for name, seconds in median_seconds.items():
        print(f"{name}: {seconds:.1f} s, {seconds / median_seconds['two threads']:.2f} of the time")


def measure_batch_overhead(client):
    with connect_workers(client) as workers:
        start_time = time.process_time()
        for _ in workers.map(abs, range(BATCH_COUNT * MAX_BATCH_SIZE)):
            pass
        milliseconds = 1000 * (time.process_time() - start_time) / BATCH_COUNT
    print(f"client and scheduler: {milliseconds:.1f} ms of CPU for a batch of {MAX_BATCH_SIZE}")


def measure_image_cost(data, model):
    hscdet.set_threads(1)
    start_time = time.perf_counter()
    samples = list(hscdet.read_dataset(data))
    check_milliseconds = 1000 * (time.perf_counter() - start_time) / len(samples)
    detector = hscdet.load(model)
    samples = samples[:: max(len(samples) // SAMPLE_COUNT, 1)]
    start_time = time.perf_counter()
    detections = [detector.detect(sample.pixels(), 0) for sample in samples]
    detect_milliseconds = 1000 * (time.perf_counter() - start_time) / len(samples)
    print(
        f"per image: {check_milliseconds:.1f} ms to check, {detect_milliseconds:.0f} ms to detect, "
        f"{len(cloudpickle.dumps(samples)) // len(samples)} bytes sent, "
        f"{len(pickle.dumps(detections)) // len(samples)} received; the model: {len(pickle.dumps(detector)) >> 10} KB"
    )


if __name__ == "__main__":
    data, model = sys.argv[1:]
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        compare_workers_with_threads(data, model, cluster.scheduler_address)
        measure_batch_overhead(client)
    measure_image_cost(data, model)
