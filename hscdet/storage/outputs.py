"""The output planner, through which every command writes.

A command declares its output paths before any work. The planner refuses a path that is an input, or that holds a file
which hscdet did not write. It replaces earlier results only after the new ones are complete, and it admits one
writer per directory.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from hscdet.core.errors import InputError
from hscdet.core.paths import PathLike
from hscdet.runtime.parallel import wait_for_submitted_tasks
from hscdet.runtime.progress import log
from hscdet.storage.files import PARTIAL_PREFIX, STAGING_DIRECTORY
from hscdet.storage.journal import LOCK_NAME, compute_file_digest
from hscdet.storage.manifest import PENDING, Manifest, is_archive
from hscdet.storage.names import NameAllocator


class InputFiles:
    """A command's input files, identified by device and inode so that symbolic and hard links compare equal."""

    def __init__(self, inputs: Iterable[object]) -> None:
        self._paths = [Path(source) for source in inputs if isinstance(source, str | os.PathLike)]

    @cached_property
    def _file_ids(self) -> set[tuple[int, int] | None]:
        """Computed on first use, because most output paths do not exist yet."""
        file_ids: set[tuple[int, int] | None] = set()
        for path in self._paths:
            with suppress(OSError):
                file_ids.update(map(_get_file_id, path.iterdir() if path.is_dir() else [path]))
        return file_ids

    def check_distinct(self, path: Path) -> None:
        """Raise `InputError` if `path` is one of the inputs."""
        if (file_id := _get_file_id(path)) and file_id in self._file_ids:
            raise InputError(f"{path}: is an input, and would be replaced; choose another --out")


class OutputPlan:
    """The files that one command writes in `directory`. `plan_output_directory` creates it."""

    def __init__(self, directory: Path, inputs: InputFiles, is_result: Callable[[Path], bool]) -> None:
        self.directory = directory
        self._inputs = inputs
        self._is_result = is_result
        self._manifest = Manifest(directory)
        self._has_earlier_results = any(os.path.lexists(directory / name) for name in self._manifest.digests)
        self._write_paths: dict[str, Path] = {}
        self._recordings: list[str] = []
        self._stale_names: set[str] = set()

    def add_file(self, name: PathLike, *, recording: bool = False, staged: bool = True) -> Path:
        """Declare an output file, and return the path to write it to.

        That is `directory / name`, unless the directory holds earlier results. Then it is a path in a staging
        directory, and the file is moved to `directory / name` when the plan's block completes.

        Args:
            name: The path relative to `directory`. `NameAllocator` generates one from arbitrary text.
            recording: Whether the file comes from a stream, which cannot be read again. It is kept even if incomplete.
            staged: False always returns `directory / name`, for a checkpoint that must survive a failure.

        Raises:
            InputError: The path is an input, or holds something that hscdet did not write.
        """
        key = Path(name).as_posix()
        if key in self._write_paths:
            return self._write_paths[key]
        path = self.directory / key
        exists = self._check_replaceable(key)
        if staged and (exists or self._has_earlier_results):
            path = self.directory / STAGING_DIRECTORY / key
        else:
            self._manifest.append_entry(key, PENDING)
        if recording:
            self._recordings.append(key)
        self._write_paths[key] = path
        return path

    def check_pattern(self, pattern: str) -> None:
        """Check before any work that every file matching the glob `pattern` may be replaced.

        This is for outputs whose exact names depend on the result. Each is passed to `add_file` later.
        """
        for path in self.directory.glob(pattern):
            if not path.is_dir():
                self._check_replaceable(path.relative_to(self.directory).as_posix())

    def remove_stale(self, pattern: str) -> None:
        """On completion, remove the unmodified earlier results that match the glob `pattern` and were not rewritten."""
        for path in self.directory.glob(pattern):
            name = path.relative_to(self.directory).as_posix()
            if name not in self._write_paths and self._manifest.is_unmodified(name):
                self._inputs.check_distinct(path)
                self._stale_names.add(name)

    def _check_replaceable(self, name: str) -> bool:
        """Raise `InputError` unless `name` is unused or an earlier result. Return whether it exists."""
        path = self.directory / name
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{name}: is outside the output directory {self.directory}")
        try:
            path.lstat()
        except FileNotFoundError:
            return False
        except OSError as error:  # a parent is a file, or the name is too long
            raise InputError(f"{path}: cannot be written: {error.strerror}") from error
        self._inputs.check_distinct(path)
        if self._manifest.is_unmodified(name) or self._is_result(path):
            return True
        if name in self._manifest.digests:
            raise InputError(f"{path}: was modified after hscdet wrote it; move it, or choose another --out")
        raise InputError(f"{path}: is not a recorded result of hscdet; move or delete it, or choose another --out")

    def _commit_all(self) -> None:
        try:
            self._commit_files(self._write_paths)
        except KeyboardInterrupt:  # finish, or the directory would mix two results
            self._commit_files(self._write_paths)
            raise
        for name in self._stale_names - self._write_paths.keys():
            if self._manifest.is_unmodified(name):
                (self.directory / name).unlink()
                with suppress(OSError):  # not empty
                    (self.directory / name).parent.rmdir()

    def _commit_files(self, names: Iterable[str]) -> None:
        """Move staged files to their final paths. One whose path was taken during the work gets a numbered name."""
        for name in names:
            if self._is_staged(name):
                try:
                    self._check_replaceable(name)
                except InputError:
                    self._move_file(name, self._find_unused_name(name))
                else:
                    self._move_file(name, name)

    def preserve_recordings(self) -> None:
        """Keep the recordings of an incomplete run, under numbered names where they would replace earlier results."""
        for name in filter(self._is_staged, self._recordings):
            final_name = self._find_unused_name(name)
            self._move_file(name, final_name)
            if final_name != name:
                log.warning("%s: kept; the incomplete new result is %s", self.directory / name, final_name)

    def _is_staged(self, name: str) -> bool:
        return (self.directory / STAGING_DIRECTORY / name).is_file()

    def _move_file(self, name: str, final_name: str) -> None:
        staged_path, final_path = self._write_paths[name], self.directory / final_name
        self._manifest.append_entry(final_name, compute_file_digest(staged_path))
        final_path.parent.mkdir(parents=True, exist_ok=True)
        staged_path.move(final_path)

    def _find_unused_name(self, name: str) -> str:
        allocator, path = NameAllocator(), Path(name)
        while True:
            candidate = allocator.allocate_name(path.stem, path.suffix, parent=path.parent)
            if not os.path.lexists(self.directory / candidate):
                return candidate.as_posix()

    @contextmanager
    def _run_transaction(self) -> Iterator[None]:
        self._remove_temporary_files()  # left by a killed process
        try:
            yield
        except BaseException:
            self.preserve_recordings()
            raise
        else:
            self._commit_all()
        finally:
            wait_for_submitted_tasks()  # a file written after the manifest's compaction would be unrecorded
            shutil.rmtree(self.directory / STAGING_DIRECTORY, ignore_errors=True)
            with suppress(OSError):  # on a full disk, the appended entries remain valid
                self._manifest.compact_entries(self._write_paths)

    def _remove_temporary_files(self) -> None:
        shutil.rmtree(self.directory / STAGING_DIRECTORY, ignore_errors=True)
        pending_names = [name for name, digests in self._manifest.digests.items() if PENDING in digests]
        for parent in {(self.directory / name).parent for name in pending_names}:
            for path in parent.glob(f"{PARTIAL_PREFIX}*"):
                path.unlink(missing_ok=True)
        if pending_names:
            self._manifest.compact_entries()


