"""Building, joining and decoding columns."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain
from operator import itemgetter
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.columns import mixed
from asyncmr.columns.pickles import restore, snapshot
from asyncmr.columns.sizes import size_bytes, small_pieces
from asyncmr.errors import ContractError, InputError

SCALARS: dict[type, pa.DataType] = {
    NoneType: pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
}
MAX_MEMBERS = 32
# What blanks may add to each row of a mixed column. Past it, tuples are pickled.
_MAX_BLANK_BYTES = 48


def tuples(members: Sequence[pa.Array]) -> pa.Array:
    return pa.StructArray.from_arrays(members, [str(place) for place in range(len(members))])


def fields(column: pa.Array) -> list[pa.Array] | None:
    """The members of a column of tuples; None for any other column."""
    if pa.types.is_struct(column.type) and column.type.field(0).name == "0":
        return [column.field(place) for place in range(column.type.num_fields)]
    return None


def from_pickles(pickles: Sequence[bytes]) -> pa.Array:
    return pa.StructArray.from_arrays([_array(pickles, pa.binary())], ["pickle"])


def _array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowCapacityError):
        if isinstance(array := pa.array(values, kind), pa.Array):
            return array
    raise ContractError("it gave 2 GB or more at once, which no column can hold: give it in parts")


def from_scalars(values: Sequence[Any], kind: type) -> pa.Array:
    """A column of values that are all exactly of type `kind`."""
    if kind is NoneType:
        return pa.nulls(len(values))
    try:
        if kind is int or kind is float:  # Three times as fast as `pa.array`.
            data = struct.pack(f"{len(values)}{'q' if kind is int else 'd'}", *values)
            return pa.Array.from_buffers(SCALARS[kind], len(values), [None, pa.py_buffer(data)])
        return _array(values, SCALARS[kind])
    except (struct.error, UnicodeError):  # Over 64 bits, or a lone surrogate.
        return from_pickles(list(map(snapshot, values)))


def from_immutables(values: Sequence[Any], bytes_are_pickles: bool = False) -> pa.Array:
    """A column of values that nobody can change any more."""
    types = list(map(type, values))
    if len(kinds := set(types)) > 1:
        tags = np.frombuffer(np.fromiter(types, object, len(types)).tobytes(), np.intp)  # Their addresses.
        objects = np.fromiter(values, object, len(values))
        places = (np.flatnonzero(tags == id(kind)) for kind in kinds)
        return _from_parts(
            [(rows, from_immutables(objects[rows].tolist(), bytes_are_pickles)) for rows in places]
        )
    kind = kinds.pop() if kinds else NoneType
    if kind is bytes and bytes_are_pickles:
        return from_pickles(values)
    if kind in SCALARS:
        return from_scalars(values, kind)
    if kind is tuple and len(set(map(len, values))) == 1 and 0 < len(values[0]) <= MAX_MEMBERS:
        return tuples(
            [from_immutables(list(map(itemgetter(place), values))) for place in range(len(values[0]))]
        )
    return from_pickles(list(map(snapshot, values)))


def _from_parts(parts: Sequence[mixed.Part]) -> pa.Array:
    alike: dict[pa.DataType, list[mixed.Part]] = defaultdict(list)
    for places, values in parts:
        alike[values.type].append((places, values))
    wide = {kind for kind in alike if pa.types.is_struct(kind) and kind.field(0).name != "pickle"}
    if wide and sum(size_bytes(mixed.blank(kind)) for kind in alike) > _MAX_BLANK_BYTES:
        return _from_parts([(rows, _as_pickles(part) if part.type in wide else part) for rows, part in parts])
    if len(alike) == 1:
        return mixed.interleave(parts)
    joined = (zip(*same, strict=True) for same in alike.values())
    return mixed.from_parts([(np.concatenate(places), pa.concat_arrays(values)) for places, values in joined])


def from_arrow(data: Any) -> pa.Array:
    """A column of a user's Arrow or NumPy array, Arrow table (dicts), tuple of those, or iterable."""
    if isinstance(data, tuple):
        return tuples([from_arrow(member) for member in data])
    if isinstance(data, np.ndarray):
        # Copied, since its maker may fill it again. Arrow would cut NumPy's text at a zero byte.
        data = data.tolist() if data.dtype.kind in "OSTU" else data.copy()
    if isinstance(data, Iterable) and not (hasattr(data, "__array__") or hasattr(data, "__arrow_c_array__")):
        return from_immutables(list(data))
    if isinstance(data, pa.Table | pa.RecordBatch):
        data = data.to_struct_array()
    if isinstance(data, pa.ChunkedArray):
        data = data.combine_chunks()
    array = data if isinstance(data, pa.Array) else pa.array(data)
    if (decoded := _without_dictionaries(array.type)) != array.type:
        array = array.cast(decoded)
    kind, types = array.type, pa.types
    if types.is_integer(kind) and (kind != pa.uint64() or _fits_int64(array)):
        array = array.cast(pa.int64())
    elif types.is_floating(kind):
        array = array.cast(pa.float64())
    elif types.is_large_string(kind) or types.is_string_view(kind):
        array = array.cast(pa.string())
    elif types.is_large_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        array = array.cast(pa.binary())
    if array.get_total_buffer_size() > 2 * array.nbytes + 1024:
        array = pa.concat_arrays([array])  # A slice would keep all of its parent in memory.
    if types.is_null(kind) or (array.type in SCALARS.values() and not array.null_count):
        return array
    try:
        array.take(np.zeros(0, np.int64))
    except pa.ArrowNotImplementedError:  # Arrow cannot reorder every type, such as views in a table.
        return from_immutables(_from_any_type(array))
    return pa.StructArray.from_arrays([array], ["arrow"])


