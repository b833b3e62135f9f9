"""Any Python objects as plain Arrow data. `tables` has quicker ways for the common kinds of column."""

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain
from operator import itemgetter
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns import containers, mixed, scalars
from asyncmr.columns.kinds import SCALARS
from asyncmr.columns.schemas import CommonType
from asyncmr.columns.text import offsets_and_data
from asyncmr.columns.widening import (
    ITEM,
    KEY,
    VALUE,
    ColumnTypeError,
    Path,
    decimal_type,
    family,
    inner_fields,
    short_repr,
    too_many_fields,
)

_MAX_DEPTH = 48
# How many fields a batch of dicts may have beyond those of its largest dict.
_MAX_SPARSE_FIELDS = 1000
_MINUTE = timedelta(minutes=1)
type Hint = pa.DataType | None
"""The Arrow type that the values will probably be given in the end, if that is known."""


def inner_hints(hint: Hint) -> dict[str, pa.DataType]:
    return {} if hint is None else {step: field.type for step, field in inner_fields(hint).items()}


def struct_of(
    names: Sequence[str], members: Any, convert: Callable[[Any, Hint, Path], pa.Array], hint: Hint, path: Path
) -> pa.Array:
    """A struct array with a field for each name, made by calling `convert` on that member's values."""
    hints = inner_hints(hint)
    arrays = [
        convert(member, hints.get(name), (*path, name)) for name, member in zip(names, members, strict=True)
    ]
    return pa.StructArray.from_arrays(arrays, names)


def interleaved(parts: Sequence[mixed.Part], path: Path) -> pa.Array:
    """One array from the parts of a column, in a type that holds them all."""
    if len(parts) == 1:
        return parts[0][1]
    if len(typed := [array.type for _, array in parts if array.type != pa.null()]) == 1:
        return mixed.interleave(
            [(rows, each if each.type in typed else pa.nulls(len(rows), typed[0])) for rows, each in parts]
        )
    common = CommonType(path)
    for _, array in parts:
        common.add(array)
    return mixed.interleave([(rows, common.conformed(array, common.kind)) for rows, array in parts])


def decimals(texts: pa.Array, path: Path) -> pa.Array:
    """Arrow decimals from their texts, in a type with just the digits that they need."""
    if not len(texts):
        return pa.nulls(0)
    offsets, data = offsets_and_data(texts)
    if data[offsets[0] : offsets[-1]].max() > ord("9"):  # A letter: an exponent, NaN or Infinity.
        texts = pa.array([_without_exponent(text, path) for text in scalars.plain_values(texts)], pa.string())
        offsets, data = offsets_and_data(texts)
    lengths, points = np.diff(offsets), pc.find_substring(texts, ".").to_numpy()
    scales = np.where(points < 0, 0, lengths - points - 1)
    is_negative = data[offsets[:-1]] == ord("-")
    wholes = (
        np.where(points < 0, lengths, points) - is_negative - (data[offsets[:-1] + is_negative] == ord("0"))
    )
    if (kind := decimal_type(int(wholes.max() + scales.max()), int(scales.max()))) is None:
        values = dict.fromkeys(short_repr(Decimal(texts[each.argmax()].as_py())) for each in (wholes, scales))
        raise ColumnTypeError(path, f"holds {' and '.join(values)}, for which 76 digits are too few")
    return texts.cast(kind)


def _without_exponent(text: str, path: Path) -> str:
    value = Decimal(text)
    if not value.is_finite() or abs(value.adjusted()) > 100:
        raise ColumnTypeError(path, f"holds {short_repr(value)}, which no decimal type can")
    return format(value, "f")


def _from_datetimes(values: Sequence[datetime], path: Path) -> pa.Array:
    naive = [value for value in values if value.utcoffset() is None]
    if 0 < len(naive) < len(values):
        zoned = next(value for value in values if value.utcoffset() is not None)
        raise ColumnTypeError(
            path, f"holds both {short_repr(naive[0])} and {short_repr(zoned)}, and no type keeps both"
        )
    zones = {_arrow_zone(zone) for zone in {id(value.tzinfo): value.tzinfo for value in values}.values()}
    return pa.array(values, pa.timestamp("us", None if naive else zones.pop() if len(zones) == 1 else "UTC"))


