"""Generating valid, unique file names from arbitrary text: labels, input names and URLs."""

import os
import re
import unicodedata
from pathlib import Path

from hscdet.core.paths import PathLike

MAX_NAME_BYTES = 255  # NAME_MAX of ext4, XFS, Btrfs and APFS
RESERVED_SUFFIX_BYTES = 32
# A leading dot, path separators, control characters, and the surrogates that stand for non-UTF-8 bytes.
UNSAFE_CHARACTERS = re.compile(r"^\.|[/\\\x00-\x1f\x7f\ud800-\udfff]")


class NameAllocator:
    """Allocates file names that are distinct even on a case-insensitive file system, in constant time per name."""

    def __init__(self) -> None:
        self._allocated_keys: set[str] = set()
        self._last_numbers: dict[str, int] = {}

    def allocate_name(self, stem: str, suffix: str = "", *, parent: PathLike = "") -> Path:
        """Return the relative path `parent/stem + suffix`, with `-2`, `-3`, ... after a repeated stem.

        Args:
            stem: Any text. Unsafe characters are percent-encoded, and the result is truncated to fit the name limit.
            suffix: Such as ".png". If it is empty, `RESERVED_SUFFIX_BYTES` stay free for the caller to append one.
            parent: A relative directory, which is used unchanged.
        """
        safe_stem = UNSAFE_CHARACTERS.sub(_encode_character, stem) or "unnamed"
        max_stem_bytes = MAX_NAME_BYTES - (len(os.fsencode(suffix)) or RESERVED_SUFFIX_BYTES)
        safe_stem = _truncate_text(safe_stem, max_stem_bytes)
        path = Path(parent, safe_stem + suffix)
        first_key = _normalize_path(path)
        while (key := _normalize_path(path)) in self._allocated_keys:
            number = self._last_numbers[first_key] = self._last_numbers.get(first_key, 1) + 1
            ending = f"-{number}"
            path = Path(parent, _truncate_text(safe_stem, max_stem_bytes - len(ending)) + ending + suffix)
        self._allocated_keys.add(key)
        return path


def _encode_character(match: re.Match[str]) -> str:
    return f"%{ord(match[0]) & 0xFF:02X}"  # the low byte of a surrogate escape is the original byte


def _truncate_text(text: str, max_bytes: int) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")


def _normalize_path(path: Path) -> str:
    return unicodedata.normalize("NFC", str(path)).casefold()
