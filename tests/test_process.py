"""Behaviour that is observable only from a separate process or thread."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hscdet
from hscdet.runtime import simd
from tests import synthetic

ROOT = Path(__file__).parents[1]
SMALL_KERNEL_SCRIPT = "import numpy, hscdet; print(hscdet.features.Colour()(numpy.zeros((8, 8)))[0, 0, 0].round(2))"


def run_python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process


def copy_package(directory):
    return shutil.copytree(ROOT / "hscdet", directory / "hscdet", ignore=shutil.ignore_patterns("__pycache__"))


def test_detecting_in_an_image_imports_no_slow_library(tmp_path, astronaut_image):
    image_path = synthetic.write_file(tmp_path / "a.jpg", astronaut_image)
    process = run_python("-X", "importtime", "-m", "hscdet", "detect", image_path, "--out", tmp_path / "out")
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "numba" in imported_modules
    assert not imported_modules & {"sklearn", "matplotlib", "av", "skimage"}


def test_change_to_an_inlined_helper_recompiles_its_callers(tmp_path):
    simd_path = copy_package(tmp_path) / "runtime" / "simd.py"
    first_run, second_run = (run_python("-c", SMALL_KERNEL_SCRIPT, cwd=tmp_path) for _ in range(2))
    assert "Compiling" in first_run.stderr
    assert "Compiling" not in second_run.stderr
    source = simd_path.read_text(encoding="utf-8")
    simd_path.write_text(
        source.replace('_bind_llvm_intrinsic("sqrt"), a', "lambda b, x: b.fadd(x, x), a"), encoding="utf-8"
    )
    modified_run = run_python("-c", SMALL_KERNEL_SCRIPT, cwd=tmp_path)
    assert (second_run.stdout, modified_run.stdout) == ("1.0\n", "2.0\n")


def test_kernels_compile_in_memory_without_a_writable_cache(tmp_path):
    package = copy_package(tmp_path)
    for directory in [path for path in (package, *package.rglob("*")) if path.is_dir()]:
        (directory / "__pycache__").touch()  # unlike permissions, a file of this name also blocks root
    invalid_home = str(package / "__pycache__" / "home")
    environment = {"HOME": invalid_home, "XDG_CACHE_HOME": invalid_home, "NUMBA_CACHE_DIR": ""}
    assert run_python("-c", SMALL_KERNEL_SCRIPT, cwd=tmp_path, **environment).stdout == "1.0\n"
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize(("cpu_name", "cpu_features"), [("haswell", "+avx2,+fma"), ("generic", "")])
def test_narrower_vectors_detect_the_same_objects(cpu_name, cpu_features, toy_detector, toy_model_path, tmp_path):
    """Without CPU features, vectors have NEON's four lanes and 32 registers. Bounds checking is enabled too."""
    if cpu_features and simd.LANES < 8:
        pytest.skip("this CPU has no AVX2")
    image_path = synthetic.write_file(tmp_path / "a.png", synthetic.make_scene(100)[0])
    environment = {
        "NUMBA_CPU_NAME": cpu_name,
        "NUMBA_CPU_FEATURES": cpu_features,
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    process = run_python("-m", "hscdet", "detect", image_path, "--model", toy_model_path, "--json", **environment)
    boxes = [detection["box"] for detection in json.loads(process.stdout)["detections"]]
    assert len(boxes) == 2
    np.testing.assert_allclose(boxes, toy_detector.detect(image_path).boxes, atol=0.2)


def test_concurrent_callers_get_the_same_result(toy_detector):
    image = synthetic.make_scene(100)[0]
    expected = toy_detector.detect(image, 0).margins
    with ThreadPoolExecutor(6) as pool:
        for detections in pool.map(lambda _: toy_detector.detect(image, 0), range(12)):
            np.testing.assert_array_equal(detections.margins, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_gets_the_same_result(toy_detector):
    hscdet.set_threads(2)
    image = synthetic.make_scene(100)[0]
    expected = toy_detector.detect(image, 0).margins
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    context.Process(target=lambda: queue.put(toy_detector.detect(image, 0).margins), daemon=True).start()
    np.testing.assert_array_equal(queue.get(timeout=60), expected)


HOST_SETTINGS_SCRIPT = """
import logging, multiprocessing, os, signal
import cv2, numpy as np, threadpoolctl
from PIL import Image, ImageFile

def get_settings():
    return {
        "OpenCV threads": cv2.getNumThreads(),
        "Pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
        "BLAS threads": [library.num_threads for library in blas.lib_controllers],
        "environment": dict(os.environ),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "start method": multiprocessing.get_start_method(allow_none=True),
        "NumPy errors": np.geterr(),
    }

blas = threadpoolctl.ThreadpoolController()
Image.MAX_IMAGE_PIXELS = 4_000_000
cv2.setNumThreads(3)
expected = get_settings()
import hscdet
snapshots = [get_settings() for _ in hscdet.detect("images", "person-hog")] + [get_settings()]
print(len(snapshots), sorted({name for snapshot in snapshots for name in expected if snapshot[name] != expected[name]}))
"""


def test_host_process_settings_are_unchanged(tmp_path):
    synthetic.write_labelled_directory(tmp_path / "images", 10)
    process = run_python("-c", HOST_SETTINGS_SCRIPT, cwd=tmp_path, PYTHONPATH=str(ROOT), HSCDET_THREADS="2")
    assert process.stdout == "11 []\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_8192_pixel_square_image_needs_under_2_gb(tmp_path, astronaut_image):
    image_path = synthetic.write_file(tmp_path / "large.jpg", np.tile(astronaut_image, (16, 16, 1)))
    script = "import hscdet, sys; hscdet.load('person').detect(sys.argv[1]); print(open('/proc/self/status').read())"
    status = run_python("-c", script, image_path, HSCDET_THREADS="2").stdout
    peak_kilobytes = int(status.split("VmHWM:")[1].split()[0])
    assert peak_kilobytes < 2 << 20


@pytest.mark.parametrize("command", ["train", "test"])
def test_tool_scripts_run_their_commands(command, tmp_path):
    assert f"hscdet {command}" in run_python(ROOT / "tools" / f"{command}.py", "--help", cwd=tmp_path).stdout


OVERSIZED_INPUTS_SCRIPT = """
import resource, numpy as np, pytest, hscdet
from pathlib import Path
Path("huge.pgm").write_bytes(b"P5 20000 20000 255 ")
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
image, detector = np.zeros((3000, 3000), np.uint8), hscdet.load("person")
dataset = hscdet.Dataset.from_arrays([image[:9, :9], image[:9, :8]], [[[0, 0, 8, 8]]] * 2)
for call, expected_message in [
    (lambda: detector.detect("huge.pgm"), "megapixels"),
    (lambda: detector.detect(np.broadcast_to(np.uint8(0), (20000, 20000))), "megapixels"),
    (lambda: detector.detect(image, min_size=2), "min_size of at least"),
    (lambda: hscdet.train(dataset, overrides={"model.window_area": [10**6, 10**6]}), "window_area"),
    (lambda: hscdet.sparse.omp(np.ones((1, 2)), np.ones((20000, 2)), n_nonzero=1), "16384"),
    (lambda: hscdet.features.HSC(np.ones((5000, 25))), "atoms"),
    (lambda: hscdet.video.SFA(1, degree=2).fit(np.eye(300)), "8192"),
]:
    pytest.raises(hscdet.InputError, call).match(expected_message)
    print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="sets a memory limit")
def test_oversized_inputs_are_refused_within_1_gb(tmp_path):
    environment = {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1", "HSCDET_THREADS": "2"}
    assert run_python("-c", OVERSIZED_INPUTS_SCRIPT, cwd=tmp_path, **environment).stdout.count("refused") == 7
