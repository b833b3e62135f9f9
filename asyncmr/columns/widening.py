"""Finds the Arrow type that holds the values of two other types, and words the error if there is none."""

import reprlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns.arrow_values import to_values
from asyncmr.columns.containers import offsets_and_items
from asyncmr.columns.sizes import size_bytes
from asyncmr.errors import ContractError

type Path = tuple[str, ...]
"""A place in a table: a column's name, then those of nested fields, or `ITEM`, `KEY` and `VALUE`."""

ITEM, KEY, VALUE = "[]", "[key]", "[value]"
MAX_FIELDS = 10_000
_UNITS = ("s", "ms", "us", "ns")
_INTEGER_DIGITS = 20
_MAX_EXAMPLE_BYTES = 2**20
_types = pa.types
_FAMILIES = {
    "null": [_types.is_null],
    "bool": [_types.is_boolean],
    "integer": [_types.is_integer],
    "float": [_types.is_floating],
    "decimal": [_types.is_decimal],
    "text": [_types.is_string, _types.is_large_string, _types.is_string_view],
    "bytes": [_types.is_binary, _types.is_large_binary, _types.is_binary_view, _types.is_fixed_size_binary],
    "date": [_types.is_date],
    "time": [_types.is_time],
    "duration": [_types.is_duration],
    "struct": [_types.is_struct],
    "map": [_types.is_map],
    "list": [_types.is_list, _types.is_large_list, _types.is_fixed_size_list],
}
NUMBERS = frozenset({"integer", "float", "decimal"})


class ColumnTypeError(ContractError):
    """The values at `path` cannot all be kept in one Arrow type."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"the column {path_text(path)!r} {problem}")
        self.path, self.problem = path, problem

    def __reduce__(self) -> tuple[Any, ...]:
        return ContractError, self.args  # Subclasses take other arguments, so it unpickles as the base.


class NoCommonType(ColumnTypeError):
    def __init__(self, path: Path, one: pa.DataType, other: pa.DataType) -> None:
        super().__init__(path, f"holds both {one} and {other}")
        self.types = one, other


def path_text(path: Path) -> str:
    steps = (step if step in (ITEM, KEY, VALUE) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def short_repr(value: object) -> str:
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = shortener.maxlong = 120
    try:
        return shortener.repr(value)
    except ValueError:  # More digits than Python will print.
        return "a very large integer"


def example_of(array: pa.Array) -> str:
    """One of the values, for an error message. For `uint64` it is the largest, which explains that type."""
    if array.null_count == len(array):
        return f"nulls of type {array.type}"
    row = pc.index(array, pc.max(array)) if array.type == pa.uint64() else pc.index(array.is_valid(), True)
    if (value_bytes := size_bytes(value := array.slice(row.as_py(), 1))) > _MAX_EXAMPLE_BYTES:
        return f"a value of type {array.type} and {value_bytes:,} bytes"
    try:
        return short_repr(to_values(value)[0])
    except ValueError, OverflowError:
        return f"a value of type {array.type}"


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values, however they are stored."""
    kind = getattr(kind, "storage_type", kind)
    return plain_type(kind.value_type) if _types.is_dictionary(kind) else kind


def family(kind: pa.DataType) -> str:
    """The name of a group of Arrow types that all give the same type of Python value, such as "integer"."""
    if isinstance(kind, pa.UuidType):
        return "uuid"
    kind = plain_type(kind)
    if _types.is_timestamp(kind):
        return "zoned time" if kind.tz else "naive time"
    return next((name for name, tests in _FAMILIES.items() if any(test(kind) for test in tests)), str(kind))


def inner_fields(kind: pa.DataType) -> dict[str, pa.Field]:
    """The fields directly inside a nested type, by their step in a path."""
    kind = plain_type(kind)
    if _types.is_struct(kind):
        return {field.name: field for field in kind}
    if _types.is_map(kind):
        return {KEY: kind.key_field, VALUE: kind.item_field}
    return {ITEM: kind.value_field} if kind.num_fields == 1 and family(kind) == "list" else {}


def with_inner_fields(kind: pa.DataType, fields: dict[str, pa.Field]) -> pa.DataType:
    """The nested type with other fields. Those of lists and maps get the names that Parquet gives them."""
    if _types.is_struct(kind):
        return pa.struct(fields.values())
    if _types.is_map(kind):
        return pa.map_(fields[KEY].with_name("key").with_nullable(False), fields[VALUE].with_name("value"))
    item = fields[ITEM].with_name("element")
    return (
        pa.large_list(item) if _types.is_large_list(kind) else pa.list_(item, getattr(kind, "list_size", -1))
    )


