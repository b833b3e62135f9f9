"""A task's splits of the input files: their records, and which of them is in hand."""

import pickle
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter, length_hint
from typing import Any

from msgspec.structs import replace

from asyncmr.errors import MachineError
from asyncmr.formats.base import Batch, Reader, Split, Unreadable
from asyncmr.formats.lines import Lines
from asyncmr.formats.pairs import Pairs
from asyncmr.process import progress
from asyncmr.task import bad_records
from asyncmr.task.attempt import NO_POSITION, RunningAttempt, show
from asyncmr.task.program import Operator, Source, TaskSplits, through
from asyncmr.task.streams import ChainedStream, Stream
from asyncmr.wire.attempts import BadRecord

_BATCH_BYTES = 2 * 2**20


@dataclass(frozen=True, slots=True)
class Feed:
    """How some of a stage's files are read, and the operators that only their records pass through."""

    reader: Reader
    operators: tuple[Operator, ...] = ()

    @property
    def passes_columns(self) -> bool:
        """Whether its stored columns come out as they are, with no function to see them."""
        return isinstance(self.reader, Pairs) and not self.operators


@dataclass(frozen=True, slots=True)
class FileSource(Source):
    feeds: tuple[Feed, ...]

    @contextmanager
    def open(self, attempt: RunningAttempt, budget_bytes: int) -> Iterator[Stream]:
        splits: TaskSplits = pickle.loads(attempt.run.assignment.splits)
        reading = SplitReader(attempt, self.feeds, splits)
        yield reading.stream()
        attempt.products.input_bytes += reading.input_bytes

    def user_parts(self) -> Iterator[tuple[str, object]]:
        for feed in self.feeds:
            for operator in feed.operators:
                yield from operator.user_parts()
            yield "the reader", feed.reader


@dataclass(frozen=True, slots=True)
class SplitStream(Stream):
    """The records of some of a task's splits."""

    attempt: RunningAttempt
    reading: SplitReader
    splits: TaskSplits
    holds_columns: bool

    @property
    def follows_cursor(self) -> bool:
        return True

    @property
    def is_columnar(self) -> bool:
        return self.holds_columns

    def readers(self) -> list[Reader]:
        return [self.reading.feeds[feed].reader for feed in {feed for feed, _ in self.splits}]

    def records(self) -> Iterator[Any]:
        """Without those that are to be skipped."""
        if not self.attempt.is_pipeline:
            self.attempt.function = "input (the job has no map)"
        return iter(bad_records.admitted(self.attempt, self.reading.records(self.splits)))

    def batches(self) -> Iterator[Batch]:
        return self.reading.columns(self.splits) if self.holds_columns else Stream.batches(self)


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

    def later(self, batch: Batch, row: int) -> RecordMark:
        """The mark of a row in the batch that starts at this record."""
        return RecordMark(self.reader, self.split, self.index + row, self.position + row, _Row(batch, row))

    def describe(self, exactly: bool = True) -> BadRecord:
        where = (type(self.reader) if exactly else Reader).position(self.reader, self.split, self.index)
        if self.rows > 1:
            return BadRecord(
                self.position, f"{self.path}, the {self.rows} records from {where}", "", self.path
            )
        return BadRecord(self.position, f"{self.path}, {where}", show(self.record), self.path)


