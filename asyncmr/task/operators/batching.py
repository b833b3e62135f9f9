"""A dataset's `map_batches`: gathers the records of any stream into batches, and calls a function on each.

A batch is held as a column, from which each call gets its own copy. So a batch that fails can be tried again
in halves, and what goes on comes from one call on the batch without its bad rows.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.formats.base import Reader
from asyncmr.formats.documents import Documents
from asyncmr.formats.files import Files
from asyncmr.formats.pairs import Pairs
from asyncmr.task import bad_records
from asyncmr.task.attempt import NO_POSITION, Mark, RunningAttempt
from asyncmr.task.call_site import CallMark, CallSite, Shown
from asyncmr.task.context import PerSlot
from asyncmr.task.operators import batch_formats
from asyncmr.task.operators.batch_calls import failing_rows
from asyncmr.task.operators.mapping import MapBatches
from asyncmr.task.origin import Origin
from asyncmr.task.program import Operator, UserParts
from asyncmr.task.sources.files import RecordMark, SplitStream
from asyncmr.task.streams import BlockStream, ColumnStream, Stream, as_column
from asyncmr.wire.attempts import BadRecord

_ROWS_WITHOUT_SIZE = 8192
_SCRAP_ROWS, _SCRAP_BYTES = 1024, 64 * 1024
# Their records are tuples, but their batches have named columns.
_READERS_OF_TUPLES = (Pairs, Files, Documents)


@dataclass(frozen=True, slots=True)
class _Rows:
    """Records as a column. `source` tells where in the task's input a row comes from, if that is known."""

    column: pa.Array
    source: Callable[[int], Mark | None] = lambda row: None

    def __len__(self) -> int:
        return len(self.column)

    def cut(self, start: int, end: int) -> _Rows:
        source = self.source
        return _Rows(self.column[start:end], lambda row: source(start + row))

    def chosen(self, rows: list[int]) -> _Rows:
        source = self.source
        return _Rows(columns.taker(self.column)(np.array(rows, np.int64)), lambda row: source(rows[row]))

    @staticmethod
    def joined(parts: list[_Rows]) -> _Rows:
        sources = [(len(part), part.source) for part in parts]

        def source(row: int) -> Mark | None:
            for count, its_source in sources:
                if row < count:
                    return its_source(row)
                row -= count
            return None

        return _Rows(columns.concat([part.column for part in parts]), source)


@dataclass(frozen=True, slots=True)
class MapBatchesOfDataset(Operator):
    """`function` takes a batch in the `format`, or it is a `PerSlot` of something that does."""

    function: Callable[..., Any]
    origin: Origin
    size: int | None
    format: str

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        site, convert = CallSite(attempt, self.origin, stream), batch_formats.FORMATS[self.format]

        def call(column: pa.Array) -> Iterable[Any]:
            function = self.function() if isinstance(self.function, PerSlot) else self.function
            return batch_formats.pieces_of(function(convert(column)))

        def start() -> Iterator[Any]:
            takes_readers_batches = self.format != "list" and _has_batches(stream, _READERS_OF_TUPLES)
            rows = _rows_of(site, takes_readers_batches, self.size)
            return _calls(site, call, _of_size(rows, self.size) if self.size else rows)

        return _PieceStream(start, self.format != "list")

    def user_parts(self) -> UserParts:
        return [(f"the function of {self.origin}", self.function)]


@dataclass(frozen=True, slots=True)
class MapBatchesOfJob(Operator):
    """The `map_batches` of a job that is applied to a dataset."""

    of_job: MapBatches
    origin: Origin

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        site, of_job = CallSite(attempt, self.origin, stream), self.of_job

        def call(column: pa.Array) -> Iterable[Any]:
            return of_job.converted(of_job.function(batch_formats.as_arrow_for_job(column)))

        def start() -> Iterator[Any]:
            return _calls(site, call, _rows_of(site, _has_batches(stream, ()), None))

        if of_job.gives_pairs:
            return BlockStream(start)
        return ColumnStream(lambda: map(as_column, start()))

    def user_parts(self) -> UserParts:
        return self.of_job.user_parts()


@dataclass(frozen=True, slots=True)
class _PieceStream(Stream):
    """Each piece is a list of records or a column, whichever the function has returned."""

    start: Callable[[], Iterator[Any]]
    expects_columns: bool

    @property
    def is_columnar(self) -> bool:
        return self.expects_columns

    def records(self) -> Iterator[Any]:
        return chain.from_iterable(
            piece if type(piece) is list else columns.records(piece) for piece in self.start()
        )

    def batches(self) -> Iterator[pa.Array]:
        if not self.expects_columns:
            return Stream.batches(self)
        return chain.from_iterable(
            columns.collect_records(iter(piece)) if type(piece) is list else [piece]
            for piece in self.start()
            if len(piece)
        )


def _has_batches(stream: Stream, unfit: tuple[type, ...]) -> bool:
    """Whether the records come straight from readers that make Arrow batches, and none is `unfit`."""
    return isinstance(stream, SplitStream) and all(
        type(reader).batches is not Reader.batches and not isinstance(reader, unfit)
        for reader in stream.readers()
    )


def _rows_of(site: CallSite, takes_readers_batches: bool, size: int | None) -> Iterator[_Rows]:
    if takes_readers_batches:
        return _from_readers(site)
    if site.stream.is_columnar:
        return map(_Rows, map(as_column, filter(len, site.stream.batches())))
    return _from_records(site, size) if size else _without_scraps(_from_records(site, _ROWS_WITHOUT_SIZE))


