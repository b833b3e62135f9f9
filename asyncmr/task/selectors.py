"""What a dataset's operators take for a key or a value: a function, a field's name, an index, or a list."""

import reprlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns import mixed
from asyncmr.columns.arrays import from_parts
from asyncmr.columns.kinds import kind_of, members_of, names_of
from asyncmr.errors import ContractError, UsageError
from asyncmr.process.newer_types import DICTS
from asyncmr.task.functions import check_arguments, function_name, is_async

type Field = str | int
type Selection = Callable[[Any], Any] | Field | Sequence[Field] | None


@dataclass(frozen=True, slots=True)
class Selector:
    """With neither a `function` nor `fields`, it selects the whole record.

    Equal selectors select the same, which is how the planner tells that records are already partitioned.
    """

    function: Callable[[Any], Any] | None = None
    fields: tuple[Field, ...] = ()
    gives_tuple: bool = False

    @staticmethod
    def of(given: Selection, role: str) -> Selector:
        """`role` is what an error calls the argument, such as "the key of sort"."""
        if given is None:
            return Selector()
        if _is_field(given):
            assert isinstance(given, str | int)
            return Selector(fields=(given,))
        if isinstance(given, list | tuple) and given and all(map(_is_field, given)):
            return Selector(fields=tuple(given), gives_tuple=True)
        if not callable(given) or is_async(given):
            raise UsageError(
                f"{role} is a plain function, a field's name, an index, or a list of names or indexes, "
                f"not {given!r:.100}"
            )
        check_arguments(given, ("record",), f"{role}, {function_name(given)},")
        return Selector(given)

    def __str__(self) -> str:
        if self.function is not None:
            return function_name(self.function)
        if self.gives_tuple:
            return repr(list(self.fields))
        return repr(self.fields[0]) if self.fields else ""

    def value_getter(self) -> Callable[[Any], Any]:
        if self.function is not None:
            return self.function
        if not self.fields:
            return _itself
        get = itemgetter(*self.fields)
        return (lambda record: (get(record),)) if self.gives_tuple and len(self.fields) == 1 else get

    def key_getter(self) -> Callable[[Any], Any]:
        """A whole record that is a dict counts as its sorted items."""
        return self.value_getter() if self.function is not None or self.fields else _as_key

    def as_key(self) -> Selector:
        """A selector that gives, as a value, what this one gives as a key. They differ for a whole dict."""
        return self if self.function is not None or self.fields else Selector(_as_key)

    def value_column(self, records: pa.Array) -> pa.Array | None:
        """What it selects from a column of records, or None if that would take Python."""
        if not self.fields:
            return _as_yielded(records) if self.function is None else None
        members = [_field_column(records, field) for field in self.fields]
        if any(member is None for member in members):
            return None
        members = list(map(_as_yielded, members))
        return columns.tuples(members) if self.gives_tuple else members[0]

    def key_column(self, records: pa.Array) -> pa.Array | None:
        """Like `value_column`, for a key. It is an ordinary column, which `keys.from_column` then checks."""
        may_hold_dicts = not self.fields and kind_of(records) in ("dict", "kind", "pickle", "arrow")
        return None if may_hold_dicts else self.value_column(records)

    def values_of(self, records: pa.Array) -> pa.Array:
        """`value_column`, by way of Python if need be."""
        column = self.value_column(records)
        if column is not None:
            return column
        return columns.from_arrow(map(self.value_getter(), columns.records(records)))

    def misfit(self, record: Any) -> ContractError | None:
        """If a getter has failed on this record because it lacks a field: the error to show in its place."""
        for field in self.fields:
            try:
                record[field]
            except LookupError, TypeError:
                return ContractError(_lacks(record, field))
        return None


_SELECTION = """
def select(record):
    return {0}

def select_each(records, failed):
    for record in records:
        try:
            yield {0}
        except BaseException as error:
            failed(error, record)
"""