class SplitReader:
    """Reads a task's splits, a list of records at a time, and is the attempt's cursor.

    `length_hint` of the list's iterator tells which record is being worked on, at no cost for each record.
    """

    def __init__(self, attempt: RunningAttempt, feeds: Sequence[Feed], splits: TaskSplits) -> None:
        self._attempt, self.feeds, self._splits = attempt, feeds, splits
        attempt.cursor = self
        self.input_bytes = sum(split.stored_bytes for _, split in splits)
        self.failure: Exception | None = None
        self._done_bytes = 0
        self._read_bytes_before = 0
        self._reader: Reader | None = None
        self._split: Split | None = None
        self._index = self._position = 0  # Where the chunk in hand starts, in its split and in the task.
        self._chunk: Any = []
        self._iterator: Iterator[Any] | None = None
        # The position, reader, split and index at which each run of readable records starts.
        self._runs: list[tuple[int, Reader, Split, int]] = []

    def stream(self) -> Stream:
        """Neighbouring splits with the same operators run as one, so `map_split` is called once."""

        def treatment(numbered: tuple[int, Split]) -> tuple[int, bool]:
            feed = self.feeds[numbered[0]]
            return id(feed.operators), feed.passes_columns

        parts = []
        for _, alike in groupby(self._splits, treatment):
            splits = list(alike)
            feed = self.feeds[splits[0][0]]
            stream = SplitStream(self._attempt, self, splits, feed.passes_columns)
            parts.append(through(feed.operators, self._attempt, stream))
        return parts[0] if len(parts) == 1 else ChainedStream(parts)

    def records(self, splits: TaskSplits) -> Iterator[Any]:
        def in_hand(chunk: list[Any]) -> Iterator[Any]:
            self._iterator = iter(chunk)
            return self._iterator

        self._attempt.progress.path = splits[0][1].path  # `map_split` may ask before it takes a record.
        return chain.from_iterable(
            map(in_hand, self._read(splits, lambda reader, split: reader.chunks(split)))
        )

    def batches(self, splits: TaskSplits) -> Iterator[Batch]:
        size = max(1024, min(_BATCH_BYTES, self._attempt.run.settings.budget_bytes // 32))
        return self._read(splits, lambda reader, split: reader.batches(split, size))

    def columns(self, splits: TaskSplits) -> Iterator[Batch]:
        """The stored columns of `mr.pairs()` files."""
        return self._read(splits, lambda _, split: Pairs().columns(split))

    def _read(self, splits: TaskSplits, read: Callable[[Reader, Split], Iterable[Any]]) -> Iterator[Any]:
        return self._attempt.closed_at_end(self._chunks(splits, read))

    def _chunks(self, splits: TaskSplits, read: Callable[[Reader, Split], Iterable[Any]]) -> Generator[Any]:
        attempt = self._attempt
        for feed, split in splits:
            reader = self.feeds[feed].reader
            self._reader = reader.skipping_bad_records() if bad_records.is_skipping(attempt) else reader
            self._split, self._index, self._read_bytes_before = split, 0, progress.current.read_bytes
            self._start_run()
            attempt.progress.path = split.path
            attempt.file_read_as_lines = split.path if type(reader) is Lines else ""
            try:
                for chunk in attempt.timed("reading", read(self._reader, split)):
                    if type(chunk) is Unreadable:
                        self._leave_out(chunk)
                    elif count := len(chunk):
                        self._chunk, self._iterator = chunk, None
                        attempt.count("map_input_records", count)
                        attempt.crash_note.note_stretch(self._position, count)
                        del chunk
                        yield self._chunk
                        self._position, self._index = self._position + count, self._index + count
                        self._chunk, self._iterator = [], None
            except Exception as error:
                # Kept, since `map_split` may catch it and return as if the input had ended.
                self.failure = _blame_machine(error, split)
                raise self.failure from error.__cause__
            self._done_bytes += split.stored_bytes
        self._split = None
        attempt.note_end_of_input()

    def _leave_out(self, unreadable: Unreadable) -> None:
        """Reading it again would change nothing. No function sees it, so it has no position of its own."""
        record = replace(self._mark(0, unreadable.text).describe(), traceback=unreadable.problem)
        self._attempt.count("map_input_records", 1)
        self._index += 1
        self._start_run()
        bad_records.leave_out_within_limit(self._attempt, record)

    def _start_run(self) -> None:
        assert self._reader is not None and self._split is not None
        self._runs.append((self._position, self._reader, self._split, self._index))

    def mark_earlier(self, position: int) -> RecordMark:
        """The place of a record that is no longer at hand, and that it is too late to skip."""
        start, reader, split, index = self._runs[bisect_right(self._runs, position, key=itemgetter(0)) - 1]
        return RecordMark(reader, split, index + position - start, NO_POSITION, None)

    def position(self) -> int:
        return self._position + len(self._chunk) - length_hint(self._iterator)

    def mark(self) -> RecordMark | None:
        if self._split is None or not len(self._chunk):
            return None
        if self._iterator is None:
            return self.mark_row(0, len(self._chunk))
        row = max(0, len(self._chunk) - length_hint(self._iterator) - 1)
        return self._mark(row, self._chunk[row])

    def mark_row(self, row: int, rows: int = 1) -> RecordMark:
        """The mark of `rows` rows of the current batch, from `row` on."""
        return self._mark(row, _Row(self._chunk, row), rows)

    def _mark(self, row: int, record: Any, rows: int = 1) -> RecordMark:
        assert self._reader is not None and self._split is not None
        return RecordMark(self._reader, self._split, self._index + row, self._position + row, record, rows)

    def fraction(self) -> float:
        split, chunk, iterator = self._split, self._chunk, self._iterator
        read = min(progress.current.read_bytes - self._read_bytes_before, split.stored_bytes) if split else 0
        seen = self._index + len(chunk)
        # The record or the batch in hand is not done yet.
        unused = (len(chunk) if iterator is None else min(len(chunk), length_hint(iterator) + 1)) / max(
            seen, 1
        )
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
            f"cannot see the input {split.path}: it was deleted, or this machine lacks it at that path. "
            "If only the client has it, run with --serve-files"
        )
    if isinstance(error, OSError):
        return MachineError(f"cannot read the input {split.path}: {error.strerror or error}")
    return error
