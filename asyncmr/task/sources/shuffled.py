"""A task's partition of earlier stages' shuffle files, sorted so that equal keys are neighbours."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from asyncmr.shuffle import hash_order, spill
from asyncmr.shuffle.external_sort import ExternalSort
from asyncmr.shuffle.groups import GroupedBlock, GroupFinder, Groups
from asyncmr.task.attempt import RunningAttempt, show
from asyncmr.task.program import Source, UserParts
from asyncmr.task.sources.key_cursor import KeyCursor
from asyncmr.task.sources.ranking import ranked
from asyncmr.task.streams import Stream


@dataclass(frozen=True, slots=True)
class ShuffleSource(Source):
    """A key's values come in the order of the stage's first `edges` edges, then of the tasks that wrote them.

    With `sort_values`, they are sorted: by themselves if it is True, or else by what it returns for each.
    So are they if the blocks were written with ranks. Keys ascend, unless they come `in_hash_order`.
    """

    sort_values: bool | Callable[[Any], Any] = False
    edges: int = 1
    in_hash_order: bool = False

    @contextmanager
    def open(self, attempt: RunningAttempt, budget_bytes: int) -> Iterator[Stream]:
        with closing(ExternalSort(budget_bytes, f"{attempt.scratch_prefix}run-")) as sort:
            partition = SortedPartition(attempt, sort, self)
            yield partition
            partition.note_totals()

    def user_parts(self) -> UserParts:
        return [("the sort_values function", self.sort_values)]


class SortedPartition(Stream):
    """Its records are `(key, values)`. `reader` is what an error calls the function that takes them."""

    def __init__(self, attempt: RunningAttempt, sort: ExternalSort, source: ShuffleSource) -> None:
        self._attempt, self._sort, self._sort_values = attempt, sort, source.sort_values
        self._segments = attempt.segments(range(source.edges))
        self._in_hash_order = source.in_hash_order
        self._group_finder = GroupFinder()
        self._cursor = attempt.cursor = KeyCursor(self._group_finder)

    def records(self) -> Iterator[Any]:
        return iter(self.groups(""))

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
        products.hot_keys = [(show(key)[:200], rows) for key, rows in group_finder.largest_groups()]

    def _noted(self, grouped: GroupedBlock) -> GroupedBlock:
        """The last key of the block before may still be in hand."""
        first = max(0, self._group_finder.groups - len(grouped.starts) - 1)
        self._attempt.crash_note.note_stretch(first, self._group_finder.groups - first)
        return grouped
