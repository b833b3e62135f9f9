"""Brings a temporary result into the client's memory, as a list or as a table, if it fits there."""

import tracemalloc
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from asyncmr import columns
from asyncmr.client.free_memory import free_memory_bytes
from asyncmr.columns import frames
from asyncmr.columns.schemas import CommonSchema
from asyncmr.columns.widening import ColumnTypeError
from asyncmr.errors import UsageError
from asyncmr.formats.base import Batch, Split
from asyncmr.formats.pairs import Pairs
from asyncmr.formats.parquet.rows import RowConverter
from asyncmr.plan.result import Result
from asyncmr.units import size

_SAMPLES = 16
# Where memory has room for this much, a result is loaded without being measured first.
_AMPLE_BYTES_PER_STORED_BYTE, _AMPLE_BYTES_PER_RECORD = 100, 2000
# A table's pieces are copied as they get one schema, and pandas copies them again.
_TABLE_COPIES = {"to_arrow": 2, "to_pandas": 3}


def as_list(result: Result) -> list[Any]:
    splits, free_bytes = _splits(result), free_memory_bytes()
    stored_bytes = sum(split.size_bytes for split in splits)
    count = result.counters["output_records"]
    if stored_bytes * _AMPLE_BYTES_PER_STORED_BYTE + count * _AMPLE_BYTES_PER_RECORD > free_bytes:
        _check_fits("collect", stored_bytes, free_bytes)  # Even a sample may be too large to load.
        _check_fits("collect", int(stored_bytes * _growth(splits, stored_bytes)), free_bytes)
    records: list[Any] = []
    for column in _columns(splits):
        records += columns.records(column)
    return records


def as_table(result: Result, action: str) -> pa.Table:
    """Its columns and their types are those that `mr.parquet()` would write."""
    splits = _splits(result)
    stored_bytes = sum(split.size_bytes for split in splits)
    _check_fits(action, stored_bytes * _TABLE_COPIES[action], free_memory_bytes())
    hint = pa.ipc.read_schema(pa.py_buffer(result.input_schema)) if result.input_schema else None
    converter, schema, pieces = RowConverter(_Named(f"{action}()"), None, hint), CommonSchema(hint), []
    try:
        for column in _columns(splits):
            for rows, is_inferred in converter.of(column, stored_bytes):
                schema.add(rows, is_inferred)
                pieces.append(rows)
        return schema.table(pieces)
    except ColumnTypeError as error:
        raise UsageError(
            f"{action}() cannot make a table of these records: {error}. "
            "Convert them with map, or use collect()"
        ) from None


def as_data_frame(result: Result) -> Any:
    """A column of whole numbers and None gets a nullable type, where pandas would make it floats."""
    table = as_table(result, "to_pandas")
    frame = table.to_pandas(integer_object_nulls=True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind = column.type
        if column.null_count and pa.types.is_integer(kind):
            sign = "Int" if pa.types.is_signed_integer(kind) else "UInt"
            frame[name] = frame[name].astype(f"{sign}{kind.bit_width}")
        elif column.null_count and pa.types.is_boolean(kind):
            frame[name] = frame[name].astype("boolean")
    return frame


class _Named(str):
    """Stands for a writer in errors."""

    __repr__ = str.__str__


def _splits(result: Result) -> list[Split]:
    return [Split(file, 0, file.size_bytes, file.size_bytes) for file in result.find_files(Pairs()).files]


def _columns(splits: list[Split]) -> Iterator[Batch]:
    return (column for split in splits for column in Pairs().columns(split))


def _growth(splits: list[Split], stored_bytes: int) -> float:
    """Bytes of Python objects for each stored byte, measured on the first records of some stretches."""
    pieces = [piece for split in splits for piece in Pairs().split(split.file, stored_bytes // _SAMPLES)]
    weighted = total = 0.0
    for piece in sorted(pieces, key=lambda piece: -piece.size_bytes)[: 2 * _SAMPLES]:
        if (column := next(Pairs().columns(piece), None)) is not None:
            few = next(iter(columns.small_pieces(column)))
            object_bytes = _object_bytes(few) * columns.size_bytes(column) / max(1, columns.size_bytes(few))
            weighted += piece.size_bytes * object_bytes / frames.dumps([column]).size
            total += piece.size_bytes
    return weighted / total if total else 1.0


def _object_bytes(column: Batch) -> int:
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        records = columns.to_python(column)
        with_records, _ = tracemalloc.get_traced_memory()
        del records
        return with_records - tracemalloc.get_traced_memory()[0]
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _check_fits(action: str, needed_bytes: int, free_bytes: int) -> None:
    if needed_bytes > free_bytes:
        raise UsageError(
            f"{action}() would need about {size(needed_bytes)} of memory, and {size(free_bytes)} is free: "
            "iterate instead, as in `for record in dataset`, or write() the records to files"
        )
