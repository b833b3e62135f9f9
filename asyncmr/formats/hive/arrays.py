"""Adds the partition columns to Arrow batches. Each column has the same type in all of a table's files."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa

from asyncmr.errors import InputError
from asyncmr.formats.base import Batch, brief
from asyncmr.formats.hive.columns import Conversions, PartitionFile

_LEAST_ROWS = 16


class FolderColumns:
    """The values of one file's partition columns, for those named in `chosen`.

    `schema` is the `schema=` of a JSON Lines reader, or None. It narrows the choice, and gives the types.
    """

    def __init__(
        self, file: PartitionFile, conversions: Conversions, chosen: Collection[str], schema: Any
    ) -> None:
        given = {} if schema is None else {field.name: field.type for field in pa.schema(schema)}
        self._is_in_every_batch = bool(given)
        self._scalars: dict[str, pa.Scalar] = {}
        self._row_bytes = 1
        for column, text in zip(file.columns, file.texts, strict=True):
            if (given and column.name not in given) or column.name not in chosen:
                continue
            try:
                kind = _type_of(column.value(column.widest, conversions))
                scalar = pa.scalar(column.value(text, conversions), kind)
                self._scalars[column.name] = _cast(scalar, text, given[column.name]) if given else scalar
            except (pa.ArrowException, OverflowError, TypeError) as error:
                raise InputError(
                    f"{file.path}: {brief(text)} in the partition column {column.name!r} does not fit "
                    f"its Arrow type ({error}). Use map, or change schema=."
                ) from None
            self._row_bytes += 8 + len(text or "")

    def added_to(self, batch: Batch, order: Sequence[str], target_bytes: int) -> Iterator[Batch]:
        """The batch with these columns added. That may make it much larger, so it comes in pieces."""
        step = max(_LEAST_ROWS, 2 * target_bytes // self._row_bytes)
        for start in range(0, len(batch), step):
            piece = batch.slice(start, step)
            columns = dict(zip(piece.schema.names, piece.columns, strict=True))
            for name, scalar in self._scalars.items():
                own = columns.get(name)
                if own is None or (self._is_in_every_batch and own.null_count == len(own)):
                    columns[name] = pa.repeat(scalar, len(piece))
            own_fields = {field.name: field for field in piece.schema}
            names = order or list(columns)
            schema = pa.schema(own_fields.get(name) or (name, columns[name].type) for name in names)
            yield pa.RecordBatch.from_arrays([columns[name] for name in names], schema=schema)


def empty_batch(rows: int) -> Batch:
    """A batch with so many rows and no columns."""
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], ["rows"]).select([])


def _type_of(widest: Any) -> pa.DataType:
    if isinstance(widest, Decimal) and widest.is_finite():
        return pa.decimal128(38, max(0, -int(widest.as_tuple().exponent)))
    if isinstance(widest, int) and not -(2**63) <= widest < 2**63:
        return pa.decimal128(38, 0)
    if isinstance(widest, datetime) and widest.utcoffset() is not None:
        return pa.timestamp("us", "UTC")
    return pa.string() if widest is None else pa.scalar(widest).type


def _cast(scalar: pa.Scalar, text: str | None, kind: pa.DataType) -> pa.Scalar:
    return scalar if scalar.type == kind else pa.scalar(text, pa.string()).cast(kind)
