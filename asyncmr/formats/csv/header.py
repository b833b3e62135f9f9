"""The top of a CSV file: its delimiter, its column names, and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from itertools import chain, islice, tee
from typing import Any

from asyncmr.errors import InputError
from asyncmr.formats.base import brief
from asyncmr.formats.csv import formulas
from asyncmr.formats.csv.options import CsvOptions
from asyncmr.formats.rows import default_names
from asyncmr.formats.text import LINE, LineBlock, MalformedRecord

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=([\t -~])"?[,;\t]*[\r\n]*', re.IGNORECASE)
"""How a file tells Excel its delimiter."""
_SAMPLE_ROWS = 12
TITLE_ADVICE = "If there is a title above the header, give its number of lines as skip_rows=."


@dataclass(frozen=True, slots=True)
class Header:
    delimiter: str
    names: tuple[str, ...]
    line_count: int
    """The lines above the first row of data."""
    widest_row: int
    """The most fields that a row may have. It exceeds the names if the file's lines end in delimiters."""
    spaced: bool = False
    """Whether a space follows each delimiter."""


def parser(options: CsvOptions, delimiter: str, lines: Iterable[str], spaced: bool = False) -> Any:
    if csv.field_size_limit() < options.max_record_bytes:
        csv.field_size_limit(options.max_record_bytes)
    quoting = csv.QUOTE_MINIMAL if options.quote else csv.QUOTE_NONE
    strict = not options.loose_quotes
    return csv.reader(
        lines,
        delimiter=delimiter,
        quotechar=options.quote,
        quoting=quoting,  # type: ignore[arg-type]
        skipinitialspace=spaced,
        strict=strict,
    )


def cleaned(options: CsvOptions, fields: Sequence[str]) -> Sequence[str]:
    """The fields after the options `trim` and `restore_formulas`."""
    fields = list(map(str.strip, fields)) if options.trim else fields
    return list(map(formulas.restore, fields)) if options.restore_formulas else fields


def bad_quotes(error: csv.Error) -> str:
    return (
        f"the row's quotes do not pair up ({error}). To take what follows a closing quote as text, "
        "give loose_quotes=True; if all quotes are plain text, give quote=None."
    )


def read_header(options: CsvOptions, blocks: Iterator[LineBlock]) -> tuple[Header, Iterator[LineBlock]]:
    """The header, and the blocks of lines below it. An empty file gives a header with no names.

    An encoding error in the header is raised when the first of those blocks is taken.
    """
    seen: list[LineBlock] = []
    lines = _lines(blocks, seen)
    delimiter = options.delimiter
    for index, line in enumerate(lines):
        if index == 0 and (sep := _SEP_LINE.fullmatch(line)) and delimiter in (None, sep[1]):
            delimiter = sep[1]
        elif index >= options.skip_rows and line.strip((delimiter or _DELIMITERS) + " \r\n"):
            header = _FirstRows(options, seen[0], index, chain([line], lines)).header(delimiter)
            return header, _below(chain(seen, blocks), header.line_count)
    return Header(",", (), 0, 0), iter(())


def _lines(blocks: Iterator[LineBlock], seen: list[LineBlock]) -> Iterator[str]:
    for block in blocks:
        seen.append(block)
        for line in LINE.finditer(block.data):
            yield line[0].decode(errors="replace")


def _below(blocks: Iterator[LineBlock], line_count: int) -> Iterator[LineBlock]:
    for block in blocks:
        end = 0
        for line in islice(LINE.finditer(block.data), line_count):
            end = line.end()
            line_count -= 1
        _validate(block.part(0, end))
        if not line_count:
            yield block.part(end)
            yield from blocks


def _validate(block: LineBlock) -> None:
    try:
        block.validate()
    except MalformedRecord as fault:
        raise block.error(fault.problem, fault.line_index) from None


def _tidy_names(header: list[str], rows_below: list[list[str]]) -> list[str]:
    """The names without padding, and without the empty columns that trailing delimiters make."""
    names = [name.strip() for name in header]
    if len(set(names)) < len(set(header)):  # Only their padding tells them apart.
        names = list(header)
    while len(names) > 1 and not names[-1] and not any(any(row[len(names) - 1 :]) for row in rows_below):
        names.pop()
    return names


