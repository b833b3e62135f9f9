"""The three forms of a job's map. Each comes straight after the splits that it reads."""

import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

import pyarrow as pa

from asyncmr import columns
from asyncmr.errors import ContractError
from asyncmr.formats.base import Batch
from asyncmr.process.newer_types import DICTS
from asyncmr.shuffle import keys
from asyncmr.shuffle.block import Block, same_as_keys
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.batched import PerFile
from asyncmr.task.functions import function_name
from asyncmr.task.operators.batch_calls import batch_calls
from asyncmr.task.operators.calls import calls
from asyncmr.task.plain_calls import plain_calls
from asyncmr.task.program import Operator, UserParts
from asyncmr.task.sources.files import SplitStream
from asyncmr.task.streams import BlockStream, ColumnStream, RecordStream, Stream

# What `map_batches` returns is cut to this, so that the working space for it does not grow with it.
_BLOCK_ROWS = 2**19
_BLOCK_BYTES = 16 * 2**20


@dataclass(frozen=True, slots=True)
class Map(Operator):
    """`function(record)` yields any number of records."""

    function: Callable[[Any], Any]
    concurrency: int

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        assert isinstance(stream, SplitStream)
        read = stream.reading.records
        return RecordStream(
            lambda: calls(attempt, "map", self.function, read(stream.splits), self.concurrency)
        )

    def user_parts(self) -> UserParts:
        return [("the map function", self.function)]


@dataclass(frozen=True, slots=True)
class MapSplit(Operator):
    """`function(records)` is called once, with all of them."""

    function: Callable[[Iterator[Any]], Any]

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        assert isinstance(stream, SplitStream)

        def start() -> Iterator[Any]:
            records = stream.records()
            if attempt.retrying is not None:  # It cannot be called for single records.
                return records
            attempt.function = f"map_split function {function_name(self.function)}"
            attempt.is_in_map_split = True
            return chain(plain_calls(self.function, [records], spread=False), raise_what_it_caught())

        def raise_what_it_caught() -> Iterator[Any]:
            if stream.reading.failure:
                raise stream.reading.failure
            yield from ()

        return RecordStream(start)

    def user_parts(self) -> UserParts:
        return [("the map_split function", self.function)]


@dataclass(frozen=True, slots=True)
class MapBatches(Operator):
    """`function(batch)` takes an Arrow batch, and returns one. If it `gives_pairs`, it returns two arrays.

    Where it returns None for the values, they are None; or, with `keys_are_values`, the keys.
    """

    function: Callable[..., Any]
    gives_pairs: bool
    keys_are_values: bool = False

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        assert isinstance(stream, SplitStream)
        return (BlockStream if self.gives_pairs else ColumnStream)(lambda: self._calls(attempt, stream))

    def converted(self, returned: Any) -> Iterable[Any]:
        """What a call has returned, as blocks if it `gives_pairs`, and else as batches."""
        if returned is None:
            return ()
        return filter(
            len, self._blocks_of_arrays(returned) if self.gives_pairs else _output_batches(returned)
        )

    def user_parts(self) -> UserParts:
        return [("the map_batches function", self.function)]

    def _calls(self, attempt: RunningAttempt, stream: SplitStream) -> Iterator[Any]:
        function, reading = self.function, stream.reading
        attempt.function = f"map_batches function {function_name(function)}"
        if isinstance(function, PerFile):
            for _, alike in groupby(stream.splits, lambda pair: (pair[0], pair[1].file)):
                of_file = list(alike)
                returned = function([split for _, split in of_file], reading.batches(of_file))
                yield from chain.from_iterable(map(self.converted, returned))
            return

        def call(batch: Batch) -> Iterable[Any]:
            return self.converted(function(batch))

        yield from batch_calls(attempt, call, reading, reading.batches(stream.splits))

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
        if values is None and self.keys_are_values:
            values = (
                same_as_keys(len(key_column)) if keys.is_native(key_column) else keys.to_column(key_column)
            )
        return Block(key_column, pa.nulls(len(key_column)) if values is None else values)


def _column(returned: Any) -> pa.Array:
    cause = ""
    try:
        if not isinstance(returned, (str, bytes, *DICTS)):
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
