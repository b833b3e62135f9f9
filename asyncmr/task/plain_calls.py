"""Calls an ordinary function for each item, with as little as possible between the calls."""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, starmap
from types import GeneratorType
from typing import Any, cast

from asyncmr.errors import ContractError
from asyncmr.process.newer_types import DICTS

_USUAL = (list, GeneratorType)


def results(returned: Any) -> Iterable[Any]:
    """What a call returned, if it is safe to iterate."""
    if type(returned) in _USUAL:
        return cast(Iterable[Any], returned)
    if returned is None:
        return ()
    if isinstance(returned, (str, bytes, bytearray, tuple, *DICTS)) or not isinstance(returned, Iterable):
        if inspect.iscoroutine(returned):
            returned.close()
            raise ContractError("it returned a coroutine: make it an `async def` that awaits the call")
        raise ContractError(
            f"it returned the bare {type(returned).__name__} {reprlib.repr(returned)}: "
            "yield it, or return a list"
        )
    return returned


def plain_calls(function: Callable[..., Any], items: Iterable[Any], spread: bool) -> Iterator[Any]:
    """Everything that `function` yields for each item; with `spread`, an item holds the arguments."""
    if inspect.isgeneratorfunction(function):
        # No Python frame between calls. A generator function cannot raise StopIteration, which would
        # end `map` early in silence.
        return chain.from_iterable(starmap(function, items) if spread else map(function, items))
    return chain.from_iterable(_checked_calls(function, items, spread))


def _checked_calls(
    function: Callable[..., Any], items: Iterable[Any], spread: bool
) -> Iterator[Iterable[Any]]:
    for item in items:
        returned = function(*item) if spread else function(item)
        if returned is not None:
            yield returned if type(returned) in _USUAL else results(returned)
