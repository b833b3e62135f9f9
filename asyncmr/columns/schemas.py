"""One schema for many batches of rows, which may come from many tasks."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Self

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns.conforming import NO_FIELDS, NullNotAllowed, ValueDoesNotFit, conformed
from asyncmr.columns.widening import (
    ColumnTypeError,
    NoCommonType,
    Path,
    arrays_in,
    common_type,
    decimal_type,
    example_of,
    family,
    inner_fields,
    plain_type,
    with_inner_fields,
)

_LARGE_BYTES = 8 * 2**20
_NULL, _EMPTY_DICTS = pa.null(), pa.struct([])


class CommonType:
    """Finds the type that holds all the arrays added so far, which is `kind`.

    For error messages, `examples` keeps one value of each type seen at each path. `negatives` has the paths
    at which a negative integer was seen, since `uint64` cannot be the common type there.
    """

    def __init__(self, path: Path = ()) -> None:
        self.kind = _NULL
        self.examples: dict[Path, dict[str, str]] = {}
        self.negatives: set[Path] = set()
        self._path = path

    def add(self, array: pa.Array) -> None:
        for path, inner in arrays_in(array, self._path):
            if inner.type != _NULL and _example_key(inner.type) not in self.examples.setdefault(path, {}):
                self.examples[path][_example_key(inner.type)] = example_of(inner)
            is_unchecked = pa.types.is_signed_integer(inner.type) and path not in self.negatives
            if is_unchecked and (pc.min(inner).as_py() or 0) < 0:
                self.negatives.add(path)
        self.widen(array.type)

    def widen(self, kind: pa.DataType) -> None:
        try:
            self.kind = common_type(self.kind, kind, self._path)
        except NoCommonType as error:
            raise _conflict(error.path, *(self._example(error.path, each) for each in error.types)) from None
        for path in sorted(self.negatives):
            if _example_key(pa.uint64()) in self.examples[path]:
                self.kind = _signed_at(self.kind, path[len(self._path) :])

    def conformed(self, array: pa.Array, kind: pa.DataType) -> pa.Array:
        try:
            return conformed(array, kind, self._path)
        except ValueDoesNotFit as error:
            raise self.with_other_example(error) from None

    def with_other_example(self, error: ValueDoesNotFit) -> ColumnTypeError:
        """An error that names both the value that does not fit and one that made the type what it is."""
        return _conflict(error.path, error.value, self._example(error.path, error.kind))

    def _example(self, path: Path, kind: pa.DataType) -> str:
        seen = self.examples.get(path, {})
        alike = (value for label, value in seen.items() if label.startswith(family(kind)))
        return seen.get(_example_key(kind)) or next(alike, f"values of type {kind}")


def _signed_at(kind: pa.DataType, steps: Path) -> pa.DataType:
    """The type with room for negative numbers at that place, if it has `uint64` there."""
    if not steps:
        return pa.decimal128(20, 0) if kind == pa.uint64() else kind
    if (field := (fields := inner_fields(kind)).get(steps[0])) is None:
        return kind
    return with_inner_fields(kind, fields | {steps[0]: field.with_type(_signed_at(field.type, steps[1:]))})


@lru_cache(maxsize=1024)
def _example_key(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"decimal {kind.scale}"
    return family(kind) if kind.num_fields else f"{family(kind)} {kind}"


def _conflict(path: Path, one: str, other: str) -> ColumnTypeError:
    return ColumnTypeError(path, f"holds both {one} and {other}, and no type keeps both")


class CommonSchema:
    """Infers a table's schema from its rows. The result depends only on the rows and on their order.

    Each task has its own, and they are combined with `to_bytes`, `from_bytes` and `merge`.

    Python values do not say whether they were `int32` or `int64`. So a field keeps its type in `hint`, the
    schema of the job's input, for as long as all its values fit that type exactly.
    """

    def __init__(self, hint: pa.Schema | None = None) -> None:
        self._hint = None if hint is None else pa.struct(hint)
        self._seen = CommonType()
        self._is_inferred = False
        self._unlike_hint: set[Path] = set()
        self._has_nulls: set[Path] = set()

    @property
    def width(self) -> int:
        """The number of fields seen, nested ones included."""
        return len(self._seen.examples)

    def add(self, rows: pa.StructArray, is_inferred: bool) -> None:
        """`is_inferred` says that the types were chosen for Python values, and not by the user."""
        self._is_inferred |= is_inferred
        before = self._seen.kind
        self._seen.add(rows)
        if before != rows.type:
            self._note_missing_fields(before, rows.type, ())

    def merge(self, other: CommonSchema) -> None:
        for path, values in other._seen.examples.items():
            self._seen.examples[path] = values | self._seen.examples.get(path, {})
        self._note_missing_fields(self._seen.kind, other._seen.kind, ())
        self._seen.negatives |= other._seen.negatives
        self._seen.widen(other._seen.kind)
        self._is_inferred |= other._is_inferred
        self._unlike_hint |= other._unlike_hint
        self._has_nulls |= other._has_nulls

    def _note_missing_fields(self, one: pa.DataType, other: pa.DataType, path: Path) -> None:
        """A field that only one of the two types has will hold nulls."""
        if family(one) == family(other):
            ours, theirs = inner_fields(one), inner_fields(other)
            self._has_nulls |= {(*path, step) for step in ours.keys() ^ theirs.keys()}
            for step in ours.keys() & theirs.keys():
                self._note_missing_fields(ours[step].type, theirs[step].type, (*path, step))

    def schema(self) -> pa.Schema:
        """The schema for all the rows so far. With no rows, it is the hint."""
        if self._seen.kind == _NULL and self._hint is None:
            return pa.schema([])
        hint = self._hint if self._is_inferred or self._seen.kind == _NULL else None
        return pa.schema(self._chosen(self._seen.kind, hint, ()))

    def _chosen(self, seen: pa.DataType, hint: pa.DataType | None, path: Path) -> pa.DataType:
        """The final type at `path`: the hint's where the values fit it, and otherwise the one seen."""
        if hint is not None and (seen == _NULL or (seen == _EMPTY_DICTS and pa.types.is_map(hint))):
            seen = hint
        if hint is not None and not _may_take_hint(seen, hint):
            self._unlike_hint.add(path)
            hint = None
        kind = seen if hint is None or path in self._unlike_hint else hint
        if not (fields := inner_fields(seen)):
            if kind is not hint and self._is_inferred and pa.types.is_decimal(kind):
                # Use the full precision, so that the files of different tasks seldom differ and need
                # rewriting.
                return decimal_type(38 if kind.precision <= 38 else 76, kind.scale)
            return pa.struct({NO_FIELDS: _NULL}) if family(kind) == "struct" else kind
        if isinstance(kind, pa.BaseExtensionType):
            return kind
        hints = {} if hint is None else inner_fields(hint)
        for step, field in fields.items():
            inside, like = (*path, step), hints.get(step)
            is_nullable = field.nullable if like is None else like.nullable or inside in self._has_nulls
            inner = self._chosen(field.type, None if like is None else like.type, inside)
            fields[step] = pa.field(step, inner, is_nullable or inner == _NULL)
        return with_inner_fields(kind, fields)

    def table(self, batches: Sequence[pa.StructArray]) -> pa.Table:
        """A table of rows that `add` has seen.

        If a value turns out not to fit its field's type in the hint, that field stops following the hint,
        so `schema()` may change.
        """
        batches = [self._seen.conformed(rows, self._seen.kind) for rows in batches]
        must_cast = pa.struct(self.schema()) != self._seen.kind
        # Join the batches first, which gives fewer casts and one dictionary for each column. Not if that
        # would copy a very large value.
        if must_cast and self._is_inferred and len(batches) > 1 and batches[-1].nbytes < _LARGE_BYTES:
            batches = [pa.concat_arrays(batches)]
        while True:
            kind = pa.struct(self.schema())
            try:
                return table_of([conformed(rows, kind) for rows in batches], kind)
            except ColumnTypeError as error:
                noted = self._has_nulls if isinstance(error, NullNotAllowed) else self._unlike_hint
                # If giving up the hint for this field did not help, give it up for an enclosing field.
                paths = (error.path[:depth] for depth in range(len(error.path), 0, -1))
                if error.path not in noted:
                    noted.add(error.path)
                elif outer := next((path for path in paths if path not in self._unlike_hint), None):
                    self._unlike_hint.add(outer)
                else:
                    raise

    def rewritten(self, batches: Sequence[pa.StructArray]) -> pa.Table:
        """Rows that `table` gave earlier, here or in a merged `CommonSchema`, in the current schema."""
        kind = pa.struct(self.schema())
        return table_of([self._seen.conformed(rows, kind) for rows in batches], kind)

    def to_bytes(self) -> bytes:
        kind = pa.schema({"rows": self._seen.kind}).serialize().to_pybytes()
        paths = map(sorted, (self._seen.negatives, self._unlike_hint, self._has_nulls))
        return msgspec.msgpack.encode((kind, self._is_inferred, list(self._seen.examples.items()), *paths))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        made = cls()
        kind, made._is_inferred, examples, *paths = msgspec.msgpack.decode(
            data, type=tuple[bytes, bool, list[tuple[Path, dict[str, str]]], set[Path], set[Path], set[Path]]
        )
        made._seen.negatives, made._unlike_hint, made._has_nulls = paths
        made._seen.kind = pa.ipc.read_schema(pa.py_buffer(kind)).field(0).type
        made._seen.examples = dict(examples)
        return made


def table_of(batches: Sequence[pa.StructArray], kind: pa.DataType) -> pa.Table:
    return pa.Table.from_batches(list(map(pa.RecordBatch.from_struct_array, batches)), pa.schema(kind))


def _may_take_hint(seen: pa.DataType, hint: pa.DataType) -> bool:
    """Whether values of the type seen could have been read from a column of the hint's type."""
    # An ordered category has lost its order.
    if family(seen) != family(hint) or getattr(hint, "ordered", False):
        return False
    zones = {getattr(plain_type(kind), "tz", None) for kind in (seen, hint)}
    return len(zones) == 1 or zones == {"UTC", "+00:00"}
