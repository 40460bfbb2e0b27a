"""Ground truth of anomalous events: frame ranges in UCSD's `.m` file or in a CSV, and UCSD's masks."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets.tables import Columns, MissingColumnsError, Row, read_table
from hscdet.media.images import IMAGE_SUFFIXES
from hscdet.media.videos import VIDEO_SUFFIXES
from hscdet.runtime.progress import log
from hscdet.storage import files
from hscdet.storage.text import read_text

VIDEO_COLUMN: Columns = {"video": ("source", "file", "filename", "clip", "name")}
HALF_OPEN_COLUMNS: Columns = {"start": ("startframe",), "end": ("endframe", "stop")}
INCLUSIVE_COLUMNS: Columns = {"first": ("firstframe",), "last": ("lastframe",)}
# `read_table` ignores a unit in parentheses, so these would be read as frame numbers.
TIME_COLUMN_PATTERN = re.compile(r"\b(start|end|stop|first|last) *\((m?s|secs?|seconds|min)\)", re.IGNORECASE)


def read_events(path: Path, clips: Sequence[Path]) -> list[list[range]]:
    """Return the 0-based ranges of anomalous frames for each of `clips`.

    Raises:
        InputError: The file is malformed, names none of `clips`, or has a name that matches several.
    """
    with wrap_read_errors(path, "truth file"):
        return _read_matlab_events(path, clips) if path.suffix.lower() == ".m" else _read_table_events(path, clips)


def list_mask_files(clip: Path) -> list[Path]:
    """List the images in the directory `NAME_gt` beside `clip`: one for each frame, bright where the event is."""
    return files.list_files(clip.parent / f"{clip.stem}_gt", IMAGE_SUFFIXES)


def _read_matlab_events(path: Path, clips: Sequence[Path]) -> list[list[range]]:
    """The n-th `gt_frame = [a:b, c:d]` belongs to the clip whose name ends in n. Ranges are 1-based and inclusive."""
    code = re.sub("%.*", "", read_text(path))
    entries = re.findall(r"gt_frame\s*=\s*(\[[^\[\]=]*\]|[^;\n]*)", code)
    events = []
    for clip in clips:
        clip_number = re.search(r"\d+$", clip.stem)
        if not clip_number or not 1 <= int(clip_number[0]) <= len(entries):
            raise InputError(
                f"describes clips numbered 1 to {len(entries)}, and the name {clip.name} ends in no such number"
            )
        entry = entries[int(clip_number[0]) - 1]
        bounds = [(int(first), int(last or first)) for first, last in re.findall(r"(\d+)(?:\s*:\s*(\d+))?", entry)]
        if not all(1 <= first <= last for first, last in bounds):
            raise InputError(f"{' '.join(entry.split())} is not a list of 1-based frame ranges")
        events.append([range(first - 1, last) for first, last in bounds])
    return events


def _read_table_events(path: Path, clips: Sequence[Path]) -> list[list[range]]:
    """A clip with no row, or with empty range cells, has no event."""
    range_columns, rows = _read_rows(path, VIDEO_COLUMN if len(clips) > 1 else {})
    rows_by_name = defaultdict[PureWindowsPath, list[Row]](list)  # this path type accepts both separators
    for row in rows:
        name = PureWindowsPath(row.cells.get("video", clips[0].absolute().name))
        if not name.name:
            raise InputError(f"line {row.line}: the video is missing")
        rows_by_name[name].append(row)

    clip_indices = _match_clips(list(rows_by_name), clips)
    events: list[list[range]] = [[] for _ in clips]
    for name, clip_index in clip_indices.items():
        event_rows = [row for row in rows_by_name[name] if any(row.cells[column] for column in range_columns)]
        events[clip_index] += [_parse_range(row, range_columns) for row in event_rows]
    if unmatched_names := [name for name in rows_by_name if name not in clip_indices]:
        example = unmatched_names[0].as_posix()
        if not clip_indices:
            raise InputError(f"names none of the videos being scored; it has {example}")
        log.warning("%s: %d of its videos, such as %s, are not being scored", path, len(unmatched_names), example)
    return events


def _read_rows(path: Path, other_columns: Columns) -> tuple[Columns, list[Row]]:
    """Return the range columns that the table has, and its rows."""
    if time_column := TIME_COLUMN_PATTERN.search(read_text(path, "table")):
        raise InputError(f"the column {time_column[0]!r} holds times; give frame numbers")
    for range_columns in (HALF_OPEN_COLUMNS, INCLUSIVE_COLUMNS):
        with suppress(MissingColumnsError):
            return range_columns, list(read_table(path, range_columns | other_columns, VIDEO_COLUMN))
    video_hint = ", and video" if other_columns else ""
    raise InputError(f"needs a header with the columns start and end, or first_frame and last_frame{video_hint}")


def _parse_range(row: Row, range_columns: Columns) -> range:
    start, end = (row.parse_number(column) for column in range_columns)
    if start % 1 or end % 1 or not 0 <= start <= end:
        raise InputError(f"line {row.line}: {start:g} to {end:g} is not a range of frame numbers")
    return range(int(start), int(end) + (range_columns is INCLUSIVE_COLUMNS))


def _match_clips(names: list[PureWindowsPath], clips: Sequence[Path]) -> dict[PureWindowsPath, int]:
    """Map each name to the index of the clip that shares the most trailing path components with it.

    A name is left out if it matches no clip, or if a name in another directory matches the same clip better.
    """
    indices_by_suffix = defaultdict[tuple[str, ...], list[int]](list)
    for index, clip in enumerate(clips):
        parts = _get_path_key(PureWindowsPath(clip.absolute()))
        for start in range(len(parts)):
            indices_by_suffix[parts[start:]].append(index)

    matches_by_clip = defaultdict[int, dict[PureWindowsPath, int]](dict)  # the matched length of each name
    for name in names:
        parts = _get_path_key(name)
        suffix = next((parts[start:] for start in range(len(parts)) if parts[start:] in indices_by_suffix), None)
        if suffix:
            indices = indices_by_suffix[suffix]
            if len(indices) > 1:
                raise InputError(f"{name.as_posix()} could be {clips[indices[0]]} or {clips[indices[1]]}")
            matches_by_clip[indices[0]][name] = len(suffix)

    clip_indices: dict[PureWindowsPath, int] = {}
    for index, lengths in matches_by_clip.items():
        best_length = max(lengths.values())
        best_names = [name for name, length in lengths.items() if length == best_length or len(name.parts) == 1]
        if len(directories := {name.parent.as_posix() for name in best_names} - {"."}) > 1:
            raise InputError(f"{clips[index]} could be the video in {min(directories)} or in {max(directories)}")
        clip_indices |= dict.fromkeys(best_names, index)
    return clip_indices


def _get_path_key(path: PureWindowsPath) -> tuple[str, ...]:
    """Return the normalized, case-folded components of `path`, without a video suffix."""
    stem = path.stem if path.suffix.lower() in VIDEO_SUFFIXES else path.name
    return tuple(unicodedata.normalize("NFC", part).casefold() for part in (*path.parts[:-1], stem))
