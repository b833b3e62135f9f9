"""The bytes of string and binary columns, as NumPy sees them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

type Numbers = NDArray[Any]
"""A NumPy array of any type."""

_BINARY = pa.binary()
_KEEP_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def is_text(column: pa.Array) -> bool:
    return isinstance(column, pa.StringArray | pa.BinaryArray)


def offsets_and_data(column: pa.Array) -> tuple[Numbers, Numbers]:
    """Row `i` is `data[offsets[i]:offsets[i + 1]]`. In a slice, `data` also holds other rows."""
    if not len(column):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    _, offsets, data = column.buffers()
    return (
        np.frombuffer(offsets, np.int32, len(column) + 1, column.offset * 4),
        np.frombuffer(data or b"", np.uint8),
    )


def joined(parts: Sequence[Any], separator: str = "") -> pa.Array:
    """Columns and constants of one text type, joined row by row."""
    kind = next(part.type for part in parts if isinstance(part, pa.Array))
    # Constants get an explicit type. To infer one, Arrow would retry its optional imports at every call.
    typed = (part if isinstance(part, pa.Array) else pa.scalar(part, kind) for part in (*parts, separator))
    return pc.binary_join_element_wise(*typed)


def from_rows(rows: Numbers, kind: pa.DataType = _BINARY) -> pa.Array:
    """A column with the bytes of each element of `rows`."""
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * np.int32(rows.itemsize)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(rows.view(np.uint8))]
    return pa.Array.from_buffers(kind, len(rows), buffers)


def words(data: Numbers, starts: Numbers, lengths: Numbers) -> Numbers:
    """For each start, the eight bytes of `data` there as one little-endian number.

    Bytes past the row's length count as zeros.
    """
    if len(data) < 8:
        data = np.concatenate([data, np.zeros(8, np.uint8)])
    last = len(data) - 8
    unaligned: Numbers = np.ndarray((last + 1,), "<u8", data, strides=(1,))
    if len(starts) and starts.max() > last:
        result = unaligned[np.minimum(starts, last)]
        near_end = np.flatnonzero(starts > last)
        result[near_end] >>= (np.minimum(starts[near_end] - last, 7) * 8).astype(np.uint64)
    else:
        result = unaligned[starts]
    if len(lengths) and lengths.min() < 8:
        result &= _KEEP_BYTES.take(lengths, mode="clip")
    return np.asarray(result)