def _width_with_trailing_delimiters(rows: list[list[str]], width: int) -> int:
    """The rows' width, if they all have the same number of empty fields past `width`; otherwise `width`.

    If only some rows have extra fields, the cause may be an unquoted delimiter in their text.
    """
    if len(set(map(len, rows))) == 1 and not any(any(row[width:]) for row in rows):
        return max(width, len(rows[0]))
    return width


class _FirstRows:
    """The first rows of a file, from the header on."""

    def __init__(
        self, options: CsvOptions, first_block: LineBlock, line_index: int, lines: Iterator[str]
    ) -> None:
        self._options = options
        self._first_block = first_block
        self._line_index = line_index
        (self._lines,) = tee(lines, 1)

    def header(self, delimiter: str | None) -> Header:
        options = self._options
        delimiter = delimiter or self._delimiter()
        spaced = self._is_spaced(delimiter)
        rows = parser(options, delimiter, copy(self._lines), spaced)
        try:
            first = list(cleaned(options, next(rows)))
        except csv.Error as error:
            raise self._error(f"{bad_quotes(error)} {TITLE_ADVICE}") from None
        sample = self._rows(delimiter, _SAMPLE_ROWS, spaced)
        if options.columns:
            names = options.columns
        elif options.header:
            names = first if options.trim is False else _tidy_names(first, sample[1:])
            self._check_names(names, sample)
        else:
            names = default_names(len(first))
        for name in options.types or ():
            if name not in names:
                raise self._error(f"types= names {name!r}, but the columns are {brief(list(names))}.")
        widest_row = len(names)
        if options.trim is not False:
            widest_row = max(
                _width_with_trailing_delimiters(rows, len(names)) for rows in (sample[:1], sample[1:])
            )
        line_count = self._line_index + (rows.line_num if options.header else 0)
        return Header(delimiter, tuple(names), line_count, widest_row, spaced)

    def _rows(self, delimiter: str, count: int, spaced: bool = False) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(
                islice(filter(any, parser(self._options, delimiter, copy(self._lines), spaced)), count)
            )
        return rows

    def _is_spaced(self, delimiter: str) -> bool:
        """Whether a space follows every delimiter in the header, as in `id, name`."""
        options = self._options
        if options.trim is False or delimiter == " " or not (options.header or options.trim):
            return False
        line = next(copy(self._lines)).rstrip(delimiter + " \r\n")
        between_quotes = line.split(options.quote)[::2] if options.quote else [line]
        outside = "x".join(between_quotes)
        return 0 < outside.count(delimiter) == outside.count(delimiter + " ")

    def _delimiter(self) -> str:
        """The delimiter that divides the header.

        If several do, the one that gives the first rows one width.
        """
        candidates = [candidate for candidate in _DELIMITERS if candidate != self._options.quote]
        samples = {
            candidate: list(map(len, self._rows(candidate, _SAMPLE_ROWS, self._is_spaced(candidate))))
            for candidate in candidates
        }
        dividing = [candidate for candidate in candidates if samples[candidate] and samples[candidate][0] > 1]
        if not dividing:
            for candidate in candidates[1:]:
                if len(last := set(samples[candidate][1:][-3:])) == 1 and last != {1}:
                    raise self._error(
                        f"this is one column, but the rows below are divided by {candidate!r}. "
                        f"{TITLE_ADVICE} If there really is one column, give delimiter=','."
                    )
            return ","
        consistent = [candidate for candidate in dividing if len(set(samples[candidate])) == 1] or dividing
        if len(consistent) > 1 and "|" in consistent:  # It is the likeliest to be part of a name.
            consistent.remove("|")
        if len(consistent) > 1:
            choices = " or ".join(map(repr, consistent))
            raise self._error(f"the columns could be divided by {choices}. Say which with delimiter=.")
        return consistent[0]

    def _check_names(self, names: Sequence[str], sample: list[list[str]]) -> None:
        advice = f"{TITLE_ADVICE} Otherwise name the columns with columns=[...]."
        if len(names) > 1 and not any(names[1:]) and any(any(row[1:]) for row in sample):
            raise self._error(f"only the first column has a name, {brief(names[0])}. {advice}")
        for name, count in Counter(names).items():
            if count > 1:
                problem = f"are named {brief(name)}" if name else "have no name"
                raise self._error(f"{count} columns {problem}. {advice}")

    def _error(self, problem: str) -> InputError:
        _validate(self._first_block)
        return self._first_block.error(problem, self._line_index)
