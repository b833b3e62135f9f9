"""Calls a user's function on each record of a stream, for one of a dataset's operators.

Many operators are fused into a task, so the input record in hand does not say which of them failed, or on
what. Each therefore makes its calls through a `CallSite`, which catches the errors of those calls alone:

- A failure names the operator, the record that it was given, and where known the input that this came from.
- With `--skip-bad-records`, a call that fails is made again at once, on a copy of the record as it was. If
  that fails too, this operator leaves the record out, and the operators before it are not affected. The
  master plays no part, so such a record is reported with no position.
- A crash is left to `bad_records`, which skips a record of the task's *input*. That is sound only while the
  stream `follows_cursor`. Elsewhere the crash note names the operator's record, again with no position.

The loops are generators. Calling a Python function from one costs no more than from the built-in `map`, and
a `StopIteration` from the function cannot end a generator in silence. The loops of `map` and `filter` yield
`(value, record := None)[0]`. That clears the variable before they pause, or a chain of them would keep a
large record alive at each step.
"""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from types import CoroutineType, GeneratorType
from typing import Any, NoReturn, cast

from msgspec.structs import replace

from asyncmr.errors import ContractError
from asyncmr.task import bad_records
from asyncmr.task.attempt import NO_POSITION, Mark, RunningAttempt, show
from asyncmr.task.origin import Origin
from asyncmr.task.products import Answers
from asyncmr.task.selectors import Selector
from asyncmr.task.spool import UNCHANGING, copier, gathered
from asyncmr.task.streams import RecordStream, Stream
from asyncmr.task.tally import Tally
from asyncmr.wire.attempts import BadRecord

Function = Callable[[Any], Any]
NO_RECORD = object()
"""In a mark: the call that failed had no record in hand."""


def iterable(returned: Any) -> Iterable[Any]:
    """What a `flat_map` function has returned, as something to iterate."""
    if returned is None:
        return ()
    try:
        return cast(Iterable[Any], iter(returned))
    except TypeError:
        if hasattr(returned, "__iter__"):
            raise
    refuse_coroutine(returned)
    raise ContractError(
        f"it returned the {type(returned).__name__} {reprlib.repr(returned)}: return a list, or use map"
    )


def refuse_coroutine(returned: Any) -> None:
    if inspect.iscoroutine(returned):
        returned.close()
        raise ContractError("it returned a coroutine: make it an `async def` that awaits the call")


@dataclass(frozen=True, slots=True)
class Shown:
    """In a mark, stands for a record that is only made if it has to be shown."""

    make: Callable[[], Any]

    def __repr__(self) -> str:
        return show(self.make())


@dataclass(frozen=True, slots=True)
class CallMark:
    """The record that an operator was given. For a batch of several `rows`, it is the first of them.

    `source` is the record of the task's input that it came from, if that is known.
    """

    origin: Origin
    record: Any
    source: Mark | None
    rows: int = 1

    @property
    def position(self) -> int:
        return self.source.position if self.source else NO_POSITION

    @property
    def path(self) -> str | None:
        return self.source.path if self.source else None

    def describe(self, exactly: bool = True) -> BadRecord:
        if self.record is NO_RECORD:
            return BadRecord(NO_POSITION, f"the input of {self.origin}", "")
        given = "a record" if self.rows == 1 else f"a batch of {self.rows} records, the first"
        if self.source is None:
            place = f"{given} given to {self.origin}"
        else:
            source = self.source.describe(exactly)
            where = source.place if source.path else f"{source.place} {source.record[:200]}"
            place = f"{where}, in {self.origin}" + (f", with {given}" if self.rows > 1 else "")
        return BadRecord(NO_POSITION, place, show(self.record), self.path or "")

    def for_crash_note(self) -> BadRecord:
        """Only a record of the task's input can be skipped after a crash."""
        return (self.source if self.source and self.position != NO_POSITION else self).describe(exactly=False)


