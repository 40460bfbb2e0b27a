"""The exceptions for unusable input, and the policy that converts library exceptions into them."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

MAX_LISTED_NAMES = 25
# Exceptions that describe malformed data. `xml.etree.ElementTree.ParseError` is a `SyntaxError`.
DATA_ERRORS = OSError, ValueError, SyntaxError, EOFError, OverflowError, RecursionError
# Raised by hscdet's code, these are bugs. Some third-party parsers also raise them on malformed data, so a
# `wrap_read_errors` block that contains only the call to such a parser may pass them as `extra_errors`.
THIRD_PARTY_PARSER_ERRORS = TypeError, IndexError, AttributeError


class InputError(ValueError):
    """A file, option or array that cannot be used. The message is one line with its name and the cause.

    Example:
        >>> try:
        ...     hscdet.load("missing.npz")
        ... except hscdet.InputError as error:
        ...     print(error)
        missing.npz: no such model file
    """


class ClusterError(InputError):
    """An unusable Dask cluster. Unlike an unreadable file, it aborts a batch."""


class ResourceError(InputError):
    """The system could not process one file: out of memory, a full disk or another I/O failure."""


# Receives the error of one file or frame. If it returns, the batch continues.
type ErrorHandler = Callable[[InputError], None]


def raise_error(error: InputError) -> None:
    """The default `ErrorHandler`, which aborts the batch."""
    raise error


def build_unknown_name_error(category: str, name: str, known_names: Iterable[str]) -> InputError:
    """Build the error for an unknown `name`, listing its close matches or, without any, the `known_names`."""
    names = sorted(known_names)
    matches = get_close_matches(name, names) or [known for known in names if known.lower() == name.lower()]
    if matches:
        return InputError(f"unknown {category} {name!r}; did you mean {' or '.join(map(repr, matches))}?")
    return InputError(f"unknown {category} {name!r}; there are: {', '.join(names[:MAX_LISTED_NAMES]) or 'none'}")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation in Python, NumPy, Numba or OpenCV, or a failed thread."""
    cv2 = sys.modules.get("cv2")  # not imported here, to keep `hscdet --help` fast
    if cv2 and isinstance(error, cv2.error):
        return "Insufficient memory" in str(error) or "bad_alloc" in str(error)
    if isinstance(error, RuntimeError):
        return str(error) == "can't start new thread"  # no address space for its stack
    return isinstance(error, MemoryError)


@contextmanager
def wrap_resource_errors(source: object) -> Iterator[None]:
    """Convert a failed allocation or an `OSError` into a `ResourceError` that names the file.

    Args:
        source: The file that the block processes. An `OSError` with a `filename` names that file instead.
    """
    try:
        yield
    except OSError as error:
        raise ResourceError(f"{error.filename or source}: {error.strerror or error}") from error
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise ResourceError(f"{source}: out of memory") from error


@contextmanager
def wrap_read_errors(source: object, file_type: str, *extra_errors: type[Exception]) -> Iterator[None]:
    """Convert a parser's exception into an `InputError` that names the file.

    A `KeyError` is reported as a missing field. `TypeError`, `IndexError` and `AttributeError` propagate, because
    they indicate a bug: a reader validates the types and lengths of what it parsed.

    Args:
        source: The file, as the message names it.
        file_type: The expected type of file, such as "COCO file".
        extra_errors: The exceptions, beyond `DATA_ERRORS`, by which this parser reports malformed data.
    """
    try:
        yield
    except InputError as error:
        if str(source) in str(error):
            raise
        raise type(error)(f"{source}: {error}") from error
    except KeyError as error:
        raise InputError(f"{source}: not a readable {file_type}: {error} is missing") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise ResourceError(f"{source}: out of memory") from error
        if not isinstance(error, DATA_ERRORS + extra_errors):
            raise
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(f"{source}: not a readable {file_type}: {cause}") from error
