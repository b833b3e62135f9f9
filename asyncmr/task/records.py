"""A map task's input: the records of its splits, and which of them is in hand."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import length_hint
from typing import Any

from asyncmr.errors import MachineError
from asyncmr.formats.base import Batch, Reader, Split
from asyncmr.formats.pairs import Pairs
from asyncmr.protocol.attempts import BadRecord
from asyncmr.storage import Traffic
from asyncmr.task.attempt import Attempt, show
from asyncmr.task.program import TaskSplits

_BATCH_BYTES = 2 * 2**20


@dataclass(frozen=True, slots=True)
class RecordMark:
    """With `rows` above 1, this is a batch that starts at the record."""

    reader: Reader
    split: Split
    index: int
    position: int
    record: Any
    rows: int = 1

    @property
    def path(self) -> str:
        return self.split.path

    def describe(self, exactly: bool = True) -> BadRecord:
        where = (type(self.reader) if exactly else Reader).position(self.reader, self.split, self.index)
        if self.rows > 1:
            return BadRecord(
                self.position, f"{self.path}, the {self.rows} records from {where}", "", self.path
            )
        return BadRecord(self.position, f"{self.path}, {where}", show(self.record), self.path)


class Records:
    """Reads a chunk at a time; the list iterator over the chunk tells the record in hand for free."""

    def __init__(self, attempt: Attempt, splits: TaskSplits) -> None:
        self._attempt = attempt
        self.input_bytes = sum(split.size_bytes for _, split in splits)
        self.failure: Exception | None = None
        self._done_bytes = 0
        self._traffic_before = 0
        self._reader: Reader | None = None
        self._split: Split | None = None
        self._split_position = self._position = 0
        self._chunk: Any = []
        self._iterator: Iterator[Any] | None = None

    def records(self, splits: TaskSplits) -> Iterator[Any]:
        def in_hand(chunk: list[Any]) -> Iterator[Any]:
            self._iterator = iter(chunk)
            return self._iterator

        self._attempt.task._path = splits[0][1].path  # `map_split` may ask before it takes a record.
        return chain.from_iterable(
            map(in_hand, self._read(splits, lambda reader, split: reader.chunks(split)))
        )

    def batches(self, splits: TaskSplits) -> Iterator[Batch]:
        size = max(1024, min(_BATCH_BYTES, self._attempt.run.settings.budget_bytes // 32))
        return self._read(splits, lambda reader, split: reader.batches(split, size))

    def columns(self, splits: TaskSplits) -> Iterator[Batch]:
        """The stored columns of `mr.pairs()` files."""
        return self._read(splits, lambda _, split: Pairs().columns(split))

    def rows(self, batch: Batch) -> Iterator[Batch]:
        """The batch in hand, one row at a time."""
        self._iterator = iter(range(len(batch)))
        return (batch[row : row + 1] for row in self._iterator)

    def _read(self, splits: TaskSplits, read: Callable[[Reader, Split], Iterable[Any]]) -> Iterator[Any]:
        attempt = self._attempt
        for feed, split in splits:
            self._reader, self._split = attempt.program.feeds[feed].reader, split
            self._split_position, self._traffic_before = self._position, Traffic.read_bytes
            attempt.task._path = split.path
            try:
                for chunk in attempt.timed("reading", read(self._reader, split)):
                    self._chunk, self._iterator = chunk, None
                    if len(self._chunk):
                        attempt.count("map_input_records", len(self._chunk))
                        yield self._chunk
                    self._position += len(self._chunk)
                    self._chunk = []
            except Exception as error:
                # Kept, since `map_split` may catch it and return as if the input had ended.
                self.failure = _blame_machine(error, split)
                raise self.failure from error.__cause__
            self._done_bytes += split.size_bytes
        self._split = None

    def mark(self) -> RecordMark | None:
        if self._split is None or self._reader is None or not len(self._chunk):
            return None
        row = 0 if self._iterator is None else max(0, len(self._chunk) - length_hint(self._iterator) - 1)
        position = self._position + row
        rows = len(self._chunk) if self._iterator is None else 1
        record = self._chunk[row] if isinstance(self._chunk, list) else _Row(self._chunk, row)
        return RecordMark(self._reader, self._split, position - self._split_position, position, record, rows)

    def fraction(self) -> float:
        split, chunk, iterator = self._split, self._chunk, self._iterator
        read = min(Traffic.read_bytes - self._traffic_before, split.size_bytes) if split else 0
        seen = self._position - self._split_position + len(chunk)
        unused = length_hint(iterator) / seen if iterator is not None and seen > 0 else 0.0
        return max(0.0, min(1.0, (self._done_bytes + read * (1 - unused)) / max(self.input_bytes, 1)))

    def marker(self) -> object:
        return self._position, length_hint(self._iterator)


@dataclass(frozen=True, slots=True)
class _Row:
    batch: Batch
    row: int

    def __repr__(self) -> str:
        return repr(self.batch[self.row : self.row + 1].to_pylist()[0])


def _blame_machine(error: Exception, split: Split) -> Exception:
    if isinstance(error, FileNotFoundError):
        return MachineError(
            f"cannot see the input {split.path}: it was deleted, or this machine lacks it at that path"
        )
    if isinstance(error, OSError):
        return MachineError(f"cannot read the input {split.path}: {error.strerror or error}")
    return error