class CallSite:
    """The calls that the operator added at `origin` makes on the records of `stream`.

    `selectors` are those whose getters the function uses, so that a missing field gets a plain message.
    """

    def __init__(
        self, attempt: RunningAttempt, origin: Origin, stream: Stream, selectors: Sequence[Selector] = ()
    ) -> None:
        self.attempt, self.origin, self.stream, self._selectors = attempt, origin, stream, selectors
        self.is_skipping = bad_records.is_skipping(attempt)
        attempt.is_pipeline = True

    def map(self, function: Function) -> Stream:
        """`function(record)` for each record."""
        if self.is_skipping:
            return self._skipping(lambda record: [function(record)])
        # While a crash is looked for, each operator notes the records that it takes.
        if isinstance(self.stream, _Maps) and not bad_records.is_hunting(self.attempt):
            return _Maps((*self.stream.steps, (function, self)))
        return _Maps(((function, self),))

    def keyed(self, function: Function) -> Stream:
        """`(function(record), record)` for each record."""
        if self.is_skipping:
            return self._skipping(lambda record: [(function(record), record)])
        return self.giving(lambda: self._keyed(function, self.records()))

    def decided(self, function: Function, trues: Tally) -> Stream:
        """`(bool(function(record)), record)` for each record. Unlike `keyed`, it skips none."""
        return self.giving(lambda: self._decided(function, trues.ticks, self.records()))

    def filter(self, function: Function, answers: Answers) -> Stream:
        """The records for which the truth of `function(record)` is as `answers` wants. It skips none."""
        asked, wanted, hits = answers.asked, answers.wanted, answers.hits
        return self.giving(
            lambda: hits.counting(self._filtered(function, wanted, asked.counting(self.records())))
        )

    def flat_map(self, function: Function, checked: Callable[[Any], Iterable[Any]] = iterable) -> Stream:
        """All that `function(record)` yields. Whatever it returns but a list goes through `checked`."""
        if self.is_skipping:
            return self._skipping(
                lambda record: made if type(made := function(record)) is list else gathered(checked(made))
            )
        return self.giving(lambda: chain.from_iterable(self._returned(function, checked, self.records())))

    def giving(self, start: Callable[[], Iterator[Any]]) -> Stream:
        """A stream of what `start()` yields, which must finish with each record before it takes the next."""
        return RecordStream(start, self.stream.follows_cursor, self.stream.earlier_input)

    def records(self, one_at_a_time: bool = True) -> Iterator[Any]:
        """The operator's input.

        A caller that takes a record while it still works on earlier ones passes `one_at_a_time=False`.
        """
        records = self.stream.records()
        if not (self.stream.follows_cursor or isinstance(self.stream, RecordStream)):
            records = self.attempt.stepping(records)  # They were made in bulk.
        self.attempt.function = ""  # An earlier function is not to blame for what a sink refuses.
        if (one_at_a_time and self.stream.follows_cursor) or not bad_records.is_hunting(self.attempt):
            return records
        return self._noted(records)

    def source(self) -> Mark | None:
        """Where in the task's input the record that was taken last comes from."""
        if self.stream.follows_cursor:
            return self.attempt.in_hand()
        earlier = self.stream.earlier_input()
        return earlier and (self.attempt.blamed or earlier)  # An async call may have read ahead.

    def mark(self, record: Any) -> CallMark:
        return CallMark(self.origin, record, None if record is NO_RECORD else self.source())

    def fail(self, error: BaseException, mark: CallMark, can_skip: bool = True) -> NoReturn:
        """Raise the error of a call as this operator's. With `can_skip`, skipping is suggested."""
        if not isinstance(error, GeneratorExit):
            self._blame(mark, can_skip)
            if misfit := self._misfit(error, mark.record):
                raise misfit from None
        raise error

    def leave_out(self, error: Exception, mark: CallMark) -> None:
        """Skip a record that has failed twice."""
        attempt = self.attempt
        caller, attempt.function = attempt.function, f"operator {self.origin.call}"
        traceback = attempt.explain(self._misfit(error, mark.record) or error)
        attempt.function = caller
        bad_records.leave_out_within_limit(attempt, replace(mark.describe(), traceback=traceback))

    def _blame(self, mark: CallMark, can_skip: bool = True) -> None:
        attempt = self.attempt
        attempt.blamed, attempt.function, attempt.could_skip = mark, f"operator {self.origin.call}", can_skip

    def _misfit(self, error: BaseException, record: Any) -> ContractError | None:
        """A plainer error to show, if the call failed because the record lacks a selected field."""
        if not isinstance(error, LookupError | TypeError):
            return None
        return next(filter(None, (selector.misfit(record) for selector in self._selectors)), None)

    def _noted(self, records: Iterator[Any]) -> Iterator[Any]:
        for record in records:
            with self.attempt.crash_note.noting(self.mark(record).describe(exactly=False)):
                yield record

    def _keyed(self, function: Function, records: Iterator[Any]) -> Iterator[Any]:
        for record in records:
            try:
                yield function(record), record
            except BaseException as error:
                self.fail(error, self.mark(record))

    def _decided(self, function: Function, trues: Iterator[bool], records: Iterator[Any]) -> Iterator[Any]:
        for record in records:
            try:
                answer = function(record)
                if answer is True or (answer is not False and is_true(answer)):
                    yield next(trues), record
                else:
                    yield False, record
            except BaseException as error:
                self.fail(error, self.mark(record))

    def _filtered(self, function: Function, wanted: bool, records: Iterator[Any]) -> Iterator[Any]:
        unwanted = not wanted
        for record in records:
            try:
                answer = function(record)
                if answer is wanted or (answer is not unwanted and is_true(answer) is wanted):
                    yield (record, record := None)[0]
            except BaseException as error:
                self.fail(error, self.mark(record))

    def _returned(self, function: Function, checked: Function, records: Iterator[Any]) -> Iterator[Any]:
        """What the function returns for each record: a list or a generator.

        The caller reads that generator directly, since a frame of ours would slow down each output. So we
        cannot catch its errors here. Instead, when the attempt fails, `at_the_end` looks whether the
        generator that was being read has ended. If so, it was the one that raised.
        """
        running: Any = None

        def at_the_end(_: object, error: BaseException | None, __: object) -> None:
            if running and running.gi_frame:
                running.close()
            elif running and error:
                self._blame(self.mark(record))

        self.attempt.cleanup.push(at_the_end)
        for record in records:
            try:
                made = function(record)
                if type(made) is not list and type(made) is not GeneratorType:
                    made = (output for output in checked(made))
            except BaseException as error:
                self.fail(error, self.mark(record))
            if type(made) is list:
                yield made
            else:
                yield (running := made)
                running = None

    def _skipping(self, outputs_of: Callable[[Any], Iterable[Any]]) -> Stream:
        """`outputs_of` has finished with the user's function when it returns."""
        return self.giving(lambda: chain.from_iterable(self._tried_twice(outputs_of, self.records())))

    def _tried_twice(self, outputs_of: Function, records: Iterator[Any]) -> Iterator[Iterable[Any]]:
        counters = self.attempt.progress.counters
        for record in records:
            copy, counted = None if type(record) in UNCHANGING else copier(record), counters.copy()
            for is_second in (False, True):
                try:
                    outputs = outputs_of(copy() if is_second and copy else record)
                except BaseException as error:
                    if not (isinstance(error, Exception) and bad_records.can_be_a_records_fault(error)):
                        self.fail(error, self.mark(record))
                    counters.clear()
                    counters.update(counted)
                    if is_second:
                        self.leave_out(error, self.mark(copy() if copy else record))
                else:
                    yield outputs
                    break


@dataclass(frozen=True, slots=True)
class _Maps(Stream):
    """Maps that follow one another share a loop."""

    steps: tuple[tuple[Function, CallSite], ...]

    @property
    def follows_cursor(self) -> bool:
        return self.steps[0][1].stream.follows_cursor

    def earlier_input(self) -> Mark | None:
        return self.steps[0][1].stream.earlier_input()

    def records(self) -> Iterator[Any]:
        records = self.steps[0][1].records()
        return self._through_one(records) if len(self.steps) == 1 else self._through_all(records)

    def _through_one(self, records: Iterator[Any]) -> Iterator[Any]:
        ((function, site),) = self.steps
        for record in records:
            try:
                yield (function(record), record := None)[0]
            except BaseException as error:
                site.fail(error, site.mark(record))

    def _through_all(self, records: Iterator[Any]) -> Iterator[Any]:
        steps = self.steps
        for record in records:
            for function, site in steps:
                try:
                    record = function(record)
                except BaseException as error:
                    site.fail(error, site.mark(record))
            yield (record, record := None)[0]


def is_true(answer: Any) -> bool:
    """A coroutine that nobody has awaited would always count as true."""
    if type(answer) is CoroutineType:
        refuse_coroutine(answer)
    return bool(answer)
