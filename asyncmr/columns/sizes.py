"""How large columns are, and where to cut them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.columns.text import Numbers, is_text, offsets_and_data

# Python objects are made this many at a time, so that they stay in the processor's cache. Each call
# into Arrow has a price, so rows of many fields get more bytes.
_PYTHON_OBJECTS = 16 * 1024
_MIN_PYTHON_ROWS, _MAX_PYTHON_ROWS = 512, 4096
_PYTHON_BYTES = 256 * 1024
_PYTHON_BYTES_PER_ARRAY = 4 * 1024
_MAX_PYTHON_BYTES = 2 * 2**20


def size_bytes(column: pa.Array) -> int:
    """The bytes of a column's rows: a function of its values alone, unlike Arrow's `nbytes`."""
    if is_text(column):
        offsets, _ = offsets_and_data(column)
        return int(offsets[-1] - offsets[0]) + 4 * len(column)
    if isinstance(column, pa.StructArray):
        return sum(size_bytes(column.field(place)) for place in range(column.type.num_fields))
    if isinstance(column, pa.ListArray | pa.LargeListArray) and len(column):
        offsets = column.offsets.to_numpy()
        return size_bytes(column.values[offsets[0] : offsets[-1]]) + 4 * len(column)
    sizes = _row_bytes(column)
    return sizes * len(column) if isinstance(sizes, int) else int(sizes.sum())


def row_bytes(column: pa.Array) -> Numbers:
    """The bytes of each row. A dictionary's value counts in full for each row that has it."""
    sizes = _row_bytes(column)
    return np.full(len(column), sizes, np.int32) if isinstance(sizes, int) else sizes


def _row_bytes(column: pa.Array) -> int | Numbers:
    """Like `row_bytes`, but a single `int` if the type gives all rows one size."""
    kind = column.type
    if not len(column) or pa.types.is_primitive(kind) or pa.types.is_null(kind):
        return 8
    if is_text(column):
        return np.diff(offsets_and_data(column)[0]) + 4
    if isinstance(column, pa.StructArray):
        return sum(_row_bytes(column.field(place)) for place in range(kind.num_fields))
    if isinstance(column, pa.ListArray | pa.LargeListArray):
        return _list_bytes(column.offsets.to_numpy().astype(np.int64), column.values)
    if isinstance(column, pa.FixedSizeListArray):
        return _list_bytes((column.offset + np.arange(len(column) + 1)) * kind.list_size, column.values)
    if isinstance(column, pa.ExtensionArray):
        return _row_bytes(column.storage)
    if isinstance(column, pa.DictionaryArray):
        entries = _row_bytes(column.dictionary)
        return entries if isinstance(entries, int) else entries[np.asarray(column.indices.fill_null(0))]
    if isinstance(column, pa.LargeStringArray | pa.LargeBinaryArray):
        return np.diff(np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)) + 4
    if isinstance(column, pa.StringViewArray | pa.BinaryViewArray):  # Four numbers each, the length first.
        return np.frombuffer(column.buffers()[1], np.int32, 4 * len(column), 16 * column.offset)[::4] + 16
    if isinstance(column, pa.FixedSizeBinaryArray):  # Decimals too.
        return int(kind.byte_width)
    return max(1, int(column.nbytes) // len(column))


def _list_bytes(offsets: Numbers, values: pa.Array) -> Numbers:
    items = _row_bytes(values[offsets[0] : offsets[-1]])
    if isinstance(items, int):
        return np.asarray(np.diff(offsets) * items + 4)
    return np.asarray(np.diff(np.concatenate([[0], np.cumsum(items)])[offsets - offsets[0]]) + 4)


def cuts(
    columns: Sequence[pa.Array], limit_bytes: int, limit_rows: int, order: Numbers | None = None
) -> Iterator[tuple[int, int]]:
    """Cuts rows into `(start, end)` ranges within both limits. A row over `limit_bytes` gets its own range.

    With `order`, the ranges are of the rows taken in that order.
    """
    rows = len(columns[0])
    if rows <= limit_rows and sum(map(size_bytes, columns)) <= limit_bytes:
        if rows:
            yield 0, rows
        return
    sizes: Any = np.broadcast_to(sum(map(_row_bytes, columns)), rows)
    largest = max(int(sizes.max()), 1)
    if largest * rows <= 2 * int(sizes.sum()) or largest * limit_rows <= limit_bytes:
        step = max(1, min(limit_rows, limit_bytes // largest))
        yield from ((start, min(start + step, rows)) for start in range(0, rows, step))
        return
    totals = np.cumsum(sizes if order is None else sizes[order])
    start = 0
    while start < rows:
        room = limit_bytes + (totals[start - 1] if start else 0)
        end = min(max(int(totals.searchsorted(room, "right")), start + 1), start + limit_rows)
        yield start, end
        start = end


def pieces(batch: pa.RecordBatch, limit_bytes: int, limit_rows: int) -> Iterator[pa.RecordBatch]:
    members = batch.columns or [pa.nulls(len(batch))]
    return (batch.slice(start, end - start) for start, end in cuts(members, limit_bytes, limit_rows))


def python_cuts(columns: Sequence[pa.Array]) -> Iterator[tuple[int, int]]:
    """Ranges of rows that are a good size to turn into Python objects at once."""
    arrays = sum(_arrays_in(column.type) for column in columns)
    limit_bytes = max(_PYTHON_BYTES, min(_PYTHON_BYTES_PER_ARRAY * arrays, _MAX_PYTHON_BYTES))
    return cuts(columns, limit_bytes, max(_MIN_PYTHON_ROWS, min(_PYTHON_OBJECTS // arrays, _MAX_PYTHON_ROWS)))


def _arrays_in(kind: pa.DataType) -> int:
    return 1 + sum(_arrays_in(kind.field(place).type) for place in range(kind.num_fields))


def small_pieces(column: pa.Array) -> Iterator[pa.Array]:
    """The column in slices that are a good size to turn into Python objects at once."""
    return (column[start:end] for start, end in python_cuts([column]))
