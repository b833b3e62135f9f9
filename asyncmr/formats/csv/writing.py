"""Records as the lines of a CSV file.

Each record becomes cells as soon as it is yielded, since user code may change it afterwards. Quoting and
escaping are done later, a column at a time: one search of a column's joined text usually shows that it
needs neither.
"""

from collections.abc import Iterator, Sequence
from math import inf
from operator import is_, itemgetter
from typing import Any

from asyncmr.formats.base import unwritable
from asyncmr.formats.cells import cell
from asyncmr.formats.csv import formulas
from asyncmr.formats.csv.options import CsvOptions
from asyncmr.formats.rows import Rows
from asyncmr.formats.text_writer import BUFFER_CHARACTERS, UNWRITABLE

_ADVICE = "Name all the columns with columns=[...], or write with mr.jsonl()."
_BLANK = " \ufeff"
_BUFFER_CELLS = 16 << 10


class _NumberText(str):
    """Marks the text of a number, `-inf`, that must not be escaped although it starts like a formula."""


_MINUS_INFINITY = _NumberText(-inf)


def new_rows(options: CsvOptions, may_grow: bool = False) -> Rows:
    return Rows(options.columns, _ADVICE, may_grow)


class RowFormatter:
    """A `Formatter` for one CSV file."""

    def __init__(self, options: CsvOptions, rows: Rows) -> None:
        self._options, self._rows = options, rows
        self._delimiter = options.delimiter or ","
        self._width = len(rows.names or ())

    def header(self) -> list[str]:
        """The row of names, if it is wanted and they are known."""
        names = self._rows.names
        if not names or not self._options.header:
            return []
        try:
            return self.lines(self._cells(names), len(names))
        except UNWRITABLE as error:
            raise unwritable(self._options, names, str(error)) from None

    def __call__(self, records: Iterator[Any]) -> Iterator[list[str]]:
        cells: list[str] = []
        room, join = BUFFER_CHARACTERS, "".join
        # The fast path, for as long as records are dicts of `width` strings: their values are their cells.
        # A `width` of -1 turns it off.
        width, take_texts = -1, itemgetter(0)
        for record in records:
            row = None
            if type(record) is dict and len(record) == width:
                try:
                    row = take_texts(record)
                    characters = len(join(row))
                except KeyError, TypeError:  # `join` takes only text.
                    row, width = None, -1
            if row is None:
                is_first = self._rows.names is None
                row, is_all_text = self._row(record)
                characters = len(join(row))
                if len(row) != self._width:
                    yield self.lines(cells, self._width)
                    cells, width, self._width = [], -1, len(row)
                if is_first:
                    yield self.header()
                if (
                    is_all_text
                    and width < 0
                    and type(record) is dict
                    and len(row) > 1
                    and self._options.quote
                ):
                    width, take_texts = len(row), itemgetter(*self._rows.names or ())
            cells += row
            room -= characters
            if room < 0 or len(cells) > _BUFFER_CELLS:
                yield self.lines(cells, self._width)
                cells, room = [], BUFFER_CHARACTERS
        yield self.lines(cells, self._width)

    def _row(self, record: Any) -> tuple[list[str], bool]:
        """The record's cells, and whether they were all text already."""
        try:
            values = self._rows.values(record)
            cells = self._cells(values)
        except UNWRITABLE as error:
            raise unwritable(self._options, record, str(error)) from None
        return cells, all(map(is_, cells, values))

    def _cells(self, values: Sequence[Any]) -> list[str]:
        texts = [value if type(value) is str else _text(value) for value in values]
        if self._options.quote is None:
            joined = "".join(texts)
            if self._needs_quotes(joined) or not joined.strip(_BLANK):
                raise ValueError("it needs quotes. Leave quote= out, or write with mr.tsv().")
        return texts

    def lines(self, cells: list[str], width: int) -> list[str]:
        """The lines of some rows. `cells` has the first row's `width` cells, then the second's, and so on."""
        columns = [self._escaped(cells[place::width]) for place in range(width)]
        if columns and _may_be_blank(columns[0]):
            # A reader skips a row whose cells are all blank, unless one is quoted.
            columns[0] = [
                row[0] if "".join(row).strip(_BLANK) else self._quoted(row[0])
                for row in zip(*columns, strict=True)
            ]
        return list(map(self._delimiter.join, zip(*columns, strict=True)))

    def _escaped(self, column: list[str]) -> list[str]:
        joined = "\0".join(column)
        if self._options.escape_formulas and formulas.may_start_any(joined):
            firsts, escape = formulas.FIRST_CHARACTERS, formulas.escape
            column = [
                escape(text) if text[:1] in firsts and text is not _MINUS_INFINITY else text
                for text in column
            ]
            joined += "'"  # The escape is an apostrophe, which may also be the quote or the delimiter.
        if (quote := self._options.quote) and self._needs_quotes(joined):
            del joined
            delimiter, doubled = self._delimiter, 2 * quote
            column = [
                f"{quote}{text.replace(quote, doubled)}{quote}"
                if delimiter in text or quote in text or "\n" in text or "\r" in text
                else text
                for text in column
            ]
        return column

    def _needs_quotes(self, text: str) -> bool:
        quote = self._options.quote
        return (
            self._delimiter in text or "\n" in text or "\r" in text or (quote is not None and quote in text)
        )

    def _quoted(self, blank: str) -> str:
        return f"{self._options.quote}{blank}{self._options.quote}"


def _text(value: Any) -> str:
    kind = type(value)
    if kind is int:
        return f"{value}"
    if isinstance(value, float):
        return _MINUS_INFINITY if value == -inf else float.__repr__(value)
    return cell(value)


def _may_be_blank(column: list[str]) -> bool:
    joined = "\n" + "\n".join(column)
    return "" in column or any(blank in joined and f"\n{blank}" in joined for blank in _BLANK)
