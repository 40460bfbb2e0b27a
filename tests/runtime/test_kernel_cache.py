import importlib
import inspect
import pkgutil
import sys
from pathlib import Path

import pytest
from numba.core.dispatcher import Dispatcher

import hscdet
from hscdet.runtime import kernel_cache, simd

KERNEL_SOURCE = """
import cached_constants
from cached_constants import SCALE
from hscdet.runtime.kernel import inline_kernel, kernel

@inline_kernel
def scale_value(value):
    return SCALE * value

@kernel
def transform_value(value):
    return scale_value(value) + cached_constants.OFFSET
"""


@pytest.fixture
def call_kernel(tmp_path, monkeypatch):
    """Import the kernel as a new process would. Return its result, and whether it was loaded from the cache."""
    (tmp_path / "cached_kernel.py").write_text(KERNEL_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")

    def import_and_call(scale=2, offset=1):
        (tmp_path / "cached_constants.py").write_text(f"SCALE, OFFSET = {scale}, {offset}")
        importlib.invalidate_caches()
        try:
            function = importlib.import_module("cached_kernel").transform_value
            return function(10), bool(function.stats.cache_hits)
        finally:
            del sys.modules["cached_kernel"], sys.modules["cached_constants"]

    return import_and_call


def test_digest_covers_every_kernel_source():
    kernel_paths = {Path(simd.__file__)}
    for module in pkgutil.walk_packages(hscdet.__path__, "hscdet."):
        if module.name not in ("hscdet.__main__", "hscdet.runtime.cluster"):
            for value in vars(importlib.import_module(module.name)).values():
                if isinstance(value, Dispatcher):
                    kernel_paths.add(Path(inspect.getfile(value.py_func)))
    assert len(kernel_paths) > 10
    assert kernel_paths <= set(kernel_cache.find_kernel_sources())


def test_constant_from_another_module_invalidates_the_cache(call_kernel):
    assert call_kernel() == (21, False)
    assert call_kernel() == (21, True)
    assert call_kernel(scale=3) == (31, False)
    assert call_kernel(offset=5) == (25, False)


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[: len(content) // 4] + bytes(len(content) // 2) + content[-len(content) // 4 :],
    ],
    ids=["truncated", "zeroed"],
)
def test_damaged_cache_is_rebuilt(call_kernel, tmp_path, suffix, corrupt):
    call_kernel()
    (path,) = tmp_path.rglob(f"*{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    assert [call_kernel(), call_kernel()] == [(21, False), (21, True)]
