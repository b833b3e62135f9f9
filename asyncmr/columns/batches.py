"""Columns from Arrow, NumPy and pandas data of any type, as `map_batches` returns it and readers give it."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.columns.arrays import concat, from_immutables, to_python
from asyncmr.columns.collector import collect_records
from asyncmr.columns.kinds import SCALARS, tagged, tuples
from asyncmr.columns.sizes import small_pieces


def from_arrow(data: Any) -> pa.Array:
    """A column with a copy of the user's data: an array, a table, a tuple of those, or any iterable.

    The rows of a table become dicts, and those of a tuple of arrays become tuples.
    """
    if isinstance(data, tuple):
        return tuples([from_arrow(member) for member in data])
    if isinstance(data, np.ndarray) and data.dtype.kind in "OSTU":
        data = data.tolist()  # Arrow would cut NumPy's text at a zero byte.
    if isinstance(data, Iterable) and not (hasattr(data, "__array__") or hasattr(data, "__arrow_c_array__")):
        return concat(list(collect_records(iter(data))) or [pa.nulls(0)])
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        has_named_index = any(name is not None for name in data.index.names)
        data = pa.Table.from_pandas(data.reset_index() if has_named_index else data, preserve_index=False)
    if isinstance(data, pa.Table | pa.RecordBatch):
        data = data.to_struct_array()
    if not isinstance(data, pa.Array | pa.ChunkedArray):
        data = pa.array(data)
    if isinstance(data, pa.ChunkedArray):
        data = data.chunk(0) if data.num_chunks == 1 else data.combine_chunks()
    return _as_column(copied(data))


def copied(array: pa.Array) -> pa.Array:
    """A copy that shares no memory with the array.

    The original may be a view of a NumPy array that its owner fills again, or a slice that keeps much more
    alive.
    """
    copy = pa.concat_arrays([array])
    # `concat_arrays` does not copy a dictionary's values.
    if any(map(pa.types.is_dictionary, _types_in(array.type))):
        return copy.copy_to(pa.default_cpu_memory_manager())
    return copy


def _types_in(kind: pa.DataType) -> Iterator[pa.DataType]:
    yield kind
    for place in range(kind.num_fields):
        yield from _types_in(kind.field(place).type)


def _as_column(array: pa.Array) -> pa.Array:
    if (decoded := _without_dictionaries(array.type)) != array.type:
        array = array.cast(decoded)
    kind, types = array.type, pa.types
    if types.is_integer(kind) and (kind != pa.uint64() or _fits_int64(array)):
        array = array.cast(pa.int64())
    elif types.is_floating(kind):
        array = array.cast(pa.float64())
    elif types.is_large_string(kind) or types.is_string_view(kind):
        array = array.cast(pa.string())
    elif types.is_large_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        array = array.cast(pa.binary())
    if types.is_null(kind) or (array.type in SCALARS.values() and not array.null_count):
        return array
    try:
        array.take(np.zeros(0, np.int64))
    # The shuffle needs `take`, which Arrow lacks for some types, such as string views in a struct.
    except pa.ArrowNotImplementedError:
        return from_immutables(to_python(tagged("arrow", array)))
    return tagged("arrow", array)


def _without_dictionaries(kind: pa.DataType) -> pa.DataType:
    """The type with dictionaries decoded.

    Otherwise each slice of a column would carry its whole dictionary.
    """
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_dictionaries(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_without_dictionaries(kind.value_type)))
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _fits_int64(array: pa.Array) -> bool:
    return bool(array.drop_null().to_numpy().max(initial=0) < 2**63)


def records(batch: Any) -> Iterator[Any]:
    """The Python objects in a column or a `RecordBatch`, made a few at a time."""
    column = _as_column(batch.to_struct_array()) if isinstance(batch, pa.RecordBatch) else batch
    return chain.from_iterable(to_python(piece) for piece in small_pieces(column))
