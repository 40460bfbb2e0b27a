"""A disk cache for compiled kernels that detects stale and damaged entries.

Numba's cache checks only the file that defines a kernel, although helpers and constants from other files are compiled
into it, and it raises on a damaged entry instead of recompiling.
"""

import hashlib
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from numbers import Number
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from hscdet.runtime.progress import log

PACKAGE_DIRECTORY = Path(__file__).parents[1]
KERNEL_IMPORT = re.compile(rb"\n(?:from|import) (?:numba|llvmlite|hscdet\.runtime.*\b(?:kernel|simd)\b)")


def find_kernel_sources() -> list[Path]:
    """Return the package's files that import Numba, LLVM, the kernel decorators or the SIMD helpers."""
    return [path for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")) if KERNEL_IMPORT.search(path.read_bytes())]


@cache
def _compute_sources_digest() -> str:
    """Hash all kernel sources, because any of them may be inlined into any kernel."""
    digest = hashlib.sha256(f"boundscheck={numba.config.BOUNDSCHECK}".encode())
    for path in find_kernel_sources():
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


@cache
def _collect_constants(function: Callable[..., Any]) -> frozenset[tuple[str, str]]:
    """Return the global numbers that Numba compiles into `function` and its callees, wherever they are defined."""
    names = set(_iterate_names(function.__code__))
    referenced = [(name, function.__globals__.get(name)) for name in names]
    for module in [value for _, value in referenced if isinstance(value, ModuleType)]:
        referenced += [(name, vars(module).get(name)) for name in names]
    referenced += [("closure", cell.cell_contents) for cell in function.__closure__ or ()]
    constants = set()
    for name, value in referenced:
        if _is_numeric(value):
            constants.add((name, repr(value)))
        elif isinstance(value, numba.core.dispatcher.Dispatcher) and value.py_func is not function:
            constants |= _collect_constants(value.py_func)
    return frozenset(constants)


def _is_numeric(value: object) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, tuple) else isinstance(value, Number)


@cache
def _log_compilation_once() -> None:
    log.warning("Compiling kernels for this CPU. This takes several seconds; later runs reuse them.")


class _VerifiedCacheFile(IndexDataCacheFile):
    """Stores a checksum with each entry, and treats an entry that cannot be read or verified as absent."""

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump((key, data))
        super().save(key, (self._compute_checksum(payload), payload))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling damaged bytes can raise anything
            checksum, payload = super().load(key)
            if checksum == self._compute_checksum(payload):
                stored_key, data = pickle.loads(payload)
                return data if stored_key == key else None
        return None

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            return super()._load_index()
        return {}

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._source_stamp.encode() + payload).digest()


class KernelCache(FunctionCache):
    """Numba's function cache, keyed on all kernel sources, the constants that the kernel reads, and the CPU."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _VerifiedCacheFile(self._cache_path, self._impl.filename_base, _compute_sources_digest())

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return signature, codegen.magic_tuple(), _collect_constants(self._py_func)

    def load_overload(self, signature: Any, context: Any) -> Any:
        compiled = super().load_overload(signature, context)
        if compiled is None:
            _log_compilation_once()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # on a full disk, the next process compiles again
            super().save_overload(signature, compiled)
