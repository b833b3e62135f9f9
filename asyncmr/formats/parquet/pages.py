"""Estimates how large the rows of a Parquet column will be in memory, without decoding them.

Arrow decodes a given number of rows, whatever their size, and has no limit in bytes. The file's footer
gives only the encoded size of a *column chunk*, one column of one row group. That says neither where the
large rows are nor how far they expand: a few kilobytes of dictionary indexes can decode to gigabytes.

Arrow does not expose the pages inside a chunk, so this module reads them, as the Parquet specification
describes. A page's header says how many values it has. The dictionary page says how long a value can be. In
a column of lists, the *repetition levels* say which values belong to one row: a level of 0 starts a row.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

# Numbers from parquet.thrift: kinds of page, encodings, and the fields of a page's header.
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_PLAIN_DICTIONARY, _DELTA_BYTE_ARRAY, _RLE_DICTIONARY = 2, 7, 8
_KIND, _UNCOMPRESSED_SIZE, _COMPRESSED_SIZE = 1, 2, 3
_DETAILS = {_DATA_PAGE: 5, _DICTIONARY_PAGE: 7, _DATA_PAGE_V2: 8}
_VALUE_COUNT, _ENCODING, _ENCODING_V2, _REPETITION_BYTES_V2 = 1, 2, 4, 6
# Types in Thrift's compact protocol.
_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT = 1, 2, 4, 5, 6, 8, 12

_LENGTH = struct.Struct("<I")
_SPAN_VALUES = 4096
UNKNOWN_VALUE_BYTES = 4096
"""The size assumed for a value whose size only decoding would tell."""

RowSpan = tuple[int, int]
"""A number of consecutive rows of about equal size, and an upper bound on their total bytes."""


@dataclass(frozen=True, slots=True)
class ColumnChunk:
    """One column of one row group.

    `footer` is its metadata and `column` its schema. `value_bytes` is the size of a value, not counting its
    text.
    """

    stream: BinaryIO
    footer: Any
    column: Any
    value_bytes: int
    copies_entries: bool
    """Whether each value becomes a copy of its entry in the dictionary."""

    def longest_entry(self) -> int:
        """The length of the longest value in the chunk's dictionary, or 0 if it has none."""
        page = next(self._pages(), None)
        if page is None or page[_KIND] != _DICTIONARY_PAGE:
            return 0
        data, length_at, at, longest = self._body(page), _LENGTH.unpack_from, 0, 0
        for _ in range(_details(page)[_VALUE_COUNT]):
            (length,) = length_at(data, at)
            at += length + 4
            if length > longest:
                longest = length
        return longest

    def row_spans(self, longest_entry: int) -> Iterator[RowSpan]:
        for page in self._pages():
            if page[_KIND] not in (_DATA_PAGE, _DATA_PAGE_V2):
                continue
            values = _details(page)[_VALUE_COUNT]
            encoding = _details(page)[_ENCODING if page[_KIND] == _DATA_PAGE else _ENCODING_V2]
            value_bytes = self.value_bytes + page[_UNCOMPRESSED_SIZE] // max(values, 1)
            if encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY):
                value_bytes += longest_entry
            elif encoding == _DELTA_BYTE_ARRAY:  # A value may repeat any part of the one before.
                value_bytes += UNKNOWN_VALUE_BYTES
            if not self.column.max_repetition_level:
                yield values, values * value_bytes
                continue
            width = self.column.max_repetition_level.bit_length()
            for rows, items in _list_spans(self._repetition_levels(page), width, values):
                yield rows, items * value_bytes

    def _pages(self) -> Iterator[dict[int, Any]]:
        """Each page's header, with the stream at the page's body."""
        starts = (self.footer.dictionary_page_offset, self.footer.data_page_offset)
        at = min(filter(None, starts), default=0)
        end = at + self.footer.total_compressed_size
        while at < end:
            self.stream.seek(at)
            page = _thrift_struct(self.stream)
            if not 0 <= page[_COMPRESSED_SIZE] <= end - at:
                raise ValueError("a page is larger than its column")
            at = self.stream.tell() + page[_COMPRESSED_SIZE]
            yield page

    def _body(self, page: dict[int, Any]) -> memoryview:
        data, codec = self.stream.read(page[_COMPRESSED_SIZE]), self.footer.compression
        if codec != "UNCOMPRESSED":
            data = pa.decompress(data, page[_UNCOMPRESSED_SIZE], "lz4_raw" if codec == "LZ4" else codec)
        return memoryview(data)

    def _repetition_levels(self, page: dict[int, Any]) -> bytes:
        if page[_KIND] == _DATA_PAGE_V2:
            return self.stream.read(_details(page)[_REPETITION_BYTES_V2])
        body = self._body(page)
        return bytes(body[4 : 4 + _LENGTH.unpack_from(body)[0]])


