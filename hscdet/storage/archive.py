"""The file format of everything learned: an `.npz` of arrays with a JSON header, read without pickle.

The header has the `kind` of file, the `format` version and the `content`, which is a tree of JSON values and arrays.
In the header, each array is replaced by `{"$array": member name}`.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from hscdet import __version__
from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.core.paths import PathLike
from hscdet.core.validation import check_range
from hscdet.storage.files import replace_atomically
from hscdet.storage.schema import Record, check_schema

FORMAT_VERSION = 2
ARRAY_KEY = "$array"
COMPRESSION_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
MAX_COMPRESSION_RATIO = 200  # learned arrays compress far less; a file above this ratio is rejected unread
UNCHECKED_BYTES = 64 << 20  # the uncompressed size that is accepted at any ratio

# What zipfile, zlib, json and NumPy raise for a damaged file, besides the errors that `wrap_read_errors` handles.
DECODER_ERRORS = zipfile.BadZipFile, zlib.error, TokenError, EOFError, MemoryError, ArithmeticError, RuntimeError


class Header(TypedDict):
    kind: str
    format: int
    hscdet: str  # the version of the package that wrote the file
    content: Record


class Archive(NamedTuple):
    """A file's content before migration and schema validation."""

    kind: str
    version: int
    content: Record


@dataclass(frozen=True)
class ArchiveFormat[Content: Mapping[str, Any]]:
    """One kind of file: its schema, and the migration from format 1.

    Attributes:
        kind: The name in the header, such as "detector".
        schema: The `TypedDict` of the content in the current format; see `storage.schema`.
        migrate_v1: Converts format-1 content to `schema`. `None` if the content did not change.
        schema_v1: The keys and types that `migrate_v1` relies on. Other keys are passed to it unchecked.
        compress: Whether the arrays are deflated.
    """

    kind: str
    schema: type[Content]
    migrate_v1: Callable[[Any], Any] | None = None
    schema_v1: Any = Record
    compress: bool = True

    def save(self, path: PathLike, content: Content) -> None:
        """Write `content` atomically. NumPy scalars are stored as numbers, and tuples as lists."""
        write_archive(path, Archive(self.kind, FORMAT_VERSION, dict(content)), compress=self.compress)

    def load[Result](self, path: PathLike, build: Callable[[Content], Result]) -> Result:
        """Read, migrate and validate the file at `path`, and return `build(content)`.

        Raises:
            InputError: The file is damaged, foreign, newer or of another kind, or `build` rejected its content.
                The message starts with `path`.
        """
        _, version, content = read_archive(path, self.kind)
        with wrap_read_errors(path, f"hscdet {self.kind}", MemoryError, ArithmeticError, RecursionError):
            if version == 1 and self.migrate_v1:
                check_schema(content, self.schema_v1, allow_unknown_keys=True)
                content = self.migrate_v1(content)
            check_schema(content, self.schema)
            return build(cast(Content, content))


def write_archive(path: PathLike, archive: Archive, *, compress: bool = True) -> None:
    """Write `archive` under a temporary name, and rename it to `path` once it is on the disk."""
    arrays: dict[str, Any] = {}

    def encode_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = f"a{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {ARRAY_KEY: name}

    header = Header(kind=archive.kind, format=archive.version, hscdet=__version__, content=archive.content)
    header_bytes = json.dumps(header, default=encode_array).encode()
    write_npz = np.savez_compressed if compress else np.savez
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        write_npz(file, header=np.frombuffer(header_bytes, np.uint8), allow_pickle=False, **arrays)
        file.flush()
        os.fsync(file.fileno())


def read_archive(path: PathLike, expected_kind: str | None = None) -> Archive:
    """Read the file at `path` with all its arrays. Raise `InputError` if its kind is not `expected_kind`."""
    with _open_archive(path, expected_kind or "file") as (header, members):
        if expected_kind not in (None, header["kind"]):
            raise InputError(f"holds a {' '.join(header['kind'].split())}, not a {expected_kind}")
        arrays = {name: _read_member(members, name) for name in members.namelist()}

        def decode_array(node: Record) -> Any:
            return arrays[f"{node[ARRAY_KEY]}.npy"] if ARRAY_KEY in node else node

        content = json.loads(json.dumps(header["content"]), object_hook=decode_array)
        check_schema(content, Record)
        return Archive(header["kind"], header["format"], content)


def read_kind(path: PathLike) -> str:
    """Return the `kind` of the file at `path`, without reading its arrays."""
    with _open_archive(path, "file") as (header, _):
        return header["kind"]


@contextmanager
def _open_archive(path: PathLike, description: str) -> Iterator[tuple[Header, zipfile.ZipFile]]:
    """Yield the validated header and the open file. A decoding error inside the block becomes an `InputError`."""
    with wrap_read_errors(path, f"hscdet {description}", *DECODER_ERRORS), zipfile.ZipFile(path) as members:
        uncompressed_bytes = sum(member.file_size for member in members.infolist())
        if uncompressed_bytes > MAX_COMPRESSION_RATIO * Path(path).stat().st_size + UNCHECKED_BYTES:
            raise InputError(f"unpacks to {uncompressed_bytes >> 20} MB, over {MAX_COMPRESSION_RATIO} times its size")
        if any(member.compress_type not in COMPRESSION_METHODS for member in members.infolist()):
            raise InputError("is damaged, or was not written by hscdet: its compression method is not deflate")
        if "header.npy" not in members.namelist():
            raise InputError("was not written by hscdet: it has no header")
        header = json.loads(_read_member(members, "header.npy").tobytes())
        check_schema(header, Header, "header", allow_unknown_keys=True)
        if header["format"] > FORMAT_VERSION:
            raise InputError(f"was written by a newer hscdet ({header['hscdet']!r}); upgrade to open it")
        check_range(header["format"], "header.format", 1, FORMAT_VERSION)
        yield header, members


def _read_member(members: zipfile.ZipFile, name: str) -> np.ndarray:
    with members.open(name) as file:
        try:
            array = np.lib.format.read_array(file, allow_pickle=False)
        except (TypeError, IndexError, SyntaxError) as error:  # from NumPy's parser of the member's own header
            raise InputError(f"the array {name!r} has a damaged header") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"the array {name!r} has dtype {array.dtype}, which is not a real number type")
    return array
