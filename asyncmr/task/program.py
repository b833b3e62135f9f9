"""What a client pickles and a slot runs: the code of each stage, and the writer of each output.

It says nothing of how many tasks there are. That is settled later, and comes with each assignment.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from asyncmr.formats.base import Split, Writer
from asyncmr.task.job_stages import JobStage

if TYPE_CHECKING:  # These load NumPy and Arrow, which a job's client does without.
    from asyncmr.task.attempt import RunningAttempt
    from asyncmr.task.streams import Stream

type TaskSplits = list[tuple[int, Split]]
"""A task's splits, each with the index of the `sources.files.Feed` that says how to read it."""
type UserParts = Iterable[tuple[str, object]]
"""The functions and formats that came from the user, each with what an error would call it."""


class Source(ABC):
    @abstractmethod
    def open(self, attempt: RunningAttempt, budget_bytes: int) -> AbstractContextManager[Stream]:
        """The task's input. The source may hold `budget_bytes` in memory."""

    def user_parts(self) -> UserParts:
        return ()


class Operator(ABC):
    @abstractmethod
    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        """This reads nothing yet: the work is done as the returned stream is read."""

    def budget_bytes(self, attempt: RunningAttempt) -> int:
        """How much of the task's budget it holds while the source is open."""
        return 0

    def user_parts(self) -> UserParts:
        return ()


class Sink(ABC):
    @abstractmethod
    def take(self, attempt: RunningAttempt, stream: Stream) -> None:
        """Read the stream to its end, and note what became of it in `attempt.products`."""

    @abstractmethod
    def budget_bytes(self, attempt: RunningAttempt) -> int:
        """How much of the task's budget it holds while the source is open."""

    def user_parts(self) -> UserParts:
        return ()


def through(operators: Sequence[Operator], attempt: RunningAttempt, stream: Stream) -> Stream:
    for operator in operators:
        stream = operator.apply(attempt, stream)
    return stream


def held_bytes(operators: Sequence[Operator], sink: Sink, attempt: RunningAttempt) -> int:
    return sum(part.budget_bytes(attempt) for part in operators) + sink.budget_bytes(attempt)


class Work(ABC):
    """What each task of a stage does."""

    @abstractmethod
    def run(self, attempt: RunningAttempt) -> None: ...

    def rehearse(self, attempt: RunningAttempt) -> None:
        """Call the user's functions once more on the records in `attempt.retrying`, and keep nothing."""
        raise NotImplementedError

    def user_parts(self) -> UserParts:
        return ()


@dataclass(frozen=True, slots=True)
class StageCode(Work):
    source: Source
    operators: tuple[Operator, ...]
    sink: Sink

    def run(self, attempt: RunningAttempt) -> None:
        with self._open(attempt) as stream, attempt.cleanup:
            self.sink.take(attempt, through(self.operators, attempt, stream))

    def rehearse(self, attempt: RunningAttempt) -> None:
        with self._open(attempt) as stream, attempt.cleanup:
            through(self.operators, attempt, stream).drain()

    def user_parts(self) -> Iterator[tuple[str, object]]:
        yield from self.source.user_parts()
        for operator in self.operators:
            yield from operator.user_parts()
        yield from self.sink.user_parts()

    def _open(self, attempt: RunningAttempt) -> AbstractContextManager[Stream]:
        whole_bytes = attempt.run.settings.budget_bytes
        left_bytes = whole_bytes - held_bytes(self.operators, self.sink, attempt)
        return self.source.open(attempt, max(left_bytes, whole_bytes // 8))  # A sort needs some room.


@dataclass(frozen=True, slots=True)
class Program:
    stages: tuple[Work | JobStage, ...]
    writers: tuple[Writer, ...]

    def user_parts(self) -> Iterator[tuple[str, object]]:
        for stage in self.stages:
            yield from stage.user_parts()
        for writer in self.writers:
            yield "the writer", writer
