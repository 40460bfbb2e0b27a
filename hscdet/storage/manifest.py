"""The record of which files in an output directory hscdet wrote, which is what `--overwrite` may replace."""

import json
import zipfile
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from hscdet.storage import journal
from hscdet.storage.files import write_text
from hscdet.storage.journal import MANIFEST_NAME, compute_file_digest

PENDING = "pending"  # in place of a digest: the path is planned, so its directory may hold temporary files


class Manifest:
    """Maps relative POSIX paths to the SHA-256 digests of what hscdet wrote there. Stored as JSON lines.

    A digest is appended before its file is renamed, so a path has several digests until the manifest is compacted.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._path = directory / MANIFEST_NAME
        self.digests = self._read_entries()

    def _read_entries(self) -> dict[str, set[str]]:
        digests = defaultdict(set)
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            with suppress(ValueError, TypeError, KeyError):  # a damaged line only makes its file irreplaceable
                entry = json.loads(line)
                digests[str(entry["name"])].add(str(entry["sha256"]))
        return dict(digests)

    def is_unmodified(self, name: str) -> bool:
        """Return whether `name` is a regular file with a content that was recorded for it."""
        path = self.directory / name
        if name not in self.digests or path.is_symlink() or not path.is_file():
            return False
        return compute_file_digest(path) in self.digests[name]

    def append_entry(self, name: str, digest: str) -> None:
        self.digests.setdefault(name, set()).add(digest)
        journal.append_entry(self.directory, name, digest)

    def compact_entries(self, written_names: Collection[str] = ()) -> None:
        """Rewrite the manifest with one digest for each recorded file that exists.

        Args:
            written_names: The paths of the command that is ending. One with no digest is hashed now, because
                concurrent appends from several machines can be lost on a network file system.
        """
        entries = {}
        for name, recorded_digests in self._read_entries().items():
            path, digests = self.directory / name, recorded_digests - {PENDING}
            if not path.is_file() or not (digests or name in written_names):
                continue
            if len(digests) != 1:
                current_digests = {compute_file_digest(path)}
                digests = digests & current_digests or digests or current_digests
            entries[name] = min(digests)
        self.digests = {name: {digest} for name, digest in entries.items()}
        if entries:
            write_text(self._path, "".join(journal.format_entry(*entry) for entry in entries.items()))
        else:
            self._path.unlink(missing_ok=True)


def is_archive(path: Path) -> bool:
    """Return whether `path` is a model, dictionary or checkpoint, whose header identifies it without a manifest."""
    if path.is_symlink() or not path.is_file():
        return False
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive, archive.open("header.npy") as header:
        return b'"hscdet":' in header.read(4096)
    return False
