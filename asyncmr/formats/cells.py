"""Python values as the text of a table's cell, or as JSON."""

import dataclasses
import json
import re
import sys
from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from os import PathLike
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")


def simplify(value: Any) -> Any:
    """For a value that JSON has no type for, a simpler one. That may need simplifying again."""
    if isinstance(value, Enum):
        return value.value
    if type(value).__module__ == "numpy" and hasattr(value, "tolist") and value.dtype.char not in "gG":
        return _from_numpy(value)
    if isinstance(value, date | time):
        return value.isoformat() if value == value else None  # pandas' NaT is unequal to itself.
    if value is getattr(sys.modules.get("pandas"), "NA", ...):
        return None
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ValueError(
                "its bytes are not UTF-8. Yield their .hex(), or write with mr.pairs()."
            ) from None
    if isinstance(value, set | frozenset):
        try:
            return sorted(value)
        except TypeError:
            return sorted(value, key=repr)
    if (members := as_dict(value)) is not None:
        return members
    if isinstance(value, Number | timedelta | PathLike | getattr(sys.modules.get("uuid"), "UUID", Number)):
        return str(value)
    raise TypeError(f"{type(value).__name__} has no text form. Convert it, or write with mr.pairs().")


def _from_numpy(value: Any) -> Any:
    """`tolist` alone would give a bare integer for a time that Python's types cannot hold."""
    if value.dtype.names:
        return list(value) if value.ndim else tuple(value[name] for name in value.dtype.names)
    if value.dtype.kind not in "mM":
        return value.tolist()
    if value.ndim:
        return list(value)
    if not isinstance(plain := value.tolist(), int):
        return plain
    if value.dtype.kind == "m" and value.dtype.str.endswith("[ns]"):
        microseconds, nanoseconds = divmod(plain, 1000)
        span = timedelta(microseconds=microseconds)
        return f"{span}{'' if span.microseconds else '.000000'}{nanoseconds:03}" if nanoseconds else span
    return str(value)


def as_dict(value: Any) -> dict[Any, Any] | None:
    """The members of a mapping or a dataclass."""
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=simplify).encode


def to_json(value: Any) -> str:
    """Compact JSON. Characters are written as they are, except lone surrogates, which no encoding has."""
    text = _encode(value)
    return text if text.isascii() else _SURROGATE.sub(lambda half: f"\\u{ord(half[0]):x}", text)


def cell(value: Any) -> str:
    """The text of a value in a CSV or TSV file, before any quoting or escaping."""
    if isinstance(value, str):
        return str.__str__(value)
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, float):
        return float.__repr__(value)
    if isinstance(value, list | tuple | dict):
        return to_json(value)
    return cell(simplify(value))


def flatten(record: tuple[Any, ...]) -> Iterator[Any]:
    for value in record:
        if isinstance(value, tuple):
            yield from flatten(value)
        else:
            yield value
