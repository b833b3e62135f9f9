"""A *mixed* column: one whose rows have different types, such as some `None` and some `str`.

It is a struct. The first field, "kind", says for each row which of the other fields holds its value. Each
of those has one type and is as long as the whole column. In rows of another type it holds a *blank*, a
small dummy value. That costs a few bytes, but lets all of Arrow's functions work on the column.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.columns.text import Numbers

Part = tuple[Numbers, pa.Array]
"""Some of a column's rows: their row numbers, and their values."""


def is_mixed(column: pa.Array) -> bool:
    return bool(pa.types.is_struct(column.type) and column.type.field(0).name == "kind")


def by_type(values: Sequence[Any]) -> Iterator[tuple[Numbers, list[Any]]]:
    """The rows and the values of each exact type, in the order in which the types first come."""
    types = list(map(type, values))
    addresses = np.frombuffer(np.fromiter(types, object, len(types)).tobytes(), np.intp)
    objects = np.fromiter(values, object, len(values))
    for kind in dict.fromkeys(types):
        rows = np.flatnonzero(addresses == id(kind))
        yield rows, objects[rows].tolist()


def from_parts(parts: Sequence[Part]) -> pa.Array:
    """A mixed column from parts of different types, which together hold each row exactly once."""
    rows = sum(len(values) for _, values in parts)
    kinds, members = np.empty(rows, np.int8), []
    # Sorted, so that two columns that mix the same types get the same struct type.
    for kind, (places, values) in enumerate(sorted(parts, key=lambda part: str(part[1].type))):
        kinds[places] = kind
        if pa.types.is_null(values.type):
            members.append(pa.nulls(rows))
            continue
        sources = np.full(rows, len(values), np.int32)
        sources[places] = np.arange(len(values), dtype=np.int32)
        members.append(pa.concat_arrays([values, blank(values.type)]).take(sources))
    return pa.StructArray.from_arrays([pa.array(kinds), *members], ["kind", *map(str, range(len(members)))])


def parts_of(column: pa.Array) -> Iterator[Part]:
    """One part for each type in a column. A column that is not mixed is a single part."""
    if not is_mixed(column):
        yield np.arange(len(column)), column
        return
    kinds = column.field(0).to_numpy()
    for kind in range(column.type.num_fields - 1):
        if len(places := np.flatnonzero(kinds == kind)):
            yield places, column.field(kind + 1).take(places)


def optional(column: pa.Array) -> tuple[pa.Array, Numbers] | None:
    """For a mixed column of None and one plain type: all rows in that type, and which of them are None."""
    if column.type.num_fields != 3:
        return None
    members = column.field(1), column.field(2)
    for kind in (0, 1):
        if isinstance(members[kind], pa.NullArray) and not isinstance(members[1 - kind], pa.StructArray):
            return members[1 - kind], column.field(0).to_numpy() == kind
    return None


def interleave(parts: Sequence[Part]) -> pa.Array:
    """An ordinary column from parts of the same type, with each row at its row number."""
    sources = np.empty(sum(len(values) for _, values in parts), np.int64)
    sources[np.concatenate([places for places, _ in parts])] = np.arange(len(sources))
    return pa.concat_arrays([values for _, values in parts]).take(sources)


@lru_cache(maxsize=256)
def blank(kind: pa.DataType) -> pa.Array:
    """An array of one small dummy value of the type. It is null only where no other is easy to make."""
    if pa.types.is_struct(kind) and kind.num_fields:
        return pa.StructArray.from_arrays([blank(field.type) for field in kind], fields=list(kind))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind):
        return pa.array([[]], kind)
    empty = pa.nulls(1, kind)
    if kind.num_fields or pa.types.is_null(kind) or isinstance(empty, pa.DictionaryArray | pa.ExtensionArray):
        return empty
    return pa.Array.from_buffers(kind, 1, [None, *empty.buffers()[1:]])
