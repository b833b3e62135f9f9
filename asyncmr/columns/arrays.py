"""Building, joining and decoding columns of any kind."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, groupby
from operator import attrgetter, itemgetter
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.columns import containers, mixed
from asyncmr.columns.arrow_values import to_values
from asyncmr.columns.kinds import MAX_MEMBERS, kind_of, members_of, names_of, tag_of, tagged, tuples
from asyncmr.columns.pickles import restore, snapshot
from asyncmr.columns.scalars import from_pickles, from_scalars, plain_values, to_scalars
from asyncmr.columns.sizes import size_bytes, small_pieces
from asyncmr.errors import InputError

# A mixed column stores a blank in every row for each kind that the row is not (see `mixed`). The blanks may
# take this much for each row, plus twice the size of the real values. Past that, or with too many kinds,
# the values that are not plain scalars are pickled, which makes them all one kind.
_MAX_BLANK_BYTES = 48
_MAX_KINDS = 16


def from_immutables(values: Sequence[Any], bytes_are_pickles: bool = False) -> pa.Array:
    """A column of values that cannot change any more, so that it is safe to convert them late.

    With `bytes_are_pickles`, each `bytes` among them is the pickle of the real value.
    """
    kinds = set(map(type, values))
    if len(kinds) > 1:
        parts = mixed.by_type(values)
        return from_parts([(rows, from_immutables(alike, bytes_are_pickles)) for rows, alike in parts])
    kind = kinds.pop() if kinds else NoneType
    if kind is bytes and bytes_are_pickles:
        return from_pickles(values)
    if kind is tuple and len(set(map(len, values))) == 1 and 0 < len(values[0]) <= MAX_MEMBERS:
        return tuples(
            [from_immutables(list(map(itemgetter(place), values))) for place in range(len(values[0]))]
        )
    return from_scalars(values, kind)


def from_parts(parts: Sequence[mixed.Part]) -> pa.Array:
    """One column from parts of any types, which together hold each row exactly once."""
    kinds = [kind_of(values) for _, values in parts]
    # A shortcut for two plain types, such as None and text.
    if kinds == ["", ""] and parts[0][1].type != parts[1][1].type:
        return mixed.from_parts(parts)
    families: dict[object, list[mixed.Part]] = defaultdict(list)
    for places, values in parts:
        for rows, alike in mixed.parts_of(values):
            families[_family(alike)].append((places[rows], alike))
    joined = [
        (np.concatenate([places for places, _ in same]), concat([values for _, values in same]))
        for same in families.values()
    ]
    if len(joined) == 1:
        return mixed.interleave(joined)
    if any(_has_costly_blanks(values) for _, values in joined) and _has_too_many_blanks(joined):
        return from_parts(
            [(rows, _as_pickles(part) if _has_costly_blanks(part) else part) for rows, part in joined]
        )
    return mixed.from_parts(joined)


def _family(column: pa.Array) -> object:
    """A value that is equal for columns that can be joined member by member, such as tuples of one length."""
    kind = kind_of(column)
    if kind in ("dict", "object"):
        return tag_of(column), names_of(column.field(0))
    if kind == "0":
        return column.type.num_fields
    return kind if kind == "list" else column.type


def _has_costly_blanks(column: pa.Array) -> bool:
    """Whether the column is neither a plain scalar nor pickles, so that a blank may take several fields."""
    return kind_of(column) not in ("", "pickle")


def _has_too_many_blanks(parts: Sequence[mixed.Part]) -> bool:
    if len(parts) > _MAX_KINDS:
        return True
    blank_bytes = sum(size_bytes(mixed.blank(values.type)) for _, values in parts)
    rows = sum(len(values) for _, values in parts)
    return (blank_bytes - _MAX_BLANK_BYTES) * rows > 2 * sum(size_bytes(values) for _, values in parts)


def _as_pickles(column: pa.Array) -> pa.Array:
    return concat([from_pickles(list(map(snapshot, to_python(piece)))) for piece in small_pieces(column)])


def concat(parts: Sequence[pa.Array]) -> pa.Array:
    """One column of all the parts, whatever their types."""
    parts = [part for part in parts if len(part)] or parts[:1]
    first = parts[0]
    runs = [list(run) for _, run in groupby(parts, attrgetter("type"))]
    parts = [pa.concat_arrays(run) if len(run) > 1 else run[0] for run in runs]
    if len(parts) == 1:
        return parts[0]
    if len(set(map(_family, parts))) > 1:
        starts = accumulate(map(len, parts), initial=0)
        return from_parts(
            [(np.arange(len(part)) + at, part) for at, part in zip(starts, parts, strict=False)]
        )
    if tag_of(first) == "0":
        return _concat_members(parts)
    contents = [part.field(0) for part in parts]
    if tag_of(first) != "list":
        return tagged(tag_of(first), _concat_members(contents))
    offsets, items = zip(*map(containers.offsets_and_items, contents), strict=True)
    return containers.lists(np.concatenate(list(map(np.diff, offsets))), concat(items))


def _concat_members(structs: Sequence[pa.Array]) -> pa.Array:
    members = zip(*map(members_of, structs), strict=True)
    return pa.StructArray.from_arrays(list(map(concat, members)), names_of(structs[0]))


def to_python(column: pa.Array) -> list[Any]:
    """The values in a column, as they were yielded."""
    kind = kind_of(column)
    if not kind:
        return to_scalars(column)
    if not len(column):
        return []
    content = column.field(0)
    match kind:
        case "0":
            return list(zip(*map(to_python, members_of(column)), strict=True))
        case "dict":
            return containers.dicts(names_of(content), list(map(to_python, members_of(content))))
        case "object":
            members = list(map(to_python, members_of(content)))
            return containers.instances(containers.class_of(column), names_of(content), members)
        case "list":
            offsets, items = containers.offsets_and_items(content)
            return containers.cut(to_python(items), offsets)
        case "ndarray":
            return containers.to_arrays(column)
        case "kind":
            return _from_mixed(column)
        case "pickle":
            return restore([content[0].as_buffer()] if len(content) == 1 else plain_values(content))
        case "arrow":
            return _from_any_type(content)
    return to_scalars(column)


def _from_mixed(column: pa.Array) -> list[Any]:
    if found := mixed.optional(column):
        values = plain_values(found[0])
        for row in found[1].nonzero()[0].tolist():
            values[row] = None
        return values
    objects = np.empty(len(column), object)
    for rows, part in mixed.parts_of(column):
        if not pa.types.is_null(part.type):
            objects[rows] = np.fromiter(to_python(part), object, len(part))
    return list(objects.tolist())


def _from_any_type(array: pa.Array) -> list[Any]:
    try:
        return to_values(array)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"an Arrow value of type {array.type} has no Python form: cast it in map_batches. {error}"
        ) from None
