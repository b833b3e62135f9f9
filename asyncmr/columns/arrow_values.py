"""Arrow data of any type as Python objects: the result of `to_pylist`, but much faster."""

from datetime import UTC, datetime, timezone, tzinfo
from decimal import localcontext
from functools import lru_cache
from itertools import repeat
from operator import add, mul
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from asyncmr.columns import containers
from asyncmr.columns.kinds import members_of, names_of
from asyncmr.columns.scalars import EXACT, plain_values, times_of_day, to_decimal

type Nanoseconds = Literal["refuse", "drop", "numpy", "numpy if needed"]
"""What to do with times in nanoseconds, which Python's own types cannot hold.

Raise `HasNanoseconds`, drop the last three digits, give NumPy's type for all of them, or give it only for
those that would lose digits.
"""

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # Of the years 1 and 9999.
_types = pa.types


class HasNanoseconds(ValueError):
    """A time would lose its last digits in Python. `example` is that time, as text."""

    def __init__(self, example: str) -> None:
        super().__init__(example)
        self.example = example


def to_dicts(batch: Any, nanoseconds: Nanoseconds = "numpy if needed") -> list[dict[str, Any]]:
    """The rows of a `RecordBatch`."""
    members = [to_values(member, nanoseconds) for member in batch.columns]
    return containers.dicts(batch.schema.names, members) if members else [{} for _ in range(len(batch))]


def to_values(array: pa.Array, nanoseconds: Nanoseconds = "numpy if needed") -> list[Any]:
    """Raises `ValueError` or `OverflowError` for a value that Python cannot hold."""
    kind = array.type
    if array.null_count == len(array):
        return [None] * len(array)
    if _types.is_dictionary(kind):
        return to_values(array.dictionary_decode(), nanoseconds)
    if _types.is_string(kind) or _types.is_binary(kind) or _types.is_large_string(kind):
        return _texts(array)
    if array.null_count:
        try:
            present = array.drop_null()
        except pa.ArrowNotImplementedError:
            return list(array.to_pylist())
        return _with_none(to_values(present, nanoseconds), array)
    if _types.is_integer(kind) or _types.is_floating(kind) or _types.is_boolean(kind):
        return plain_values(array)
    if _types.is_decimal(kind):
        return _decimals(array)
    if _types.is_timestamp(kind) or _types.is_duration(kind) or _types.is_time(kind):
        return _times(array, nanoseconds)
    if _types.is_date32(kind) and _is_within(array.view(pa.int32()).to_numpy(), _FIRST_DAY, _LAST_DAY):
        return plain_values(array)
    return _nested(array, nanoseconds)


def _texts(array: pa.Array) -> list[Any]:
    try:
        return plain_values(array)
    except pa.ArrowException:  # Not UTF-8. `to_pylist` fails too, but says at which byte.
        return list(array.to_pylist())


def _decimals(array: pa.Array) -> list[Any]:
    """Where the digits fit 64 bits, multiplying them by a power of ten is twice as fast as parsing text."""
    if _types.is_decimal128(array.type):
        words = np.frombuffer(array.buffers()[1], np.int64, 2 * len(array), 16 * array.offset)
        low, high = words[::2], words[1::2]
        if (high == low >> 63).all():
            unit = to_decimal(f"1E{-array.type.scale}")
            with localcontext(EXACT):
                return list(map(mul, repeat(unit), low.tolist()))
    return list(map(to_decimal, plain_values(array.cast(pa.string()))))


def _with_none(values: list[Any], array: pa.Array) -> list[Any]:
    """`values` are those of the array's valid rows. Puts None in the other rows."""
    objects = np.empty(len(array), object)
    objects[array.is_valid().to_numpy(zero_copy_only=False)] = np.fromiter(values, object, len(values))
    return list(objects.tolist())


def _nested(array: pa.Array, nanoseconds: Nanoseconds) -> list[Any]:
    kind = array.type
    if _types.is_struct(kind) and len(set(names_of(array))) == kind.num_fields > 0:
        return containers.dicts(names_of(array), [to_values(each, nanoseconds) for each in members_of(array)])
    if _types.is_map(kind):
        offsets, entries = containers.offsets_and_items(array)
        keys, items = (to_values(member, nanoseconds) for member in members_of(entries))
        return containers.cut(list(zip(keys, items, strict=True)), offsets)
    if _types.is_list(kind) or _types.is_large_list(kind):
        offsets, items = containers.offsets_and_items(array)
        return containers.cut(to_values(items, nanoseconds), offsets)
    if _types.is_fixed_size_list(kind):
        offsets = np.arange(len(array) + 1) * kind.list_size
        return containers.cut(to_values(array.flatten(), nanoseconds), offsets)
    return list(array.to_pylist())


def _is_within(numbers: Any, least: int, most: int) -> bool:
    return least <= int(numbers.min()) and int(numbers.max()) <= most


def _times(array: pa.Array, nanoseconds: Nanoseconds) -> list[Any]:
    kind = array.type
    ticks = array.view(pa.int32() if _types.is_time32(kind) else pa.int64()).to_numpy().astype(np.int64)
    if kind.unit != "ns":
        day = 86_400 * _PER_SECOND[kind.unit]
        # Stay a day away from the years 1 and 9999, so that no zone's offset leads out of Python's range.
        if not _is_within(ticks, (_FIRST_DAY + 1) * day, _LAST_DAY * day):
            return list(array.to_pylist())
        return _from_microseconds(ticks * (10**6 // _PER_SECOND[kind.unit]), kind)
    exact = ticks.view("M8[ns]" if _types.is_timestamp(kind) else "m8[ns]")
    if nanoseconds == "numpy":
        return list(exact)
    values, finer = _from_microseconds(ticks // 1000, kind), np.flatnonzero(ticks % 1000)
    if nanoseconds == "refuse" and len(finer):
        raise HasNanoseconds(str(exact[finer[0]]))
    if nanoseconds == "numpy if needed":
        for row in finer.tolist():
            values[row] = exact[row]
    return values


def _from_microseconds(ticks: Any, kind: pa.DataType) -> list[Any]:
    if _types.is_time(kind):
        return times_of_day(pa.array(ticks))
    if _types.is_duration(kind) or kind.tz is None:
        return list(ticks.view("m8[us]" if _types.is_duration(kind) else "M8[us]").tolist())
    zone, elapsed = zone_of(kind.tz), ticks.view("m8[us]").tolist()
    # pyarrow gives pytz's zones if that is installed, and they need `astimezone`.
    if type(zone) not in (timezone, ZoneInfo):
        return [(datetime(1970, 1, 1, tzinfo=UTC) + each).astimezone(zone) for each in elapsed]
    in_utc = map(add, repeat(datetime(1970, 1, 1, tzinfo=zone)), elapsed)
    return list(in_utc if kind.tz == "UTC" else map(zone.fromutc, in_utc))


@lru_cache(maxsize=64)
def zone_of(name: str) -> tzinfo:
    zone: tzinfo = pa.scalar(0, pa.timestamp("s", name)).as_py().tzinfo
    return zone
