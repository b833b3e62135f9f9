"""Leaves a task's records as they are, for the task of the same number in a later stage."""

from dataclasses import dataclass

import pyarrow as pa

from asyncmr.shuffle.block import Block
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.program import Sink
from asyncmr.task.sinks.shuffling import append_segments
from asyncmr.task.streams import Stream, as_column
from asyncmr.wire.messages import pack


@dataclass(frozen=True, slots=True)
class StoreSink(Sink):
    """They go, in order, to the task's own partition of the shuffle numbered `shuffle`.

    The task's summary of that same number is how many they were.
    """

    shuffle: int

    def take(self, attempt: RunningAttempt, stream: Stream) -> None:
        partition, count = sum(attempt.spec.shuffles[: self.shuffle]) + attempt.run.assignment.number, 0
        for batch in filter(len, stream.batches()):
            count += len(batch)
            with attempt.doing("spilling"):
                append_segments(attempt, partition, Block(pa.nulls(len(batch)), as_column(batch)))
            del batch  # Free it before the next one is made.
        attempt.products.summaries[self.shuffle] = pack(count)

    def budget_bytes(self, attempt: RunningAttempt) -> int:
        return 0
