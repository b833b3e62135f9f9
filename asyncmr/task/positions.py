"""How a task learns where its records are among all those of a dataset.

No task can know that while the others are still running. So an earlier stage keeps each task's records, and
leaves their number as a summary.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.streams import Stream, as_column
from asyncmr.wire.messages import unpack


@dataclass(frozen=True, slots=True)
class Counts:
    """Where a stage finds how many records each task of an earlier stage has kept.

    They are the summaries numbered `number` that come over its edge with the index `edge`.
    """

    edge: int
    number: int

    def by_task(self, attempt: RunningAttempt) -> list[int]:
        return [unpack(each, int) for each in attempt.summaries(self.edge, self.number)]


@dataclass(frozen=True, slots=True)
class Position:
    """Where a stage's records are in their dataset, which may be spread over several stages.

    `counts` has an entry for each of those, in the dataset's order. `counts[own]` is for this stage's
    records.
    """

    counts: tuple[Counts, ...]
    own: int

    def first(self, attempt: RunningAttempt) -> int:
        """The position in the dataset of this task's first record, counted from 0."""
        earlier_tasks = self.counts[self.own].by_task(attempt)[: attempt.run.assignment.number]
        return total_of(self.counts[: self.own], attempt) + sum(earlier_tasks)


def total_of(counts: tuple[Counts, ...], attempt: RunningAttempt) -> int:
    return sum(sum(each.by_task(attempt)) for each in counts)


def columns_of(stream: Stream) -> Iterator[pa.Array]:
    """Its records as columns, none of which is empty."""
    return map(as_column, filter(len, stream.batches()))
