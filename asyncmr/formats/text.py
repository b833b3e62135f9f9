"""Reads the lines of a split in blocks, for every format that is made of lines.

A line belongs to the split that holds its first byte. So a reader skips the partial line at the start of
its split, and reads past the end to finish its last line. Only LF, CRLF and CR end a line.

Lines are not counted during normal reading. An error finds its line number by reading the file again.
"""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, BinaryIO

from asyncmr.errors import InputError
from asyncmr.formats import ranges
from asyncmr.formats.base import ChunkReader, Split
from asyncmr.formats.decoding import Decoding, unreadable
from asyncmr.formats.limits import CHUNK_BYTES, too_large
from asyncmr.storage import File, is_url

LINE_END = re.compile(rb"\r\n?|\n")
LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_SKIP_ADVICE = "To go on without such records: --skip-bad-records 10"
_LONG_LINE_BYTES = 4 << 20
"""A longer line gets a block to itself, and is copied less."""
_PROBE_BYTES = 2048
_COUNTED_BYTES, _COUNTED_REMOTE_BYTES = 1 << 30, 128 << 20
"""Past this offset, counting lines from the file's start is too slow, so errors count from the split's."""


class MalformedRecord(Exception):
    """A bad record in a block. `convert_blocks` turns it into an `InputError` or an `Unreadable`."""

    def __init__(self, problem: str, line_index: int = 0) -> None:
        self.problem = problem
        self.line_index = line_index


@dataclass(frozen=True, repr=False, kw_only=True)
class TextReader(Decoding, ChunkReader):
    """The base of readers of lines. A subclass implements `chunks`, with `blocks` and `convert_blocks`."""

    def split(self, file: File, target_bytes: int) -> Sequence[Split]:
        return ranges.byte_ranges(file, target_bytes) if self.can_start_at_any_line else ranges.whole(file)

    def sample_splits(self, file: File, target_bytes: int) -> Sequence[Split]:
        splits = self.split(file, target_bytes)
        if len(splits) > 1 and not is_url(file.path) and ranges.is_compressed_text(file):
            return ranges.whole(file)
        return splits

    def position(self, split: Split, index: int) -> str:
        return self.line_name(split, index)

    def line_name(self, split: Split, line_index: int) -> str:
        """How an error names a line, given its index in the split."""
        if split.start > (_COUNTED_REMOTE_BYTES if is_url(split.path) else _COUNTED_BYTES):
            return f"line {line_index + 1} of those that start at or after byte {split.start}"
        return f"line {_lines_before(split.file, split.start) + line_index + 1}"

    def blocks(self, split: Split, block_bytes: int = CHUNK_BYTES) -> Iterator[LineBlock]:
        """The split's lines, about `block_bytes` at a time."""
        # Only a line that spans two pieces is checked against the limit, so no piece may be over the limit.
        block_bytes = min(block_bytes, max(CHUNK_BYTES, self.max_record_bytes))
        split = ranges.of_text(split)
        with split.open() as stream:
            pieces = self.as_utf8(_bytes_of_split(stream, split, block_bytes), split.path)
            offset = 0
            for data in _whole_lines(pieces, self.max_record_bytes):
                if data is None:
                    raise LineBlock(self, split, offset, b"").error(
                        too_large("the line", self.max_record_bytes)
                    )
                if offset == 0 == split.start:
                    data = data.removeprefix(BOM_UTF8)
                    if self.skips_bad_records and data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
                        # UTF-16 read as UTF-8. Skipping just this line would leave the others with a NUL
                        # after each letter.
                        raise LineBlock(self, split, 0, data).error(self.undecodable)
                if data:
                    yield LineBlock(self, split, offset, data)
                    offset += len(data)
                del data  # Or a long line would stay in memory while the next is read.


