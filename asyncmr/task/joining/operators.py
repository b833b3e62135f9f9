"""The two ways in which a stage's own pairs meet the other side of a join."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.shuffle import hash_order, spill
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.external_sort import ExternalSort
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.joining.merging import NO_ROWS, merged
from asyncmr.task.joining.one_key import JoinKind
from asyncmr.task.joining.table import BroadcastTable
from asyncmr.task.operators.grouping import checked_partition
from asyncmr.task.operators.sorting import new_sort
from asyncmr.task.origin import Origin
from asyncmr.task.program import Operator
from asyncmr.task.selectors import Selector
from asyncmr.task.sources.shuffled import SortedPartition
from asyncmr.task.streams import ColumnStream, Stream


@dataclass(frozen=True, slots=True)
class _Joining(Operator):
    """The stream is the left side of the join, unless it `is_right`.

    The other side comes over the stage's edges with the indexes `edges`.
    """

    kind: JoinKind
    edges: tuple[int, ...]
    is_right: bool

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        return ColumnStream(lambda: attempt.closed_at_end(self._joined(attempt, stream)))

    def budget_bytes(self, attempt: RunningAttempt) -> int:
        """All the joins of a stage together take up to a third."""
        all_edges = sum(edge.kind != "summary" for edge in attempt.spec.edges)
        return attempt.run.settings.budget_bytes * len(self.edges) // (3 * all_edges)

    def _joined(self, attempt: RunningAttempt, stream: Stream) -> Generator[pa.Array]:
        raise NotImplementedError

    def _load_other_side(self, attempt: RunningAttempt, sort: ExternalSort) -> bool:
        """Returns whether all of it is still in memory."""
        segments, has_large_rows = attempt.segments(self.edges), False
        with attempt.doing("merging"):
            for block in attempt.timed("reading", spill.read(segments)):
                has_large_rows |= block.is_large_row
                sort.add(hash_order.with_hashes(block))
                del block  # Free it before the next one is made.
        attempt.products.input_bytes += sum(segment.length for segment in segments)
        return not (sort.runs_written or has_large_rows)


@dataclass(frozen=True, slots=True)
class MergeJoin(_Joining):
    """For a stream in hash order: a shuffle's sorted partition, or records that are still in its order."""

    origin: Origin

    def _joined(self, attempt: RunningAttempt, stream: Stream) -> Generator[pa.Array]:
        with new_sort(attempt, self.budget_bytes(attempt)) as sort:
            self._load_other_side(attempt, sort)
            blocks: Iterable[Block]
            if isinstance(stream, SortedPartition):
                blocks = (grouped.block for grouped in stream.sorted_blocks(""))
            else:
                blocks = checked_partition(attempt, self.origin, stream.blocks())
            own = attempt.timed("user code", map(hash_order.with_hashes, blocks))
            sides = (sort.sorted(), own) if self.is_right else (own, sort.sorted())
            yield from attempt.timed("merging", merged(*sides, self.kind))


@dataclass(frozen=True, slots=True)
class BroadcastJoin(_Joining):
    """For a stream in any order.

    `kind` is given as if the stream were the left side. It never keeps unmatched rows of the broadcast side.
    """

    def _joined(self, attempt: RunningAttempt, stream: Stream) -> Generator[pa.Array]:
        with new_sort(attempt, self.budget_bytes(attempt) * 2 // 3) as sort:
            join = self._by_lookup if self._load_other_side(attempt, sort) else self._by_sorting
            own = attempt.timed("user code", map(hash_order.with_hashes, stream.blocks()))
            for column in attempt.timed("merging", join(attempt, own, sort.sorted())):
                yield columns.tuples(_members(column)[::-1]) if self.is_right else column
                del column  # Free it before the next one is made.

    def _by_lookup(
        self, attempt: RunningAttempt, own: Iterator[Block], other: Iterator[Block]
    ) -> Iterator[pa.Array]:
        table = BroadcastTable(Block.concat(list(other) or [NO_ROWS]))
        for block in own:
            yield from table.joined(block, self.kind)
            del block  # Free it before the next one is made.

    def _by_sorting(
        self, attempt: RunningAttempt, own: Iterator[Block], other: Iterator[Block]
    ) -> Iterator[pa.Array]:
        """For a side that has turned out too large for memory: the same result, in the same order.

        The stream's rows are numbered, sorted by key and merged, and the result is sorted by those numbers.
        """
        budget_bytes = self.budget_bytes(attempt) // 6
        with (
            new_sort(attempt, budget_bytes) as by_key,
            new_sort(attempt, budget_bytes) as by_number,
        ):
            rows = 0
            for block in own:
                numbers, rows = pa.array(np.arange(rows, rows + len(block))), rows + len(block)
                by_key.add(Block(block.keys, columns.tuples([numbers, block.values])))
                del block
            for column in merged(by_key.sorted(), other, self.kind):
                if self.kind.gives_pairs:
                    numbered, rights = _members(column)
                    numbers, lefts = _members(numbered)
                    by_number.add(Block(numbers, columns.tuples([lefts, rights])))
                else:
                    by_number.add(Block(*_members(column)))
            yield from (block.with_values().values for block in by_number.sorted())


def _members(pairs: pa.Array) -> list[pa.Array]:
    return [Selector(fields=(place,)).values_of(pairs) for place in (0, 1)]
