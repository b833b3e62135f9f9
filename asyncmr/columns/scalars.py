"""Converts between Python values that are immutable and all of one type, and their columns."""

import decimal
import struct
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from itertools import repeat
from operator import add, attrgetter, is_, sub
from types import NoneType
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from asyncmr.columns.kinds import SCALARS, members_of, tag_of, tagged
from asyncmr.columns.pickles import snapshot
from asyncmr.errors import ContractError, MachineError

# The kinds of `tzinfo` that cannot change, and that a few characters describe.
PLAIN_ZONES = frozenset({NoneType, timezone, ZoneInfo})
NUMPY_TYPES = frozenset(
    {np.bool_, np.float16, np.float32, np.float64}
    | {np.dtype(f"{sign}{size}").type for sign in "iu" for size in (1, 2, 4, 8)}
)
TYPES = frozenset({*SCALARS, *NUMPY_TYPES, decimal.Decimal, date, datetime, time, timedelta})

# The codes of `struct`. A `long` has 64 bits wherever Arrow runs on POSIX, and packs twice as fast as "q".
PACKING: dict[type, str] = {int: "l", float: "d"}

_MICROSECOND = timedelta(microseconds=1)
_ZONE, _FOLD = attrgetter("tzinfo"), attrgetter("fold")
EXACT = decimal.Context(decimal.MAX_PREC, None, decimal.MIN_EMIN, decimal.MAX_EMAX, 1, 0, [], [])
to_decimal = EXACT.create_decimal  # Twice as fast as `Decimal(text)`.


def from_scalars(values: Sequence[Any], kind: type) -> pa.Array:
    """A column of values that are all exactly of type `kind`."""
    column = None
    # These are pickled instead: an integer or a duration of over 64 bits, and text with a lone surrogate.
    with suppress(struct.error, UnicodeError, OverflowError, pa.ArrowInvalid):
        column = _typed(values, kind)
    return from_pickles(list(map(snapshot, values))) if column is None else column


def from_pickles(pickles: Sequence[bytes]) -> pa.Array:
    return tagged("pickle", _texts(pickles, pa.binary()))


def from_decimal_texts(texts: Sequence[str]) -> pa.Array:
    """Text keeps the exponent and the sign of a zero, which Arrow's decimals would lose."""
    return tagged("decimal", _texts(texts, pa.string()))


def _typed(values: Sequence[Any], kind: type) -> pa.Array | None:
    """The column, or None if these values have no Arrow form that gives them back exactly."""
    if kind is NoneType:
        return pa.nulls(len(values))
    if kind is int or kind is float:
        data = struct.Struct(f"{len(values)}{PACKING[kind]}").pack(*values)
        return pa.Array.from_buffers(SCALARS[kind], len(values), [None, pa.py_buffer(data)])
    if kind is bool:
        return pa.array(values, pa.bool_())
    if kind is str or kind is bytes:
        return _texts(values, SCALARS[kind])
    if kind is decimal.Decimal:
        return from_decimal_texts(list(map(str, values)))
    if kind is datetime:
        return _from_datetimes(values)
    if kind is date:
        return tagged("date", pa.array(values, pa.date32()))
    # That lowest value is NumPy's NaT, and would come back as None.
    if kind is timedelta and min(values) > timedelta(microseconds=-(2**63)):
        return tagged("timedelta", pa.array(values, pa.duration("us")))
    if kind is time and all(value.tzinfo is None and not value.fold for value in values):
        return tagged("time", pa.array(values, pa.time64("us")))
    return tagged("numpy", pa.array(np.array(values, kind))) if kind in NUMPY_TYPES else None


