"""A task's partition of earlier stages' shuffle files, sorted so that equal keys are neighbours."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from asyncmr.shuffle import hash_order, spill
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.external_sort import ExternalSort
from asyncmr.shuffle.groups import GroupedBlock, GroupFinder, Groups
from asyncmr.task.attempt import RunningAttempt, show_key
from asyncmr.task.program import Source, UserParts
from asyncmr.task.sources.grouped import GroupedStream
from asyncmr.task.sources.key_cursor import KeyCursor
from asyncmr.task.sources.ranking import ranked
from asyncmr.task.streams import Stream


@dataclass(frozen=True, slots=True)
class ShuffleSource(Source):
    """Reads the stage's first `edges` edges. Keys ascend, unless they come `in_hash_order`.

    A key's values come in the order of the edges, and then of the tasks that wrote them. With `sort_values`
    they are sorted: by themselves if it is True, or else by what it returns for each. They are also sorted if
    their blocks were written with ranks.

    `sorts` is how many sorts share the budget: the main one, and one for each call of `sorted_within_keys`.
    """

    sort_values: bool | Callable[[Any], Any] = False
    edges: int = 1
    in_hash_order: bool = False
    sorts: int = 1

    @contextmanager
    def open(self, attempt: RunningAttempt, budget_bytes: int) -> Iterator[Stream]:
        with ExitStack() as open_sorts:
            prefixes = (f"{attempt.scratch_prefix}run{number or ''}-" for number in range(self.sorts))
            sorts = [
                open_sorts.enter_context(closing(ExternalSort(budget_bytes // self.sorts, prefix)))
                for prefix in prefixes
            ]
            partition = SortedPartition(attempt, sorts[0], self, sorts[1:])
            yield partition
            partition.note_totals()

    def user_parts(self) -> UserParts:
        return [("the sort_values function", self.sort_values)]


class SortedPartition(GroupedStream):
    def __init__(
        self,
        attempt: RunningAttempt,
        sort: ExternalSort,
        source: ShuffleSource,
        spare_sorts: Iterable[ExternalSort] = (),
    ) -> None:
        self._spare_sorts = iter(spare_sorts)
        self._attempt, self._sort, self._sort_values = attempt, sort, source.sort_values
        self._segments = attempt.segments(range(source.edges))
        self._in_hash_order = source.in_hash_order
        self._group_finder = GroupFinder()
        self._cursor = attempt.cursor = KeyCursor(self._group_finder)

    def sorted_blocks(self, reader: str) -> Iterator[GroupedBlock]:
        attempt, cursor = self._attempt, self._cursor
        with attempt.doing("merging"):
            for loaded, block in enumerate(attempt.timed("reading", spill.read(self._segments)), 1):
                for piece in ranked(attempt, self._sort_values, block):
                    self._sort.add(hash_order.with_hashes(piece) if self._in_hash_order else piece)
                cursor.rows += len(block)
                cursor.loaded_fraction = loaded / len(self._segments)
                del block, piece
        attempt.function = reader
        blocks = self._sort.sorted()
        if self._in_hash_order:
            blocks = map(hash_order.without_hashes, blocks)
        return attempt.timed("merging", map(self._noted, self._group_finder.group(blocks)))

    def sorted_within_keys(self, select: Callable[[pa.Array], pa.Array]) -> Iterator[pa.Array]:
        """The columns of keys that `select` makes from the values, sorted within each key in hash order."""
        attempt, sort = self._attempt, next(self._spare_sorts)
        with attempt.doing("merging"):
            for block in attempt.timed("reading", spill.read(self._segments)):
                sort.add(Block(hash_order.sort_keys(block.keys), pa.nulls(len(block)), select(block.values)))
                del block
        yield from (block.ranks for block in attempt.timed("merging", sort.sorted()))

    def groups(self, reader: str) -> Groups:
        self._cursor.groups = Groups(self.sorted_blocks(reader))
        return self._cursor.groups

    def after_last_key(self) -> Iterator[Any]:
        """Yields nothing. No key is to blame if the sink then fails."""
        self._cursor.groups = None
        yield from ()

    def note_totals(self) -> None:
        products, group_finder = self._attempt.products, self._group_finder
        self._attempt.count("reduce_input_groups", group_finder.groups)
        products.input_bytes += sum(segment.length for segment in self._segments)
        products.input_rows, products.sorted_runs = group_finder.rows, self._sort.runs_written
        products.hot_keys = [(show_key(key), rows) for key, rows in group_finder.largest_groups()]

    def _noted(self, grouped: GroupedBlock) -> GroupedBlock:
        """Write the block's keys to the crash note, with the key before them, which may still be running."""
        first = max(0, self._group_finder.groups - len(grouped.starts) - 1)
        self._attempt.crash_note.note_stretch(first, self._group_finder.groups - first)
        return grouped
