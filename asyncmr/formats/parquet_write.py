"""Writing Parquet a row group at a time. The first row group fixes the file's types."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from asyncmr import columns
from asyncmr.errors import ContractError
from asyncmr.formats import line_arrays
from asyncmr.formats.base import Batch, brief, unwritable
from asyncmr.formats.compression import Borrowed
from asyncmr.formats.rows import Rows, default_names

if TYPE_CHECKING:
    from asyncmr.formats.parquet import Parquet

ROW_GROUP_BYTES = 16 << 20
_PYTHON_BYTES = 1 << 20
_OBJECT_BYTES = 48
_SMALL = frozenset({int, float, bool, type(None), date, datetime})
_MISFITS = (pa.ArrowException, TypeError, ValueError, OverflowError)
_CURE = "Give each column one type with schema=, or write with mr.jsonl() or mr.pairs()."


@contextmanager
def row_groups(options: "Parquet", file: BinaryIO) -> Iterator["RowGroups"]:
    sink = Borrowed(file)
    groups = RowGroups(options, sink)
    try:
        with sink.muted_on_error():
            yield groups
            groups.flush()
    finally:
        groups.close()


class RowGroups:
    def __init__(self, options: "Parquet", sink: Borrowed) -> None:
        self._options = options
        self._sink = sink
        self._given = None if options.schema is None else pa.schema(options.schema)
        self._schema = self._given
        names = options.columns if self._given is None else self._given.names
        self._rows = Rows(names, "Name all the columns with columns=[...] or schema=.")
        self._held: list[Batch] = []
        self._held_bytes = 0
        self._writer: Any = None

    def add_records(self, records: Iterator[Any]) -> None:
        rows: list[Sequence[Any]] = []
        size_bytes = 0
        for record in records:
            try:
                row, row_bytes = _snapshot(self._rows.values(record))
            except (*_MISFITS, pickle.PicklingError, AttributeError, RecursionError) as error:
                raise unwritable(self._options, record, str(error)) from None
            rows.append(row)
            size_bytes += row_bytes
            if size_bytes >= _PYTHON_BYTES:
                self._add_rows(rows)
                rows, size_bytes = [], 0
        if rows:
            self._add_rows(rows)

    def add_batch(self, batch: Batch) -> None:
        for part in line_arrays.slices(batch):
            if (members := self._members(part)) is None:
                self.add_records(columns.records(part))
            else:
                self._add(members)

    def _members(self, batch: Batch) -> list[Batch] | None:
        """A batch's columns, if they are the file's and need no help from Python."""
        if isinstance(batch, pa.StructArray) and batch.type.field(0).name == "arrow":
            inner = batch.field(0)
            if isinstance(inner, pa.StructArray) and not inner.null_count:
                batch = pa.RecordBatch.from_struct_array(inner)
        if isinstance(batch, pa.RecordBatch):
            members, names = batch.columns, tuple(batch.schema.names)
        else:
            members = _leaves(batch)
            names = self._rows.names or default_names(len(members))
            if any(pa.types.is_struct(member.type) for member in members):
                return None
        self._rows.names = self._rows.names or names
        return members if self._rows.names == names and len(members) == len(names) > 0 else None

    def _add_rows(self, rows: list[Sequence[Any]]) -> None:
        self._add([self._array(place, values) for place, values in enumerate(zip(*rows, strict=True))])

    def _array(self, place: int, values: Sequence[Any]) -> Batch:
        kind = None if self._given is None else self._given.field(place).type
        try:
            # Given a flat type, `pa.array` would cut 1.5 to 1 where a cast refuses.
            if kind is None or not pa.types.is_nested(kind):
                with suppress(*(() if kind is None else _MISFITS)):
                    return _inferred(values)
            return pa.array(values, kind)
        except _MISFITS as error:
            kinds = list({type(value): value for value in values}.values())
            raise self._misfit(place, f"{brief(kinds)} ({error})") from None

    def _add(self, members: list[Batch]) -> None:
        batch = pa.record_batch(members, names=list(map(str, self._rows.names or ())))
        self._held.append(batch)
        self._held_bytes += sum(map(columns.size_bytes, members)) + _OBJECT_BYTES * len(members)
        if self._held_bytes >= ROW_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        try:
            if self._schema is None:
                empty = pa.schema((name, pa.null()) for name in self._options.columns or ())
                self._schema = _widest([batch.schema for batch in held] or [empty])
            if self._writer is None:
                compression = self._options.compression or "none"
                self._writer = pq.ParquetWriter(
                    self._sink, self._schema, compression=compression, write_page_checksum=True
                )
            if held:
                self._writer.write_table(pa.Table.from_batches(map(self._conformed, held), self._schema))
        except _MISFITS as error:
            raise ContractError(f"{self._options!r} cannot write these records: {error}. {_CURE}") from None

    def _conformed(self, batch: Batch) -> Batch:
        members = []
        for place, (member, field) in enumerate(zip(batch.columns, self._schema or (), strict=True)):
            try:
                if member.type != field.type and self._given is None:
                    _require_fit(field, member.type)
                members.append(member.cast(field.type))
            except _MISFITS as error:
                example = brief(member.drop_null()[:1].to_pylist())
                raise self._misfit(place, f"{example} as {field.type} ({error})") from None
        return pa.record_batch(members, schema=self._schema)

    def _misfit(self, place: int, what: str) -> ContractError:
        name = (self._rows.names or ())[place]
        return ContractError(
            f"{self._options!r} cannot write the column {name!r} with values like {what}. {_CURE}"
        )

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


def _snapshot(row: Sequence[Any]) -> tuple[Sequence[Any], int]:
    """A row that nobody else can change, and about how much memory it takes."""
    size_bytes = _OBJECT_BYTES * len(row)
    for value in row:
        kind = type(value)
        if kind is str or kind is bytes:
            size_bytes += len(value)
        elif kind not in _SMALL:
            data = pickle.dumps(row, pickle.HIGHEST_PROTOCOL)
            return pickle.loads(data), size_bytes + 4 * len(data)
    return tuple(row), size_bytes


def _inferred(values: Sequence[Any]) -> Batch:
    kinds = set(map(type, values))
    for pair in ({str, bytes}, {date, datetime}, {bool, float}, {int, date}, {int, datetime}):
        if pair <= kinds:
            raise TypeError("Arrow would turn one of these types into the other")
    return pa.array(values)


def _widest(schemas: list[Any]) -> Any:
    return pa.unify_schemas(schemas, promote_options="permissive")


def _require_fit(field: Any, kind: Any) -> None:
    """A cast alone would turn numbers into text, and drop a struct's new fields."""
    if _widest([pa.schema([field]), pa.schema([field.with_type(kind)])]).field(0).type != field.type:
        raise TypeError("the file's first rows fixed that type")


def _leaves(column: Batch) -> list[Batch]:
    members = columns.fields(column)
    return [leaf for member in members for leaf in _leaves(member)] if members else [column]
