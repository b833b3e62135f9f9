"""Decodes a Parquet file in batches of bounded size, however unevenly large its rows are.

How many rows to decode at once is planned from an upper bound on their size.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from asyncmr.columns.text import Numbers
from asyncmr.formats.parquet.pages import UNKNOWN_VALUE_BYTES, ColumnChunk, RowSpan

_BUFFER_BYTES = 256 << 10
_DECODE_BYTES = 4 << 20
# The pages of a row group's lightest columns are not looked at, as long as they hold no more than this.
_UNEXAMINED_BYTES = 16 << 20
_UNREADABLE = (ValueError, LookupError, TypeError, RecursionError, struct.error, OSError, pa.ArrowException)


def parquet_file(stream: BinaryIO, int96_unit: str = "us") -> Any:
    return pq.ParquetFile(
        stream,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
    )


def decoded(
    parquet: Any, stream: BinaryIO, groups: range, columns: Sequence[str] | None
) -> Iterator[pa.RecordBatch]:
    """The row groups in batches of a few megabytes.

    `stream` is the same file opened again, so that its pages can be examined without disturbing Arrow's
    reads.
    """
    counts = _BatchSizes(parquet, stream, columns).row_counts(groups)
    if not (rows_left := next(counts, 0)):
        return
    for batch in parquet.iter_batches(rows_left, groups, columns, use_threads=False):
        rows_left -= len(batch)
        yield batch
        del batch
        if rows_left <= 0:
            parquet.reader.set_batch_size(rows_left := next(counts, 1))


class _BatchSizes:
    """Decides how many rows go in each batch.

    A *category* is a column that Arrow keeps dictionary-encoded.
    """

    def __init__(self, parquet: Any, stream: BinaryIO, columns: Sequence[str] | None) -> None:
        self._metadata, self._stream = parquet.metadata, stream
        leaves = [(field.name, kind) for field in parquet.schema_arrow for kind in _leaf_types(field.type)]
        self._leaves = [
            (place, parquet.schema.column(place), pa.types.is_dictionary(kind))
            for place, (name, kind) in enumerate(leaves)
            if columns is None or name in columns
        ]
        self._categories = [place for place, _, is_category in self._leaves if is_category]

    def row_counts(self, groups: range) -> Iterator[int]:
        """The number of rows in each batch. Small row groups share a batch, unless there are categories."""
        waiting_rows = waiting_bytes = 0
        for group in filter(lambda group: group.num_rows, map(self._metadata.row_group, groups)):
            rows, sizes = self._cumulative_sizes(group)
            if waiting_rows and (waiting_bytes + sizes[-1] > _DECODE_BYTES or self._categories):
                yield waiting_rows
                waiting_rows = waiting_bytes = 0
            # Arrow copies a category's dictionary into every batch, so batches must be large next to it.
            dictionaries = sum(group.column(place).total_uncompressed_size for place in self._categories)
            limit_bytes = _DECODE_BYTES + dictionaries
            if sizes[-1] <= limit_bytes:
                waiting_rows, waiting_bytes = waiting_rows + group.num_rows, waiting_bytes + sizes[-1]
                continue
            start = 0
            while start < group.num_rows:
                end = max(start + 1, int(np.interp(np.interp(start, rows, sizes) + limit_bytes, sizes, rows)))
                yield end - start
                start = end
        if waiting_rows:
            yield waiting_rows

    def _cumulative_sizes(self, group: Any) -> tuple[Numbers, Numbers]:
        """Two arrays: the group's first `rows[i]` rows decode to at most about `sizes[i]` bytes."""
        even_bytes, uneven = group.num_rows, []
        for place, column, is_category in self._leaves:
            is_text, footer = column.physical_type == "BYTE_ARRAY", group.column(place)
            value_bytes = max(8, column.length or 0)
            if is_text or column.max_repetition_level:
                uneven.append(
                    ColumnChunk(self._stream, footer, column, value_bytes, is_text and not is_category)
                )
            else:
                even_bytes += value_bytes * group.num_rows
        curves, unexamined_bytes = [], 0
        for chunk in sorted(uneven, key=lambda chunk: chunk.footer.total_uncompressed_size):
            row_spans, guessed_bytes = _row_spans(chunk, group.num_rows, _UNEXAMINED_BYTES - unexamined_bytes)
            unexamined_bytes += guessed_bytes
            if len(row_spans) == 1:
                even_bytes += row_spans[0][1]
            else:
                curves.append(np.cumsum([(0, 0), *row_spans], axis=0, dtype=np.float64).T)
        rows = np.array([0.0, group.num_rows])
        if curves:
            rows = np.unique(np.concatenate([rows, *(curve[0] for curve in curves)]).clip(0, group.num_rows))
        sizes = rows * (even_bytes / group.num_rows) + sum(np.interp(rows, *curve) for curve in curves)
        return rows, sizes


def _row_spans(chunk: ColumnChunk, rows: int, spare_bytes: int) -> tuple[list[RowSpan], int]:
    """The sizes of a column chunk's rows, and how many of `spare_bytes` that used up.

    If the whole chunk fits in `spare_bytes`, it counts as one span, and its data pages are not examined.
    """
    footer = chunk.footer
    try:
        longest = 0
        if chunk.copies_entries and footer.num_values * footer.total_uncompressed_size <= _DECODE_BYTES // 64:
            longest = footer.total_uncompressed_size
        elif chunk.copies_entries:
            longest = chunk.longest_entry()
        most_bytes = footer.total_uncompressed_size + footer.num_values * (chunk.value_bytes + longest)
        if most_bytes <= spare_bytes and "DELTA_BYTE_ARRAY" not in footer.encodings:
            return [(rows, most_bytes)], most_bytes
        return list(chunk.row_spans(longest)), 0
    except _UNREADABLE as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        # The chunk is damaged, which Arrow will report when it gets there, or its codec is one that only
        # Arrow's Parquet reader has. Fall back on a guess.
        return [(rows, footer.total_uncompressed_size + footer.num_values * UNKNOWN_VALUE_BYTES)], 0


def _leaf_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The type of each of the Parquet columns that hold a field."""
    kind = getattr(kind, "storage_type", kind)
    if not kind.num_fields:
        yield kind
    for place in range(kind.num_fields):
        yield from _leaf_types(kind.field(place).type)
