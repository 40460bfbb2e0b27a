"""Delimited tables as spreadsheets save them: any common separator, title rows, empty rows, decimal commas."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.datasets import records
from hscdet.storage.files import replace_atomically
from hscdet.storage.text import read_text

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 20  # above the header or the first data row
FORMULA_PREFIXES = "=", "+", "-", "@", "\t", "\r"

type Columns = dict[str, tuple[str, ...]]  # each column's name, and its synonyms


class MissingColumnsError(InputError):
    """A table in which no row is a header with the required columns."""


class NumberParser:
    """Parses the numbers of one table, whose other values show which mark is decimal."""

    def __init__(self, text: str, separator: str) -> None:
        self._text, self._separator = text, separator

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that occur where a thousands separator cannot, as in `0,125` or `12.5`."""
        pattern = r"(?<![\w.,])(?:\d+([.,])(?:\d\d?|\d{4,})|(?:0|\d{3,})([.,])\d{3})(?![\w.,])"
        marks = {match[1] or match[2] for match in re.finditer(pattern, self._text)}
        if self._separator in ", |":
            return marks | {"."}
        return marks or ({","} if self._separator == ";" else set())

    def parse_number(self, text: str, name: str) -> float:
        """Parse a cell. A value such as `1.250` is refused if its mark may be a thousands separator."""
        if text.isdecimal():
            return records.parse_number(text, name)
        match = re.fullmatch(r"-?[1-9]\d?([.,])\d{3}", text)
        if match and match[1] not in self._decimal_marks:
            raise InputError(f"{name} is {text!r}, which is ambiguous; save numbers with no thousands separator")
        if match := re.fullmatch(r"(-?\d{1,3}(?:\s\d{3})+)([.,]\d+)?|(-?\d{1,3}[.,]\d{3})([.,]\d{1,2})", text):
            text = re.sub(r"[\s.,]", "", match[1] or match[3]) + (match[2] or match[4] or "")
        return records.parse_number(text.replace(",", ".") if re.fullmatch(r"-?\d+,\d+", text) else text, name)


class Row(NamedTuple):
    """A data row: its 1-based line number, and its cells by column name."""

    line: int
    cells: dict[str, str]
    number_parser: NumberParser

    def parse_number(self, column: str) -> float:
        return self.number_parser.parse_number(self.cells[column], f"line {self.line}: {column}")


class HeaderlessTable(NamedTuple):
    """The rows of a table that has no header, each with its line number."""

    title_rows: list[list[str]]
    rows: list[tuple[int, list[str]]]
    number_parser: NumberParser


def _split_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and stripped cells of each row that is neither empty nor a comment."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells) and not (cells[0].startswith("#") and (not any(cells[1:]) or separator == " ")):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from error


def parse_headerless_table(
    text: str, is_first_cell: Callable[[str], object], separators: str = ";\t|,"
) -> HeaderlessTable | None:
    """Split a table whose data starts at the first row of several cells that satisfies `is_first_cell`."""
    for separator in separators:
        rows, title_rows = _split_rows(text, separator), list[list[str]]()
        for line, cells in itertools.islice(rows, MAX_TITLE_ROWS):
            if len(cells) > 1 and is_first_cell(cells[0]):
                return HeaderlessTable(title_rows, [(line, cells), *rows], NumberParser(text, separator))
            title_rows.append(cells)
    return None


def read_table(path: Path, required: Columns, optional: Columns) -> Iterator[Row]:
    """Yield the rows below the first row that has all `required` columns, in any case, order and spacing.

    Raises:
        MissingColumnsError: No row is such a header.
        InputError: A column name is repeated, or a row has more values than the header.
    """
    text = read_text(path, "table")
    with wrap_read_errors(path, "table"):
        fewest_missing_columns = list(required)
        for separator in SEPARATORS:
            rows = _split_rows(text, separator)
            for _, header in itertools.islice(rows, MAX_TITLE_ROWS):
                column_indices = _find_column_indices(header, required | optional)
                missing_columns = [name for name in required if name not in column_indices]
                if not missing_columns:
                    yield from _build_rows(rows, header, column_indices, NumberParser(text, separator))
                    return
                fewest_missing_columns = min(fewest_missing_columns, missing_columns, key=len)
        raise MissingColumnsError(
            f"needs a header with the columns {', '.join(required)}; it lacks {', '.join(fewest_missing_columns)}"
        )


def _find_column_indices(header: list[str], columns: Columns) -> dict[str, int]:
    normalized_header = [re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in header]
    indices = {}
    for name, synonyms in columns.items():
        if spelling := next((word for word in (name, *synonyms) if word in normalized_header), None):
            if normalized_header.count(spelling) > 1:
                raise InputError(f"has two columns named {spelling}")
            indices[name] = normalized_header.index(spelling)
    return indices


def _build_rows(
    rows: Iterable[tuple[int, list[str]]], header: list[str], column_indices: dict[str, int], parser: NumberParser
) -> Iterator[Row]:
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(f"line {line} has {len(cells)} values, but the header has {len(header)}")
        if cells != header:  # concatenated files repeat it
            padded_cells = cells + [""] * (len(header) - len(cells))
            yield Row(line, {name: padded_cells[index] for name, index in column_indices.items()}, parser)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a UTF-8 CSV file atomically. Text that a spreadsheet would run as a formula gets an apostrophe."""
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows(map(_format_cell, row) for row in itertools.chain([header], rows))


def _format_cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(FORMULA_PREFIXES):
        return f"'{value}"
    return round(value, 6) if isinstance(value, float) else value
