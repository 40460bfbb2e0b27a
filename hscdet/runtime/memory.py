"""Arrays laid out for vector loads: aligned, and padded to whole vectors."""

import math
from ctypes import addressof, c_char
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE_BYTES = 64
MAX_LANES = 16  # stored rows are padded to this on every CPU, so that layouts do not depend on the CPU
LARGE_ALLOCATION_BYTES = 31 << 20  # just under the 32 MB up to which glibc adapts its threshold


def round_up(count: int, multiple: int = MAX_LANES) -> int:
    """Round `count` up to a multiple of `multiple`."""
    return -(-count // multiple) * multiple


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """Allocate an uninitialised array that starts on a cache line, since a load across two lines costs double."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -addressof(c_char.from_buffer(memory.data)) % CACHE_LINE_BYTES)


def pad_last_axis(values: np.ndarray, width: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return an aligned copy of `values` whose last axis is padded with zeros to `width`."""
    copy = allocate_aligned((*values.shape[:-1], width), dtype)
    copy[..., : values.shape[-1]] = values
    copy[..., values.shape[-1] :] = 0
    return copy


@cache
def raise_allocator_threshold() -> None:
    """Allocate and free one large array, without touching its pages.

    glibc returns freed memory to the system unless it has seen a larger block freed. The page faults on
    reallocating the head's temporary arrays would then cost a third of its time.
    """
    np.empty(LARGE_ALLOCATION_BYTES, np.uint8)
