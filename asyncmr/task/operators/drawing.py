"""`sample` and `shuffle`, which draw a random number for each record.

The number is a function of the seed and of the record's position among all, so it does not depend on which
task has the record. The function is that of the SplitMix64 generator. It never gives two positions the same
number.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from asyncmr.columns.text import Numbers
from asyncmr.shuffle.block import Block
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.positions import Position, columns_of
from asyncmr.task.program import Operator
from asyncmr.task.streams import BlockStream, ColumnStream, Stream


def draws(seed: str, first: int, count: int) -> Numbers:
    """A uint64 for each of `count` positions."""
    numbers = np.arange(first, first + count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    numbers += np.uint64(xxh3_64_intdigest(seed.encode()))
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers ^= numbers >> np.uint64(shift)
        numbers *= np.uint64(multiplier)
    numbers ^= numbers >> np.uint64(31)
    return numbers


def _with_draws(stream: Stream, seed: str, first: int) -> Iterator[tuple[pa.Array, Numbers]]:
    for column in columns_of(stream):
        yield column, draws(seed, first, len(column))
        first += len(column)
        del column  # Free it before the next one is made.


@dataclass(frozen=True, slots=True)
class KeepAtRandom(Operator):
    position: Position
    fraction: float
    seed: int

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        def kept() -> Iterator[pa.Array]:
            for column, numbers in _with_draws(stream, f"sample {self.seed}", self.position.first(attempt)):
                rows = np.flatnonzero(numbers >> np.uint64(11) < self.fraction * 2**53)
                if len(rows):
                    yield column if len(rows) == len(column) else column.take(rows)
                del column

        return ColumnStream(kept)


@dataclass(frozen=True, slots=True)
class KeyAtRandom(Operator):
    """Gives each record a random int64 as its key."""

    position: Position
    seed: int

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        def blocks() -> Iterator[Block]:
            for column, numbers in _with_draws(stream, f"shuffle {self.seed}", self.position.first(attempt)):
                yield Block(pa.array(numbers.view(np.int64)), column)
                del column

        return BlockStream(blocks)


def even_ranges(keys: pa.Array, reducers: int) -> Numbers:
    """A partition function for the keys of `KeyAtRandom`, which need no sample."""
    return np.asarray((((keys.to_numpy() >> 32) + 2**31) * reducers) >> 32)