def _texts(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if len(values) == 1:  # A very large value comes alone, and this way is copied once at most.
        data = values[0].encode() if kind == pa.string() else values[0]
        if len(data) < 2**31:
            offsets = struct.pack("2i", 0, len(data))
            return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    else:
        with suppress(pa.ArrowCapacityError):
            if isinstance(array := pa.array(values, kind), pa.Array):
                return array
    raise too_large()


def too_large() -> ContractError:
    return ContractError("it gave 2 GB or more at once, which no column can hold: give it in parts")


def _from_datetimes(values: Sequence[datetime]) -> pa.Array | None:
    """Stores each time's wall-clock reading, as a duration since 1970-01-01 00:00 in its own zone.

    Subtracting two times of one zone gives just that, and is quick because Python ignores the zone's
    offsets.
    """
    zones, folds = list(map(_ZONE, values)), bytes(map(_FOLD, values))
    is_one_object = all(map(is_, zones, repeat(zones[0])))
    distinct = {id(zone): zone for zone in (zones[:1] if is_one_object else zones)}
    names = {identity: _zone_name(zone) for identity, zone in distinct.items()}
    if None in names.values():
        return None
    epoch_of = {identity: _epoch_in(zone) for identity, zone in distinct.items()}
    epochs = repeat(_epoch_in(zones[0])) if is_one_object else map(epoch_of.__getitem__, map(id, zones))
    clocks = pa.array(list(map(sub, values, epochs)), pa.duration("us"))
    if len(set(names.values())) == 1 and 1 not in folds:
        return tagged(f"datetime {names[id(zones[0])]}", clocks)
    each_name = pa.array(list(map(names.__getitem__, map(id, zones))), pa.string())
    members = [clocks, each_name, pa.array(np.frombuffer(folds, np.bool_))]
    return pa.StructArray.from_arrays(members, ["datetimes", "zone", "fold"])


def _epoch_in(zone: tzinfo | None) -> datetime:
    return datetime(1970, 1, 1, tzinfo=zone)


def _zone_name(zone: Any) -> str | None:
    """A name from which `zone_named` makes the zone again, or None if there is no such name.

    It is "" for no zone, the key of a `ZoneInfo`, or for a fixed offset "=MICROSECONDS" and its name if it
    has one.
    """
    if zone is None:
        return ""
    if type(zone) is timezone:
        offset, *name = zone.__getinitargs__()  # type: ignore[attr-defined]
        return " ".join([f"={offset // _MICROSECOND}", *name]) if "".join(name).isprintable() else None
    if type(zone) is ZoneInfo and zone.key:
        # `ZoneInfo.from_file` accepts any key, so check that the key leads back to this zone.
        with suppress(KeyError, ValueError):
            return zone.key if ZoneInfo(zone.key) is zone else None
    return None


def zone_named(name: str) -> tzinfo | None:
    if not name.startswith("="):
        try:
            return ZoneInfo(name) if name else None
        except KeyError:
            raise MachineError(f"this machine lacks the time zone {name}: install tzdata") from None
    offset, *label = name[1:].split(" ", 1)
    return timezone(int(offset) * _MICROSECOND, *label)


def _to_datetimes_in(zone_name: str, clocks: pa.Array) -> list[datetime]:
    if not zone_name:
        return list(clocks.to_numpy().view("M8[us]").tolist())
    return list(map(add, repeat(_epoch_in(zone_named(zone_name))), plain_values(clocks)))


def _to_datetimes(clocks: pa.Array, zones: pa.Array, folds: pa.Array) -> list[datetime]:
    encoded = zones.dictionary_encode()
    epochs = [_epoch_in(zone_named(name)) for name in plain_values(encoded.dictionary)]
    values = list(map(add, map(epochs.__getitem__, plain_values(encoded.indices)), plain_values(clocks)))
    for row in np.flatnonzero(folds.to_numpy(zero_copy_only=False)).tolist():
        values[row] = values[row].replace(fold=1)
    return values


def plain_values(array: pa.Array) -> list[Any]:
    """A quick `to_pylist`, for arrays with no nulls whose type NumPy turns into the right Python objects."""
    values: list[Any] = array.to_numpy(zero_copy_only=False).tolist()
    return values


def to_scalars(column: pa.Array) -> list[Any]:
    tag = tag_of(column)
    if not tag:
        return [None] * len(column) if column.type == SCALARS[NoneType] else plain_values(column)
    if tag == "datetimes":
        return _to_datetimes(*members_of(column))
    content = column.field(0)
    if tag.startswith("datetime "):
        return _to_datetimes_in(tag.removeprefix("datetime "), content)
    if tag == "decimal":
        return list(map(to_decimal, plain_values(content)))
    if tag == "time":
        return times_of_day(content)
    return list(content.to_numpy(zero_copy_only=False)) if tag == "numpy" else plain_values(content)


def times_of_day(microseconds: pa.Array) -> list[time]:
    return list(map(datetime.time, microseconds.view(pa.int64()).to_numpy().view("M8[us]").tolist()))