def _details(page: dict[int, Any]) -> Any:
    return page[_DETAILS[page[_KIND]]]


def _list_spans(levels: bytes, width: int, values: int) -> Iterator[tuple[int, int]]:
    """Cut a page of lists into spans of a few thousand values. Gives the rows and the values in each.

    `levels` are its encoded repetition levels, of `width` bits each.
    """
    runs = _runs(levels, width)
    # Each run's count of rows is the real part, and its count of values the imaginary part. That way one
    # lookup and one `cumsum` serve both, and there may be millions of runs.
    known = {run: complex(*_count_run(run, width, values)) for run in set(runs)}
    totals = np.cumsum(np.fromiter(map(known.__getitem__, runs), complex, len(runs)))
    # The last run may be padded.
    last = int(totals.imag.searchsorted(values))
    before = totals[last - 1] if last else 0
    totals[last] = before + complex(*_count_run(runs[last], width, values - int(before.imag)))
    ends = np.flatnonzero(np.diff(totals.imag[: last + 1] // _SPAN_VALUES))
    sizes = np.diff(totals[np.unique(np.concatenate([ends, ends + 1, [last]]))], prepend=0)
    return zip(sizes.real.astype(int).tolist(), sizes.imag.astype(int).tolist(), strict=True)


def _runs(levels: bytes, width: int) -> list[bytes]:
    """Cut encoded levels into the runs of Parquet's hybrid of run-length encoding and bit packing.

    A run is a header, then either one level that repeats or, if the header is odd, groups of eight packed
    levels.
    """
    runs: list[bytes] = []
    at = 0
    while at < len(levels):
        if not levels[at] & 1 or levels[at] < 128:
            runs += _run_pattern(width).findall(levels, at)
            at = len(levels) - len(runs.pop()) if runs[-1][0] & 129 == 129 else len(levels)
        else:
            header, body = _varint_at(levels, at)
            runs.append(levels[at : (at := body + (header >> 1) * width)])
    return runs


@cache
def _run_pattern(width: int) -> re.Pattern[bytes]:
    """Matches one run, so that `findall` can cut a page without a Python loop.

    It cannot measure a run of 64 groups or more, which few writers make. There it matches all the rest, and
    `_runs` cuts that run off itself.
    """
    even = "".join(rf"\x{header:02x}" for header in range(0, 256, 2))
    repeated = rf"[{even}](?:(?<=[\x80-\xff])[\x80-\xff]*.)?."
    packed = (rf"\x{2 * groups + 1:02x}.{{{groups * width}}}" for groups in range(1, 64))
    return re.compile("|".join([repeated, *packed, ".+"]).encode(), re.DOTALL)


def _count_run(run: bytes, width: int, most_values: int) -> tuple[int, int]:
    """How many rows begin in a run, which they do at each level of 0, and how many values it has."""
    header, body = _varint_at(run, 0)
    if not header & 1:
        count = min(most_values, header >> 1)
        return 0 if run[body] else count, count
    count = min(most_values, (header >> 1) * 8)
    packed = nonzero = int.from_bytes(run[body:], "little")
    for shift in range(1, width):
        nonzero |= packed >> shift
    lowest_bits = ((1 << count * width) - 1) // ((1 << width) - 1)
    return count - (nonzero & lowest_bits).bit_count(), count


def _varint_at(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for place, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return number, at + place + 1
    raise ValueError("a number has no end")


def _read_varint(stream: BinaryIO) -> int:
    data = stream.read(1)
    while data[-1] > 127 and (more := stream.read(1)):
        data += more
    return _varint_at(data, 0)[0]


def _thrift_struct(stream: BinaryIO) -> dict[int, Any]:
    """The integers and inner structs of a page's header, by field number."""
    fields: dict[int, Any] = {}
    number = 0
    while header := stream.read(1)[0]:
        kind = header & 15
        number = number + (header >> 4) if header >> 4 else _read_varint(stream) >> 1
        if kind in (_I16, _I32, _I64):
            zigzag = _read_varint(stream)
            fields[number] = (zigzag >> 1) ^ -(zigzag & 1)
        elif kind == _STRUCT:
            fields[number] = _thrift_struct(stream)
        elif kind == _BINARY:
            stream.seek(_read_varint(stream) + stream.tell())
        elif kind not in (_TRUE, _FALSE):
            raise ValueError("a page's header has a field of an unknown type")
    return fields
