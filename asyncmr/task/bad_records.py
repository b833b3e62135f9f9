"""Finding and skipping the records that make user code fail.

An attempt that finds bad records goes on to find them all and then reports them instead of its
output. A record that two attempts report is left out by the next, so a passing fault convicts
nobody, and a skipped record contributes no pair, counter or file.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from asyncmr.context import FACTORY_FAILED
from asyncmr.errors import InputError, JobFailed, MachineError
from asyncmr.task.attempt import Attempt, Mark

# Keeps one report small; a further attempt finds the rest.
_MAX_FOUND = 2000


class EnoughFound(BaseException):
    """Ends an attempt that has found as many bad records as it can report."""


def is_watching(attempt: Attempt) -> bool:
    return attempt.run.assignment.careful or attempt.run.settings.skip_bad_records > 0


def admitted(attempt: Attempt, items: Iterable[Any]) -> Iterator[Any]:
    """The items that are not to be skipped. After a crash, each is announced while it is in hand."""
    order, cursor = attempt.run.assignment, attempt.cursor
    if cursor is None or not (order.skips or order.careful):
        yield from items
        return
    skips = set(order.skips)
    for item in items:
        mark = cursor.mark()
        assert mark is not None
        if mark.position in skips:
            attempt.skipped.append(mark.describe())
        elif order.careful:
            attempt.announce(mark.describe(exactly=False))
            yield item
            attempt.announce(None)
        else:
            yield item


def can_be_a_records_fault(error: BaseException) -> bool:
    """Not so what would fail for every record, or the whole input would be skipped."""
    if isinstance(error, InputError | MachineError | JobFailed | ImportError):
        return False
    return FACTORY_FAILED not in getattr(error, "__notes__", ())


def may_skip(attempt: Attempt, error: Exception) -> bool:
    return attempt.run.settings.skip_bad_records > 0 and can_be_a_records_fault(error)


def accuse(attempt: Attempt, mark: Mark, error: Exception) -> None:
    attempt.suspects.append(replace(mark.describe(), traceback=attempt.explain(error)))
    if len(attempt.suspects) > min(attempt.run.settings.skip_bad_records, _MAX_FOUND):
        raise EnoughFound


def watched_calls(
    attempt: Attempt, call: Callable[[Any], Iterable[Any]], items: Iterable[Any]
) -> Iterator[Any]:
    """Everything that `call` yields for each item, noting the items on which it fails."""
    for item in admitted(attempt, items):
        try:
            yield from call(item)
        except Exception as error:
            mark = attempt.cursor.mark() if attempt.cursor else None
            if mark is None or not may_skip(attempt, error):
                raise
            accuse(attempt, mark, error)
