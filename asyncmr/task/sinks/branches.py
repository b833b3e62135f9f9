"""Where a stage forks: the same records go on through several chains of operators, each with its own sink.

The branches run one after the other, so each has the task's whole budget. The first takes the records as they
are computed. They are also kept, on the scratch disk unless they are few, and each later branch gets its own
copy of them. If every branch stops early, the rest are never computed.

The two sides of `split` or `try_map` share no record. The first side gets its records as they are, and only
those of the second are kept.
"""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from asyncmr import columns
from asyncmr.shuffle import spill
from asyncmr.shuffle.block import Block
from asyncmr.task.attempt import NO_POSITION, Mark, RunningAttempt
from asyncmr.task.operators.narrow import Side, SidedStream
from asyncmr.task.program import Operator, Sink, held_bytes, through
from asyncmr.task.sources.files import SplitReader
from asyncmr.task.spool import Spool
from asyncmr.task.streams import ColumnStream, RecordStream, Stream, as_column
from asyncmr.wire.execution import Segment

_MEMORY_BYTES = 512 * 1024
_POSITIONS_AT_ONCE = 4096


@dataclass(frozen=True, slots=True)
class Branch:
    operators: tuple[Operator, ...]
    sink: Sink

    def take(self, attempt: RunningAttempt, stream: Stream) -> None:
        self.sink.take(attempt, through(self.operators, attempt, stream))


@dataclass(frozen=True, slots=True)
class Branches(Sink):
    branches: tuple[Branch, ...]

    def take(self, attempt: RunningAttempt, stream: Stream) -> None:
        attempt.is_pipeline = True
        if isinstance(stream, SidedStream) and (sides := self._sides()):
            _take_sides(attempt, stream, sides[True], sides[False])
            return
        with closing(_SharedBatches(attempt, stream)) as shared:
            for branch in self.branches:
                branch.take(attempt, ColumnStream(partial(shared.batches, branch is not self.branches[-1])))

    def _sides(self) -> dict[bool, Branch] | None:
        """If there is just one branch for each side: what each does with its side's records."""
        sides = {
            branch.operators[0].side: Branch(branch.operators[1:], branch.sink)
            for branch in self.branches
            if branch.operators and isinstance(branch.operators[0], Side)
        }
        return sides if len(sides) == len(self.branches) == 2 else None

    def budget_bytes(self, attempt: RunningAttempt) -> int:
        return max(held_bytes(branch.operators, branch.sink, attempt) for branch in self.branches)

    def user_parts(self) -> Iterator[tuple[str, object]]:
        for branch in self.branches:
            for operator in branch.operators:
                yield from operator.user_parts()
            yield from branch.sink.user_parts()


def _take_sides(attempt: RunningAttempt, stream: SidedStream, first: Branch, second: Branch) -> None:
    """The second side's records are kept with the positions of their inputs, for an error to name."""
    pairs, kept, kept_positions, position = stream.records(), Spool(), Spool(), NO_POSITION
    positions: list[int] = []
    files = (
        attempt.cursor if isinstance(attempt.cursor, SplitReader) and stream.pairs.follows_cursor else None
    )

    def in_hand() -> int:
        if files is None:
            return NO_POSITION
        return attempt.blamed.position if attempt.blamed else files.position() - 1

    def of_first() -> Iterator[Any]:
        for side, record in pairs:
            if side:
                yield record
            else:
                kept.append(record)
                positions.append(in_hand())
                if len(positions) == _POSITIONS_AT_ONCE:
                    kept_positions.append(positions)
                    positions.clear()

    def of_second() -> Iterator[Any]:
        """If the first has stopped early, there are more to come."""
        nonlocal position
        all_positions = chain(chain.from_iterable(kept_positions), positions)
        for record in attempt.stepping(kept):
            position = next(all_positions)
            yield (record, record := None)[0]  # It may be large, and so may the next.
        for side, record in pairs:
            if not side:
                position = in_hand()
                yield record

    def trace() -> Mark | None:
        return files.mark_earlier(position) if files and position != NO_POSITION else None

    first.take(attempt, RecordStream(of_first, stream.pairs.follows_cursor, stream.pairs.earlier_input))
    second.take(attempt, RecordStream(of_second, trace=trace))


class _SharedBatches:
    """A stream that can be read several times, one reader after the other."""

    def __init__(self, attempt: RunningAttempt, stream: Stream) -> None:
        self._attempt, self._stream = attempt, stream
        self._unread: Iterator[Any] | None = None
        self._path = f"{attempt.scratch_prefix}branch-{next(attempt.scratch_numbers)}"
        self._kept: list[pa.Array | Segment] = []
        self._memory_bytes = 0

    def batches(self, keeping: bool) -> Iterator[pa.Array]:
        """From the start. With `keeping`, what is newly computed is there for the next reader too."""
        attempt = self._attempt
        for kept in self._kept[:]:
            attempt.progress.steps += 1
            with attempt.doing("reading"):
                column = next(spill.read([kept])).values if isinstance(kept, Segment) else kept
            yield column
            del column  # Free it before the next one is made.
        if self._unread is None:
            self._unread = map(as_column, filter(len, self._stream.batches()))
        for column in self._unread:
            if keeping:
                with attempt.doing("spilling"):
                    self._keep(column)
            with attempt.crash_note.noting(None):  # The input in hand is ahead of these records.
                yield column
            del column

    def _keep(self, column: pa.Array) -> None:
        self._memory_bytes += columns.size_bytes(column)
        if self._memory_bytes <= _MEMORY_BYTES:
            self._kept.append(columns.copied(column))
        else:
            self._kept += spill.append(self._path, [Block(pa.nulls(len(column)), column)])

    def close(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(self._path)
