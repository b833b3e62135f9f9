"""A dataset's `map_split`: one call, with an iterator over all the task's records.

The record that the function took last counts as the one on which it failed. The call cannot go on after a
failure. So if records may be skipped, its input and its output are kept, and the call is made again.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from asyncmr.task import bad_records
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.call_site import NO_RECORD, CallMark, CallSite, iterable
from asyncmr.task.context import increment
from asyncmr.task.origin import Origin
from asyncmr.task.plain_calls import results
from asyncmr.task.program import Operator, UserParts
from asyncmr.task.spool import Spool, gathered
from asyncmr.task.streams import RecordStream, Stream
from asyncmr.wire.jobs import Counters

_Call = Callable[[Iterator[Any]], Iterable[Any]]


@dataclass(frozen=True, slots=True)
class MapSplitOfDataset(Operator):
    """The function may return any iterable. If it is `of_job`, a bare tuple, text or dict is a mistake."""

    function: Callable[[Iterator[Any]], Any]
    origin: Origin
    of_job: bool = False

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        site = CallSite(attempt, self.origin, stream)

        def call(records: Iterator[Any]) -> Iterable[Any]:
            return (results if self.of_job else iterable)(self.function(records))

        outputs = _without_bad_records if site.is_skipping else _outputs
        return RecordStream(lambda: attempt.closed_at_end(outputs(site, call)))

    def user_parts(self) -> UserParts:
        return [(f"the function of {self.origin}", self.function)]


class _Input:
    """The function's input, which remembers an error of an earlier operator.

    The function might catch that error, and go on as if its input had ended.
    """

    def __init__(self, site: CallSite) -> None:
        self._site = site
        self._in_hand: Any = NO_RECORD
        self._failure: BaseException | None = None

    def records(self) -> Iterator[Any]:
        try:
            for record in self._site.records(one_at_a_time=False):
                self._in_hand = record
                yield record
            self._in_hand = NO_RECORD
        except GeneratorExit:
            raise
        except BaseException as error:
            self._failure, self._traceback = error, error.__traceback__
            raise

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def raise_failure(self) -> None:
        """Without the frames of the function that it has passed through."""
        if self._failure is not None:
            raise self._failure.with_traceback(self._traceback)

    def fail(self, error: BaseException) -> None:
        """For an error that has come out of the function."""
        if not self.has_failed:
            self._site.fail(error, self._site.mark(self._in_hand), can_skip=self._in_hand is not NO_RECORD)


def _outputs(site: CallSite, call: _Call) -> Generator[Any]:
    given = _Input(site)
    try:
        yield from call(given.records())
    except BaseException as error:
        given.fail(error)
    given.raise_failure()


class _RepeatableInput(_Input):
    """An input that keeps its records, so that the function can be called again without some of them.

    `number` is the index of the record that the function took last. What the function counts goes to
    `own_counters`, which each call starts anew.
    """

    def __init__(self, site: CallSite) -> None:
        super().__init__(site)
        self._unread, self._kept, self._count = self.records(), Spool(), 0
        self._progress = site.attempt.progress
        self.task_counters = self._progress.counters
        self.own_counters: Counters = {}
        self.left_out: set[int] = set()
        self.number: int | None = None

    def from_the_start(self) -> Iterator[Any]:
        self.number, self.own_counters = None, {}
        self._progress.counters = self.own_counters
        return self._admitted()

    def _admitted(self) -> Iterator[Any]:
        for number, record in enumerate(chain(self._site.attempt.stepping(self._kept), self._new())):
            if number not in self.left_out:
                self.number, self._repeated = number, record
                yield record
        self.number = None

    def _new(self) -> Iterator[Any]:
        while True:
            self._progress.counters = self.task_counters  # Earlier operators run only once.
            try:
                record = next(self._unread, NO_RECORD)
            finally:
                self._progress.counters = self.own_counters
            if record is NO_RECORD:
                return
            self._kept.append(record)
            self._count += 1
            yield record

    def mark(self) -> CallMark:
        source = self._site.source() if self.number == self._count - 1 else None
        return CallMark(self._site.origin, self._repeated, source)


def _without_bad_records(site: CallSite, call: _Call) -> Generator[Any]:
    given, suspect, outputs = _RepeatableInput(site), -1, None
    while outputs is None and not given.has_failed:
        try:
            outputs = gathered(call(given.from_the_start()))
        except BaseException as error:
            is_skippable = isinstance(error, Exception) and bad_records.can_be_a_records_fault(error)
            if given.has_failed or given.number is None or not is_skippable:
                given.fail(error)
            elif given.number > suspect:
                suspect = given.number
            elif given.number < suspect:  # A fault that strikes where it did not before is no record's.
                site.fail(error, given.mark())
            else:
                assert isinstance(error, Exception)
                site.leave_out(error, given.mark())
                given.left_out.add(suspect)
        finally:
            site.attempt.progress.counters = given.task_counters
    given.raise_failure()
    for name, by in given.own_counters.items():
        increment(name, by)
    yield from site.attempt.stepping(outputs or ())
