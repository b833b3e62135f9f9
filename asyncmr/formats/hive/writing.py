"""Sorts rows into partitions: which folder each goes to, and what is left of it for the file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from types import NoneType
from typing import Any

import pyarrow as pa

from asyncmr import columns
from asyncmr.errors import ContractError, InputError
from asyncmr.formats.base import brief, unwritable
from asyncmr.formats.cells import as_dict, simplify
from asyncmr.formats.hive import names
from asyncmr.formats.layout import Partitioned
from asyncmr.formats.rows import Rows
from asyncmr.wire.tables import MAX_PARTITIONS, TOO_MANY_PARTITIONS

_TYPES = (NoneType, bool, int, float, str, Decimal, datetime, date)
# Folder names are cached by value only for these types. Equal floats can have different names: 0.0 and
# -0.0.
_CACHED_TYPES = frozenset([NoneType, bool, int, str, date])
_ABSENT = object()
_LARGE_INT = "large int"  # One that a float cannot hold exactly, so the two cannot share a column.


@dataclass(slots=True)
class PartitionTypes:
    """Finds the type of each partition column, and refuses values that no one type holds.

    `examples` has, for each column that some row had, one value of each type seen.
    """

    examples: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, column: str, value: Any) -> None:
        kind = "None" if value is None else type(value).__name__
        if kind == "int" and abs(value) > 2**53:
            kind = _LARGE_INT
        elif kind == "datetime" and value.tzinfo:
            kind = "datetime, zoned"
        if kind not in self.examples.setdefault(column, {}):
            self.examples[column][kind] = value
            self.type_of(column)

    def merge(self, other: PartitionTypes) -> None:
        for column, values in other.examples.items():
            for value in values.values():
                self.add(column, value)

    def type_of(self, column: str) -> str:
        values = {kind: value for kind, value in self.examples[column].items() if value is not None}
        if values.keys() & {"float", "Decimal", _LARGE_INT}:
            values.pop("int", None)
        if "Decimal" in values:
            values.pop(_LARGE_INT, None)
        if len(values) > 1:
            one, other = map(brief, list(values.values())[-2:])
            raise ContractError(
                f"the partition column {column!r} holds both {one} and {other}, and no type keeps both: "
                "convert the values"
            )
        return next((type(value).__name__ for value in values.values()), "None")


class FolderChooser:
    """Finds the folder of each record that one task writes."""

    def __init__(self, writer: Partitioned) -> None:
        self._writer, self._columns = writer, tuple(writer.partition_by or ())
        self._rows = Rows(writer.column_names(), "Name all the columns with columns=[...].")
        self._cache: dict[tuple[Any, ...], str] = {}
        self._seen: set[str] = set()
        self.types = PartitionTypes()

    def pairs(self, records: Iterator[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each record's folder, and its other fields."""
        for record in records:
            row = record.copy() if type(record) is dict else self._fields(record)
            folder = self._folder([row.pop(column, _ABSENT) for column in self._columns])
            if not row and not self._rows.names:
                raise unwritable(
                    self._writer, record, "partition_by= leaves none of its fields for the file."
                )
            yield folder, row

    def of_table(self, table: pa.RecordBatch) -> tuple[list[str], pa.RecordBatch]:
        """Like `pairs`, for Arrow data: each row's folder, and the other columns in their own types."""
        present = [column for column in self._columns if column in table.schema.names]
        values = [
            columns.to_values(table[column]) if column in present else [_ABSENT] * len(table)
            for column in self._columns
        ]
        if len(present) == table.num_columns:
            raise ContractError(f"{self._writer!r}: partition_by= leaves none of the columns for the files.")
        return list(map(self._folder, zip(*values, strict=True))), table.drop_columns(present)

    def _fields(self, record: Any) -> dict[str, Any]:
        if not isinstance(record, tuple) and (members := as_dict(record)) is not None:
            return members
        try:
            values = self._rows.values(record)
        except ValueError as error:
            raise unwritable(self._writer, record, str(error)) from None
        return dict(zip(self._rows.names or (), values, strict=True))

    def _folder(self, values: Sequence[Any]) -> str:
        kinds = tuple(map(type, values))
        if not _CACHED_TYPES.issuperset(kinds):
            return self._new_folder(values)
        key = (*kinds, *values)
        if (folder := self._cache.get(key)) is None:
            folder = self._cache[key] = self._new_folder(values)
        return folder

    def _new_folder(self, values: Sequence[Any]) -> str:
        folder = "/".join(map(self._name, self._columns, values))
        self._seen.add(folder)
        if len(self._seen) > MAX_PARTITIONS:
            raise InputError(f"{self._writer!r}: {TOO_MANY_PARTITIONS}")
        return folder

    def _name(self, column: str, value: Any) -> str:
        if value is _ABSENT:
            return names.folder_name(column, None)
        value = _plain(column, self._writer.partition_value(column, value))
        self.types.add(column, value)
        name = names.folder_name(column, value)
        try:
            is_too_long = len(name.encode()) > names.MAX_NAME_BYTES
        except UnicodeError:
            raise ContractError(
                f"the partition column {column!r} holds {value!a}, which is not text"
            ) from None
        if is_too_long:
            raise ContractError(
                f"the partition column {column!r} holds {brief(value)}, but a folder's name has at most "
                f"{names.MAX_NAME_BYTES} bytes: partition by something shorter"
            )
        return name


def _plain(column: str, value: Any) -> Any:
    """The value as exactly one of the types that a folder's name can have."""
    if type(value) in _TYPES:
        return value
    if isinstance(value, datetime) and value == value and not getattr(value, "nanosecond", 0):
        return datetime.combine(value.date(), value.timetz())
    for kind in (str, int, float):
        # An `Enum` member, which has `.value`, is left to `simplify`.
        if isinstance(value, kind) and not hasattr(value, "value"):
            return str.__str__(value) if kind is str else kind(value)
    try:
        simpler = simplify(value)
    except TypeError, ValueError:
        simpler = value
    if type(simpler) not in _TYPES:
        raise ContractError(
            f"the partition column {column!r} holds {brief(value)}, which cannot name a folder: "
            "use text, a number, a date or None"
        )
    return simpler
