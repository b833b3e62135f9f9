"""What `sort` and `top` need beside the shuffle's own sort: a descending order, and the first few of many."""

from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns.text import joined, offsets_and_data
from asyncmr.shuffle import keys
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.buffer import Buffer
from asyncmr.shuffle.external_sort import ExternalSort
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.operators.limiting import first_rows
from asyncmr.task.program import Operator
from asyncmr.task.streams import BlockStream, Stream

_PIECE_BYTES = 2**20
# Fewer rows than this are not worth a sort of their own.
_LEAST_SORTED_ROWS = 4096
# With less than this, a sort would write runs of a few rows each.
_LEAST_SORT_BYTES = 256 * 1024


def new_sort(attempt: RunningAttempt, budget_bytes: int) -> AbstractContextManager[ExternalSort]:
    """For an operator, of which a task may have several."""
    prefix = f"{attempt.scratch_prefix}sort-{next(attempt.scratch_numbers)}-"
    return closing(ExternalSort(max(budget_bytes, _LEAST_SORT_BYTES), prefix))


@dataclass(frozen=True, slots=True)
class Descending(Operator):
    """Replaces each key by bytes that sort the other way. Equal keys stay equal, so a sort stays stable."""

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        return BlockStream(lambda: map(_descending, stream.blocks()))


def _descending(block: Block) -> Block:
    # Inverting the bits reverses an order, if no key is the beginning of another. So each gets an end mark.
    marked = joined([pc.replace_substring(keys.encoded(block.keys), b"\x00", b"\x00\xff"), b"\x00\x00"])
    offsets, data = offsets_and_data(marked)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(~data)]
    return Block(pa.Array.from_buffers(pa.binary(), len(block), buffers), block.with_values().values)


@dataclass(frozen=True, slots=True)
class FirstByKey(Operator):
    """The `n` pairs that a stable sort would put first, in that order."""

    n: int

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        return BlockStream(lambda: attempt.closed_at_end(self._first(attempt, stream)))

    def budget_bytes(self, attempt: RunningAttempt) -> int:
        return attempt.run.settings.budget_bytes // 4

    def _first(self, attempt: RunningAttempt, stream: Stream) -> Generator[Block]:
        """Rows are held, and cut down to `n` when they are many. If even `n` take too much memory, they go
        to an external sort. `last` is a key that `n` rows are known not to come after.
        """
        half_bytes = self.budget_bytes(attempt) // 2
        held, last = Buffer(half_bytes), None
        with new_sort(attempt, half_bytes) as sort:
            for block in stream.blocks():
                block = block if last is None else _before(block, last)
                if block.is_large_row:
                    _hand_over(held, sort)
                    sort.add(block)
                elif len(block):
                    held.add(block)
                del block  # Free it before the next one is made.
                if held.rows < max(2 * self.n, _LEAST_SORTED_ROWS) and held.footprint_bytes < half_bytes:
                    continue
                if held.rows > self.n:
                    for piece in first_rows(held.take().sorted(_PIECE_BYTES), self.n):
                        held.add(piece)
                        last = piece.keys[-1:]
                if held.footprint_bytes > half_bytes // 2:
                    _hand_over(held, sort)
            _hand_over(held, sort)
            for block in first_rows(sort.sorted(), self.n):
                yield block.with_values()
                if (
                    sort.runs_written
                ):  # Arrow would keep the merge's small buffers beside the sink's large ones.
                    pa.default_memory_pool().release_unused()


def _hand_over(held: Buffer, sort: ExternalSort) -> None:
    if held.rows:
        sort.add(held.take())


def _before(block: Block, key: pa.Array) -> Block:
    """The rows whose key is less than the one in `key`."""
    view = keys.comparable if block.keys.type == key.type else keys.encoded
    rows = np.flatnonzero(pc.less(view(block.keys), view(key)[0]).to_numpy(zero_copy_only=False))
    return block if len(rows) == len(block) else block.take(rows)
