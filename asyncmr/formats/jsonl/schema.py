"""The Arrow types of JSON values: which types a file has, and whether a value fits them unchanged."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from math import inf
from typing import Any

import pyarrow as pa

from asyncmr.formats import ranges
from asyncmr.formats.base import brief
from asyncmr.formats.jsonl.reading import load, parse
from asyncmr.formats.text import LineBlock, MalformedRecord, TextReader
from asyncmr.storage import File

HEAD_BYTES = 1 << 20
EXACT_FLOAT_LIMIT = 2**53
"""A float holds every integer up to this."""

_MAX_SPARSE_FIELDS = 1000
_LARGEST_FLOATS = {16: 65504.0, 32: 3.4028235e38, 64: inf}
_OFFSET = re.compile(r"[T ].*[-+Z]")
_SCALARS = {str: pa.string(), bool: pa.bool_(), float: pa.float64()}


@lru_cache(maxsize=16)
def of_file(reader: TextReader, file: File) -> Any:
    """The type of a file's rows, from its first lines, so that it is the same in every task."""
    rows: list[Any] = []
    (whole,) = ranges.whole(file)
    for block in reader.blocks(whole):
        rows += [value for value in _readable_values(block) if type(value) is dict]
        if block.offset + len(block.data) >= HEAD_BYTES and rows:
            break
    return _type_of(rows or [{}])


def _readable_values(block: LineBlock) -> Iterable[Any]:
    """The block's values without its malformed lines, which the task that reads them will report."""
    try:
        return parse(block)
    except MalformedRecord:
        values = []
        for line in block.each_line():
            try:
                values.append(load(line.text()))
            except MalformedRecord:
                continue
        return values


def _type_of(values: list[Any]) -> Any:
    """The type of the first value that is not null, widened for the others of its kind."""
    kind = next((type(value) for value in values if value is not None), None)
    if kind is None:
        return pa.null()
    alike = [value for value in values if type(value) is kind]
    if kind is dict:
        members: dict[str, list[Any]] = {}
        for value in alike:
            for name, member in value.items():
                members.setdefault(name, []).append(member)
        # Objects that are used as maps would make a column of every key, so the fields are limited. A key
        # past the limit is later reported as a new field.
        names = islice(filter(_is_unicode, members), max(map(len, alike)) + _MAX_SPARSE_FIELDS)
        return pa.struct([(name, _type_of(members[name])) for name in names])
    if kind is list:
        return pa.list_(_type_of([member for value in alike for member in value]))
    if kind is not int:
        return _SCALARS[kind]
    if float in map(type, values):
        return pa.float64()
    return pa.uint64() if min(alike) >= 0 and any(2**63 <= value < 2**64 for value in alike) else pa.int64()


def mismatch(value: Any, kind: Any, name: str, is_given: bool) -> str | None:
    """Why the value would not arrive unchanged in a column of this type, or None if it would.

    `is_given` says that the type is the user's `schema=`, which may leave out fields on purpose.
    """
    types = pa.types
    if value is None:
        return None
    if types.is_struct(kind) and type(value) is dict:
        for key, member in value.items():
            path = f"{name}.{key}" if name else key
            place = kind.get_field_index(key) if _is_unicode(key) else -1
            if place < 0 and not is_given:
                return f"the field {brief(path)} is new"
            if place >= 0 and (problem := mismatch(member, kind.field(place).type, path, is_given)):
                return problem
        return None
    if _is_list(kind) and type(value) is list:
        return next(
            filter(None, (mismatch(member, kind.value_type, name, is_given) for member in value)), None
        )
    return (
        None if _fits(value, kind) else f"the field {brief(name)} is {kind}, which cannot hold {brief(value)}"
    )


def _fits(value: Any, kind: Any) -> bool:
    types = pa.types
    if types.is_integer(kind):
        low = -(1 << kind.bit_width - 1) if types.is_signed_integer(kind) else 0
        return type(value) is int and low <= value < low + (1 << kind.bit_width)
    if types.is_floating(kind):
        if type(value) is float:
            return not _LARGEST_FLOATS[kind.bit_width] < abs(value) < inf
        return type(value) is int and abs(value) <= EXACT_FLOAT_LIMIT
    if types.is_string(kind):
        return type(value) is str and _is_unicode(value)
    if types.is_boolean(kind):
        return type(value) is bool
    # Any other type, such as a time or a decimal, came from schema=. Arrow checks those as it parses.
    return not (types.is_null(kind) or types.is_struct(kind) or _is_list(kind))


def as_in_json(kind: Any) -> Any:
    """The same type, with text in place of the times and decimals that JSON lacks."""
    types = pa.types
    return _with_leaves(
        kind, lambda leaf: pa.string() if types.is_temporal(leaf) or types.is_decimal(leaf) else leaf
    )


def as_parsed(kind: Any) -> Any:
    """The type that Arrow should parse into, before a cast to `kind`.

    Decimals are wider, since Arrow lets 128-bit ones overflow. Times are in UTC, since they may have an
    offset.
    """

    def parsed(leaf: Any) -> Any:
        if pa.types.is_decimal(leaf):
            return pa.decimal256(76, leaf.scale)
        return pa.timestamp(leaf.unit, "UTC") if pa.types.is_timestamp(leaf) else leaf

    return _with_leaves(kind, parsed)


def for_parsing(value: Any, kind: Any) -> Any:
    """Prepare a value for an array of type `as_in_json(kind)`. Its fractions were read as `Decimal`."""
    if type(value) is dict and pa.types.is_struct(kind):
        return {field.name: for_parsing(value.get(field.name), field.type) for field in kind}
    if type(value) is list and _is_list(kind):
        return [for_parsing(member, kind.value_type) for member in value]
    if type(value) in (int, Decimal) and pa.types.is_decimal(kind):
        return str(value)
    if type(value) is str and pa.types.is_timestamp(kind) and not _OFFSET.search(value):
        return value + ("Z" if len(value) > len("2024-01-02") else "T00Z")
    return float(value) if type(value) is Decimal else value


def _with_leaves(kind: Any, change: Callable[[Any], Any]) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_leaves(field.type, change)) for field in kind])
    return pa.list_(_with_leaves(kind.value_type, change)) if _is_list(kind) else change(kind)


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_unicode(text: str) -> bool:
    """Arrow cannot hold half of a surrogate pair."""
    return text.isascii() or text.encode(errors="replace").decode() == text
