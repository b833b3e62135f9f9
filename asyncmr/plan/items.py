"""The records of `mr.items`, as the client holds them.

They are copied once, when they are given. To the planner they are one made-up file, and each split of it
carries its own records. So they reach a worker inside its task's assignment, with no need for shared storage.
"""

import pickle
import sys
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sized
from functools import cached_property
from io import BytesIO
from types import FunctionType, ModuleType
from typing import Any

import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from asyncmr import columns
from asyncmr.columns import frames
from asyncmr.errors import AsyncmrError, UsageError
from asyncmr.formats.base import Reader, Split, brief
from asyncmr.storage import File
from asyncmr.task.sources.items import ColumnItems, PickledItems, definition

MAX_BYTES = 256 * 2**20
MAX_RECORDS = 10_000_000
_NAME = "mr.items"
# Later protocols number a pickle's shared objects implicitly, so one unpickler cannot load several in a row.
_PROTOCOL = 3


class HeldItems(Reader, ABC):
    """It only makes splits, which `task_reader` reads. `schema` is that of a table, serialized."""

    count: int
    size_bytes: int
    task_reader: Reader
    schema: bytes | None = None

    @cached_property
    def file(self) -> File:
        return File(_NAME, self.size_bytes, xxh3_64_hexdigest(self._share(0, self.count)))

    def split(self, file: File, target_bytes: int) -> Iterator[Split]:
        for start, end, size_bytes in self._cuts(target_bytes):
            # Counted from 1, since a split at 0 is charged for opening its file.
            yield Split(file, start + 1, end + 1, size_bytes, detail=bytes(self._share(start, end)))

    def read(self, split: Split) -> Iterable[Any]:
        return self.task_reader.read(split)

    @abstractmethod
    def _cuts(self, target_bytes: int) -> Iterator[tuple[int, int, int]]:
        """The start, the end and the bytes of each run of records."""

    @abstractmethod
    def _share(self, start: int, end: int) -> memoryview: ...


def hold(values: Any) -> HeldItems:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(values, pandas.DataFrame):
        if any(name is not None for name in values.index.names):
            values = values.reset_index()
        try:
            return _HeldColumn(pa.Table.from_pandas(values, preserve_index=False))
        except pa.ArrowException, OverflowError:  # A column holds objects, or values of several types.
            return _HeldPickles(values.to_dict("records"))
        except ValueError as error:
            raise UsageError(f"mr.items cannot make a dict of each row of this DataFrame: {error}") from None
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _HeldColumn(values)
    is_table = hasattr(type(values), "columns") or isinstance(values, pa.RecordBatchReader)
    if is_table and hasattr(values, "__arrow_c_stream__"):
        return _HeldColumn(pa.table(values))
    try:
        records = iter(values)
    except TypeError:
        raise UsageError(f"mr.items needs a list, another iterable or a table, not {values!r:.100}") from None
    if isinstance(values, Sized):
        _check_size(len(values), 0)
    return _HeldPickles(records)


def _check_size(count: int, size_bytes: int) -> None:
    if count > MAX_RECORDS or size_bytes > MAX_BYTES:
        raise UsageError(
            f"mr.items takes up to {MAX_RECORDS:,} records and {MAX_BYTES // 2**20} MB, and these are more: "
            "save them in files for mr.read, or give fewer items and let flat_map make the rest"
        )


class _HeldPickles(HeldItems):
    """Each record is pickled alone and at once: records may share a part, or be one object that changes."""

    def __init__(self, records: Iterable[Any]) -> None:
        file, self._offsets = BytesIO(), array("q", [0])
        pickler = _Pickler(file)
        for count, record in enumerate(records, 1):
            try:
                pickler.dump(record)
            except AsyncmrError:
                raise
            except Exception as error:
                raise UsageError(
                    f"record {count} of mr.items, {brief(record)}, cannot be sent to the workers: {error}"
                ) from None
            pickler.clear_memo()
            self._offsets.append(size_bytes := file.tell())
            if size_bytes > MAX_BYTES or count > MAX_RECORDS:
                _check_size(count, size_bytes)
        self._data = memoryview(file.getvalue())
        self.count, self.size_bytes = len(self._offsets) - 1, len(self._data)
        self.task_reader = PickledItems(tuple(each for _, each in pickler.definitions.values()))

    def _cuts(self, target_bytes: int) -> Iterator[tuple[int, int, int]]:
        offsets, start = self._offsets, 0
        while start < self.count:
            end = bisect_left(offsets, offsets[start] + target_bytes, start + 1, self.count)
            yield start, end, offsets[end] - offsets[start]
            start = end

    def _share(self, start: int, end: int) -> memoryview:
        return self._data[self._offsets[start] : self._offsets[end]]


class _Pickler(pickle.Pickler):
    """Leaves classes, functions and modules out. `definitions` has each with its number, by its id."""

    def __init__(self, file: BytesIO) -> None:
        super().__init__(file, _PROTOCOL, fix_imports=False)
        self.definitions: dict[int, tuple[int, object]] = {}

    def reducer_override(self, value: Any) -> Any:
        if value is definition or not isinstance(value, (type, FunctionType, ModuleType)):
            return NotImplemented
        number, _ = self.definitions.setdefault(id(value), (len(self.definitions), value))
        return definition, (number,)


class _HeldColumn(HeldItems):
    def __init__(self, data: pa.Table | pa.Array | pa.ChunkedArray) -> None:
        _check_size(len(data), data.nbytes)
        if isinstance(data, pa.Table):
            if len(set(data.column_names)) < data.num_columns:
                raise UsageError("mr.items makes a dict of each row, so each column needs a name of its own")
            self.schema = data.schema.remove_metadata().serialize().to_pybytes()
        self._column = columns.from_arrow(data) if len(data) else pa.nulls(0)
        self.count, self.size_bytes = len(data), columns.size_bytes(self._column)
        self.task_reader = ColumnItems()
        _check_size(self.count, self.size_bytes)  # Categories are now written out in each row.

    def _cuts(self, target_bytes: int) -> Iterator[tuple[int, int, int]]:
        for start, end in columns.cuts([self._column], target_bytes, self.count):
            yield start, end, columns.size_bytes(self._column[start:end])

    def _share(self, start: int, end: int) -> memoryview:
        return memoryview(frames.dumps([self._column[start:end]]))
