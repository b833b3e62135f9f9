"""Where a stage forks: the same records go on through several chains of operators, each with its own sink."""

from collections.abc import Iterator
from dataclasses import dataclass

from asyncmr import columns
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.program import Operator, Sink, through
from asyncmr.task.streams import ColumnStream, Stream


@dataclass(frozen=True, slots=True)
class Branch:
    operators: tuple[Operator, ...]
    sink: Sink


@dataclass(frozen=True, slots=True)
class Branches(Sink):
    branches: tuple[Branch, ...]

    def take(self, attempt: RunningAttempt, stream: Stream) -> None:
        kept = [columns.copied(batch) for batch in stream.batches()]
        for branch in self.branches:
            branch.sink.take(attempt, through(branch.operators, attempt, ColumnStream(lambda: iter(kept))))

    def budget_bytes(self, attempt: RunningAttempt) -> int:
        """The branches run one after the other."""
        return max(branch.sink.budget_bytes(attempt) for branch in self.branches)

    def user_parts(self) -> Iterator[tuple[str, object]]:
        for branch in self.branches:
            for operator in branch.operators:
                yield from operator.user_parts()
            yield from branch.sink.user_parts()
