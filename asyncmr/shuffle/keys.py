"""Columns of keys, and the key rule (`key_rule`) applied to a whole column at once.

A column of keys has one of two forms.

- *Native*: a plain string, binary or int64 column. Arrow and NumPy already compare these as the rule does.
- Otherwise, a struct of two fields: "order", the bytes of `key_rule.encode`, which are compared, and
  "original", the key itself, which is given to the user's code.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr import columns
from asyncmr.columns import mixed
from asyncmr.columns.text import Numbers, from_rows, is_text, joined, offsets_and_data
from asyncmr.errors import ContractError
from asyncmr.shuffle import key_rule
from asyncmr.shuffle.key_numbers import NO_REMAINDER
from asyncmr.shuffle.ordering import changes

_NUMBER_ROW = np.dtype([("tag", "u1"), ("nearest", ">u8"), ("remainder", ">u2")])
_SIGN = np.uint64(2**63)


def is_native(keys: pa.Array) -> bool:
    return not pa.types.is_struct(keys.type)


def is_native_type(column: pa.Array) -> bool:
    """Whether an ordinary column is a column of keys as it is."""
    return bool(is_text(column) or column.type == pa.int64())


def from_column(column: pa.Array) -> pa.Array:
    """Check an ordinary column (see `asyncmr.columns`) against the key rule, and make it a column of keys."""
    return _from_plain(checked(column))


def checked(column: pa.Array) -> pa.Array:
    """`key_rule.plain` of each value, as an ordinary column."""
    if _has_only_key_types(column):
        return column
    _refuse_nanoseconds(column)
    pieces = columns.small_pieces(column)
    plain = (list(map(key_rule.plain, columns.to_python(piece))) for piece in pieces)
    return columns.concat(list(map(columns.from_immutables, plain)))


def _refuse_nanoseconds(column: pa.Array) -> None:
    """Refuse zoned times and times of day that have nanoseconds.

    Python's types cannot hold nanoseconds. Other times use NumPy's types instead, but NumPy lacks these
    two.
    """
    kind = column.type
    if pa.types.is_struct(kind):
        for member in column.flatten():
            _refuse_nanoseconds(member)
        return
    is_zoned = pa.types.is_timestamp(kind) and kind.unit == "ns" and kind.tz
    if (is_zoned or kind == pa.time64("ns")) and (
        column.view(pa.int64()).drop_null().to_numpy() % 1000
    ).any():
        raise ContractError(
            f"a key of type {kind} has nanoseconds, which Python's times cannot hold: "
            "cast the keys to int64, or round them to microseconds"
        )


def from_python(keys: list[Any]) -> pa.Array:
    """A column of keys, from Python objects that `key_rule.plain` has checked."""
    return _from_plain(columns.from_immutables(keys))


def _from_plain(column: pa.Array) -> pa.Array:
    return column if is_native_type(column) else with_encoding(_encode(column), column)


def to_column(keys: pa.Array) -> pa.Array:
    """The keys as they were yielded, in an ordinary column. The inverse of `from_column`."""
    return keys if is_native(keys) else keys.field("original")


def key_at(keys: pa.Array, row: int) -> Any:
    return columns.to_python(to_column(keys)[row : row + 1])[0]


def comparable(keys: pa.Array) -> pa.Array:
    """A string, binary or int64 column that compares as the keys do."""
    return keys if is_native(keys) else keys.field("order")


def encoded(keys: pa.Array) -> pa.Array:
    """`key_rule.encode` of each key."""
    return _encode(keys) if is_native(keys) else keys.field("order")


def encoded_at(keys: pa.Array, row: int) -> bytes:
    """One key's bytes, which compare with those of a key from any other column."""
    value = comparable(keys)[row].as_py()
    return key_rule.encode(value) if is_native(keys) else bytes(value)


def concat(parts: Sequence[pa.Array]) -> pa.Array:
    if all(part.type == parts[0].type for part in parts):
        return columns.concat(parts)
    return with_encoding(
        pa.concat_arrays(list(map(encoded, parts))), columns.concat(list(map(to_column, parts)))
    )


def group_starts(keys: pa.Array) -> Numbers:
    """The rows at which a new key begins."""
    return changes(comparable(keys))


def with_encoding(order: pa.Array, column: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays([order, column], ["order", "original"])


def _has_only_key_types(column: pa.Array) -> bool:
    """Whether the column's type proves that every row is a valid key, so that none needs checking."""
    if not pa.types.is_struct(column.type):
        return True
    first_member = 1 if mixed.is_mixed(column) else 0  # A mixed column's first field holds no values.
    members = range(first_member, column.type.num_fields)
    return column.type.field(0).name in ("0", "kind") and all(
        _has_only_key_types(column.field(place)) for place in members
    )


def _encode(column: pa.Array, nested: bool = False) -> pa.Array:
    pieces = _encoding_parts(column, nested)
    if len(pieces) == 1 and isinstance(pieces[0], pa.Array):
        return pieces[0]
    if not any(isinstance(piece, pa.Array) for piece in pieces):
        return pa.repeat(pa.scalar(b"".join(pieces), pa.binary()), len(column))
    return joined(pieces)


def _encoding_parts(column: pa.Array, nested: bool) -> list[Any]:
    """Binary columns and constants that, joined row by row, encode a column of plain keys."""
    if members := columns.fields(column):
        inner = [piece for member in members for piece in _encoding_parts(member, nested=True)]
        return [key_rule.TUPLE, *inner, key_rule.END]
    if mixed.is_mixed(column):
        return [mixed.interleave([(rows, _encode(part, nested)) for rows, part in mixed.parts_of(column)])]
    if pa.types.is_struct(column.type):
        return [pa.array([key_rule.encode(key, nested) for key in columns.to_python(column)], pa.binary())]
    if column.type == pa.null():
        return [key_rule.NONE]
    if not is_text(column):
        return [_encode_numbers(column.to_numpy(zero_copy_only=False))]
    tag = key_rule.STR if column.type == pa.string() else key_rule.BYTES
    text = column.cast(pa.binary())
    if not nested:
        return [tag, text]
    offsets, data = offsets_and_data(text)
    if not data[offsets[0] : offsets[-1]].all():
        text = pc.replace_substring(text, key_rule.END, key_rule.ESCAPED_END)
    return [tag, text, key_rule.END]


def _encode_numbers(numbers: Numbers) -> pa.Array:
    """The encoding of `key_numbers`, for a whole array."""
    with np.errstate(invalid="ignore"):  # A signalling NaN.
        nearest = numbers.astype(np.float64) + 0.0
    bits = nearest.view(np.uint64)
    order = bits ^ ((nearest.view(np.int64) >> 63).view(np.uint64) | _SIGN)
    rows = np.empty(len(numbers), _NUMBER_ROW)
    rows["tag"] = key_rule.NUMBER[0]
    if numbers.dtype == np.int64:
        # 2**63 is a nearest float but not an int64; its half is, and the subtraction may wrap.
        large = np.abs(nearest) >= 2.0**53
        remainder = (numbers - (nearest / 2).astype(np.int64) * 2) * large if large.any() else 0
        rows["remainder"] = remainder + NO_REMAINDER
    else:
        order[np.isnan(nearest)] = 2**64 - 1
        rows["remainder"] = NO_REMAINDER
    rows["nearest"] = order
    return from_rows(rows)
