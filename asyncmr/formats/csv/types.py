"""Converts the columns that `types=` names."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from functools import partial
from typing import Any, cast

from asyncmr.formats.base import brief

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)
_BEYOND_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
_FAILURES = (ValueError, ArithmeticError, LookupError, TypeError)


class Unconvertible(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row = row
        self.problem = problem


def _boolean(text: str) -> bool:
    return _BOOLEANS[text.strip().lower()]


def _date_or_time(kind: Any, text: str) -> Any:
    if _BEYOND_MICROSECONDS.search(text):  # `fromisoformat` would drop those digits.
        raise ValueError(text)
    return kind.fromisoformat(text.strip())


def _parser(kind: Any) -> Callable[[str], Any]:
    if kind is bool:
        return _boolean
    if kind in (date, datetime, time):
        return partial(_date_or_time, kind)
    return cast(Callable[[str], Any], kind)


def converted(name: str, kind: Callable[[str], Any], texts: Sequence[str]) -> list[Any]:
    """A column's values. A field that is empty, or only white space, is None."""
    parse = _parser(kind)
    # The quick way. An empty field makes it fail, and the loop below takes over.
    if kind is int or kind is float:
        with suppress(ValueError):
            return list(map(parse, texts))
    values: list[Any] = []
    try:
        for text in texts:
            values.append(parse(text) if text.strip() else None)
    except _FAILURES:
        raise Unconvertible(
            len(values),
            f"{brief(text)} in the column {name!r} does not convert with {getattr(kind, '__name__', kind)}. "
            "Give types= a function that reads it, or leave the column as text.",
        ) from None
    return values
