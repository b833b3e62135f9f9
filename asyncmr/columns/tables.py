"""Columns as plain Arrow data, which other tools can read. Types are widened only where no value changes.

Dicts and dataclasses become structs, with every field that any has. Lists, tuples, sets and NumPy arrays
become lists. Dicts whose keys are not text become maps, as do lists of pairs that fit no list.
"""

import dataclasses

import numpy as np
import pyarrow as pa

from asyncmr.columns import containers, mixed
from asyncmr.columns.arrays import to_python
from asyncmr.columns.kinds import kind_of, members_of, names_of, tag_of
from asyncmr.columns.objects import Hint, decimals, from_values, inner_hints, interleaved, struct_of
from asyncmr.columns.text import Numbers, offsets_and_data
from asyncmr.columns.widening import (
    ITEM,
    ColumnTypeError,
    Path,
)

__all__ = ["from_values", "to_arrow"]

_NAIVE_OR_UTC_TYPES = {
    "datetime ": pa.timestamp("us"),
    "datetime UTC": pa.timestamp("us", "UTC"),
    "datetime =0": pa.timestamp("us", "UTC"),
}


def to_arrow(column: pa.Array, hint: Hint = None, path: Path = ()) -> pa.Array:
    """A column as plain Arrow data.

    `hint` is the type that the values will probably be given, which decides whether dicts and lists of
    pairs become maps. If no type holds all the values, this raises `ColumnTypeError`, which names the
    column by `path`.
    """
    kind = kind_of(column)
    if not kind:
        return column
    content, wants_map = column.field(0), hint is not None and pa.types.is_map(hint)
    match kind:
        case "dict" | "object" if not wants_map and _has_just_its_fields(column):
            return struct_of(names_of(content), members_of(content), to_arrow, hint, path)
        case "list" if not wants_map:
            offsets, items = containers.offsets_and_items(content)
            try:
                return pa.ListArray.from_arrays(
                    offsets, to_arrow(items, inner_hints(hint).get(ITEM), (*path, ITEM))
                )
            except ColumnTypeError:
                # Items that are pairs may still make a map, which `from_values` tries below.
                if kind_of(items) not in ("0", "kind", "pickle"):
                    raise
        case "ndarray":
            return _from_arrays(column)
        case "kind" if found := mixed.optional(column):
            return _with_nulls(*found)
        case "kind":
            parts = sorted(mixed.parts_of(column), key=lambda part: part[0][0])
            return interleaved([(rows, to_arrow(part, hint, path)) for rows, part in parts], path)
        case "decimal":
            return decimals(content, path)
        case "datetime" if tag_of(column) in _NAIVE_OR_UTC_TYPES:
            return content.view(_NAIVE_OR_UTC_TYPES[tag_of(column)])
        case "date" | "time" | "timedelta" | "numpy" | "arrow":
            return content
    return from_values(to_python(column), hint, path)


def _has_just_its_fields(column: pa.Array) -> bool:
    """False for dataclass instances that have extra attributes, or lack a field that has a default."""
    if kind_of(column) == "dict":
        return True
    fields = dataclasses.fields(containers.class_of(column))
    return names_of(column.field(0)) == tuple(field.name for field in fields)


def _with_nulls(array: pa.Array, is_null: Numbers) -> pa.Array:
    if is_null.all():
        return pa.nulls(len(array))
    is_valid = np.concatenate([np.zeros(array.offset, np.bool_), ~is_null])
    buffers = [pa.py_buffer(np.packbits(is_valid, bitorder="little")), *array.buffers()[1:]]
    return pa.Array.from_buffers(array.type, len(array), buffers, offset=array.offset)


def _from_arrays(column: pa.Array) -> pa.Array:
    dtype, dimensions = containers.array_layout(tag_of(column))
    offsets, data = offsets_and_data(column.field(0))
    # `np.array([])` has the type float64. Ignore that, or it would widen the other rows.
    if offsets[0] == offsets[-1]:
        return pa.ListArray.from_arrays(offsets - offsets[0], pa.nulls(0))
    items, item_bytes = pa.array(data[offsets[0] : offsets[-1]].view(dtype)), dtype.itemsize
    for size in reversed(dimensions):
        items = pa.ListArray.from_arrays(np.arange(0, len(items) + 1, size), items)
        item_bytes *= size
    return pa.ListArray.from_arrays((offsets - offsets[0]) // item_bytes, items)
