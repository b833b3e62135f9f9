"""The operators on either side of an aggregate's shuffle, and its combiner. See `task.aggregates`."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns.kinds import tagged
from asyncmr.columns.text import Numbers
from asyncmr.errors import ContractError
from asyncmr.shuffle import key_rule, keys
from asyncmr.shuffle.block import Block
from asyncmr.task import bad_records
from asyncmr.task.aggregates import measures
from asyncmr.task.aggregates.finishing import Finisher, Recipe, Totals
from asyncmr.task.aggregates.measures import Measure
from asyncmr.task.attempt import NO_POSITION, RunningAttempt, show
from asyncmr.task.combining import ColumnCombiner
from asyncmr.task.origin import Origin
from asyncmr.task.program import Operator
from asyncmr.task.selectors import Selector
from asyncmr.task.sources.grouped import GroupedStream
from asyncmr.task.sources.shuffled import SortedPartition
from asyncmr.task.sources.table_fields import with_fields
from asyncmr.task.streams import BlockStream, ColumnStream, RecordStream, Stream
from asyncmr.task.tally import Tally
from asyncmr.wire.attempts import BadRecord


@dataclass(frozen=True, slots=True)
class Aggregation:
    """The measures that the recipes need. They are taken from the values selected from each record.

    `selected` is the number of those values. Unless it `has_key`, all records are one group, which has a
    result even if there are none.
    """

    origin: Origin
    selected: int
    measures: tuple[Measure, ...]
    recipes: tuple[Recipe, ...]
    has_key: bool

    def mark(self, names: pa.Array, row: int) -> _GroupMark:
        key = columns.to_python(keys.to_column(names)[row : row + 1])[0]
        if self.has_key:
            return _GroupMark(f"a key of {self.origin}", show(key))
        return _GroupMark(f"the records given to {self.origin}", "")

    def may_skip(self, attempt: RunningAttempt, error: Exception) -> bool:
        return self.has_key and bad_records.may_skip(attempt, error)

    def fail(self, attempt: RunningAttempt, error: Exception, mark: _GroupMark | None) -> NoReturn:
        attempt.blamed, attempt.function = mark, f"operator {self.origin.call if mark else self.origin}"
        attempt.is_pipeline, attempt.could_skip = True, self.has_key
        raise error from error.__cause__


@dataclass(frozen=True, slots=True)
class _GroupMark:
    place: str
    key: str
    position: int = NO_POSITION
    path: None = None

    def describe(self, exactly: bool = True) -> BadRecord:
        return BadRecord(self.position, self.place, self.key)


@dataclass(frozen=True, slots=True)
class TakeMeasures(Operator):
    """Turns pairs with the selected values into pairs with the measures."""

    aggregation: Aggregation

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        return BlockStream(lambda: filter(len, (self._measured(attempt, block) for block in stream.blocks())))

    def _measured(self, attempt: RunningAttempt, block: Block) -> Block:
        try:
            return self._measures_of(block)
        except ContractError as error:
            good = self._without_unsortable(attempt, block)
            if len(good) == len(block):
                self.aggregation.fail(attempt, _unsortable(error), None)
        return self._measured(attempt, good) if len(good) else good

    def _measures_of(self, block: Block) -> Block:
        selected, taken = measures.members(block.values, self.aggregation.selected), []
        for measure in self.aggregation.measures:
            if measure.value is None:
                taken.append(pa.array(np.ones(len(block), np.int64)))
            elif measure.kind == "count":
                taken.append(pa.array(measures.is_present(selected[measure.value]).astype(np.int64)))
            elif measure.needs_sorting:
                taken.append(keys.checked(selected[measure.value]))
            else:
                taken.append(selected[measure.value])
        return Block(block.keys, measures.as_one_column(taken))

    def _without_unsortable(self, attempt: RunningAttempt, block: Block) -> Block:
        """A record whose value cannot be compared as a key fails, or is skipped, as one with a bad key is."""
        aggregation, errors = self.aggregation, dict[int, tuple[Any, Exception]]()
        selected = measures.members(block.values, aggregation.selected)
        for measure in aggregation.measures:
            if measure.needs_sorting and measure.value is not None:
                for row, value in enumerate(columns.records(selected[measure.value])):
                    try:
                        key_rule.plain(value)
                    except ContractError as error:
                        errors.setdefault(row, (value, _unsortable(error)))
        for _, (value, refusal) in sorted(errors.items()):
            mark = _GroupMark(f"a value given to {aggregation.origin}", show(value))
            if not bad_records.may_skip(attempt, refusal):
                aggregation.fail(attempt, refusal, mark)
            skipped = BadRecord(mark.position, mark.place, mark.key, traceback=str(refusal))
            bad_records.leave_out_within_limit(attempt, skipped)
        return block.take(np.delete(np.arange(len(block)), list(errors)))


def _unsortable(error: ContractError) -> ContractError:
    return ContractError(f"count_distinct and quantile compare values as keys, and {error}")


@dataclass(frozen=True, slots=True)
class ShrinkMeasures(ColumnCombiner):
    """The combiner. If a key fails here and may be skipped, it is left for its reducer to skip."""

    aggregation: Aggregation

    def fold_name(self, values: pa.Array) -> str | None:
        first, *others = self.aggregation.measures
        return None if others else measures.fold_name(first.kind, values)

    def combine(self, attempt: RunningAttempt, names: pa.Array, values: pa.Array, starts: Numbers) -> Block:
        aggregation, kinds = self.aggregation, [each.kind for each in self.aggregation.measures]

        def failed(group: int, error: Exception) -> None:
            if not aggregation.may_skip(attempt, error):
                aggregation.fail(attempt, error, aggregation.mark(names, group))

        shrunk, rows = measures.shrink(kinds, measures.members(values, len(kinds)), starts, failed)
        if len(shrunk[0]) > len(names):
            names = names.take(np.repeat(np.arange(len(rows)), rows))
        return Block(names, measures.as_one_column(shrunk))


@dataclass(frozen=True, slots=True)
class FinishAggregates(Operator):
    """Gives `(key, result)` for each key, or with `names` a dict, which begins with the `key_fields`.

    Each of those is a name, and what selects its value from the key.
    """

    aggregation: Aggregation
    names: tuple[str, ...] = ()
    key_fields: tuple[tuple[str, Selector], ...] = ()

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        assert isinstance(stream, GroupedStream)
        aggregation = self.aggregation

        def sort(place: int) -> Iterator[pa.Array]:
            assert isinstance(stream, SortedPartition)
            return stream.sorted_within_keys(
                lambda values: keys.from_column(measures.members(values, len(aggregation.measures))[place])
            )

        def batches() -> Iterator[pa.Array]:
            finisher, is_empty = Finisher(aggregation.measures, aggregation.recipes, sort), True
            for totals in attempt.timed("combining", finisher.totals(stream.sorted_blocks(""))):
                yield from filter(len, [self._without_failures(attempt, totals)])
                is_empty = False
            if is_empty and not aggregation.has_key:
                counts = [each.name in ("count", "count_distinct") for each in aggregation.recipes]
                yield self._records(
                    pa.nulls(1), [pa.array([0]) if is_count else pa.nulls(1) for is_count in counts]
                )

        return ColumnStream(batches)

    def _without_failures(self, attempt: RunningAttempt, totals: Totals) -> pa.Array:
        records = self._records(keys.to_column(totals.keys), totals.results)
        for row, error in sorted(totals.errors.items()):
            mark = self.aggregation.mark(totals.keys, row)
            if not self.aggregation.may_skip(attempt, error):
                self.aggregation.fail(attempt, error, mark)
            skipped = BadRecord(mark.position, mark.place, mark.key, traceback=attempt.explain(error))
            bad_records.leave_out_within_limit(attempt, skipped)
        return (
            records.take(np.delete(np.arange(len(records)), list(totals.errors)))
            if totals.errors
            else records
        )

    def _records(self, names: pa.Array, results: list[pa.Array]) -> pa.Array:
        if not self.names:
            return columns.tuples([names, *results])
        fields = {name: selector.values_of(names) for name, selector in self.key_fields}
        fields |= zip(self.names, results, strict=True)
        return tagged("dict", pa.StructArray.from_arrays(list(fields.values()), list(fields)))


@dataclass(frozen=True, slots=True)
class CountRecords(Operator):
    """Gives one number for the task."""

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        def count() -> Iterator[Any]:
            yield sum(map(_length, with_fields(stream, ())))

        return RecordStream(count)


def _length(stream: Stream) -> int:
    if stream.is_columnar:
        return sum(map(len, stream.batches()))
    tally = Tally()
    deque(tally.counting(stream.records()), maxlen=0)
    return tally.count
