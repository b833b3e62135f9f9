"""Divides records among the tasks of a later stage by their position, and keeps their order."""

from dataclasses import dataclass

import pyarrow as pa

from asyncmr.shuffle.block import Block
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.positions import Position, columns_of, total_of
from asyncmr.task.program import Sink
from asyncmr.task.sinks.shuffling import append_segments
from asyncmr.task.streams import Stream
from asyncmr.wire.messages import pack


@dataclass(frozen=True, slots=True)
class SpreadSink(Sink):
    """The partitions of the shuffle numbered `shuffle` get even shares, and the first ones the remainder.

    A shuffle of one partition needs no `position`. As with `StoreSink`, the summary is the task's count.
    """

    shuffle: int
    position: Position | None = None

    def take(self, attempt: RunningAttempt, stream: Stream) -> None:
        first_partition = sum(attempt.spec.shuffles[: self.shuffle])
        first = position = self.position.first(attempt) if self.position else 0
        ends, part = self._ends(attempt), 0
        for column in columns_of(stream):
            while len(column):
                while part < len(ends) and position >= ends[part]:
                    part += 1
                rows = min(len(column), ends[part] - position) if part < len(ends) else len(column)
                with attempt.doing("spilling"):
                    append_segments(attempt, first_partition + part, Block(pa.nulls(rows), column[:rows]))
                column, position = column[rows:], position + rows
            del column  # Free it before the next one is made.
        attempt.products.summaries[self.shuffle] = pack(position - first)

    def budget_bytes(self, attempt: RunningAttempt) -> int:
        return 0

    def _ends(self, attempt: RunningAttempt) -> list[int]:
        """The position at which each partition but the last ends."""
        parts = attempt.spec.shuffles[self.shuffle]
        share, left_over = divmod(total_of(self.position.counts, attempt) if self.position else 0, parts)
        return [part * share + min(part, left_over) for part in range(1, parts)]
