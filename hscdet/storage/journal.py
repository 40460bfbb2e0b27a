"""Appending to an output directory's manifest, from any thread or process that writes a file there."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

MANIFEST_NAME = ".hscdet-outputs"
LOCK_NAME = ".hscdet-lock"


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def format_entry(name: str, digest: str) -> str:
    """Return the manifest's line for the relative POSIX path `name`."""
    return json.dumps({"name": name, "sha256": digest}) + "\n"


def append_entry(directory: Path, name: str, digest: str) -> None:
    """Record a file on disk at once, so that the entry survives if the process is killed."""
    with (directory / MANIFEST_NAME).open("a", encoding="utf-8") as file:
        file.write(format_entry(name, digest))


def record_write(path: Path, temporary_path: Path) -> None:
    """Record the content of `temporary_path` under `path`, if that is a visible file in a locked output directory."""
    path = path.absolute()
    for part, directory in zip(reversed(path.parts), path.parents, strict=False):
        if part.startswith("."):
            return
        with suppress(OSError):  # an unrecorded file is only irreplaceable
            if (directory / LOCK_NAME).exists():
                append_entry(directory, path.relative_to(directory).as_posix(), compute_file_digest(temporary_path))
                return
