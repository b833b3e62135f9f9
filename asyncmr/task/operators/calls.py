"""Calls a user's function for each record or key, and strings together what the calls yield."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from asyncmr.task import bad_records
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.functions import function_name, is_async
from asyncmr.task.plain_calls import plain_calls, results


def calls(
    attempt: RunningAttempt, role: str, function: Callable[..., Any], items: Iterable[Any], concurrency: int
) -> Iterator[Any]:
    """`plain_calls`, or whatever else the function and the attempt need."""
    attempt.function = f"{role} function {function_name(function)}"
    outputs = _outputs(attempt, function, items, role == "reduce", concurrency)
    if attempt.is_pipeline:
        outputs = _blamed(attempt, attempt.function, outputs)
    return bad_records.watching_draws(attempt, outputs) if bad_records.is_skipping(attempt) else outputs


def _blamed(attempt: RunningAttempt, function: str, outputs: Iterator[Any]) -> Iterator[Any]:
    """Among a dataset's operators, a function is named only once it has failed."""
    try:
        yield from outputs
    except Exception, SystemExit:
        attempt.function, attempt.could_skip = function, True
        raise


def _outputs(
    attempt: RunningAttempt,
    function: Callable[..., Any],
    items: Iterable[Any],
    spread: bool,
    concurrency: int,
) -> Iterator[Any]:
    if is_async(function):
        from asyncmr.task.operators.async_calls import (
            async_calls,
        )  # Loads asyncio, which most slots never need.

        return async_calls(attempt, function, items, spread, concurrency)
    items = bad_records.admitted(attempt, items)
    if not bad_records.is_skipping(attempt):
        return plain_calls(function, items, spread)
    if spread:
        return bad_records.watched_calls(attempt, lambda item: results(function(*item)), items)
    if inspect.isgeneratorfunction(function):
        return bad_records.watched_calls(attempt, function, items)
    return bad_records.watched_calls(attempt, lambda item: results(function(item)), items)
