"""The values of a task's partition in the order in which they were written, with no sort."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from operator import length_hint
from typing import Any

import pyarrow as pa

from asyncmr import columns
from asyncmr.shuffle import spill
from asyncmr.task import bad_records
from asyncmr.task.attempt import NO_POSITION, KeyMark, RunningAttempt
from asyncmr.task.program import Source
from asyncmr.task.streams import Stream
from asyncmr.wire.execution import Segment


@dataclass(frozen=True, slots=True)
class StoredSource(Source):
    """It reads the stage's first `edges` edges."""

    edges: int = 1

    @contextmanager
    def open(self, attempt: RunningAttempt, budget_bytes: int) -> Iterator[Stream]:
        stream = attempt.cursor = StoredStream(attempt, attempt.segments(range(self.edges)))
        yield stream
        attempt.products.input_bytes += stream.read_bytes


class StoredStream(Stream):
    """It is also the attempt's cursor, in the same way as `files.SplitReader`."""

    def __init__(self, attempt: RunningAttempt, segments: list[Segment]) -> None:
        self._attempt, self._segments = attempt, segments
        self._total_bytes = sum(segment.length for segment in segments)
        self.read_bytes = 0
        self._position = 0  # Where the chunk in hand starts.
        self._chunk: list[Any] = []
        self._iterator: Iterator[Any] = iter(())

    @property
    def is_columnar(self) -> bool:
        return True

    @property
    def follows_cursor(self) -> bool:
        return True

    def batches(self) -> Iterator[pa.Array]:
        for segment in self._segments:
            self._attempt.crash_note.note_stretch(NO_POSITION, 1)  # `_chunks` notes the positions.
            with self._attempt.doing("reading"):
                values = next(spill.read([segment])).with_values().values
            yield values
            del values  # Free it before the next one is made.
            self.read_bytes += segment.length
        self._attempt.note_end_of_input()

    def records(self) -> Iterator[Any]:
        """Without those that are to be skipped."""
        return iter(bad_records.admitted(self._attempt, chain.from_iterable(self._chunks())))

    def _chunks(self) -> Iterator[Iterator[Any]]:
        for piece in chain.from_iterable(map(columns.small_pieces, self.batches())):
            self._attempt.crash_note.note_stretch(self._position, len(piece))
            self._chunk = columns.to_python(piece)
            del piece
            self._iterator = iter(self._chunk)
            yield self._iterator
            self._position, self._chunk = self._position + len(self._chunk), []

    def mark(self) -> KeyMark | None:
        row = len(self._chunk) - length_hint(self._iterator) - 1
        return (
            KeyMark(self._position + row, self._chunk[row], "an earlier stage's record") if row >= 0 else None
        )

    def position(self) -> int:
        return self._position + len(self._chunk) - length_hint(self._iterator)

    def fraction(self) -> float:
        return self.read_bytes / max(self._total_bytes, 1)

    def marker(self) -> object:
        return self.read_bytes, self.position()