def arrays_in(array: pa.Array, path: Path = ()) -> Iterator[tuple[Path, pa.Array]]:
    """The array and all those nested in it."""
    yield path, array
    if isinstance(array, pa.StructArray):
        inner = zip(array.type.names, array.flatten(), strict=True)
    elif isinstance(array, pa.MapArray):
        inner = zip((KEY, VALUE), offsets_and_items(array)[1].flatten(), strict=True)
    elif isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        inner = zip((ITEM,), [array.flatten()], strict=True)
    else:
        return
    for step, member in inner:
        yield from arrays_in(member, (*path, step))


def common_type(one: pa.DataType, other: pa.DataType, path: Path = ()) -> pa.DataType:
    """The narrowest type for both. Fields come in the order of `one`, then the new ones of `other`.

    A few values may still not fit it, such as an integer past 2**53 among floats: `conformed` checks.
    """
    if one == other or _types.is_null(other):
        return one
    if _types.is_null(one):
        return other
    families = {family(one), family(other)}
    first, second = plain_type(one), plain_type(other)
    # One side had only empty dicts, which also fit a map.
    if families == {"struct", "map"} and not (first.num_fields and second.num_fields):
        return first if first.num_fields else second
    # Lists of pairs become a map if the pairs mix types, but a list of lists if not. So both may be met.
    if families == {"list", "map"}:
        pairs, listed = (first, second) if _types.is_map(first) else (second, first)
        if family(listed.value_type) in ("null", "list"):
            return pairs
    if families == {"integer", "float"}:
        return pa.float64()
    if families in ({"integer", "decimal"}, {"decimal"}) and (decimal := _common_decimal(first, second)):
        return decimal
    if len(families) == 1 and (found := _common_in_family(families.pop(), first, second, path)) is not None:
        return found
    raise NoCommonType(path, one, other)


def _common_in_family(name: str, one: pa.DataType, other: pa.DataType, path: Path) -> pa.DataType | None:
    if one == other:
        return one
    match name:
        case "integer":
            return _common_integer(one, other)
        case "float" | "date":
            return max(one, other, key=lambda kind: kind.bit_width)
        case "text":
            return pa.large_string() if pa.large_string() in (one, other) else pa.string()
        case "bytes":
            return pa.large_binary() if pa.large_binary() in (one, other) else pa.binary()
        case "time" | "duration" | "naive time" | "zoned time":
            finer = max(one, other, key=lambda kind: _UNITS.index(kind.unit))
            return pa.timestamp(finer.unit, "UTC") if name == "zoned time" and one.tz != other.tz else finer
        case "struct" | "map":
            return with_inner_fields(one, _common_fields(one, other, path))
        case "list":
            is_large = _types.is_large_list(one) or _types.is_large_list(other)
            outer = (pa.large_list if is_large else pa.list_)(pa.null())
            return with_inner_fields(outer, _common_fields(one, other, path))
    return None


def _common_fields(one: pa.DataType, other: pa.DataType, path: Path) -> dict[str, pa.Field]:
    ours, theirs = inner_fields(one), inner_fields(other)
    fields = {}
    for step in ours | theirs:
        absent = pa.field(step, pa.null())
        first, second = ours.get(step, absent), theirs.get(step, absent)
        kind = common_type(first.type, second.type, (*path, step))
        fields[step] = pa.field(step, kind, first.nullable or second.nullable)
    if len(fields) > max(MAX_FIELDS, len(ours), len(theirs)):
        raise too_many_fields(path)
    return fields


def too_many_fields(path: Path) -> ColumnTypeError:
    return ColumnTypeError(
        path or ("*",),
        "has ever new keys, and each would be a column. Give it a map type, or make it a list of dicts",
    )


def _common_integer(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if pa.uint64() in (one, other):
        return pa.uint64()
    if _types.is_signed_integer(one) == _types.is_signed_integer(other):
        return max(one, other, key=lambda kind: kind.bit_width)
    bits = max(kind.bit_width * (1 if _types.is_signed_integer(kind) else 2) for kind in (one, other))
    return pa.type_for_alias(f"int{bits}")


def _common_decimal(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    decimals = [kind for kind in (one, other) if _types.is_decimal(kind)]
    scale = max(0, *(kind.scale for kind in decimals))
    digits = scale + max(kind.precision - kind.scale for kind in decimals)
    if len(decimals) == 1:  # Integers seldom need all their digits, and few tools read more than 38.
        digits = max(digits, min(scale + _INTEGER_DIGITS, 38 if digits <= 38 else 76))
    return decimal_type(digits, scale)


def decimal_type(digits: int, scale: int) -> pa.DataType | None:
    return None if digits > 76 else (pa.decimal128 if digits <= 38 else pa.decimal256)(max(digits, 1), scale)
