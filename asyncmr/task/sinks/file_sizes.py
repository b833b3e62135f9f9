"""Decides where one output file ends and the next begins, for `max_file_bytes`.

A writer or its compressor holds data back, up to a whole row group, so the file's size lags behind. What
is held back is estimated from how much this writer has made of such rows before.
"""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, cast

import pyarrow as pa

from asyncmr import columns
from asyncmr.formats.base import Batch, Writer
from asyncmr.formats.table_writer import TableWriter

_PIECES_PER_FILE = 16
_LARGEST_PIECE_BYTES = 2**20
_LARGEST_TRIAL_BYTES = 4 * 2**20


class _Counting(io.RawIOBase):
    size_bytes = 0

    def write(self, data: Any) -> int:
        self.size_bytes += (size := memoryview(data).nbytes)
        return size

    def tell(self) -> int:
        return self.size_bytes


class FileCutter:
    """Hands out a task's rows, a file's worth at a time. `_ratio` is bytes of file per byte of rows."""

    def __init__(self, writer: Writer, limit_bytes: int) -> None:
        self._writer, self._limit_bytes = writer, limit_bytes
        self._ahead: deque[pa.Array] = deque()
        self._pieces: Iterator[pa.Array] = iter(())
        self._given_bytes = 0
        # A user's own writer may do more than write, so it gets no trial.
        self._ratio = None if type(writer).__module__.startswith("asyncmr.") else 0.0

    def start(self, batches: Iterable[Batch]) -> None:
        self._pieces = self._cut(batches)

    def has_more(self) -> bool:
        if not self._ahead and (piece := next(self._pieces, None)) is not None:
            self._ahead.append(piece)
        return bool(self._ahead)

    def next_file(self, size_bytes: Callable[[], int]) -> Iterator[pa.Array]:
        """`size_bytes` tells how much of the file has been written."""
        if self._ratio is None:
            self._ratio = self._trial_ratio()
        self._given_bytes = written_bytes = held_bytes = 0
        while self.has_more():
            yield (piece := self._ahead.popleft())
            self._given_bytes += (piece_bytes := columns.size_bytes(piece))
            now_bytes = size_bytes()
            # A few bytes are a header. More are the rows that were held back.
            if now_bytes - written_bytes > self._ratio * held_bytes / 2:
                written_bytes, held_bytes = now_bytes, 0
            else:
                held_bytes += piece_bytes
            if max(now_bytes, written_bytes + self._ratio * held_bytes) >= self._limit_bytes:
                return

    def finished(self, file_bytes: int) -> None:
        if self.has_more():
            self._ratio = file_bytes / max(self._given_bytes, 1)

    def _cut(self, batches: Iterable[Batch]) -> Iterator[pa.Array]:
        piece_bytes = max(1, min(_LARGEST_PIECE_BYTES, self._limit_bytes // _PIECES_PER_FILE))
        for batch in batches:
            column = columns.from_arrow(batch) if isinstance(batch, pa.RecordBatch) else batch
            yield from (column[start:end] for start, end in columns.cuts([column], piece_bytes, len(column)))

    def _trial_ratio(self) -> float:
        """Write the first rows to nowhere, and more of them until they make a good part of a file."""
        wanted_bytes = self._limit_bytes
        while True:
            wanted_bytes = min(wanted_bytes, _LARGEST_TRIAL_BYTES)
            given_bytes = sum(map(columns.size_bytes, self._ahead))
            while given_bytes < wanted_bytes and (piece := next(self._pieces, None)) is not None:
                self._ahead.append(piece)
                given_bytes += columns.size_bytes(piece)
            size_bytes = self._size_as_a_file(self._ahead)
            is_last = given_bytes < wanted_bytes or wanted_bytes == _LARGEST_TRIAL_BYTES
            if is_last or 2 * size_bytes >= self._limit_bytes:
                return size_bytes / max(given_bytes, 1)
            wanted_bytes = given_bytes * self._limit_bytes // max(size_bytes, 1)

    def _size_as_a_file(self, pieces: Iterable[pa.Array]) -> int:
        sink = cast(BinaryIO, _Counting())
        if isinstance(self._writer, TableWriter):
            with self._writer.open_table(sink) as table:
                for piece in pieces:
                    table.add_batch(piece)
        else:
            self._writer.write_batches(iter(pieces), sink)
        return sink.tell()
