"""Listing files, and writing them atomically."""

import os
import re
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from hscdet.core.errors import InputError, build_unknown_name_error
from hscdet.core.paths import PathLike, Paths
from hscdet.storage.journal import record_write

PARTIAL_PREFIX = ".partial-"  # starts the name of a file that is still being written
STAGING_DIRECTORY = ".hscdet-staging"  # holds new results until they replace the earlier ones
DIGITS = re.compile(r"([0-9]+)")


def list_shipped_files(directory_name: str, suffix: str) -> dict[str, Path]:
    """Return the files in `configs` or `weights` by stem. A wheel has them inside the package, a checkout beside it."""
    package_directory = Path(__file__).parents[1]
    directory = package_directory / directory_name
    if not directory.is_dir():
        directory = package_directory.parent / directory_name
    return {path.stem: path for path in sorted(directory.glob(f"*{suffix}"))}


def resolve_name(name: PathLike, file_type: str, shipped_files: dict[str, Path]) -> Path:
    """Resolve a shipped name or a path. A shipped name takes precedence; `./name` always means a path."""
    if isinstance(name, str) and name in shipped_files:
        return shipped_files[name]
    path = Path(name)
    if path.exists():
        return path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"{path}: no such {file_type} file")
    raise build_unknown_name_error(file_type, str(name), shipped_files)


def to_path_list(paths: Paths) -> list[PathLike]:
    """Return one path, or a sequence of paths, as a list."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def get_natural_key(path: PathLike) -> list[str | int]:
    """Return a sort key that orders `2.jpg` before `10.jpg`."""
    tokens: list[str | int] = [*DIGITS.split(str(path))]
    tokens[1::2] = map(int, tokens[1::2])
    return tokens


def list_files(directory: Path, suffixes: Collection[str] | None, *, recursive: bool = False) -> list[Path]:
    """List the files with one of the lower-case `suffixes`, or all for None, in natural order, except hidden ones.

    With `recursive`, subdirectories are included. Symbolic links are followed, and no directory is visited twice.
    """
    paths: list[str] = []  # strings, which are faster to join and to sort
    visited_directories = set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        real_parent = os.path.realpath(parent)
        if real_parent in visited_directories:
            subdirectories.clear()
            continue
        visited_directories.add(real_parent)
        subdirectories[:] = sorted(
            name for name in subdirectories if recursive and not name.startswith((".", "__MACOSX"))
        )
        prefix = str(Path(parent, "_"))[:-1]
        for name in names:
            if name[0] != "." and (suffixes is None or name[name.rfind(".") :].lower() in suffixes):
                paths.append(prefix + name)
    return list(map(Path, sorted(sorted(paths), key=get_natural_key)))


@contextmanager
def replace_atomically(path: PathLike, *, keep_partial: bool = False) -> Iterator[Path]:
    """Yield a temporary path, and rename the file to `path` when the block completes.

    A failure leaves `path` unchanged. With `keep_partial`, an interruption or an `InputError` is no failure.
    An `OSError` from writing gets `path` as its `filename`.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield temporary_path
        record_write(path, temporary_path)
        temporary_path.replace(path)
    except KeyboardInterrupt, GeneratorExit, InputError:
        if keep_partial and temporary_path.exists():
            record_write(path, temporary_path)
            temporary_path.replace(path)
        raise
    except OSError as error:
        if error.errno is None or (error.filename and PARTIAL_PREFIX not in str(error.filename)):
            raise
        final_path = Path(*(part for part in path.parts if part != STAGING_DIRECTORY))
        raise OSError(error.errno, error.strerror, str(final_path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically. The surrogates of a non-UTF-8 file name are written as backslash escapes."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")
