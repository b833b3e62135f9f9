"""A reduce task: sorts its partition, and reduces each key."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, Self

from msgspec.structs import replace

from asyncmr import columns
from asyncmr.api.job import function_name
from asyncmr.formats.base import Batch
from asyncmr.shuffle import keys, reducers, spill
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.external_sort import ExternalSort
from asyncmr.shuffle.groups import Census, Grouped, Groups
from asyncmr.task import bad_records
from asyncmr.task.attempt import RunningAttempt, show
from asyncmr.task.calls import calls
from asyncmr.task.combining import fold_sorted
from asyncmr.task.key_cursor import KeyCursor
from asyncmr.task.map_output import combiner_of
from asyncmr.task.partitioning import sort_budget_bytes
from asyncmr.task.ranking import ranked
from asyncmr.task.writing import write_batches, write_records
from asyncmr.wire.attempts import Outcome


class _Partition:
    """A reducer's input. Inside `with`, `blocks` gives it in order, once."""

    def __init__(self, attempt: RunningAttempt) -> None:
        self._attempt, self.census = attempt, Census()
        self.cursor = attempt.cursor = KeyCursor(self.census)
        budget_bytes = attempt.run.settings.budget_bytes - sort_budget_bytes(attempt)
        self.sort = ExternalSort(budget_bytes, f"{attempt.scratch_prefix}run-")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.sort.close()

    def blocks(self) -> Iterator[Grouped]:
        attempt, inputs = self._attempt, self._attempt.run.inputs
        with attempt.stage("merging"):
            for loaded, block in enumerate(attempt.timed("reading", spill.read(inputs)), 1):
                for piece in ranked(attempt, block):
                    self.sort.add(piece)
                self.cursor.rows += len(block)
                self.cursor.loaded_fraction = loaded / len(inputs)
                del block, piece
        attempt.function = f"reduce function {function_name(attempt.job.reduce)}"
        return attempt.timed("merging", map(self._noted, self.census.group(self.sort.sorted())))

    def reduced(self, reduce: Callable[..., Any]) -> Iterator[Any]:
        """What the function yields, called for each key."""
        self.cursor.groups = Groups(self.blocks())
        return chain(calls(self._attempt, "reduce", reduce, self.cursor.groups), self._after_last_key())

    def _after_last_key(self) -> Iterator[Any]:
        """No key is to blame if the writer then fails."""
        self.cursor.groups = None
        yield from ()

    def _noted(self, grouped: Grouped) -> Grouped:
        """The last key of the block before may still be in hand."""
        first = max(0, self.census.groups - len(grouped.starts) - 1)
        self._attempt.crash_note.note_stretch(first, self.census.groups - first)
        return grouped


def run_reduce(attempt: RunningAttempt) -> Outcome:
    """The built-in reducers work on columns, where no single key can be left out."""
    reduce, is_told_to_skip = attempt.job.reduce, bool(attempt.run.assignment.skips)
    if reduce is reducers.values and not is_told_to_skip:
        return _run(attempt, lambda partition: write_batches(attempt, _values(partition.blocks())))
    if isinstance(reduce, reducers.Fold) and not is_told_to_skip:
        try:
            return _run(
                attempt, lambda partition: write_batches(attempt, _folded(attempt, partition.blocks()))
            )
        except Exception as error:
            if not bad_records.may_skip(attempt, error):
                raise
        attempt.counts, attempt.blamed = {}, None
        attempt.switch("user code")
    return _run(attempt, lambda partition: write_records(attempt, partition.reduced(_function(attempt))))


def rehearse_reduce(attempt: RunningAttempt) -> None:
    with _Partition(attempt) as partition:
        deque(partition.reduced(_function(attempt)), maxlen=0)


def _run(attempt: RunningAttempt, write: Callable[[_Partition], Outcome]) -> Outcome:
    with _Partition(attempt) as partition:
        written, census = write(partition), partition.census
    attempt.count("reduce_input_groups", census.groups)
    return replace(
        written,
        input_bytes=sum(segment.length for segment in attempt.run.inputs),
        input_rows=census.rows,
        hot_keys=tuple((show(key)[:200], rows) for key, rows in census.hottest()),
        sorted_runs=partition.sort.runs_written,
    )


def _function(attempt: RunningAttempt) -> Callable[..., Any]:
    """`mr.count` adds up what the maps have counted."""
    reduce = combiner_of(attempt) if isinstance(attempt.job.reduce, reducers.Fold) else attempt.job.reduce
    assert reduce is not None
    return reduce


def _values(blocks: Iterable[Grouped]) -> Iterator[Batch]:
    return (grouped.block.values for grouped in blocks)


def _folded(attempt: RunningAttempt, blocks: Iterable[Grouped]) -> Iterator[Batch]:
    reduce = _function(attempt)
    assert isinstance(reduce, reducers.Fold)
    return map(_as_pairs, fold_sorted(attempt, reduce, blocks))


def _as_pairs(block: Block) -> Batch:
    return columns.tuples([keys.shown(block.keys), block.values])
