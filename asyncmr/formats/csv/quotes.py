"""Tells the line endings that end a CSV row from those inside a quoted field.

A split starts in the middle of a file, so it must find out whether its first line begins inside quotes. It
takes some text before that line and scans it twice: once supposing that the text starts outside quotes, and
once inside. If both scans end in the same state, that is the answer. If not, it goes further back.

One ordinary quoted field is enough to make the scans agree. Text with no quotes never does. But no field is
longer than the limit on a row, so that much text without quotes proves "outside".
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from functools import cache
from typing import BinaryIO

from asyncmr.formats.base import Split
from asyncmr.formats.limits import too_large
from asyncmr.formats.text import LineBlock, seek_line

_FIRST_WINDOW_BYTES = 4 << 10
_LARGE_WINDOW_BYTES = 2 << 20
_TAIL_BYTES = 512


class Quoting:
    """Finds quoted fields. A quote opens a field only as its first character, and is plain text later on."""

    def __init__(self, delimiter: str, quote: str, spaced: bool) -> None:
        """In a `spaced` file, the spaces after a delimiter are not part of the field."""
        self.quote = quote.encode()
        d, q = re.escape(delimiter), re.escape(quote)
        # `body` is the inside of a quoted field, and `stray` a quote in the middle of an unquoted one.
        body = f"[^{q}]*+(?:{q}{q}[^{q}]*+)*+"
        stray, field = rf"(?<=[^{d}\r\n]){q}", f"{q}{body}{q}"
        stops = q
        if spaced:
            opening = rf"(?<![^{d}\r\n]) *+"
            stops, stray, field = f"{q} ", f"{stray}|(?!{opening}{q}) ++", opening + field
        row = rf"(?:[^{stops}\r\n]++|{stray}|{field})*+(?:\r\n?|\n|\Z)"
        self._body = re.compile(body.encode())
        self._closed = re.compile(f"(?:[^{stops}]++|{stray}|{field})*+".encode())
        self._strict = re.compile(rf"(?:[^{stops}]++|{stray}|{field}(?![^{d}\r\n]))*+".encode())
        self._row = re.compile(row.encode())
        self._rows = re.compile(f"(?:{row})*+".encode())

    def is_well_formed(self, rows: bytes) -> bool:
        """Whether only a delimiter or a line ending follows each closing quote."""
        return self.quote not in rows or self._strict.fullmatch(rows) is not None

    def ends_inside(self, lines: bytes, starts_inside: bool) -> bool:
        """Whether the end of `lines` is inside quotes, given whether their start is."""
        if self.quote not in lines:
            return starts_inside
        return not self._closed.fullmatch(self.quote + lines if starts_inside else lines)

    def end_of_open_row(self, lines: bytes) -> int | None:
        """For `lines` that start inside quotes: the offset at which that row ends, or None if it goes on."""
        row = self._row.match(self.quote + lines) if self.quote in lines else None
        return row.end() - 1 if row else None

    def end_of_whole_rows(self, lines: bytes) -> int:
        """For `lines` that start outside quotes: the offset at which their last complete row ends."""
        last_quote = lines.rfind(self.quote)
        if last_quote < 0:
            return len(lines)
        # The last few lines usually show that no quote is open, which saves scanning the block.
        tail = lines[lines.rfind(b"\n", 0, max(0, last_quote - _TAIL_BYTES)) + 1 :]
        if not self.ends_inside(tail, False) and (
            len(tail) == len(lines) or not self.ends_inside(tail, True)
        ):
            return len(lines)
        rows = self._rows.match(lines)
        return rows.end() if rows else 0

    def each_row(self, block: LineBlock) -> Iterator[LineBlock]:
        return (block.part(*row.span()) for row in self._row.finditer(block.data) if row[0])

    def is_inside(self, stream: BinaryIO, first_row: int, line_start: int, limit_bytes: int) -> bool:
        """Whether the line at `line_start` begins inside quotes."""
        # The answer if the text at `end` is outside quotes, and the answer if it is inside.
        outcomes = (False, True)
        end, window_bytes, undecided_bytes = line_start, _FIRST_WINDOW_BYTES, 0
        while outcomes[0] != outcomes[1] and end > first_row and undecided_bytes <= limit_bytes:
            start = seek_line(stream, max(first_row, end - window_bytes), end)
            if start >= end or window_bytes < _LARGE_WINDOW_BYTES:
                window_bytes *= 2
            if start >= end:
                continue
            lines = stream.read(end - start).removeprefix(b"" if start else BOM_UTF8)
            if self.quote not in lines or self._body.fullmatch(lines):
                undecided_bytes += len(lines)
            else:
                undecided_bytes = 0
                outcomes = (outcomes[self.ends_inside(lines, False)], outcomes[self.ends_inside(lines, True)])
            end = start
        return outcomes[0]

    def after_open_row(self, blocks: Iterator[LineBlock]) -> Iterator[LineBlock]:
        """Drops the rest of a row that began in an earlier split."""
        for block in blocks:
            if (end := self.end_of_open_row(block.data)) is not None:
                yield block.part(end)
                yield from blocks

    def whole_rows(self, blocks: Iterable[LineBlock]) -> Iterator[LineBlock]:
        """The same text, cut only at the ends of rows.

        The last row is read to its end, even past the split.
        """
        row: _OpenRow | None = None
        for block in blocks:
            if row:
                end = self.end_of_open_row(block.data)
                row.add(block.data[:end])
                if end is None:
                    continue
                yield row.block()
                block = block.part(end)
            end = self.end_of_whole_rows(block.data)
            row = _OpenRow(block.part(end)) if end < len(block.data) else None
            if end:
                yield block.part(0, end)
        if row:
            yield self._finish(row)

    def _finish(self, row: _OpenRow) -> LineBlock:
        split = row.first.split
        rest = Split(split.file, split.end, split.file.size_bytes, 0)
        for block in row.first.reader.blocks(rest) if rest.start < rest.end else ():
            end = self.end_of_open_row(block.data)
            row.add(block.data[:end])
            if end is not None:
                return row.block()
        raise row.first.error(
            "a quote opens here and never closes. If quotes are plain text, give quote=None."
        )


class _OpenRow:
    """Gathers a row whose quoted field goes on past the end of a block."""

    def __init__(self, first: LineBlock) -> None:
        self.first = first
        self._data = bytearray()
        self.add(first.data)

    def add(self, data: bytes) -> None:
        self._data += data
        limit_bytes = self.first.reader.max_record_bytes
        if len(self._data) > limit_bytes:
            problem = too_large("the row", limit_bytes)
            raise self.first.error(f"{problem} If its quote is plain text, give quote=None.")

    def block(self) -> LineBlock:
        return LineBlock(self.first.reader, self.first.split, self.first.offset, bytes(self._data))


quoting = cache(Quoting)
