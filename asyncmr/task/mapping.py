"""Runs whichever map a job has over a task's splits."""

import reprlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from typing import Any

import pyarrow as pa

from asyncmr import columns
from asyncmr.api.job import function_name
from asyncmr.errors import ContractError
from asyncmr.formats.base import Batch
from asyncmr.shuffle import key_rule, keys, reducers
from asyncmr.shuffle.block import Block, echo
from asyncmr.task import bad_records
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.batch_calls import batch_calls
from asyncmr.task.batched import PerFile
from asyncmr.task.calls import calls
from asyncmr.task.plain_calls import plain_calls
from asyncmr.task.program import Feed, TaskSplits
from asyncmr.task.records import Records

# What `map_batches` returns is cut to this, so that the working space for it does not grow with it.
_BLOCK_ROWS = 2**19
_BLOCK_BYTES = 16 * 2**20


def blocks_of(pairs: Iterator[Any]) -> Iterator[Block]:
    for key_column, values in columns.collect_pairs(pairs, key_rule.plain):
        make = keys.from_python if isinstance(key_column, list) else keys.from_column
        yield Block(make(key_column), values)
        del key_column, values


class Mapping:
    """The output of a map task, as blocks for the shuffle or as what a map-only job writes."""

    def __init__(self, attempt: RunningAttempt, splits: TaskSplits) -> None:
        self._attempt, self._job = attempt, attempt.job
        self.input = attempt.cursor = Records(attempt, splits)
        feeds = attempt.program.feeds
        # Neighbours that are mapped alike run as one, so that `map_split` is called once a task.
        self._runs = [
            (feeds[run[0][0]], run)
            for run in (list(alike) for _, alike in groupby(splits, lambda pair: self._kind(feeds[pair[0]])))
        ]

    def _kind(self, feed: Feed) -> tuple[int, bool]:
        return id(feed.map), self._attempt.program.passes_columns(feed)

    def _is_batched(self, feed: Feed) -> bool:
        return feed.map is None and self._job.map_batches is not None

    @property
    def is_columnar(self) -> bool:
        """Whether a map-only job's output never becomes Python objects."""
        return all(
            self._is_batched(feed) or self._attempt.program.passes_columns(feed) for feed, _ in self._runs
        )

    def blocks(self) -> Iterator[Block]:
        for feed, splits in self._runs:
            if self._is_batched(feed):
                yield from self._batch_calls(splits, self._blocks_of_arrays)
            elif self._attempt.program.passes_columns(feed):
                for column in self.input.columns(splits):
                    members = columns.fields(column) or []
                    if len(members) == 2:
                        yield Block(keys.from_column(members[0]), members[1])
                    else:
                        yield from blocks_of(columns.records(column))
            else:
                yield from blocks_of(self._record_calls(feed, splits))

    def output_batches(self) -> Iterator[Batch]:
        for feed, splits in self._runs:
            yield from (
                self._batch_calls(splits, _output_batches)
                if self._is_batched(feed)
                else self.input.columns(splits)
            )

    def output_records(self) -> Iterator[Any]:
        def of(feed: Feed, splits: TaskSplits) -> Iterator[Any]:
            if self._is_batched(feed):
                return chain.from_iterable(map(columns.records, self._batch_calls(splits, _output_batches)))
            return self._record_calls(feed, splits)

        return chain.from_iterable(of(*run) for run in self._runs)

    def rehearse(self) -> None:
        """Make the calls, and drop what they give."""
        convert = _output_batches if self._job.reduce is None else self._blocks_of_arrays
        for feed, splits in self._runs:
            if self._is_batched(feed):
                deque(self._batch_calls(splits, convert), maxlen=0)
            elif self._attempt.program.passes_columns(feed):
                deque(self.input.columns(splits), maxlen=0)
            else:
                deque(self._record_calls(feed, splits), maxlen=0)

    def _record_calls(self, feed: Feed, splits: TaskSplits) -> Iterator[Any]:
        attempt, records = self._attempt, self.input.records(splits)
        mapper = feed.map or self._job.map
        if mapper is not None:
            return calls(attempt, "map", mapper, records)
        records = iter(bad_records.admitted(attempt, records))
        if self._job.map_split is None or attempt.retrying is not None:
            attempt.function = "input (the job has no map)"
            return records
        attempt.function = f"map_split function {function_name(self._job.map_split)}"
        return chain(plain_calls(self._job.map_split, [records], spread=False), self._after_map_split())

    def _after_map_split(self) -> Iterator[Any]:
        if self.input.failure:
            raise self.input.failure
        yield from ()

    def _batch_calls(self, splits: TaskSplits, convert: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
        attempt, function = self._attempt, self._job.map_batches
        assert function is not None
        attempt.function = f"map_batches function {function_name(function)}"
        if isinstance(function, PerFile):
            for _, alike in groupby(splits, lambda pair: (pair[0], pair[1].file)):
                run = list(alike)
                returned = function([split for _, split in run], self.input.batches(run))
                yield from filter(len, (piece for each in returned for piece in convert(each)))
            return

        def call(batch: Batch) -> Iterable[Any]:
            returned = function(batch)
            return filter(len, () if returned is None else convert(returned))

        yield from batch_calls(attempt, call, self.input, self.input.batches(splits))

    def _blocks_of_arrays(self, returned: Any) -> Iterator[Block]:
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise ContractError(f"it returned {_named(returned)}: return (keys, values), two arrays")
        given = [_column(returned[0]), *([] if returned[1] is None else [_column(returned[1])])]
        rows = len(given[0])
        if len(given[-1]) != rows:
            raise ContractError(f"it returned {rows} keys and {len(given[-1])} values: make them as long")
        for first in range(0, rows, _BLOCK_ROWS):
            stretch = [column[first : first + _BLOCK_ROWS] for column in given]
            for start, end in columns.cuts(stretch, _BLOCK_BYTES, _BLOCK_ROWS):
                yield self._block(*(column[start:end] for column in stretch))

    def _block(self, names: pa.Array, values: pa.Array | None = None) -> Block:
        key_column = keys.from_column(names)
        if values is None and self._job.reduce is reducers.values:
            values = echo(len(key_column)) if keys.is_native(key_column) else keys.shown(key_column)
        return Block(key_column, pa.nulls(len(key_column)) if values is None else values)


def _column(returned: Any) -> pa.Array:
    cause = ""
    try:
        if not isinstance(returned, str | bytes | dict):
            return columns.from_arrow(returned)
    except (TypeError, ValueError, pa.ArrowException) as error:
        cause = f" ({str(error)[:200]})"
    raise ContractError(f"it returned {_named(returned)} where an Arrow or NumPy array should be{cause}")


def _output_batches(returned: Any) -> list[Batch]:
    if isinstance(returned, pa.Table):
        return list(returned.combine_chunks().to_batches())
    return [returned if isinstance(returned, pa.RecordBatch) else _column(returned)]


def _named(returned: Any) -> str:
    return f"the {type(returned).__name__} {reprlib.repr(returned)}"
