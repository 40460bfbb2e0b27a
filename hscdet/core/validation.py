"""Checks of the shapes and ranges of arguments and stored values."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hscdet.core.errors import InputError


def validate_array(values: Any, name: str, shape: tuple[int | None, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return a finite, C-contiguous copy of `values`. In `shape`, `None` accepts any length."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # an overflow gives infinity, which is rejected below
            array = np.array(values, dtype, order="C")
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{name} is not an array of numbers") from None
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    ):
        expected_shape = ", ".join("any" if length is None else str(length) for length in shape)
        raise InputError(f"{name} has shape {array.shape}, not ({expected_shape})")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity")
    return array


def check_range(value: Any, name: str, low: float, high: float) -> None:
    """Raise `InputError` unless `value` is a number with `low <= value <= high`."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not low <= value <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")


def set_frozen_fields(instance: object, **values: Any) -> None:
    """Replace fields of a frozen dataclass by their validated values, from its `__post_init__`."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)
