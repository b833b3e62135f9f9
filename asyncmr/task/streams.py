"""The records at one point of a stage, in whichever form they have there.

Turning columns into Python objects and back is the largest cost of a task. So a stream stays in columns until
an operator needs objects, and whoever takes it asks for the form that suits them. A stream is read once.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa

from asyncmr import columns
from asyncmr.formats.base import Batch
from asyncmr.shuffle import key_rule, keys
from asyncmr.shuffle.block import Block
from asyncmr.task.attempt import Mark


def blocks_of(pairs: Iterator[Any]) -> Iterator[Block]:
    for key_column, values in columns.collect_pairs(pairs, key_rule.plain):
        make = keys.from_python if isinstance(key_column, list) else keys.from_column
        yield Block(make(key_column), values)
        del key_column, values  # Free them before the next ones are made.


def blocks_of_columns(batches: Iterable[Batch]) -> Iterator[Block]:
    """For columns whose records are `(key, value)` pairs."""
    for column in batches:
        members = columns.fields(column) or []
        if len(members) == 2:
            yield Block(keys.from_column(members[0]), members[1])
        else:
            yield from blocks_of(columns.records(column))


class Stream(ABC):
    @property
    def follows_cursor(self) -> bool:
        """Whether each record that `records` gives derives from the input record that was read last.

        An error can then name that input record. This is false once an operator has read ahead, as it does to
        fill a batch.
        """
        return False

    def earlier_input(self) -> Mark | None:
        """For records that were put aside: where the one that was given last comes from, if that is known."""
        return None

    @property
    def is_columnar(self) -> bool:
        """Whether `batches` costs less than `records`."""
        return False

    @abstractmethod
    def records(self) -> Iterator[Any]: ...

    def batches(self) -> Iterator[Batch]:
        return columns.collect_records(self.records())

    def blocks(self) -> Iterator[Block]:
        """The records, which are `(key, value)` pairs, as the shuffle takes them."""
        return blocks_of_columns(self.batches()) if self.is_columnar else blocks_of(self.records())

    def drain(self) -> None:
        """Make all the calls that the stream stands for, and drop what they give."""
        deque(self.batches() if self.is_columnar else self.records(), maxlen=0)


@dataclass(frozen=True, slots=True)
class RecordStream(Stream):
    """`start()` gives the records. `keeps_step` is its value of `follows_cursor`."""

    start: Callable[[], Iterator[Any]]
    keeps_step: bool = False
    trace: Callable[[], Mark | None] | None = None

    def earlier_input(self) -> Mark | None:
        return self.trace() if self.trace else None

    @property
    def follows_cursor(self) -> bool:
        return self.keeps_step

    def records(self) -> Iterator[Any]:
        return self.start()


@dataclass(frozen=True, slots=True)
class ColumnStream(Stream):
    start: Callable[[], Iterator[Batch]]

    @property
    def is_columnar(self) -> bool:
        return True

    def records(self) -> Iterator[Any]:
        return chain.from_iterable(map(columns.records, self.start()))

    def batches(self) -> Iterator[Batch]:
        return self.start()


@dataclass(frozen=True, slots=True)
class BlockStream(Stream):
    """Pairs that are ready for the shuffle."""

    start: Callable[[], Iterator[Block]]

    def records(self) -> Iterator[Any]:
        return chain.from_iterable(columns.records(as_pairs(block.with_values())) for block in self.start())

    def blocks(self) -> Iterator[Block]:
        return self.start()

    def drain(self) -> None:
        deque(self.start(), maxlen=0)


@dataclass(frozen=True, slots=True)
class ChainedStream(Stream):
    """Several streams, one after the other. Each starts only when the one before it has ended."""

    parts: Sequence[Stream]

    @property
    def follows_cursor(self) -> bool:
        return all(part.follows_cursor for part in self.parts)

    @property
    def is_columnar(self) -> bool:
        return all(part.is_columnar for part in self.parts)

    def records(self) -> Iterator[Any]:
        return chain.from_iterable(part.records() for part in self.parts)

    def batches(self) -> Iterator[Batch]:
        return chain.from_iterable(part.batches() for part in self.parts)

    def blocks(self) -> Iterator[Block]:
        return chain.from_iterable(part.blocks() for part in self.parts)

    def drain(self) -> None:
        for part in self.parts:
            part.drain()


def as_column(batch: Batch) -> Batch:
    """A stream's batch is a column, or a `RecordBatch` that a job's `map_batches` has returned."""
    return columns.from_arrow(batch) if isinstance(batch, pa.RecordBatch) else batch


def as_pairs(block: Block) -> Batch:
    return columns.tuples([keys.to_column(block.keys), block.values])
