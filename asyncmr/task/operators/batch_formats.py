"""The forms in which a dataset's `map_batches` function gets its records, and in which it may return them."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr import columns
from asyncmr.columns.kinds import tagged
from asyncmr.columns.tables import to_arrow
from asyncmr.columns.widening import ColumnTypeError
from asyncmr.errors import ContractError
from asyncmr.formats.base import Batch
from asyncmr.task.call_site import refuse_coroutine

_types = pa.types


def as_arrow(column: pa.Array) -> Batch:
    """Dicts make a `RecordBatch`, and so do tuples, with the columns "0", "1" and so on."""
    try:
        if members := columns.fields(column):
            names = [str(place) for place in range(len(members))]
            return pa.record_batch(
                [to_arrow(member, path=(name,)) for name, member in zip(names, members, strict=True)], names
            )
        array = to_arrow(column)
    except ColumnTypeError as error:
        subject = str(error) if error.path else f"the batch {error.problem}"
        raise ContractError(f'{subject}: give format="list" to take the records as they are') from None
    is_table = isinstance(array, pa.StructArray) and not array.null_count
    return pa.RecordBatch.from_struct_array(array) if is_table else array


def as_arrow_for_job(column: pa.Array) -> Batch:
    """A job takes pairs as `mr.pairs()` gives them."""
    batch = as_arrow(column)
    return batch.rename_columns(["key", "value"]) if len(columns.fields(column) or ()) == 2 else batch


def as_numpy(column: pa.Array) -> Any:
    """An array, or a dict of them where Arrow has a `RecordBatch`. The function may change them."""
    batch = as_arrow(column)
    if isinstance(batch, pa.RecordBatch):
        if not batch.num_columns:  # A dict of no arrays could not say how many records there are.
            raise ContractError('the records have no fields: give format="list" to take them as they are')
        return dict(zip(batch.schema.names, map(_to_numpy, batch.columns), strict=True))
    return _to_numpy(batch)


def _to_numpy(array: pa.Array) -> Any:
    """Python objects stand in for what NumPy cannot hold, except that a missing float is NaN."""
    kind = array.type
    is_naive_time = _types.is_date(kind) or _types.is_duration(kind) or getattr(kind, "tz", "") is None
    if _types.is_floating(kind) or is_naive_time:
        return np.array(array.to_numpy(zero_copy_only=False))
    numbers = _as_numbers(array)
    return np.fromiter(columns.to_values(array), object, len(array)) if numbers is None else np.array(numbers)


def _as_numbers(array: pa.Array) -> Any:
    """Lists of numbers that all have one length add a dimension. None for what is not numbers."""
    kind = array.type
    if isinstance(array, pa.FixedShapeTensorArray) and not array.null_count:
        return array.to_numpy_ndarray()
    if array.null_count:
        return None
    if _types.is_integer(kind) or _types.is_floating(kind) or _types.is_boolean(kind):
        return array.to_numpy(zero_copy_only=False)
    if not (_types.is_list(kind) or _types.is_large_list(kind) or _types.is_fixed_size_list(kind)):
        return None
    lengths = pc.list_value_length(array).unique().to_pylist()
    items = _as_numbers(array.flatten()) if len(lengths) == 1 else None
    return None if items is None else items.reshape(len(array), lengths[0], *items.shape[1:])


FORMATS: dict[str, Callable[[pa.Array], Any]] = {
    "arrow": as_arrow,
    "numpy": as_numpy,
    "list": columns.to_python,
}


def pieces_of(returned: Any) -> Iterable[list[Any] | pa.Array]:
    """What the function has returned, as lists of records or as columns."""
    if returned is None:
        return ()
    if type(returned) is list:
        return [returned]
    if isinstance(returned, Mapping | tuple) or _is_array(returned):
        return [_column(returned)] if len(returned) else ()
    refuse_coroutine(returned)
    return columns.collect_records(iter(_checked(returned)))


def _is_array(value: Any) -> bool:
    is_arrow = isinstance(value, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray)
    return is_arrow or (hasattr(value, "__array__") and getattr(value, "ndim", 1) > 0)


def _checked(returned: Any) -> Iterable[Any]:
    is_single = isinstance(returned, str | bytes | np.ndarray | pa.Scalar) and not _is_array(returned)
    if is_single or not isinstance(returned, Iterable):
        raise ContractError(
            f"it returned the {type(returned).__name__} {reprlib.repr(returned)} in place of many records: "
            "return a list, an array, a table or a dict of arrays"
        )
    return returned


def _column(returned: Any) -> pa.Array:
    """A dict of arrays gives a dict a row, and a tuple of them a tuple a row."""
    if isinstance(returned, Mapping):
        if odd := [name for name in returned if not isinstance(name, str)]:
            raise ContractError(f"it returned a dict with the key {odd[0]!r}: name each column with a str")
        return tagged("dict", pa.StructArray.from_arrays(_of_one_length(returned), list(returned)))
    if isinstance(returned, tuple):
        return columns.tuples(_of_one_length(dict(enumerate(returned))))
    if not _is_array(returned):
        return columns.from_arrow(iter(_checked(returned)))
    is_table = hasattr(returned, "columns")
    if not is_table and getattr(returned, "ndim", 1) > 1:  # Each row is a record, such as an embedding.
        return columns.from_arrow(iter(np.ascontiguousarray(returned)))
    return columns.from_arrow(returned)


def _of_one_length(given: Mapping[Any, Any]) -> list[pa.Array]:
    members = list(map(_column, given.values()))
    if len(set(map(len, members))) > 1:
        lengths = ", ".join(f"{name!r} has {len(each)}" for name, each in zip(given, members, strict=True))
        raise ContractError(f"it returned columns of different lengths: {lengths}")
    return members


def column_of_reader(batch: Batch) -> pa.Array:
    """A reader's batch as a column that keeps its Arrow types, with no copy."""
    return tagged("arrow", batch.to_struct_array() if isinstance(batch, pa.RecordBatch) else batch)