def _without_dictionaries(kind: pa.DataType) -> pa.DataType:
    """Every piece of a column would carry its whole dictionary."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_dictionaries(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_without_dictionaries(kind.value_type)))
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _fits_int64(array: pa.Array) -> bool:
    return bool(array.drop_null().to_numpy().max(initial=0) < 2**63)


def to_python(column: pa.Array) -> list[Any]:
    kind = column.type
    if kind == pa.int64() or kind == pa.float64():
        values: list[Any] = column.to_numpy().tolist()
    elif kind == pa.null():
        values = [None] * len(column)
    elif not pa.types.is_struct(kind):
        values = column.to_numpy(zero_copy_only=False).tolist()
    elif members := fields(column):
        values = list(zip(*map(to_python, members), strict=True))
    elif mixed.is_mixed(column):
        objects = np.empty(len(column), object)
        for rows, part in mixed.parts_of(column):
            objects[rows] = np.fromiter(to_python(part), object, len(part))
        values = objects.tolist()
    elif kind.field(0).name == "pickle":
        values = restore(to_python(column.field(0)))
    else:
        values = _from_any_type(column.field(0))
    return values


def _from_any_type(array: pa.Array) -> list[Any]:
    try:
        return list(array.to_pylist())
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"an Arrow value of type {array.type} has no Python form: cast it in map_batches. {error}"
        ) from None


def records(batch: Any) -> Iterator[Any]:
    """The Python objects in a column or a `RecordBatch`, made a few at a time."""
    column = from_arrow(batch) if isinstance(batch, pa.RecordBatch) else batch
    return chain.from_iterable(to_python(piece) for piece in small_pieces(column))


def concat(parts: Sequence[pa.Array]) -> pa.Array:
    """One column of all the parts, whatever their types."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if all(part.type == parts[0].type for part in parts):
        return pa.concat_arrays(parts)
    members = [fields(part) or [] for part in parts]
    if members[0] and len(set(map(len, members))) == 1:
        return tuples([concat(member) for member in zip(*members, strict=True)])
    starts = accumulate(map(len, parts), initial=0)
    located = zip(starts, parts, strict=False)
    return _from_parts(
        [(start + rows, values) for start, part in located for rows, values in mixed.parts_of(part)]
    )


def _as_pickles(column: pa.Array) -> pa.Array:
    return pa.concat_arrays(
        [from_pickles(list(map(snapshot, to_python(piece)))) for piece in small_pieces(column)]
    )
