"""Finds lines and their fields in a block, with no Python object for each."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns.text import Numbers, offsets_and_data


def line_array(block: bytes) -> pa.Array:
    """The lines of a block with their endings, so that the array's data is the block itself."""
    ends = _places(block, b"\n")
    offsets = np.zeros(len(ends) + 1, np.int32)
    np.add(ends, 1, out=offsets[1:], casting="unsafe")
    return _binary(offsets, block)


@dataclass(frozen=True, slots=True)
class Spans:
    """A range of bytes in each line of a block, such as the line's key."""

    block: bytes
    starts: Numbers
    ends: Numbers

    @staticmethod
    def of_lines(block: bytes, lines: pa.Array) -> Spans:
        offsets, _ = offsets_and_data(lines)
        return Spans(block, offsets[:-1], offsets[1:] - 1)

    def narrowed(self, starts: Numbers, ends: Numbers) -> Spans:
        """The given ranges, cut off at the ends of these spans."""
        starts = np.minimum(starts, self.ends)
        return Spans(self.block, starts, np.clip(ends, starts, self.ends))

    def array(self) -> pa.Array:
        # View the block as an array whose even rows are the spans and whose odd rows are the gaps between
        # them. Then copy out the even rows.
        offsets = np.empty(2 * len(self.starts), np.int32)
        offsets[0::2], offsets[1::2] = self.starts, self.ends
        evens = pa.array(np.arange(0, len(offsets), 2, dtype=np.int32))
        return pc.take(_binary(offsets, self.block), evens, boundscheck=False)


class FieldSpans:
    """Where the fields of each span begin and end, counting fields from 1.

    A field that a span lacks is empty, and placed at the span's end.
    """

    def __init__(self, spans: Spans, separator: bytes) -> None:
        self._spans, self._width = spans, len(separator)
        places = _places(spans.block, separator)
        is_one_each = len(places) == len(spans.starts) and bool(
            ((spans.starts <= places) & (places < spans.ends)).all()
        )
        self._firsts = np.arange(len(places)) if is_one_each else places.searchsorted(spans.starts)
        self._places = np.append(places, len(spans.block))

    def start(self, field: int) -> Numbers:
        return self._spans.starts if field == 1 else self.end(field - 1) + self._width

    def end(self, field: int) -> Numbers:
        ends: Numbers = np.minimum(
            self._places.take(self._firsts + (field - 1), mode="clip"), self._spans.ends
        )
        return ends


def _places(block: bytes, separator: bytes) -> Numbers:
    # Search for one byte by overwriting each separator with a CR, which no block holds, and padding.
    if len(separator) > 1:
        block, separator = block.replace(separator, b"\r".ljust(len(separator))), b"\r"
    return np.flatnonzero(np.frombuffer(block, np.uint8) == separator[0])


def _binary(offsets: Numbers, data: bytes) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