@contextmanager
def plan_output_directory(
    directory: PathLike | None,
    *,
    inputs: Iterable[object],
    overwrite: bool,
    is_result: Callable[[Path], bool] = is_archive,
) -> Iterator[OutputPlan | None]:
    """Lock an output directory, and yield its plan, or None if `directory` is None.

    If the block raises, earlier results are unchanged. In a directory without any, the finished files remain.

    Args:
        directory: The value of `--out`. It is created if necessary, and removed again if nothing is written.
        inputs: Everything that the command reads. A directory stands for the files directly in it. Values that are
            not existing paths, such as URLs, arrays and None, are ignored.
        overwrite: Whether the directory may be non-empty.
        is_result: Identifies an earlier result by its content, where the manifest does not.

    Raises:
        InputError: The directory is a file, is in use by another process, or is non-empty without `overwrite`.
    """
    if directory is None:
        yield None
        return
    directory = Path(directory)
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory}: is a file, not a directory")
    with _lock_output(directory, directory / LOCK_NAME):
        if not overwrite and any(not entry.name.startswith(".") for entry in directory.iterdir()):
            raise InputError(f"{directory}: is not empty; choose another directory, or pass --overwrite")
        plan = OutputPlan(directory, InputFiles(inputs), is_result)
        with plan._run_transaction():
            yield plan


@contextmanager
def plan_output_file(path: PathLike | None, *, inputs: Iterable[object], overwrite: bool) -> Iterator[None]:
    """Check and lock the path of a single archive, which the block then writes with `ArchiveFormat.save`.

    The arguments are those of `plan_output_directory`. A `path` of None does nothing.

    Raises:
        InputError: The path is a directory, an input or in use; or it exists, and either `overwrite` is false or
            hscdet did not write it.
    """
    if path is None:
        yield
        return
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: is a directory; name a file")
    name_digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]
    with _lock_output(path, path.with_name(f"{LOCK_NAME}-{name_digest}")):
        with suppress(FileNotFoundError):
            path.lstat()  # also fails early on a name that is too long
            InputFiles(inputs).check_distinct(path)
            if not is_archive(path):
                raise InputError(f"{path}: already exists, and hscdet did not write it; choose another name")
            if not overwrite:
                raise InputError(f"{path}: already exists; choose another name, or pass --overwrite")
        yield


@contextmanager
def _lock_output(output: Path, lock_path: Path) -> Iterator[None]:
    """Hold a lock that the system releases if the process dies. Directories created for it are removed if empty."""
    from filelock import FileLock, Timeout  # a slow import, which commands without `--out` skip

    new_directories = [parent for parent in lock_path.parents if not parent.exists()]
    lock = FileLock(lock_path, blocking=False, thread_local=False)
    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"{output}: another hscdet command is writing to it; choose another --out") from None
    except OSError as error:
        raise InputError(f"{output}: cannot be written: {error.strerror}") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot unlink an open file
            lock_path.unlink()
        lock.release()
        for directory in new_directories:
            with suppress(OSError):  # not empty
                directory.rmdir()


def _get_file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino
