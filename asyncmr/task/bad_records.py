"""Finding and skipping the records that make user code fail. For a reducer, a record is a key.

A record is skipped once it has failed twice, so a passing fault skips nothing. A skipped record
contributes no pair, counter or file.

- A call that raises makes its record a *suspect*. Its output and counts are held back, and the attempt
  goes on. At the end the suspects alone are tried again, and if all fail, the attempt stands.
- If one passes, or if something of a failed call could not be held back, the attempt reports its suspects
  in place of its output. The master tells the next attempt which records to leave out.
- A crash takes the slot with it. Its `CrashNote` shows the stretch of records, the next attempt notes each
  record in that stretch, and the master again counts two failures.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from asyncmr.errors import InputError, JobFailed, MachineError
from asyncmr.process.tracebacks import exception_line
from asyncmr.task.attempt import Mark, RunningAttempt
from asyncmr.task.context import is_from_a_factory
from asyncmr.task.spool import UNCHANGING, is_unchanging
from asyncmr.wire.attempts import BadRecord, too_many_bad_records

# These keep an attempt's report within the size of a request.
_MAX_SKIPPED = 100_000
_MAX_IN_FULL = 2000
_SHORT_CHARACTERS = 100

_MAX_HELD_OUTPUTS = 10_000


class EnoughFound(BaseException):
    """Ends an attempt that has found more bad records than the job may skip."""


def is_skipping(attempt: RunningAttempt) -> bool:
    return attempt.run.settings.skip_bad_records > 0


def can_be_a_records_fault(error: BaseException) -> bool:
    """False for an error that any record would meet. Skipping for that would drop the whole input."""
    if isinstance(error, InputError | MachineError | JobFailed | ImportError):
        return False
    return not is_from_a_factory(error)


def may_skip(attempt: RunningAttempt, error: Exception) -> bool:
    return is_skipping(attempt) and can_be_a_records_fault(error)


def runs_alone(attempt: RunningAttempt, position: int, count: int = 1) -> bool:
    """Whether records that normally run together have to run one by one, to find which of them crashes."""
    stretches = attempt.run.assignment.crashed_in
    return _are_enough(attempt, sum(start < position + count and position < end for start, end in stretches))


def is_hunting(attempt: RunningAttempt) -> bool:
    """Whether earlier attempts have crashed so often that this one should look for the record."""
    return _are_enough(attempt, len(attempt.run.assignment.crashed_in))


def _are_enough(attempt: RunningAttempt, crashes: int) -> bool:
    """Whether this many crashes justify going record by record.

    That is slow, and a single crash is usually the machine's fault. So it takes two, unless records may be
    skipped.
    """
    return crashes >= (1 if is_skipping(attempt) else 2)


def admitted(attempt: RunningAttempt, items: Iterable[Any], noting: bool = True) -> Iterable[Any]:
    """The items without those that the master has said to skip; or only the suspects, during their retry.

    With `noting`, each item in a stretch where an earlier attempt crashed is written to the crash note.
    """
    assignment = attempt.run.assignment
    if attempt.retrying is not None:
        return _only(attempt, iter(items), attempt.retrying)
    stretches = [(skip, skip + 1) for skip in assignment.skips] + list(
        assignment.crashed_in if noting else ()
    )
    if not stretches:
        return items
    return chain.from_iterable(_by_stretches(attempt, iter(items), sorted(stretches), noting))


def _by_stretches(
    attempt: RunningAttempt, items: Iterator[Any], stretches: list[tuple[int, int]], noting: bool
) -> Iterator[Iterable[Any]]:
    """Between the stretches, items pass with no Python code run for them."""
    position, skips = attempt.position(), set(attempt.run.assignment.skips)

    def one_by_one(count: int) -> Iterator[Any]:
        for item in islice(items, count):
            mark = attempt.mark()
            if mark.position in skips:
                leave_out(attempt, mark.describe())
                continue
            attempt.crash_note.note(mark.describe(exactly=False) if noting else None)
            yield item
            attempt.crash_note.note(None)

    for start, end in stretches:
        if end > position:
            start = max(start, position)
            yield islice(items, start - position)
            yield one_by_one(end - start)
            position = end
    yield items


def _only(attempt: RunningAttempt, items: Iterator[Any], positions: list[int]) -> Iterator[Any]:
    position = attempt.position()
    for wanted in positions:
        if wanted >= position:
            yield from islice(items, wanted - position, wanted - position + 1)
            position = wanted + 1


def leave_out(attempt: RunningAttempt, record: BadRecord) -> None:
    attempt.skipped.append(_listed(attempt, record))


def leave_out_within_limit(attempt: RunningAttempt, record: BadRecord) -> None:
    """Skip a record that the master has not been told of. The limit is therefore checked here."""
    leave_out(attempt, record)
    if len(attempt.skipped) > (limit := attempt.run.settings.skip_bad_records):
        raise InputError(f"{record.place}: {record.traceback}\n{too_many_bad_records(limit)}")


def accuse(attempt: RunningAttempt, mark: Mark, error: Exception) -> None:
    """Make the record a suspect: it has failed once."""
    attempt.suspects.append(_listed(attempt, replace(mark.describe(), traceback=attempt.explain(error))))
    if len(attempt.suspects) > attempt.run.settings.skip_bad_records:
        raise EnoughFound


def _listed(attempt: RunningAttempt, record: BadRecord) -> BadRecord:
    """The record as the attempt's report will list it: shortened, if there are many already."""
    count = len(attempt.suspects) + len(attempt.skipped)
    if count >= _MAX_SKIPPED:
        raise InputError(
            f"{record.place}: a task may skip {_MAX_SKIPPED:,} records, and this one has more bad ones: "
            "catch their errors in your function, or cut the job into more tasks"
        )
    if count < _MAX_IN_FULL:
        return record
    reason = exception_line(record.traceback)
    return replace(record, record=record.record[:_SHORT_CHARACTERS], traceback=reason[:_SHORT_CHARACTERS])


def watched_calls(
    attempt: RunningAttempt, call: Callable[[Any], Iterable[Any]], items: Iterable[Any]
) -> Iterator[Any]:
    """What `call` yields for each item on which it does not fail."""
    counters = attempt.progress.counters
    for item in items:
        held: list[Any] = []
        counted, has_leaked = counters.copy(), False
        try:
            outputs = iter(call(item))
            for output in outputs:
                held.append(output)
                is_plain_pair = (
                    type(output) is tuple
                    and len(output) == 2
                    and type(output[0]) in UNCHANGING
                    and type(output[1]) in UNCHANGING
                )  # The commonest output, recognised without the cost of a call.
                # A mutable output cannot be held back, since the call might change it meanwhile.
                if not (is_plain_pair or is_unchanging(output)) or len(held) > _MAX_HELD_OUTPUTS:
                    has_leaked = True
                    yield from held
                    yield from outputs
                    break
            else:
                yield from held
        except Exception as error:
            if not may_skip(attempt, error):
                raise
            attempt.is_tainted |= has_leaked
            counters.clear()
            counters.update(counted)
            accuse(attempt, attempt.mark(), error)


class Checkpoint:
    """The task's counters and random generators as they are now."""

    def __init__(self, attempt: RunningAttempt) -> None:
        self._progress = progress = attempt.progress
        self._counters, self._generators = progress.counters.copy(), progress.seeding.states()

    def restore(self) -> None:
        self._progress.counters.clear()
        self._progress.counters.update(self._counters)
        self._progress.seeding.rewind(self._generators)


@contextmanager
def undone(attempt: RunningAttempt) -> Iterator[None]:
    """Undo what the block does to counters and random generators. This is for trial calls."""
    checkpoint, counts = Checkpoint(attempt), attempt.counts.copy()
    try:
        yield
    finally:
        checkpoint.restore()
        attempt.counts = counts


def watching_draws(attempt: RunningAttempt, outputs: Iterator[Any]) -> Iterator[Any]:
    """A failed call that drew a random number has changed the numbers of all later calls.

    Looking at the generators after each call would be slow, so any draw in the task counts.
    """
    before = attempt.progress.seeding.states()

    def at_the_end() -> Iterator[Any]:
        attempt.is_tainted |= bool(attempt.suspects) and attempt.progress.seeding.states() != before
        yield from ()

    return chain(outputs, at_the_end())


def try_suspects_again(attempt: RunningAttempt, rehearse: Callable[[RunningAttempt], None]) -> None:
    """Mark the suspects that fail a second time. `rehearse` runs the task, and drops its output.

    The records are read anew, since a call may have changed its record before it failed.
    """
    suspects, skipped = attempt.suspects, attempt.skipped
    attempt.suspects, attempt.skipped = [], []
    attempt.retrying = sorted(each.position for each in suspects)
    try:
        with undone(attempt):
            rehearse(attempt)
    finally:
        again = {each.position for each in attempt.suspects}
        attempt.suspects = [replace(each, failed_twice=each.position in again) for each in suspects]
        attempt.skipped, attempt.retrying = skipped, None
