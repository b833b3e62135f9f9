"""The one rule for keys: which are allowed, which are equal, and in what order they come.

`plain` checks a key and gives it in base types. `encode` turns that into bytes that are equal when the
keys are and sort as the keys do. The first byte is a tag, which orders the types.
`asyncmr.shuffle.keys` computes the same bytes for whole columns.
"""

import dataclasses
import reprlib
import struct
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from functools import lru_cache
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np

from asyncmr.errors import ContractError
from asyncmr.process.newer_types import FROZEN_DICTS
from asyncmr.shuffle.key_numbers import FINER, encode_decimal, encode_float, encode_int, exact_decimal

NONE, NUMBER, STR, BYTES, DATE, NAIVE, AWARE, TUPLE = (bytes([tag]) for tag in range(1, 9))
NAIVE_TIME, AWARE_TIME, DURATION, ID, ENUM, SET, DATACLASS, DICT = (bytes([tag]) for tag in range(9, 17))
END = b"\x00"
ESCAPED_END = b"\x00\xff"
MAX_DEPTH = 64
# A Decimal is encoded by way of its whole part, which a few characters can make gigabytes long.
MAX_WHOLE_DIGITS = 10_000

_EXACT = frozenset([NoneType, bool, int, float, str, bytes, date, datetime, time, timedelta, UUID])
_MICROSECOND = timedelta(microseconds=1)
_ATTOSECONDS = {"ns": 10**9, "ps": 10**6, "fs": 10**3, "as": 1}
_EPOCH = datetime(1970, 1, 1)


def plain(key: Any, depth: int = 0) -> Any:
    """Check that this may be a key, and return it as a reducer will see it.

    An instance of a subclass, or a NumPy scalar, becomes the built-in type unless that would lose
    precision.
    """
    if type(key) in _EXACT:
        return key
    if isinstance(key, tuple):
        return tuple(_plain_members(key, depth))
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int):
        return int.__int__(key)
    if isinstance(key, float):
        return float.__float__(key)
    if isinstance(key, bytes):
        return bytes(memoryview(key))
    if isinstance(key, Decimal):
        if key and key.adjusted() >= MAX_WHOLE_DIGITS:
            raise ContractError(
                f"the key {reprlib.repr(key)} has more than {MAX_WHOLE_DIGITS:,} digits before its point: "
                "use its text"
            )
        return Decimal(key)
    if isinstance(key, date | time | timedelta):
        return _plain_time(key)
    if isinstance(key, np.generic):
        return _plain_numpy(key)
    if isinstance(key, UUID):
        return UUID(int=key.int)
    if isinstance(key, frozenset):
        return frozenset(_plain_members(key, depth))
    if isinstance(key, FROZEN_DICTS):
        return FROZEN_DICTS[0](_plain_members(key.items(), depth))
    if isinstance(key, Enum):
        plain(_place_in_enum(key), depth)
        return key
    if dataclasses.is_dataclass(type(key)):
        _plain_members(_compared_values(key), depth)
        return key
    raise _refusal(key)


def _refusal(key: Any, advice: str = "") -> ContractError:
    advice = advice or (
        "use None, a number, str, bytes, a date or time, a UUID, an Enum, "
        "or a tuple, frozenset, frozendict or frozen dataclass of them"
    )
    return ContractError(
        f"the key {reprlib.repr(key)} is of type {type(key).__name__}, which cannot be a key: {advice}"
    )


def _plain_members(members: Iterable[Any], depth: int) -> list[Any]:
    if depth == MAX_DEPTH:
        raise ContractError(f"a key is nested more than {MAX_DEPTH} levels deep: flatten it")
    return [plain(member, depth + 1) for member in members]


def _plain_time(key: date | time | timedelta) -> Any:
    if key != key:  # The NaT of pandas.
        return None
    if _nanoseconds(key):
        return key
    if isinstance(key, datetime):
        return datetime.combine(key.date(), key.timetz())
    if isinstance(key, date):
        return date(key.year, key.month, key.day)
    if isinstance(key, time):
        return time(key.hour, key.minute, key.second, key.microsecond, key.tzinfo, fold=key.fold)
    return timedelta(key.days, key.seconds, key.microseconds)


def _nanoseconds(key: Any) -> int:
    """What a Timestamp or a Timedelta of pandas has beyond its microseconds."""
    return getattr(key, "nanosecond", 0) or getattr(key, "nanoseconds", 0)


