"""The values of a task's partition in the order in which they were written, with no sort."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from asyncmr.formats.base import Batch
from asyncmr.shuffle import spill
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.program import Source
from asyncmr.task.streams import ColumnStream, Stream


@dataclass(frozen=True, slots=True)
class StoredSource(Source):
    """It reads the stage's first `edges` edges."""

    edges: int = 1

    @contextmanager
    def open(self, attempt: RunningAttempt, budget_bytes: int) -> Iterator[Stream]:
        segments = attempt.segments(range(self.edges))

        def batches() -> Iterator[Batch]:
            return (block.with_values().values for block in attempt.timed("reading", spill.read(segments)))

        yield ColumnStream(batches)
        attempt.products.input_bytes += sum(segment.length for segment in segments)
