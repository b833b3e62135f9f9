"""The way into a shuffle: combines, partitions, and appends to the slot's spill file for each reducer."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.columns.text import Numbers
from asyncmr.shuffle import keys, partition, spill
from asyncmr.shuffle.block import LARGE_VALUE_BYTES, MAX_FOOTPRINT_BYTES, Block
from asyncmr.shuffle.buffer import Buffer
from asyncmr.shuffle.common_keys import MOST_KEYS, common_keys
from asyncmr.shuffle.hot_keys import HotKeys
from asyncmr.shuffle.resizing import BlockResizer
from asyncmr.task.attempt import KeyMark, RunningAttempt, show_key
from asyncmr.task.batched import Partitioning, PerColumn
from asyncmr.task.combining import ColumnCombiner, combine, fold_name
from asyncmr.task.functions import function_name
from asyncmr.task.origin import Origin
from asyncmr.task.program import Sink, UserParts
from asyncmr.task.streams import Stream
from asyncmr.wire.attempts import Sent
from asyncmr.wire.execution import spill_path

# With nothing to combine, a buffer only has to make segments worth their overhead, and a small one
# stays in the processor's cache.
_PLAIN_FOOTPRINT_BYTES = 16 * 2**20
_FOOTPRINT_BYTES_PER_REDUCER = 2**20
# NumPy is quickest on what fits the processor's cache.
_COMBINED_AT_ONCE_BYTES = 768 * 1024
# Each change of type needs a new table of hot keys. A job could otherwise spend its time on making them.
_MAX_TABLES = 4


@dataclass(frozen=True, slots=True)
class ShuffleSink(Sink):
    """Takes `(key, value)` pairs into the stage's shuffle numbered `shuffle`.

    Without a `partition` function, keys go by their hash. The boundaries of ranges are the summary at
    `boundaries_edge`. If it `counts`, each value is replaced by a 1. `origin` is the operator of a
    dataset that it shuffles for.
    """

    shuffle: int = 0
    partition: Callable[[Any, int], int] | Partitioning | None = None
    combiner: Callable[..., Any] | ColumnCombiner | None = None
    counts: bool = False
    boundaries_edge: int = 0
    origin: Origin | None = None

    def take(self, attempt: RunningAttempt, stream: Stream) -> None:
        buffer = ShuffleBuffer(attempt, self)
        for block in stream.blocks():
            buffer.add(block)
            del block  # Free it before the next one is made.
        buffer.finish()

    def budget_bytes(self, attempt: RunningAttempt) -> int:
        """Half the budget in a stage that reads a shuffle, whose sort or join needs the rest."""
        return attempt.run.settings.budget_bytes // (2 if attempt.spec.fetches else 1)

    def user_parts(self) -> UserParts:
        return [("the combine function", self.combiner), ("the partition function", self.partition)]


class ShuffleBuffer:
    """Flushes depend on the rows and their sizes alone, so that two attempts write the same segments."""

    def __init__(self, attempt: RunningAttempt, sink: ShuffleSink) -> None:
        self._attempt, self._sink = attempt, sink
        self._first_partition = sum(attempt.spec.shuffles[: sink.shuffle])
        self._reducers = attempt.spec.shuffles[sink.shuffle]
        self._budget_bytes = sink.budget_bytes(attempt)
        self._combiner = sink.combiner
        self._combines = self._combiner is not None
        self._partitioner = self._choose_partitioner()
        self._held = Buffer(self._budget_bytes)
        self._fresh = BlockResizer(min(_COMBINED_AT_ONCE_BYTES, self._limit_bytes() // 8))
        self._hot: HotKeys | None = None
        self._tables_left = _MAX_TABLES
        self._rows_taken = self._rows_sent = 0
        self._rows_by_key: Counter[tuple[int, str]] = Counter()  # Of common keys, each with its partition.

    def _choose_partitioner(self) -> partition.Partitioner:
        chosen = self._sink.partition
        if isinstance(chosen, Partitioning):
            return partition.by_range(b"".join(self._attempt.summaries(self._sink.boundaries_edge)))
        if isinstance(chosen, PerColumn):
            return partition.by_column(chosen, self._reducers)
        if chosen is None:
            return partition.by_hash(self._reducers)
        return partition.by_function(chosen, self._reducers, self._blame)

    def _blame(self, key: Any) -> None:
        self._attempt.blamed = KeyMark(-1, key)

    def add(self, block: Block) -> None:
        self._attempt.count("map_output_records", len(block))
        self._rows_taken += len(block)
        if self._sink.counts:
            block = Block(block.keys, pa.array(np.ones(len(block), np.int64)))
        for piece in block.pieces(LARGE_VALUE_BYTES):
            if piece.is_large_row:  # Straight to disk, behind the rows that came before it.
                self.spill_all()
                with self._attempt.doing("spilling"):
                    self._spill(piece)
            elif self._combines:
                for even in self._fresh.add(piece.with_values()):
                    self._take_in(even)
            else:
                self._hold(piece)

    def _take_in(self, block: Block) -> None:
        if (name := fold_name(self._combiner, block.values)) is None:
            self._empty_hot_keys()  # If combining was given up, the table's rows came before these.
            self._hold(block)
            return
        with self._attempt.doing("combining"):
            if self._hot and not self._hot.accepts(block):
                self._empty_hot_keys()
            elif self._hot:
                block = self._hot.absorb(block)
            elif self._tables_left:
                self._tables_left -= 1
                self._hot = HotKeys.for_block(name, block, self._limit_bytes() // 8)
            self._hold(block)

    def finish(self) -> None:
        self.spill_all()
        common = tuple((*key, rows) for key, rows in self._rows_by_key.most_common(MOST_KEYS))
        self._attempt.products.sent.append(Sent(self._first_partition, self._rows_sent, common))
        self._attempt.products.rows_combined += self._rows_taken - self._rows_sent

    def spill_all(self) -> None:
        self._empty_hot_keys()
        for block in self._fresh.rest():
            self._hold(block)
        self._combine_held()
        self._spill_held()

    def _empty_hot_keys(self) -> None:
        hot, self._hot = self._hot, None
        if hot:
            self._hold(hot.contents())

    def _hold(self, block: Block) -> None:
        if not len(block):
            return
        room_bytes = self._limit_bytes() - (self._hot.size_bytes if self._hot else 0)
        if self._held.footprint_with(block) > room_bytes:
            self._combine_held()
            # Holding on pays only if combining has freed most of the room.
            is_still_full = self._held.footprint_with(block) > room_bytes
            if is_still_full or self._held.footprint_bytes > room_bytes // 3:
                self._spill_held()
        self._held.add(block)

    def _limit_bytes(self) -> int:
        limit = min(self._budget_bytes, MAX_FOOTPRINT_BYTES)
        if self._combiner is not None:
            return limit
        return min(limit, max(_PLAIN_FOOTPRINT_BYTES, _FOOTPRINT_BYTES_PER_REDUCER * self._reducers))

    def _combine_held(self) -> None:
        rows, rows_left = self._held.rows, 0
        if not rows or self._combiner is None:
            return
        with self._attempt.doing("combining"):
            for block in self._combined(self._combiner, self._held.take()):
                # What is being combined still takes the other half.
                if self._held.footprint_with(block) > self._limit_bytes() // 2:
                    self._spill_held()
                self._held.add(block)
                rows_left += len(block)
        self._held.release()
        if rows > 100_000 and rows_left > 0.9 * rows:
            self._combiner = None  # Nearly every key is new, so combining costs more than it saves.

    def _combined(self, combiner: Callable[..., Any] | ColumnCombiner, block: Block) -> Iterator[Block]:
        blocks = combine(self._attempt, combiner, block)
        del block
        try:
            yield from blocks
        except Exception:
            if self._sink.origin and isinstance(mark := self._attempt.blamed, KeyMark):
                self._attempt.blamed = replace(mark, noun=f"a key of {self._sink.origin}")
            raise

    def _spill_held(self) -> None:
        if self._held.rows:
            with self._attempt.doing("spilling"):
                self._spill(self._held.take())
            self._held.release()

    def _spill(self, block: Block) -> None:
        attempt = self._attempt
        if self._reducers == 1 and not callable(self._sink.partition):
            self._count_keys(block, None)
            self._append(0, block)
            return
        caller, attempt.function = (
            attempt.function,
            f"partition function {function_name(self._sink.partition)}",
        )
        # The async call whose output filled the buffer is not to blame for what is in there.
        blamed, attempt.blamed = attempt.blamed, None
        numbers = self._partitioner(block.keys).astype(np.int64, copy=False)
        attempt.function, attempt.blamed = caller, blamed
        self._count_keys(block, numbers)
        if len(block) == 1:
            self._append(int(numbers[0]), block)
            return
        # For numbers of up to 16 bits, this is a radix sort.
        order = numbers.astype(np.min_scalar_type(self._reducers)).argsort(kind="stable")
        counts, take = np.bincount(numbers), block.taker()
        ends = np.cumsum(counts)
        for number in np.flatnonzero(counts).tolist():
            self._append(number, take(order[ends[number] - counts[number] : ends[number]]))

    def _count_keys(self, block: Block, partitions: Numbers | None) -> None:
        self._rows_sent += len(block)
        for row, rows in common_keys(block.keys, self._reducers):
            number = 0 if partitions is None else int(partitions[row])
            self._rows_by_key[number, show_key(keys.key_at(block.keys, row))] += round(rows)

    def _append(self, number: int, block: Block) -> None:
        append_segments(self._attempt, self._first_partition + number, block)


def append_segments(attempt: RunningAttempt, partition: int, block: Block) -> None:
    """`partition` is a number among the partitions of all the stage's shuffles, laid end to end."""
    run = attempt.run
    attempt.products.rows_by_partition[partition] += len(block)
    pieces = block.pieces(min(LARGE_VALUE_BYTES, run.settings.budget_bytes // 8))
    for segment in spill.append(spill_path(run.scratch, run.prefix, partition), pieces):
        attempt.products.segments.extend((partition, segment.offset, segment.length, segment.checksum))
