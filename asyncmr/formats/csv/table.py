"""The rows of one split of a CSV file."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any

from asyncmr.formats import ranges
from asyncmr.formats.base import Split, brief
from asyncmr.formats.csv.header import TITLE_ADVICE, Header, bad_quotes, cleaned, parser, read_header
from asyncmr.formats.csv.options import CsvOptions
from asyncmr.formats.csv.quotes import Quoting, quoting
from asyncmr.formats.csv.types import Unconvertible, converted
from asyncmr.formats.limits import CHUNK_BYTES
from asyncmr.formats.text import LineBlock, MalformedRecord, count_line_ends, seek_line
from asyncmr.storage import File


@dataclass(frozen=True, slots=True)
class Table:
    """Parses blocks of one CSV file, given its header."""

    options: CsvOptions
    header: Header

    @property
    def quoting(self) -> Quoting | None:
        quote = self.options.quote
        return quoting(self.header.delimiter, quote, self.header.spaced) if quote else None

    @property
    def names(self) -> tuple[str, ...]:
        return self.header.names

    def needs_cleaning(self, block: LineBlock) -> bool:
        return self.options.trim or (self.options.restore_formulas and b"'" in block.data)

    def columns(self, block: LineBlock, texts: Sequence[Sequence[str]] | None = None) -> list[Sequence[Any]]:
        """The block's values, cleaned and converted. `texts` are its columns, if it is parsed already."""
        if texts is None:
            rows = [row for _, row in self.numbered_rows(block)]
            texts = list(zip(*rows, strict=True)) or [()] * len(self.names)
        if self.needs_cleaning(block):
            texts = [cleaned(self.options, column) for column in texts]
        types = self.options.types or {}
        try:
            return [
                converted(name, types[name], column) if name in types else column
                for name, column in zip(self.names, texts, strict=True)
            ]
        except Unconvertible as fault:
            raise MalformedRecord(fault.problem, self.line_index(block, fault.row)) from None

    def line_index(self, block: LineBlock, row: int) -> int:
        return next(islice(self.numbered_rows(block), row, None))[0]

    def numbered_rows(self, block: LineBlock) -> Iterator[tuple[int, list[str]]]:
        """Each row with the index of its first line in the block."""
        delimiter, width, ragged = self.header.delimiter, len(self.names), self.options.ragged
        lines = io.StringIO(block.text(), newline="").readlines()
        rows = parser(self.options, delimiter, lines, self.header.spaced)
        blank = delimiter + ("\r\n " if self.header.spaced else "\r\n")
        index = 0
        try:
            for row in rows:
                if width < len(row) <= self.header.widest_row and not any(row[width:]):
                    del row[width:]
                if len(row) == width:
                    if lines[index].strip(blank):
                        yield index, row
                elif lines[index].strip(blank + " \t"):
                    if ragged == "pad" and not any(row[width:]):
                        yield index, (row + [""] * width)[:width]
                    elif ragged != "skip":
                        raise MalformedRecord(self._ragged(row), index)
                index = rows.line_num
        except csv.Error as error:
            raise MalformedRecord(bad_quotes(error), index) from None

    def each_row(self, block: LineBlock) -> Iterator[LineBlock]:
        """Cut a block into single rows, so that the bad ones can be skipped.

        A row of several lines with bad quotes may have swallowed good rows, so it is an error even then.
        """
        for row in self.quoting.each_row(block) if self.quoting else block.each_line():
            spans_lines = count_line_ends(row.data.rstrip(b"\r\n")) > 0
            if (
                spans_lines
                and self.quoting
                and not (self.options.loose_quotes or self.quoting.is_well_formed(row.data))
            ):
                raise row.error(bad_quotes(csv.Error("so there is no telling where it ends")))
            yield row

    def _ragged(self, row: list[str]) -> str:
        names = self.names
        if len(names) < len(row) <= self.header.widest_row:
            return (
                f"the row {brief(row)} has a value beyond the columns {brief(list(names))}, where the "
                "first rows have none. Name every column with columns=[...], or give ragged='skip'."
            )
        return (
            f"the row {brief(row)} does not have the {len(names)} columns {brief(list(names))}. "
            f"{TITLE_ADVICE} If {self.header.delimiter!r} does not divide the columns, give delimiter=. "
            "Otherwise ragged='pad' fills short rows, and ragged='skip' drops all such rows."
        )


def read_table(options: CsvOptions, split: Split, block_bytes: int) -> tuple[Table, Iterator[LineBlock]]:
    """The table, and blocks of the whole rows that start in the split."""
    split = ranges.of_text(split)
    if ranges.is_whole(split):
        header, blocks = read_header(options, options.blocks(split, block_bytes))
        table = Table(options, header)
    else:
        header, first_row = _header_and_first_offset(options, split.file)
        table = Table(options, header)
        split = replace(split, start=max(split.start, first_row))
        blocks = options.blocks(split, block_bytes) if split.start < split.end else iter(())
        if table.quoting and split.start < split.end:
            with split.open() as stream:
                line_start = seek_line(stream, split.start, split.end)
                limit_bytes = split.detail or options.max_record_bytes
                if line_start < split.end and table.quoting.is_inside(
                    stream, first_row, line_start, limit_bytes
                ):
                    blocks = table.quoting.after_open_row(blocks)
    if table.quoting:
        return table, table.quoting.whole_rows(blocks)
    return table, (block for block in blocks if block.data)


@lru_cache(maxsize=16)
def _header_and_first_offset(options: CsvOptions, file: File) -> tuple[Header, int]:
    """A file's header, and the offset of the first row below it."""
    (whole,) = ranges.whole(file)
    header, below = read_header(options, options.blocks(whole))
    next(below, None)
    if not header.names:
        return header, file.size_bytes
    offset = 0
    with whole.open() as stream:
        for _line in range(header.line_count):
            offset = seek_line(stream, offset + 1, file.size_bytes)
    return header, offset


def record_lines(options: CsvOptions, split: Split) -> Iterator[tuple[Split, int]]:
    """For `LineFinder`: the line on which each record starts, as a split and the line's index in it."""
    table, blocks = read_table(options, split, CHUNK_BYTES)
    before = None
    for block in blocks:
        before = block.lines_before() if before is None else before
        try:
            indexes = [index for index, _ in table.numbered_rows(block)]
        except MalformedRecord:
            indexes = list(_lines_of_rows(table, block))
        yield from ((block.split, before + index) for index in indexes)
        before += count_line_ends(block.data)


def _lines_of_rows(table: Table, block: LineBlock) -> Iterator[int]:
    """The index of the first line of each row that is a record or is malformed."""
    index = 0
    for row in table.quoting.each_row(block) if table.quoting else block.each_line():
        try:
            yield from (index for _ in list(table.numbered_rows(row)))
        except MalformedRecord:
            yield index
        index += count_line_ends(row.data)