def _from_readers(site: CallSite) -> Iterator[_Rows]:
    stream, attempt = site.stream, site.attempt
    assert isinstance(stream, SplitStream)
    skips = set(attempt.run.assignment.skips)
    for batch in stream.reading.batches(stream.splits):
        first = stream.reading.mark_row(0)
        rows = _Rows(batch_formats.column_of_reader(batch), partial(RecordMark.later, first, batch))
        if skipped := {row for position in skips if 0 <= (row := position - first.position) < len(rows)}:
            for row in sorted(skipped):
                bad_records.leave_out(attempt, first.later(batch, row).describe())
            rows = rows.chosen([row for row in range(len(rows)) if row not in skipped])
        if len(rows):
            yield rows


def _from_records(site: CallSite, count: int) -> Iterator[_Rows]:
    """Batches of `count` records.

    Noting where each record comes from takes time. So only the first of each batch is noted, unless a bad
    record may have to be named.
    """
    sources: deque[Mark | None] = deque()

    def noted(records: Iterator[Any]) -> Iterator[Any]:
        for record in records:
            sources.append(site.source())
            yield record

    records = site.records()
    notes_all = site.is_skipping or bad_records.is_hunting(site.attempt)
    while True:
        rest = islice(records, count - 1)
        some = chain(noted(islice(records, 1)), noted(rest) if notes_all else rest)
        taken = 0
        for column in columns.collect_records(some):
            known = {row: sources.popleft() for row in range(min(len(column), len(sources)))}
            taken += len(column)
            yield _Rows(column, known.get)
        if taken < count:
            return


def _without_scraps(pieces: Iterator[_Rows]) -> Iterator[_Rows]:
    """Join each small piece to the next.

    A column ends where a record of a new type comes. So a first record with a None would be a batch of its
    own, and that field would have no type there.
    """
    held, rows, size_bytes = list[_Rows](), 0, 0
    for piece in pieces:
        held.append(piece)
        rows, size_bytes = rows + len(piece), size_bytes + columns.size_bytes(piece.column)
        del piece  # It may be large, and so may the next.
        if rows >= _SCRAP_ROWS or size_bytes >= _SCRAP_BYTES:
            yield _Rows.joined(held) if len(held) > 1 else held[0]
            held, rows, size_bytes = [], 0, 0
    if held:
        yield _Rows.joined(held)


def _of_size(pieces: Iterator[_Rows], size: int) -> Iterator[_Rows]:
    held, missing = list[_Rows](), size
    for piece in pieces:
        start = 0
        while len(piece) - start >= missing:
            last = piece.cut(start, start + missing)
            yield _Rows.joined([*held, last]) if held else last
            held, start, missing = [], start + missing, size
        if start < len(piece):
            held.append(piece.cut(start, len(piece)))
            missing -= len(piece) - start
    if held:
        yield _Rows.joined(held)


def _calls(
    site: CallSite, call: Callable[[pa.Array], Iterable[Any]], batches: Iterator[_Rows]
) -> Iterator[Any]:
    attempt = site.attempt
    for rows in batches:
        attempt.progress.steps += 1
        attempt.function = ""
        with attempt.crash_note.noting(_crash_suspects(site, call, rows)):
            try:
                yield from _without_bad_rows(site, call, rows) if site.is_skipping else call(rows.column)
            except BaseException as error:
                site.fail(error, _mark(site, rows, 0, len(rows)))


def _mark(site: CallSite, rows: _Rows, row: int, count: int = 1) -> CallMark:
    record = Shown(lambda: columns.to_python(rows.column[row : row + 1])[0])
    return CallMark(site.origin, record, rows.source(row), count)


def _crash_suspects(
    site: CallSite, call: Callable[[pa.Array], Iterable[Any]], rows: _Rows
) -> BadRecord | None:
    """What to note while the batch is in hand. If it has crashed before, first try each row alone."""
    attempt, first = site.attempt, rows.source(0)
    if first is None or first.position == NO_POSITION:
        return _mark(site, rows, 0, len(rows)).describe() if bad_records.is_hunting(attempt) else None
    last = rows.source(len(rows) - 1)
    count = (last.position + 1 if last else attempt.position()) - first.position
    if bad_records.runs_alone(attempt, first.position, count):
        with bad_records.undone(attempt):
            for row in range(len(rows)):
                attempt.progress.steps += 1
                with attempt.crash_note.noting(_mark(site, rows, row).for_crash_note()), suppress(Exception):
                    deque(call(rows.column[row : row + 1]), maxlen=0)
    return BadRecord(first.position, f"a batch given to {site.origin}", "", among=max(count, 1))


def _without_bad_rows(site: CallSite, call: Callable[[pa.Array], Iterable[Any]], rows: _Rows) -> list[Any]:
    """A call that fails is undone, so none of its output may have gone on."""
    attempt = site.attempt
    checkpoint = bad_records.Checkpoint(attempt)
    try:
        return list(call(rows.column))
    except Exception as error:
        if not bad_records.may_skip(attempt, error):
            raise
    checkpoint.restore()
    good = dict.fromkeys(range(len(rows)))
    for row, failure in failing_rows(attempt, lambda some: list(call(rows.chosen(some).column)), list(good)):
        site.leave_out(failure, _mark(site, rows, row))
        del good[row]
    return list(call(rows.chosen(list(good)).column)) if good else []
