"""`where=`: which of a table's partitions to read."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from numbers import Number
from typing import Any

from asyncmr.errors import UsageError
from asyncmr.formats.base import brief
from asyncmr.formats.hive.columns import Column, Conversions

_NO_VALUE = object()


def checked(where: Any) -> dict[str, Any]:
    """The conditions, each a function or a collection of the values that match."""
    if not isinstance(where, Mapping | None) or not all(isinstance(name, str) for name in where or ()):
        raise UsageError(f"where={brief(where)} is not a dict by partition column, like {{'lang': 'en'}}")
    return {name: _condition(given) for name, given in (where or {}).items()}


def _condition(given: Any) -> Any:
    if callable(given) or isinstance(given, range):
        return given
    if not isinstance(given, Iterable) or isinstance(given, str | bytes):
        return [given]
    if iter(given) is given:
        raise UsageError(f"where= needs a list, since {brief(given)} could be read only once")
    return list(given)


def test_for(column: Column, condition: Any, conversions: Conversions) -> Callable[[str | None], bool]:
    """A function that tells, from the text in a folder's name, whether its value meets the condition."""
    if callable(condition):
        return lambda text: _call(condition, column, column.value(text, conversions))
    if isinstance(condition, range):
        _comparable(column, condition.start, conversions)
        return lambda text: text is not None and column.value(text, conversions) in condition
    wanted = {_comparable(column, given, conversions) for given in condition}
    return lambda text: column.value(text, conversions) in wanted


def _call(function: Callable[[Any], object], column: Column, value: Any) -> bool:
    try:
        return bool(function(value))
    except Exception as error:
        # As in SQL, a comparison with a missing value does not match.
        if value is None and isinstance(error, TypeError | AttributeError):
            return False
        raise UsageError(
            f"the function that where= gives for {column.name!r} failed on {brief(value)}: "
            f"{type(error).__name__}: {error}"
        ) from None


def _comparable(column: Column, given: Any, conversions: Conversions) -> Any:
    """A value of `where=` in the column's type, or an error if it could never match.

    Text is parsed as a folder's name would be, so `"2024-05-01"` finds a date.
    """
    example = column.value(column.widest, conversions)
    if given is None or example is None:
        return None if given is None else _NO_VALUE
    value = given.item() if type(given).__module__ == "numpy" else given
    if isinstance(value, str):
        with suppress(ValueError, ArithmeticError, KeyError, UsageError):
            value = column.value(value, conversions)
    if _family(value) is not _family(example):
        raise UsageError(
            f"where= asks for {brief(given)}, which can never match the partition column {column.name!r}: "
            f"its values are like {brief(example)}"
        )
    return value


def _family(value: Any) -> object:
    """Values of two families are never equal."""
    if isinstance(value, datetime):
        return datetime if value.utcoffset() is None else "zoned"
    return next((kind for kind in (bool, Number, str) if isinstance(value, kind)), type(value))
