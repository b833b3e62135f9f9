"""`limit`, in two steps: each task reads until it alone has enough, and a later one drops the surplus.

Tasks that run at the same time cannot know whether their records will be needed. So a task's failure may be
on a record that a loop in plain Python would never have reached. Such a task leaves its error as a summary,
and the later step raises it only if the records before it are too few.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from asyncmr.errors import InputError
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.bad_records import can_be_a_records_fault, is_skipping
from asyncmr.task.positions import Counts, Position, total_of
from asyncmr.task.program import Operator
from asyncmr.task.streams import ColumnStream, RecordStream, Stream

_ERROR_CHARACTERS = 8000


@dataclass(frozen=True, slots=True)
class ReadEnough(Operator):
    """The task's first records: `n` of them, less those that the `earlier` stages have already found.

    If only the limit reads these records, an error is left as the summary numbered `error_summary`, and not
    raised. The exception is the first task of the stage that `starts_the_dataset`, which is always needed.
    """

    n: int
    earlier: tuple[Counts, ...] = ()
    error_summary: int | None = None
    starts_the_dataset: bool = False

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        enough = first_of(stream, self.n - total_of(self.earlier, attempt))
        is_needed = self.starts_the_dataset and attempt.run.assignment.number == 0
        if self.error_summary is None or is_needed or is_skipping(attempt):
            return enough
        if enough.is_columnar:
            return ColumnStream(lambda: self._until_error(attempt, enough.batches()))
        return RecordStream(lambda: self._until_error(attempt, enough.records()), enough.follows_cursor)

    def _until_error[T](self, attempt: RunningAttempt, items: Iterable[T]) -> Iterator[T]:
        assert self.error_summary is not None
        try:
            yield from items
        except Exception as error:
            # A passing fault has to get its retries first.
            is_last_attempt = attempt.run.assignment.attempt >= attempt.run.settings.max_attempts
            if not (isinstance(error, InputError) or (is_last_attempt and can_be_a_records_fault(error))):
                raise
            text = _described(attempt, error)[:_ERROR_CHARACTERS]
            attempt.products.summaries[self.error_summary] = text.encode(errors="replace")
            attempt.products.is_repeatable = False


def _described(attempt: RunningAttempt, error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    text, culprit = attempt.explain(error), attempt.culprit()
    heading = f"on {culprit.place}: {culprit.record}" if culprit else ""
    return "\n".join(filter(None, [heading, text, attempt.advice]))


@dataclass(frozen=True, slots=True)
class DropSurplus(Operator):
    """Of what `ReadEnough` kept, the records among the first `n` of all.

    `own` is as in `Position`, or None for a single task that has them all.
    """

    n: int
    counts: tuple[Counts, ...]
    error_summary: int
    own: int | None = None

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        self._raise_if_an_error_is_reached(attempt)
        first = 0 if self.own is None else Position(self.counts, self.own).first(attempt)
        return first_of(stream, self.n - first)

    def _raise_if_an_error_is_reached(self, attempt: RunningAttempt) -> None:
        found = 0
        for each in self.counts:
            errors = attempt.summaries(each.edge, self.error_summary)
            for count, error in zip(each.by_task(attempt), errors, strict=True):
                found += count
                if found >= self.n:
                    return
                if error:
                    raise InputError(error.decode())  # It has had its retries.


def first_of(stream: Stream, n: int) -> Stream:
    """It takes no more from the stream than it needs, and does not start it for nothing."""
    if n <= 0:
        return RecordStream(lambda: iter(()))
    if stream.is_columnar:
        return ColumnStream(lambda: first_rows(stream.batches(), n))
    return RecordStream(lambda: islice(stream.records(), n), stream.follows_cursor, stream.earlier_input)


def first_rows(batches: Iterable[Any], n: int) -> Iterator[Any]:
    """The first `n` rows of a run of columns, or of blocks."""
    for batch in batches:
        if len(batch) >= n:
            yield batch if len(batch) == n else batch[:n]
            return
        n -= len(batch)
        yield batch
        del batch  # Free it before the next one is made.
