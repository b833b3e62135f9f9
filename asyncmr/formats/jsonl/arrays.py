"""JSON Lines as Arrow batches that hold the values that `map` would see."""

import json
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from asyncmr.columns.text import offsets_and_data
from asyncmr.formats import line_arrays
from asyncmr.formats.base import Batch
from asyncmr.formats.jsonl import schema
from asyncmr.formats.jsonl.reading import is_too_deep, numbered_values
from asyncmr.formats.limits import MAX_NESTING
from asyncmr.formats.text import LineBlock, MalformedRecord, TextReader
from asyncmr.storage import File

_ADVICE = "Choose the fields and their types with schema=, or use map."


class BatchMaker:
    """Makes the batches of one file, all with one schema.

    Arrow's parser reads a block if it is sure to give the same values as Python's. Otherwise Python's does.
    """

    def __init__(self, reader: TextReader, file: File, given_schema: Any) -> None:
        self._reader = reader
        self._file = file
        self._given = None if given_schema is None else pa.schema(given_schema)

    @cached_property
    def _schema(self) -> Any:
        return (
            pa.schema(list(schema.of_file(self._reader, self._file))) if self._given is None else self._given
        )

    @cached_property
    def _row_type(self) -> Any:
        return pa.struct(list(self._schema))

    @cached_property
    def _parsed_type(self) -> Any:
        return schema.as_parsed(self._row_type)

    def batch(self, block: LineBlock) -> Batch:
        count = _count_objects(block)
        if count:
            with suppress(pa.ArrowException):
                rows = self._read(block.data)
                if len(rows) == count and not any(map(_may_be_rounded, rows.columns)):
                    return rows
        values = self._values(block)
        try:
            return self._from_values(block, values) if values else []
        except (pa.ArrowException, OverflowError) as error:
            for index, line in enumerate(block.each_line()):
                self.check(line, index)
            raise MalformedRecord(
                f"the values from here on do not fit one table ({error}). {_ADVICE}"
            ) from None

    def check(self, line: LineBlock, index: int = 0) -> None:
        """Raise the error that `batch` would for a single line, at less cost."""
        values = self._values(line)
        if values and self._given is not None:
            try:
                self._from_values(line, values)
            except (pa.ArrowException, OverflowError) as error:
                raise MalformedRecord(f"the line does not fit schema= ({error}). {_ADVICE}", index) from None

    def _values(self, block: LineBlock) -> list[Any]:
        values = []
        for index, value in numbered_values(block):
            if type(value) is not dict:
                raise MalformedRecord("map_batches needs a JSON object on each line. Use map.", index)
            if problem := schema.mismatch(value, self._row_type, "", self._given is not None):
                source = "by the file's first MiB" if self._given is None else "by schema="
                raise MalformedRecord(f"{source}, {problem}. {_ADVICE}", index)
            values.append(value)
        return values

    def _from_values(self, block: LineBlock, values: list[Any]) -> Batch:
        if self._given is None:
            return pa.RecordBatch.from_struct_array(pa.array(values, self._row_type))
        with suppress(pa.ArrowException):
            return self._read(block.data)
        exact = (json.loads(line, parse_float=Decimal) for line in block.lines() if line.strip())
        texts = [schema.for_parsing(value, self._row_type) for value in exact]
        rows = pa.array(texts, schema.as_in_json(self._row_type)).cast(self._parsed_type)
        return pa.RecordBatch.from_struct_array(rows.cast(self._row_type))

    def _read(self, data: bytes) -> Batch:
        others = "error" if self._given is None else "ignore"
        rows = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(pa.schema(list(self._parsed_type)), unexpected_field_behavior=others),
        )
        batch = rows.combine_chunks().to_batches()[0]
        return batch if self._given is None else batch.cast(self._given)


def _count_objects(block: LineBlock) -> int | None:
    """The number of lines, if each looks like one object within the limit on nesting.

    Arrow also takes what JSON Lines forbids, such as a value over two lines, or two on one.
    """
    offsets, data = offsets_and_data(line_arrays.from_block(block))
    openings = np.flatnonzero(data | 0x20 == ord("{"))  # Setting that bit turns "[" into "{".
    if np.diff(openings.searchsorted(offsets)).max() > MAX_NESTING and any(map(is_too_deep, block.lines())):
        return None
    filled = np.diff(offsets) > 0
    firsts, lasts = data[offsets[:-1][filled]], data[offsets[1:][filled] - 1]
    return len(firsts) if (firsts == ord("{")).all() and (lasts == ord("}")).all() else None


def _may_be_rounded(array: Batch) -> bool:
    """Whether a float in it is so large that it may have been an integer with more digits."""
    if pa.types.is_floating(array.type):
        return bool((np.abs(array.to_numpy(zero_copy_only=False)) >= schema.EXACT_FLOAT_LIMIT).any())
    if pa.types.is_struct(array.type):
        return any(map(_may_be_rounded, array.flatten()))
    return pa.types.is_list(array.type) and _may_be_rounded(array.values)
