"""Tests against a real scheduler and worker processes, on loopback."""

import itertools
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import hscdet
from hscdet.core.errors import ClusterError
from hscdet.runtime.scheduler import connect_workers
from hscdet.training.dpm import pipeline
from tests import synthetic
from tests.video.test_anomaly import render_street

distributed = pytest.importorskip("distributed")
PART_OVERRIDES = {"model.parts": 3}


class ClusterProcesses:
    """A scheduler and its workers, in a separate working directory so that relative paths do not resolve."""

    def __init__(self, directory):
        self.directory = directory
        self.processes = []
        self.scheduler = self.start_process("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        while not (directory / "scheduler.json").exists() or not (directory / "scheduler.json").read_text().endswith(
            "}"
        ):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads((directory / "scheduler.json").read_text())["address"]
        self.client = distributed.Client(self.address, set_as_default=False, timeout=3)

    def start_process(self, role, *options):
        loopback_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *options, *loopback_options]
        self.processes.append(subprocess.Popen(command, cwd=self.directory, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def add_workers(self, count):
        expected_count = len(self.client.nthreads()) + count
        for _ in range(count):
            self.start_process("worker", self.address, "--nthreads", "1", "--no-nanny")
        self.client.wait_for_workers(expected_count, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ClusterProcesses(tmp_path_factory.mktemp("cluster")) as processes:
        processes.add_workers(2)
        yield processes


def serialize_model(detector):
    return json.dumps(detector.to_dict(), default=np.ndarray.tolist)


def list_file_names(directory):
    return sorted(path.relative_to(directory) for path in Path(directory).rglob("*"))


def call_at_stage(monkeypatch, title, action):
    """Call `action` once, when the first training stage with this `title` begins."""
    run_stage, actions = pipeline.run_stage, [action]

    def run_with_action(stage, *arguments):
        if stage.title.startswith(title) and actions:
            actions.pop()()
        return run_stage(stage, *arguments)

    monkeypatch.setattr(pipeline, "run_stage", run_with_action)


def test_results_are_ordered_and_read_ahead_is_bounded(cluster):
    source = itertools.count()
    with connect_workers(cluster.client) as workers:
        results = workers.map(lambda number: (number, os.getpid()), source)
        numbers, process_ids = zip(*itertools.islice(results, 2000), strict=True)
        results.close()
    assert numbers == tuple(range(2000)) and next(source) < 2400
    assert len(set(process_ids) - {os.getpid()}) == 2
    plugin_names = cluster.client.run(lambda dask_worker: " ".join(dask_worker.plugins))
    assert "hscdet" not in " ".join(plugin_names.values())


def test_commands_give_the_same_output_as_local_threads(cluster, run_command, toy_model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthetic.write_file(synthetic.write_labelled_directory(tmp_path / "set", 6, 100).parent / "broken.png", "no image")
    for name in ("a.mp4", "b.mp4"):
        synthetic.write_video(tmp_path / name, render_street(30, len(name), has_anomaly=True))
    synthetic.write_video(tmp_path / "rings.mp4", (synthetic.make_scene(index)[0] for index in range(5)))
    hscdet.anomaly.fit("a.mp4", "scene.npz")
    commands = [
        ["test", "set", "--model", toy_model_path],
        ["detect", "set", "broken.png", "rings.mp4", "--model", toy_model_path],
        ["detect", "rings.mp4", "a.mp4", "--model", toy_model_path, "--every", 2],
        ["anomaly", "score", "a.mp4", "b.mp4", "--model", "scene.npz"],
    ]
    for index, command in enumerate(commands):
        local_result = run_command(*command, "--json", "--out", f"local{index}")
        distributed_result = run_command(*command, "--json", "--out", f"cluster{index}", "--scheduler", cluster.address)
        assert local_result.out and (distributed_result.status, distributed_result.out) == (
            local_result.status,
            local_result.out,
        )
        assert list_file_names(f"cluster{index}") == list_file_names(f"local{index}")


def test_version_mismatch_and_inaccessible_path_are_refused(cluster, run_command, toy_model_path, tmp_path):
    image = synthetic.write_file(tmp_path / "a.png", synthetic.make_scene(0)[0])
    command = "detect", "--model", toy_model_path, "--scheduler", cluster.address
    cluster.client.run(exec, "import hscdet; hscdet.__version__ += '.old'")
    try:
        assert run_command(*command, image).has_error_line("worker", f"{hscdet.__version__}.old")
    finally:
        cluster.client.run(exec, "import hscdet; hscdet.__version__ = hscdet.__version__.removesuffix('.old')")
    with image.open("rb") as file:  # this path is valid only in this process
        descriptor_path = f"/dev/fd/{file.fileno()}"
        assert run_command(*command, descriptor_path).has_error_line(descriptor_path, "cannot access")


def test_killed_worker_does_not_change_the_model(cluster, toy_detector, monkeypatch):
    def schedule_worker_exit():
        cluster.client.run(
            exec, "import os, threading; threading.Timer(0.2, os._exit, [9]).start()", workers=[killed_worker]
        )

    killed_worker = min(cluster.client.nthreads())
    call_at_stage(monkeypatch, "Roots, round 1: mining", schedule_worker_exit)
    trained = hscdet.train(
        synthetic.make_dataset(16), config=synthetic.QUICK_CONFIG, overrides=PART_OVERRIDES, scheduler=cluster.client
    )
    assert killed_worker not in cluster.client.nthreads()
    assert serialize_model(trained) == serialize_model(toy_detector)
    cluster.add_workers(1)


def test_run_resumes_after_the_scheduler_is_lost(toy_detector, tmp_path, monkeypatch):
    data, options = synthetic.make_dataset(16), {"config": synthetic.QUICK_CONFIG, "overrides": PART_OVERRIDES}
    monkeypatch.setattr("hscdet.runtime.cluster.FIRST_WORKER_TIMEOUT_SECONDS", 0.3)
    with ClusterProcesses(tmp_path) as processes:
        with pytest.raises(ClusterError, match="has no workers"):
            hscdet.train(data, **options, scheduler=processes.address)
        processes.add_workers(1)
        call_at_stage(monkeypatch, "Roots, round 1: mining", processes.scheduler.kill)
        with pytest.raises(ClusterError, match="lost"):
            hscdet.train(data, tmp_path / "run", **options, scheduler=processes.address)
    assert (tmp_path / "run" / "checkpoint.npz").exists()
    assert serialize_model(hscdet.train(data, tmp_path / "run", **options)) == serialize_model(toy_detector)


def test_adaptive_cluster_scales_up_from_no_workers():
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=0, threads_per_worker=1, **options) as adaptive_cluster,
        distributed.Client(adaptive_cluster, set_as_default=False) as client,
    ):
        adaptive_cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        with connect_workers(client) as workers:
            assert list(workers.map(abs, [-1, -2])) == [1, 2]


def test_invalid_address_is_refused(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr("hscdet.runtime.cluster.CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        assert run_command("test", tmp_path, "--scheduler", address).has_error_line(
            address, "no Dask scheduler responds"
        )
        unresponsive_socket.listen()
        assert run_command("test", tmp_path, "--scheduler", address).has_error_line(
            address, "no Dask scheduler responds"
        )
    for invalid_address in ("ftp://b", "127.0.0.1"):
        assert run_command("test", tmp_path, "--scheduler", invalid_address).has_error_line(invalid_address, "address")


def test_missing_dask_names_the_extra_to_install(run_command, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "hscdet.runtime.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert run_command("test", tmp_path, "--scheduler", "tcp://127.0.0.1:1").has_error_line("hscdet[dask]")


def test_a_head_validates_on_the_cluster_with_the_same_result(cluster):
    dataset, overrides = synthetic.make_dataset(6, labels=["ring", "cross"]), {"network.steps": 10}
    expected = hscdet.train(dataset, overrides=overrides)
    actual = hscdet.train(dataset, overrides=overrides, scheduler=cluster.address)
    assert actual.provenance["held_out"]["ring"]["boxes"] == 1
    assert serialize_model(actual) == serialize_model(expected)
