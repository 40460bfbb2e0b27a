"""The decorators for Numba code, with one set of compiler flags."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

from hscdet.runtime.kernel_cache import KernelCache

# Sums may be reordered so that plain loops vectorize. Infinities and NaN keep their meaning.
FLAGS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def _assign_unique_name[F: Callable[..., Any]](function: F) -> F:
    """Give each product of a kernel factory a distinct symbol and cache file, derived from its closure."""
    if function.__closure__:
        captured_values = [getattr(cell.cell_contents, "py_func", cell.cell_contents) for cell in function.__closure__]
        description = repr([getattr(value, "__qualname__", value) for value in captured_values])
        function.__qualname__ = f"{function.__name__}_{hashlib.sha256(description.encode()).hexdigest()[:12]}"
    return function


def _build_cached_dispatcher[F: Callable[..., Any]](function: F, *, nogil: bool) -> F:
    dispatcher = numba.njit(**FLAGS, nogil=nogil)(_assign_unique_name(function))
    with suppress(RuntimeError):  # no writable cache directory: compile in memory
        dispatcher._cache = KernelCache(function)
    return dispatcher


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a serial function that Python calls. It releases the GIL, so pool threads run it in parallel."""
    return _build_cached_dispatcher(function, nogil=True)


def gil_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that runs for a few microseconds and holds the GIL.

    A thread that releases the GIL often blocks to reacquire it, and the wake-up takes tens of microseconds.
    NumPy releases it even to fill 500 values, so such steps of detection are GIL kernels too.
    """
    return _build_cached_dispatcher(function, nogil=False)


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call. It is always inlined, so its tiles stay in registers."""
    return numba.njit(**FLAGS, forceinline=True, no_cpython_wrapper=True, _nrt=False)(_assign_unique_name(function))
