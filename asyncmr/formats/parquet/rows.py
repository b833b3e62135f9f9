"""Records as the rows of a Parquet file: which columns they have, and what those are called.

A dict or a dataclass has a column for each field. A tuple or a list has one for each member, with inner
tuples flattened. Any other record is one column. A record's names never depend on those before it, since
those may be another task's.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from asyncmr import columns
from asyncmr.columns import mixed, tables
from asyncmr.columns.kinds import kind_of, members_of, names_of
from asyncmr.formats.base import Batch, brief, unwritable
from asyncmr.formats.cells import as_dict, flatten
from asyncmr.formats.rows import default_names

_NOT_ONE_VALUE = ("list", "kind", "pickle")
_PIECE_BYTES = 1 << 20
_PIECE_ROWS = 32 << 10
_ADVICE = "Name all the columns with columns=[...] or schema=."


class RowConverter:
    """Turns batches of records into struct arrays with a field for each of the file's columns."""

    def __init__(self, writer: object, names: Sequence[str] | None, hint: pa.Schema | None) -> None:
        self._writer = writer
        self._given = None if names is None else tuple(names)
        self._hint = None if hint is None else pa.struct(hint)
        self._hints = {field.name: field.type for field in hint or ()}

    def of(self, batch: Batch, limit_bytes: int) -> Iterator[tuple[pa.StructArray, bool]]:
        """The batch's rows in pieces, each with whether its types were inferred from Python values.

        The pieces share no memory with data that the user could still change.
        """
        limit_bytes = min(limit_bytes, _PIECE_BYTES)
        if (
            kind_of(batch) == "arrow"
            and isinstance(inner := batch.field(0), pa.StructArray)
            and not inner.null_count
        ):
            batch = pa.RecordBatch.from_struct_array(inner)
        if isinstance(batch, pa.RecordBatch):
            for piece in columns.pieces(batch, limit_bytes, _PIECE_ROWS):
                yield self._arranged(columns.copied(piece.to_struct_array())), False
            return
        for start, end in columns.cuts([batch], limit_bytes, _PIECE_ROWS):
            yield self._arranged(self._converted(batch[start:end])), True

    def _converted(self, column: pa.Array) -> pa.StructArray:
        if kind_of(column) in ("dict", "object"):
            return tables.to_arrow(column, self._hint)
        members = _flattened(column)
        names = self._given or default_names(len(members))
        if (
            len(names) != len(members)
            or kind_of(column) in _NOT_ONE_VALUE
            or any(map(_may_hold_tuples, members))
        ):
            return tables.from_values(list(map(self._as_dict, columns.records(column))), self._hint)
        pairs = zip(names, members, strict=True)
        arrays = [tables.to_arrow(member, self._hints.get(name), (name,)) for name, member in pairs]
        return pa.StructArray.from_arrays(arrays, names)

    def _as_dict(self, record: Any) -> dict[Any, Any]:
        if (members := record if type(record) is dict else as_dict(record)) is not None:
            return (
                members
                if all(type(key) is str for key in members)
                else {_name(key): value for key, value in members.items()}
            )
        values = tuple(flatten(tuple(record))) if isinstance(record, tuple | list) else (record,)
        fields = getattr(record, "_fields", ())
        names = self._given or (fields if len(fields) == len(values) else default_names(len(values)))
        if len(values) != len(names) or not values:
            problem = f"it has {len(values)} values for the columns {brief(names)}. {_ADVICE}"
            raise unwritable(self._writer, record, problem)
        return dict(zip(names, values, strict=True))

    def _arranged(self, rows: pa.StructArray) -> pa.StructArray:
        """The rows with the given columns, in their order."""
        names = names_of(rows)
        if len(set(names)) < len(names):
            raise unwritable(self._writer, names, "several of its columns have one name.")
        if self._given is None or self._given == names:
            return rows
        members = dict(zip(names, members_of(rows), strict=True))
        if unknown := [name for name in names if name not in self._given]:
            name = unknown[0]
            record = columns.to_values(rows.filter(members[name].is_valid())[:1] or rows[:1])[0]
            raise unwritable(
                self._writer, record, f"{name!r} is not among the columns {brief(self._given)}. {_ADVICE}"
            )
        absent = pa.nulls(len(rows))
        return pa.StructArray.from_arrays([members.get(name, absent) for name in self._given], self._given)


def _name(key: object) -> str:
    return str.__str__(key) if isinstance(key, str) else str(key)


def _flattened(column: pa.Array) -> list[pa.Array]:
    members = columns.fields(column)
    return [leaf for member in members for leaf in _flattened(member)] if members else [column]


def _may_hold_tuples(column: pa.Array) -> bool:
    kinds = map(kind_of, members_of(column)) if mixed.is_mixed(column) else [kind_of(column)]
    return not {"0", "pickle"}.isdisjoint(kinds)