def _plain_numpy(key: Any) -> Any:
    item = key.item()
    if isinstance(key, np.longdouble):
        return float(key) if float(key) == key or key != key else key
    if isinstance(key, np.datetime64 | np.timedelta64) and isinstance(item, int):
        if np.datetime_data(key.dtype)[0] not in _ATTOSECONDS:
            raise _refusal(key, "Python's times cannot hold it, so use its .astype(int)")
        coarse, attoseconds = _split_at_microseconds(key)
        return key if attoseconds else coarse
    if type(item) not in _EXACT:
        raise _refusal(key)
    return item


def _split_at_microseconds(key: Any) -> tuple[datetime | timedelta, int]:
    """A NumPy time in a fine unit as Python's, and the attoseconds beyond that."""
    unit, step = np.datetime_data(key.dtype)
    microseconds, attoseconds = divmod(key.item() * step * _ATTOSECONDS[unit], 10**12)
    since = microseconds * _MICROSECOND
    return _EPOCH + since if isinstance(key, np.datetime64) else since, attoseconds


def _place_in_enum(key: Enum) -> tuple[int, Any]:
    """Members come in the order of their definition. Flags, which combine, come by value."""
    places = _places_in_enum(type(key))
    return (places[key._name_], None) if key._name_ in places else (len(places), key._value_)


@lru_cache(maxsize=256)
def _places_in_enum(kind: type[Enum]) -> dict[str, int]:
    return {} if issubclass(kind, Flag) else {name: place for place, name in enumerate(kind.__members__)}


def _compared_values(key: Any) -> list[Any]:
    names = _compared_fields(type(key))  # type: ignore[arg-type]
    if names is None:
        raise _refusal(key, "a dataclass needs frozen=True, and the `==` that @dataclass writes")
    return [getattr(key, name) for name in names]


@lru_cache(maxsize=256)
def _compared_fields(kind: Any) -> list[str] | None:
    """The fields that decide whether two instances are equal; None if something else does, or can change."""
    owner = next(base for base in kind.__mro__ if "__eq__" in vars(base))
    code = getattr(owner.__eq__, "__code__", None)
    if not (kind.__dataclass_params__.frozen and code and code.co_qualname.startswith("__create_fn__")):
        return None
    return [field.name for field in dataclasses.fields(owner) if field.compare]


def encode(key: Any, nested: bool = False) -> bytes:
    """The bytes of a key that `plain` returned.

    `nested` is for a member of another key. There, text needs an end mark, since more may follow it.
    """
    kind = type(key)
    if kind is str or kind is bytes:
        tag, text = (STR, key.encode("utf-8", "surrogatepass")) if kind is str else (BYTES, key)
        return bytes(tag + text.replace(END, ESCAPED_END) + END if nested else tag + text)
    if kind is tuple:
        return TUPLE + b"".join([encode(member, True) for member in key]) + END
    if kind is int or kind is bool:
        return NUMBER + encode_int(key)
    if kind is float:
        return NUMBER + encode_float(key)
    if key is None:
        return NONE
    if kind is Decimal:
        return NUMBER + encode_decimal(key)
    if kind is date:
        return DATE + struct.pack(">I", key.toordinal())
    if kind is UUID:
        return ID + bytes(key.bytes)
    if isinstance(key, datetime | time | timedelta):
        return _encode_time(key, _nanoseconds(key) * _ATTOSECONDS["ns"])
    if isinstance(key, np.datetime64 | np.timedelta64):
        return _encode_time(*_split_at_microseconds(key))
    if kind is np.longdouble:
        return NUMBER + encode_decimal(exact_decimal(*key.as_integer_ratio()))
    if kind is frozenset:
        return SET + b"".join(sorted({encode(member, True) for member in key})) + END
    if kind in FROZEN_DICTS:
        return DICT + b"".join(sorted({encode(item, True) for item in key.items()})) + END
    tag, members = (
        (ENUM, _place_in_enum(key)) if isinstance(key, Enum) else (DATACLASS, _compared_values(key))
    )
    return tag + encode((kind.__qualname__, kind.__module__, *map(plain, members)))


def _encode_time(key: datetime | time | timedelta, attoseconds: int) -> bytes:
    if isinstance(key, timedelta):
        coarse = DURATION + struct.pack(">III", 2**31 + key.days, key.seconds, key.microseconds)
    else:
        offset = key.utcoffset()
        days, tags = (
            (key.toordinal(), (NAIVE, AWARE)) if isinstance(key, datetime) else (1, (NAIVE_TIME, AWARE_TIME))
        )
        since = timedelta(days, 3600 * key.hour + 60 * key.minute + key.second, key.microsecond)
        coarse = tags[offset is not None] + struct.pack(
            ">Q", (since - (offset or timedelta())) // _MICROSECOND
        )
    return coarse + FINER + struct.pack(">Q", attoseconds) if attoseconds else coarse
