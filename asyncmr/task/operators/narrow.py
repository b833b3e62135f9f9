"""A dataset's operators that call a function on each record."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from asyncmr.task import bad_records
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.call_site import CallSite, Function, is_true, iterable
from asyncmr.task.functions import is_async
from asyncmr.task.origin import Origin
from asyncmr.task.plain_calls import results
from asyncmr.task.products import Answers
from asyncmr.task.program import Operator, UserParts
from asyncmr.task.streams import RecordStream, Stream


@dataclass(frozen=True, slots=True)
class _Calling(Operator):
    """Of an `async def` function, `concurrency` calls run at once."""

    function: Function
    origin: Origin
    concurrency: int = 1

    def user_parts(self) -> UserParts:
        return [(f"the function of {self.origin}", self.function)]

    def _awaiting(self, site: CallSite, outputs_of: Function) -> Stream:
        """`outputs_of` is an async generator function, or an `async def` that returns a list."""
        from asyncmr.task.operators.async_calls import site_calls  # Most slots never need asyncio.

        return site.giving(lambda: site_calls(site, outputs_of, self.concurrency))


@dataclass(frozen=True, slots=True)
class MapEach(_Calling):
    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        site, function = CallSite(attempt, self.origin, stream), self.function

        async def outputs_of(record: Any) -> list[Any]:
            return [await function(record)]

        return self._awaiting(site, outputs_of) if is_async(function) else site.map(function)


@dataclass(frozen=True, slots=True)
class Filter(_Calling):
    """`number` is its place among the filters of its stage, under which its answers are counted."""

    number: int = 0

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        return self.keeping(CallSite(attempt, self.origin, stream), True)

    def keeping(self, site: CallSite, wanted: bool) -> Stream:
        if is_async(self.function) or site.is_skipping:
            return one_side(self.deciding(site), wanted)
        return site.filter(self.function, self._answers(site, wanted))

    def deciding(self, site: CallSite) -> Stream:
        """`(answer, record)` for each record."""
        function, answers = self.function, self._answers(site, True)

        async def outputs_of(record: Any) -> list[Any]:
            return [(is_true(await function(record)), record)]

        def counted(pair: tuple[bool, Any]) -> tuple[bool, Any]:
            if pair[0]:
                next(answers.hits.ticks)
            return pair

        if is_async(function):
            pairs = self._awaiting(site, outputs_of)
        elif site.is_skipping:
            pairs = site.keyed(lambda record: is_true(function(record)))
        else:
            decided = site.decided(function, answers.hits)
            return site.giving(lambda: answers.asked.counting(decided.records()))
        # These calls may be repeated, or made ahead and never needed. So an answer counts when it is taken.
        return site.giving(lambda: answers.asked.counting(map(counted, pairs.records())))

    def _answers(self, site: CallSite, wanted: bool) -> Answers:
        site.attempt.products.answers.append(answers := Answers(self.number, wanted))
        return answers


@dataclass(frozen=True, slots=True)
class FlatMap(_Calling):
    """The function may return any iterable. If it is `of_job`, a bare tuple, text or dict is a mistake."""

    of_job: bool = False

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        site, function = CallSite(attempt, self.origin, stream), self.function
        checked = results if self.of_job else iterable

        async def outputs_of(record: Any) -> AsyncIterator[Any]:
            returned = function(record)
            if inspect.isasyncgen(returned):
                async for output in returned:
                    yield output
            else:
                for output in checked(await returned):
                    yield output

        return self._awaiting(site, outputs_of) if is_async(function) else site.flat_map(function, checked)


@dataclass(frozen=True, slots=True)
class SidedStream(Stream):
    """Its records are `(side, record)`, where the side is True or False. `only` gives one side's records."""

    pairs: Stream
    only: Callable[[bool], Stream]

    def records(self) -> Iterator[Any]:
        return self.pairs.records()


def one_side(pairs: Stream, side: bool) -> Stream:
    def records() -> Iterator[Any]:
        """Built-in iterators, unlike a paused loop, do not keep the last record alive."""
        return map(itemgetter(1), filter(lambda pair: pair[0] is side, pairs.records()))

    return RecordStream(records, pairs.follows_cursor, pairs.earlier_input)


@dataclass(frozen=True, slots=True)
class Side(Operator):
    """One of the two datasets that `SplitInTwo` or `TryMap` gives."""

    side: bool

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        return stream.only(self.side) if isinstance(stream, SidedStream) else one_side(stream, self.side)


@dataclass(frozen=True, slots=True)
class SplitInTwo(Filter):
    """A record's side is whether the function is true of it."""

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        site = CallSite(attempt, self.origin, stream)
        return SidedStream(self.deciding(site), lambda side: self.keeping(site, side))


@dataclass(frozen=True, slots=True)
class TryMap(_Calling):
    """Results are on the side True, and failures on the other."""

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        site, function = CallSite(attempt, self.origin, stream), self.function

        def tried() -> Iterator[Any]:
            for record in site.records():
                try:
                    pair = True, function(record)
                except BaseException as error:
                    if not _is_reported(error):
                        site.fail(error, site.mark(record), can_skip=False)
                    pair = False, _failure(record, error)
                yield pair

        async def outputs_of(record: Any) -> list[Any]:
            try:
                return [(True, await function(record))]
            except Exception as error:
                if not _is_reported(error):
                    raise
                return [(False, _failure(record, error))]

        pairs = self._awaiting(site, outputs_of) if is_async(function) else site.giving(tried)
        return SidedStream(pairs, lambda side: one_side(pairs, side))


def _is_reported(error: BaseException) -> bool:
    """A missing package or a broken `per_slot` factory would turn the whole input into failures."""
    is_ordinary = isinstance(error, Exception) and not isinstance(error, MemoryError)
    return is_ordinary and bad_records.can_be_a_records_fault(error)


def _failure(record: Any, error: BaseException) -> dict[str, Any]:
    name, message = type(error).__name__, str(error)
    return {"record": record, "error": f"{name}: {message}" if message else name}