@dataclass(slots=True)
class LineBlock:
    """Whole lines with their endings, as unvalidated UTF-8, `offset` bytes into the text of a split."""

    reader: TextReader
    split: Split
    offset: int
    data: bytes

    def text(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            raise MalformedRecord(
                self.reader.undecodable, count_line_ends(self.data[: error.start])
            ) from None

    def validate(self) -> None:
        if not self.data.isascii():
            self.text()

    def lines(self) -> list[str]:
        data = self.data
        if len(data) > _LONG_LINE_BYTES:
            end = len(data) - data.endswith((b"\n", b"\r")) - data.endswith(b"\r\n")
            if data.find(b"\n", 0, end) < 0 and data.find(b"\r", 0, end) < 0:
                with suppress(UnicodeDecodeError):
                    return [str(memoryview(data)[:end], "utf-8")]
        text = self.text()
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        lines = text.split("\n")
        if not lines[-1]:
            lines.pop()
        return lines

    def part(self, start: int, end: int | None = None) -> LineBlock:
        return LineBlock(self.reader, self.split, self.offset + start, self.data[start:end])

    def each_line(self) -> Iterator[LineBlock]:
        return (self.part(*line.span()) for line in LINE.finditer(self.data))

    def lines_before(self) -> int:
        count = 0
        for earlier in self.reader.blocks(self.split) if self.offset else ():
            count += count_line_ends(earlier.data[: self.offset - earlier.offset])
            if earlier.offset + len(earlier.data) >= self.offset:
                break
        return count

    def error(self, problem: str, line_index: int = 0) -> InputError:
        """An error about one of the block's lines."""
        line = self.reader.line_name(self.split, self.lines_before() + line_index)
        return InputError(f"{self.split.path}, {line}: {problem}")


def convert_blocks(
    blocks: Iterable[LineBlock],
    convert: Callable[[LineBlock], Any],
    check: Callable[[LineBlock], object] | None = None,
    each_record: Callable[[LineBlock], Iterable[LineBlock]] = LineBlock.each_line,
) -> Iterator[Any]:
    """Yields the chunk or batch that `convert` makes of each block, leaving out the empty ones.

    If `convert` raises `MalformedRecord`, that is normally an error. A reader that skips bad records
    instead cuts the block with `each_record` and tests each record alone. It yields an `Unreadable` for
    each bad one, and converts the good ones between them. The test is `check`, or `convert` itself if that
    is not given.
    """
    for block in blocks:
        try:
            converted = convert(block)
        except MalformedRecord as fault:
            if not block.reader.skips_bad_records:
                raise block.error(f"{fault.problem} {_SKIP_ADVICE}", fault.line_index) from None
            yield from _around_bad_records(block, convert, check or convert, each_record(block))
        else:
            del block  # Neither is kept while the next is made: each may hold a very long record.
            if len(converted):
                yield converted
            del converted


def _around_bad_records(
    block: LineBlock,
    convert: Callable[[LineBlock], Any],
    check: Callable[[LineBlock], object],
    records: Iterable[LineBlock],
) -> Iterator[Any]:
    def good_run(start: int, end: int) -> Iterator[Any]:
        run = block.part(start, end)
        try:
            return filter(len, [convert(run)] if run.data else [])
        except MalformedRecord as fault:  # Each record passes alone, so there is none to skip.
            raise run.error(fault.problem, fault.line_index) from None

    start = 0
    for record in records:
        try:
            check(record)
        except MalformedRecord as fault:
            yield from good_run(start, record.offset - block.offset)
            yield unreadable(record.data.rstrip(b"\r\n"), fault.problem)
            start = record.offset - block.offset + len(record.data)
    yield from good_run(start, len(block.data))


class LineFinder:
    """Finds the line number of a record, for formats in which not every line is one record.

    `record_lines(reader, split)` yields the line of each record. The finder goes on from where it stopped
    last, so finding all the bad records of a split takes one pass in total.
    """

    def __init__(self, record_lines: Callable[[Any, Split], Iterator[tuple[Split, int]]]) -> None:
        self._record_lines = record_lines
        self._source: tuple[TextReader, Split] | None = None
        self._lines: Iterator[tuple[Split, int]] = iter(())
        self._next_index = 0

    def position(self, reader: TextReader, split: Split, index: int) -> str:
        if self._source != (reader, split) or index < self._next_index:
            self._lines, self._next_index = self._record_lines(reader, split), 0
        self._source = None
        found = next(islice(self._lines, index - self._next_index, None), None)
        if found is None:
            return ChunkReader.position(reader, split, index)
        self._source, self._next_index = (reader, split), index + 1
        return reader.line_name(*found)


def with_lf_endings(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def count_line_ends(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def seek_line(stream: BinaryIO, offset: int, limit: int) -> int:
    """Go to the first line that starts at or after `offset`, giving up somewhere past `limit`."""
    if offset == 0:
        return stream.seek(0)
    at = stream.seek(offset - 1)
    for piece in _rest_of_line(stream):
        at += len(piece)
        if at >= limit:
            break
    return at


def _rest_of_line(stream: BinaryIO) -> Iterator[bytes]:
    probe_bytes = _PROBE_BYTES
    while data := stream.read(probe_bytes):
        if data.endswith(b"\r"):
            data += stream.read(1)
        if (b"\n" in data or b"\r" in data) and (found := LINE_END.search(data)):
            stream.seek(found.end() - len(data), 1)
            yield data[: found.end()]
            return
        yield data
        probe_bytes = min(2 * probe_bytes, CHUNK_BYTES)


def _bytes_of_split(stream: BinaryIO, split: Split, piece_bytes: int) -> Iterator[bytes]:
    """The bytes of the lines that start in the split."""
    start = seek_line(stream, split.start, split.end) if split.start else 0
    if start >= split.end:
        return
    if ranges.is_whole(split):
        yield from ranges.text_contents(stream, split.file, piece_bytes)
    elif split.end >= split.file.size_bytes:
        yield from ranges.stored_pieces(stream, split.end - start, piece_bytes)
    else:
        yield from ranges.stored_pieces(stream, split.end - 1 - start, piece_bytes)
        yield from _rest_of_line(stream)


def _whole_lines(pieces: Iterable[bytes], limit_bytes: int) -> Iterator[bytes | None]:
    """The same bytes cut only at the ends of lines; None for a line that runs on past the limit."""
    held: list[bytes | memoryview] = []
    held_bytes = 0
    for piece in pieces:
        cut = piece.rfind(b"\n") + 1
        cut = piece.rfind(b"\r", cut, -1) + 1 or cut  # a final CR may be half of a CRLF
        if held_bytes + len(piece) > limit_bytes:
            first = LINE_END.search(piece)
            if held_bytes + (first.start() if first else len(piece)) > limit_bytes:
                yield None
        if cut:
            start = 0
            if held_bytes > _LONG_LINE_BYTES and (ending := LINE_END.search(piece)):
                start = ending.end()
                held.append(piece[:start])
                yield _join_and_clear(held)
            held.append(memoryview(piece)[start:cut])
            yield _join_and_clear(held)
            held, held_bytes = [piece[cut:]], len(piece) - cut
        else:
            held.append(piece)
            held_bytes += len(piece)
    if held_bytes:
        yield _join_and_clear(held)


def _join_and_clear(pieces: list[Any]) -> bytes:
    data = b"".join(pieces)
    pieces.clear()
    return data


@lru_cache(maxsize=16)
def _lines_before(file: File, offset: int) -> int:
    """How many lines start before `offset`."""
    if offset == 0:
        return 0
    count, last = 0, b""
    head = Split(file, 0, offset, offset)
    with head.open() as stream:
        for piece in _bytes_of_split(stream, head, 1 << 20):
            count += count_line_ends(piece) - (last == b"\r" and piece.startswith(b"\n"))
            last = piece[-1:]
    return count + (last not in b"\r\n")