def _arrow_zone(zone: Any) -> str:
    """A zone's name in the IANA database, or its fixed offset. Any other's times are given in UTC."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    offset = zone and zone.utcoffset(None)
    if not offset or offset % _MINUTE:
        return "UTC"
    hours, minutes = divmod(abs(offset) // _MINUTE, 60)
    return f"{'-' if offset.days < 0 else '+'}{hours:02}:{minutes:02}"


def from_values(values: Sequence[Any], hint: Hint = None, path: Path = ()) -> pa.Array:
    """One Arrow array of the values. An instance of a subclass counts as one of its base type.

    `hint` and `path` are as for `tables.to_arrow`.
    """
    if len(path) > _MAX_DEPTH:
        raise ColumnTypeError(path[:1], f"is nested more than {_MAX_DEPTH} levels deep")
    kinds = set(map(type, values))
    if len(plain := kinds - {NoneType}) == 1 and (kind := SCALARS.get(plain.pop())):
        with suppress(OverflowError, UnicodeError):
            return pa.array(values, kind)
    if len(kinds) > 1:
        return interleaved(
            [(rows, from_values(alike, hint, path)) for rows, alike in mixed.by_type(values)], path
        )
    if not values or values[0] is None:
        return pa.nulls(len(values))
    first = values[0]
    if isinstance(first, Enum):
        return from_values([value.value for value in values], hint, path)
    if isinstance(first, Mapping):
        return _from_mappings(values, hint, path)
    if dataclasses.is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in dataclasses.fields(first)]
        return _from_mappings(
            [{name: getattr(value, name) for name in names} for value in values], hint, path
        )
    if isinstance(first, np.ndarray) and type(first) is not np.ndarray:  # Such as a masked array.
        return from_values([value.tolist() for value in values], hint, path)
    if isinstance(first, np.ndarray) and not all(value.ndim for value in values):
        return from_values([list(value) if value.ndim else value[()] for value in values], hint, path)
    if isinstance(first, list | tuple | np.ndarray):
        return _from_sequences(values, hint, path)
    if isinstance(first, set | frozenset):
        return _from_sequences(list(map(_in_order, values)), hint, path)
    try:
        return _from_scalars(values, hint, path)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        example = error.object if isinstance(error, UnicodeEncodeError) else first
        raise ColumnTypeError(
            path, f"holds {short_repr(example)}, which has no Arrow type ({error})"
        ) from None


def _in_order(members: set[Any]) -> list[Any]:
    try:
        return sorted(members)
    except TypeError:
        return sorted(members, key=repr)


def _from_mappings(values: Sequence[Mapping[Any, Any]], hint: Hint, path: Path) -> pa.Array:
    keys = dict.fromkeys(chain.from_iterable(values))
    if (hint is not None and pa.types.is_map(hint)) or not all(isinstance(key, str) for key in keys):
        return _from_pairs([list(value.items()) for value in values], hint, path)
    if len(keys) > max(map(len, values)) + _MAX_SPARSE_FIELDS:
        raise too_many_fields(path)
    if not keys:
        return pa.array([{}] * len(values), pa.struct([]))
    members: Any = ([value.get(key) for value in values] for key in keys)
    if type(values[0]) is dict and len(keys) == min(map(len, values)) > 1:  # Every dict has every key.
        members = zip(*map(itemgetter(*keys), values), strict=True)
    return struct_of([_as_name(key, path) for key in keys], members, from_values, hint, path)


def _as_name(key: str, path: Path) -> str:
    if not key.isascii() and any("\ud800" <= character <= "\udfff" for character in key):
        raise ColumnTypeError((*path, ascii(key)), "has a name that is not valid Unicode")
    return str.__str__(key)


def _from_sequences(values: Sequence[Any], hint: Hint, path: Path) -> pa.Array:
    items = list(chain.from_iterable(values))
    are_pairs = all(type(item) is tuple and len(item) == 2 for item in items)
    if are_pairs and hint is not None and pa.types.is_map(hint):
        return _from_pairs(values, hint, path)
    try:
        inner = from_values(items, inner_hints(hint).get(ITEM), (*path, ITEM))
    except ColumnTypeError:
        if not are_pairs:
            raise
        return _from_pairs(values, None, path)
    return pa.ListArray.from_arrays(containers.offsets_from(list(map(len, values))), inner)


def _from_pairs(values: Sequence[Sequence[tuple[Any, Any]]], hint: Hint, path: Path) -> pa.Array:
    pairs, hints = list(chain.from_iterable(values)), inner_hints(hint)
    if not pairs:  # Give empty structs, which can later be cast to a map of any type.
        return pa.array([{}] * len(values), pa.struct([]))
    keys, items = (
        from_values(list(map(itemgetter(place), pairs)), hints.get(step), (*path, step))
        for place, step in enumerate((KEY, VALUE))
    )
    if keys.null_count:
        raise ColumnTypeError((*path, KEY), "holds None, which a map's key cannot be")
    return pa.MapArray.from_arrays(containers.offsets_from(list(map(len, values))), keys, items)


def _from_scalars(values: Sequence[Any], hint: Hint, path: Path) -> pa.Array:
    first, pandas = values[0], sys.modules.get("pandas")
    if pandas and (first is pandas.NaT or first is pandas.NA):
        return pa.nulls(len(values))
    if isinstance(first, np.datetime64 | np.timedelta64):
        units = np.array([value.dtype.str for value in values])
        places = (np.flatnonzero(units == unit) for unit in dict.fromkeys(units.tolist()))
        alike = ((rows, np.array([values[row] for row in rows.tolist()])) for rows in places)
        return interleaved([(rows, _from_numpy_times(times, hint)) for rows, times in alike], path)
    if isinstance(first, datetime | timedelta):
        array = (
            _from_datetimes(values, path)
            if isinstance(first, datetime)
            else pa.array(values, pa.duration("us"))
        )
        if not any(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0) for value in values):
            return array
        return pa.array(
            values, pa.timestamp("ns", array.type.tz) if isinstance(first, datetime) else pa.duration("ns")
        )
    if isinstance(first, bool | np.bool_ | np.number):
        return pa.array(np.array(values))
    if isinstance(first, int):
        return _from_integers(list(map(int, values)), path)
    if isinstance(first, Decimal):
        return decimals(pa.array(list(map(Decimal.__str__, values)), pa.string()), path)
    if isinstance(first, UUID):
        return pa.ExtensionArray.from_storage(
            pa.uuid(), pa.array([value.bytes for value in values], pa.binary(16))
        )
    if isinstance(first, time) and (zoned := [value for value in values if value.tzinfo]):
        raise ColumnTypeError(path, f"holds {short_repr(zoned[0])}, and Arrow's times of day have no zone")
    if isinstance(first, str | bytes | bytearray | float | date | time):
        return pa.array(values)
    raise ColumnTypeError(path, f"holds {short_repr(first)}, which has no Arrow type")


def _from_numpy_times(values: Any, hint: Hint) -> pa.Array:
    """NumPy has no zoned times and no times of day. The hint says whether these values stand for such."""
    unit, is_instant = np.datetime_data(values.dtype)[0], values.dtype.kind == "M"
    if unit in ("Y", "M", "W", "D", "h", "m"):
        coarse = "D" if is_instant and unit not in "hm" else "s"
        values = values.astype(f"{values.dtype.kind}8[{coarse}]", casting="safe")
    array, wanted = pa.array(values), None if hint is None else family(hint)
    if wanted == "zoned time" and pa.types.is_timestamp(array.type):
        return array.view(pa.timestamp(array.type.unit, getattr(hint, "tz", "UTC")))
    if wanted == "time" and array.type == pa.duration("ns"):
        (array := array.view(pa.time64("ns"))).validate(full=True)
    return array


def _from_integers(values: Sequence[int], path: Path) -> pa.Array:
    with suppress(OverflowError):
        return pa.array(np.array(values, np.int64))
    if (largest := max(values, key=abs)).bit_length() > 127 or abs(largest) >= 10**38:
        raise ColumnTypeError(path, f"holds {short_repr(largest)}, which has more than 38 digits")
    if min(values) < 0 or max(values) >= 2**64:
        return decimals(pa.array(list(map(str, values)), pa.string()), path)
    return pa.array(np.array(values, np.uint64))