class CompiledSelection(NamedTuple):
    """`select_each(records, failed)` calls `failed(error, record)` for any error, even one thrown in."""

    select: Callable[[Any], Any]
    select_each: Callable[[Iterator[Any], Callable[[BaseException, Any], NoReturn]], Generator[Any]]


def compile_selection(shape: Any) -> CompiledSelection:
    """`shape` is a selector, a constant, or a tuple of shapes. The code makes no call to get a field."""
    names: dict[str, Any] = {}

    def named(value: Any) -> str:
        names[name := f"_{len(names)}"] = value
        return name

    def expression(part: Any) -> str:
        if isinstance(part, tuple):
            return f"({', '.join(map(expression, part))},)"
        if not isinstance(part, Selector):
            return named(part)
        if part.gives_tuple:
            return expression(tuple(Selector(fields=(field,)) for field in part.fields))
        if part.function is _as_key:
            return f"({named(_as_key)}(record) if isinstance(record, {named(DICTS)}) else record)"
        if part.function is not None:
            return f"{named(part.function)}(record)"
        return f"record[{named(part.fields[0])}]" if part.fields else "record"

    # Under this file's name, the loop is not taken for the user's code in a traceback.
    exec(compile(_SELECTION.format(expression(shape)), __file__, "exec"), names)
    return CompiledSelection(names["select"], names["select_each"])


def _field_column(records: pa.Array, field: Field) -> pa.Array | None:
    if members := columns.fields(records):
        return members[field] if isinstance(field, int) and -len(members) <= field < len(members) else None
    kind = kind_of(records)
    rows = records.field(0) if kind in ("dict", "arrow") else None
    if not isinstance(rows, pa.StructArray) or rows.null_count or names_of(rows).count(field) != 1:
        return None
    return rows.field(field) if kind == "dict" else columns.from_arrow(rows.field(field))


def _as_yielded(column: pa.Array) -> pa.Array:
    """Arrow's own types, and its nulls, become the kinds that those values have when Python yields them.

    The rows of a table stay as they are, unless some are null.
    """
    if mixed.is_mixed(column) and any(kind_of(member) == "arrow" for member in members_of(column)):
        return columns.from_arrow(columns.records(column))
    if kind_of(column) != "arrow":
        return column
    content = column.field(0)
    if content.null_count:
        is_valid = content.is_valid().to_numpy(zero_copy_only=False)
        parts = [(np.flatnonzero(~is_valid), pa.nulls(content.null_count))]
        if is_valid.any():
            parts.append((np.flatnonzero(is_valid), _as_yielded(columns.from_arrow(content.drop_null()))))
        return from_parts(parts)
    if isinstance(content, pa.StructArray) or not len(content):
        return column
    if kind_of(plain := columns.from_arrow(content)) != "arrow":  # Its nulls were in other rows.
        return plain
    return columns.from_arrow(columns.records(column))


def _is_field(given: object) -> bool:
    return isinstance(given, str | int) and not isinstance(given, bool)


def _itself(record: Any) -> Any:
    return record


def _as_key(record: Any) -> Any:
    if not isinstance(record, DICTS):
        return record
    return tuple((name, _as_key(record[name])) for name in sorted(record))


def _lacks(record: Any, field: Field) -> str:
    if isinstance(record, Mapping):
        names = ", ".join(map(reprlib.repr, list(record)[:30])) or "none"
        return f"the record has no field {field!r}; it has {names}. If it may be missing, give a function"
    kind = type(record).__name__
    if isinstance(field, int):
        return f"the record, a {kind}, has no index {field}"
    if isinstance(record, tuple | list):
        return (
            f"the record is a {kind}, which has no field {field!r}: give an index, such as 0, or a function"
        )
    if isinstance(record, str):
        return f"the record is text, which has no field {field!r}: parse it first, or give a table's reader"
    return (
        f"the record is a {kind}, not a dict with the field {field!r}: give a function in place of the name"
    )
