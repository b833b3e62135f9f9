"""A dataset's operators on the records of each key, other than aggregates."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass
from inspect import isasyncgen
from itertools import chain
from types import GeneratorType
from typing import Any

import pyarrow as pa

from asyncmr.columns.text import Numbers
from asyncmr.errors import ContractError
from asyncmr.shuffle import hash_order
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.groups import GroupedBlock, GroupFinder
from asyncmr.task import bad_records
from asyncmr.task.attempt import RunningAttempt, show
from asyncmr.task.call_site import CallSite
from asyncmr.task.combining import ColumnCombiner
from asyncmr.task.functions import is_async
from asyncmr.task.origin import Origin
from asyncmr.task.plain_calls import results
from asyncmr.task.program import Operator, UserParts
from asyncmr.task.sources.grouped import GroupedStream
from asyncmr.task.sources.shuffled import SortedPartition
from asyncmr.task.spool import Spool
from asyncmr.task.streams import ColumnStream, RecordStream, Stream


@dataclass(frozen=True, slots=True)
class GroupInPlace(Operator):
    """Replaces a shuffle, for pairs that are already partitioned and sorted as it would leave them."""

    origin: Origin

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        return _Neighbours(lambda: checked_partition(attempt, self.origin, stream.blocks()))


def checked_partition(attempt: RunningAttempt, origin: Origin, blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks, which should be the task's partition in hash order."""
    order = hash_order.OrderCheck(attempt.run.assignment.number, attempt.spec.tasks)
    for block in filter(len, blocks):
        if not order.goes_on_with(block.keys):
            attempt.blamed, attempt.function, attempt.is_pipeline = None, "", True
            raise ContractError(
                f"{origin} found keys that have changed since they were shuffled: a key function must "
                "give the same result each time, and leave its record as it is"
            )
        yield block
        del block


@dataclass(frozen=True, slots=True)
class _Neighbours(GroupedStream):
    start: Callable[[], Iterator[Block]]

    def sorted_blocks(self, reader: str) -> Iterator[GroupedBlock]:
        return GroupFinder().group(self.start())


class KeepFirst(ColumnCombiner):
    """The combiner of `distinct`."""

    def combine(self, attempt: RunningAttempt, names: pa.Array, values: pa.Array, starts: Numbers) -> Block:
        return Block(names, values.take(starts))


@dataclass(frozen=True, slots=True)
class FirstOfEachKey(Operator):
    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        assert isinstance(stream, GroupedStream)

        def firsts() -> Iterator[pa.Array]:
            for grouped in stream.sorted_blocks(""):
                if len(grouped.starts) == len(grouped.rows):
                    yield grouped.block.values
                elif len(grouped.starts):
                    yield grouped.block.values.take(grouped.starts)

        return ColumnStream(firsts)


@dataclass(frozen=True, slots=True)
class _Group:
    """What a failure shows as the record that a reduce was given."""

    key: Any
    values: Iterable[Any] = ()

    def __repr__(self) -> str:
        return f"the values of the key {show(self.key)}"


@dataclass(frozen=True, slots=True)
class ReduceGroups(Operator):
    """`function(key, values)` yields records. Unlike `Reduce`, it fails and skips as a dataset's operator."""

    origin: Origin
    function: Callable[..., Any]
    concurrency: int

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        assert isinstance(stream, GroupedStream)
        function, is_input = self.function, isinstance(stream, SortedPartition)

        def admitted(groups: Iterable[Any]) -> Iterable[Any]:
            if not isinstance(stream, SortedPartition):
                return groups
            return chain(bad_records.admitted(attempt, groups), stream.after_last_key())

        def streamed() -> Iterator[Any]:
            groups = stream.groups("")
            for key, values in admitted(groups):
                try:
                    returned = function(key, values)
                    yield from returned if type(returned) is GeneratorType else results(returned)
                except BaseException as error:
                    if groups.failure is not None:  # Reading the values failed, and not the function.
                        raise groups.failure from None
                    site.fail(error, site.mark(_Group(key)))

        def kept() -> Iterator[_Group]:
            """Values that can be read again, and after the next key has been taken."""
            return (_Group(key, Spool(values)) for key, values in admitted(stream.groups("")))

        async def outputs_of(group: _Group) -> AsyncIterator[Any]:
            returned = function(group.key, iter(group.values))
            if isasyncgen(returned):
                async for output in returned:
                    yield output
            else:
                for output in results(await returned):
                    yield output

        site = CallSite(attempt, self.origin, RecordStream(kept, is_input))
        if is_async(function):
            from asyncmr.task.operators.async_calls import site_calls  # Most slots never need asyncio.

            return site.giving(lambda: site_calls(site, outputs_of, self.concurrency))
        if site.is_skipping:
            return site.flat_map(lambda group: function(group.key, iter(group.values)), results)
        return site.giving(streamed)

    def user_parts(self) -> UserParts:
        return [(f"the function of {self.origin}", self.function)]
