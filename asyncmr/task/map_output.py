"""A map task's buffer: combines, partitions, and appends to the slot's spill file for each reducer."""

from array import array
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from asyncmr.api.job import by_range, function_name
from asyncmr.shuffle import partition, reducers, spill
from asyncmr.shuffle.block import LARGE_VALUE_BYTES, MAX_FOOTPRINT_BYTES, Block
from asyncmr.shuffle.buffer import Buffer
from asyncmr.shuffle.hot_keys import HotKeys
from asyncmr.shuffle.recutting import Recutter
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.batched import PerColumn
from asyncmr.task.combining import combine
from asyncmr.task.key_cursor import KeyMark
from asyncmr.wire.attempts import Outcome
from asyncmr.wire.execution import Finished, spill_path

# With nothing to combine, a buffer only has to make segments worth their overhead, and a small one
# stays in the processor's cache.
_PLAIN_FOOTPRINT_BYTES = 16 * 2**20
_FOOTPRINT_BYTES_PER_REDUCER = 2**20
# NumPy is quickest on what fits the processor's cache.
_COMBINED_AT_ONCE_BYTES = 768 * 1024
# A job whose types keep changing would spend its time on making tables.
_MAX_TABLES = 4
_HEAVY_PARTITIONS = 8


def combiner_of(attempt: RunningAttempt) -> Callable[..., Any] | None:
    reduce = attempt.job.reduce
    if reduce is reducers.count:
        return reducers.sum
    return reduce if isinstance(reduce, reducers.Fold) else attempt.job.combine


class MapOutput:
    """Flushes depend on the rows and their sizes alone, so that two attempts write the same segments."""

    def __init__(self, attempt: RunningAttempt) -> None:
        self._attempt, self._run = attempt, attempt.run
        self._combiner = combiner_of(attempt)
        self._combines = self._combiner is not None
        self._partitioner = self._choose_partitioner()
        self._held = Buffer(self._run.settings.budget_bytes)
        self._fresh = Recutter(min(_COMBINED_AT_ONCE_BYTES, self._limit_bytes() // 8))
        self._hot: HotKeys | None = None
        self._tables_left = _MAX_TABLES
        self._segments = array("Q")  # Four numbers each; with R in the thousands there are many.

    def _choose_partitioner(self) -> partition.Partitioner:
        chosen, count = self._attempt.job.partition, self._run.reducers
        if chosen is by_range:
            return partition.by_range(self._run.boundaries)
        if isinstance(chosen, PerColumn):
            return partition.by_column(chosen, count)
        return (
            partition.by_function(chosen, count, self._blame)
            if callable(chosen)
            else partition.by_hash(count)
        )

    def _blame(self, key: Any) -> None:
        self._attempt.blamed = KeyMark(-1, key)

    def add(self, block: Block) -> None:
        self._attempt.count("map_output_records", len(block))
        if self._attempt.job.reduce is reducers.count:
            block = Block(block.keys, pa.array(np.ones(len(block), np.int64)))
        for piece in block.pieces(LARGE_VALUE_BYTES):
            if piece.is_large_row:  # Straight to disk, behind the rows that came before it.
                self._spill_all()
                with self._attempt.stage("spilling"):
                    self._spill(piece)
            elif self._combines:
                for even in self._fresh.add(piece.with_values()):
                    self._take_in(even)
            else:
                self._hold(piece)

    def _take_in(self, block: Block) -> None:
        if not isinstance(self._combiner, reducers.Fold):
            self._empty_hot_keys()  # If combining was given up, the table's rows came before these.
            self._hold(block)
            return
        with self._attempt.stage("combining"):
            if self._hot and not self._hot.takes(block):
                self._empty_hot_keys()
            elif self._hot:
                block = self._hot.absorb(block)
            elif self._tables_left:
                self._tables_left -= 1
                self._hot = HotKeys.suiting(self._combiner.name, block, self._limit_bytes() // 8)
            self._hold(block)

    def _spill_all(self) -> None:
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

    def finish(self, input_bytes: int) -> Finished:
        self._spill_all()
        table = np.array(self._segments, np.uint64).reshape(-1, 4)
        table = table[np.argsort(table[:, 0], kind="stable")]
        sizes = np.bincount(table[:, 0].astype(np.int64), table[:, 2], self._run.reducers)
        largest = np.argsort(-sizes, kind="stable")[:_HEAVY_PARTITIONS]
        outcome = Outcome(
            "done",
            digest=xxh3_64_intdigest(table[:, [0, 3]].tobytes()),
            input_bytes=input_bytes,
            output_bytes=int(sizes.sum()),
            heavy_partitions=tuple(largest[sizes[largest] > 1.1 * sizes.mean()].tolist()),
        )
        return Finished(outcome, table.tobytes())

    def _limit_bytes(self) -> int:
        limit = min(self._run.settings.budget_bytes, MAX_FOOTPRINT_BYTES)
        if self._combiner is not None:
            return limit
        return min(limit, max(_PLAIN_FOOTPRINT_BYTES, _FOOTPRINT_BYTES_PER_REDUCER * self._run.reducers))

    def _combine_held(self) -> None:
        rows, rows_left = self._held.rows, 0
        if not rows or self._combiner is None:
            return
        with self._attempt.stage("combining"):
            for block in combine(self._attempt, self._combiner, self._held.take()):
                # What is being combined still takes the other half.
                if self._held.footprint_with(block) > self._limit_bytes() // 2:
                    self._spill_held()
                self._held.add(block)
                rows_left += len(block)
        self._held.release()
        if rows > 100_000 and rows_left > 0.9 * rows:
            self._combiner = None  # Nearly every key is new, so combining costs more than it saves.

    def _spill_held(self) -> None:
        if self._held.rows:
            with self._attempt.stage("spilling"):
                self._spill(self._held.take())
            self._held.release()

    def _spill(self, block: Block) -> None:
        run, attempt = self._run, self._attempt
        if run.reducers == 1 and not callable(attempt.job.partition):
            self._append(0, block)
            return
        caller, attempt.function = (
            attempt.function,
            f"partition function {function_name(attempt.job.partition)}",
        )
        # The async call whose output filled the buffer is not to blame for what is in there.
        blamed, attempt.blamed = attempt.blamed, None
        numbers = self._partitioner(block.keys).astype(np.int64, copy=False)
        attempt.function, attempt.blamed = caller, blamed
        if len(block) == 1:
            self._append(int(numbers[0]), block)
            return
        # For numbers of up to 16 bits, this is a radix sort.
        order = numbers.astype(np.min_scalar_type(run.reducers)).argsort(kind="stable")
        counts, take = np.bincount(numbers), block.taker()
        ends = np.cumsum(counts)
        for number in np.flatnonzero(counts).tolist():
            self._append(number, take(order[ends[number] - counts[number] : ends[number]]))

    def _append(self, number: int, block: Block) -> None:
        path = spill_path(self._run.scratch, self._run.prefix, number)
        limit = min(LARGE_VALUE_BYTES, self._run.settings.budget_bytes // 8)
        for segment in spill.append(path, block.pieces(limit)):
            self._segments.extend((number, segment.offset, segment.length, segment.checksum))
