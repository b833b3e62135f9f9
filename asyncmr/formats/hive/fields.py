"""Adds the partition columns to the records that are read from a file.

They come after the file's own columns. If the file has a column of the same name, the file's values win. A
TSV row has no names to check, so it only gets back the columns that the receipt says were removed from it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from asyncmr.formats import ranges
from asyncmr.formats.base import Batch, ChunkReader, Reader, Split, Unreadable
from asyncmr.formats.csv import Csv
from asyncmr.formats.csv.header import read_header
from asyncmr.formats.hive.columns import Conversions, PartitionFile
from asyncmr.formats.jsonl import Jsonl
from asyncmr.formats.parquet import Parquet
from asyncmr.formats.tsv import Tsv
from asyncmr.storage import File

type TableReader = Parquet | Csv | Jsonl | Tsv

_EMPTY_ROWS = 1024


class PartitionReader(ChunkReader):
    """Reads the splits of one file."""

    def __init__(self, reader: TableReader, file: PartitionFile, conversions: Conversions) -> None:
        self._reader, self._file, self._conversions = reader, file, conversions
        self._in_folders = {column.name for column in file.columns}
        self._order = tuple(reader.columns or ()) if isinstance(reader, Parquet) else ()
        self._added = self._in_folders.intersection(
            file.partitioned_by if isinstance(reader, Tsv) else self._order or self._in_folders
        )

    def split(self, file: File, target_bytes: int) -> Iterable[Split]:
        return self._for_splitting().split(file, target_bytes)

    def sample_splits(self, file: File, target_bytes: int) -> Iterable[Split]:
        return self._for_splitting().sample_splits(file, target_bytes)

    def position(self, split: Split, index: int) -> str:
        reader = self._csv(self._reader) if isinstance(self._reader, Csv) else self._reader
        return reader.position(split, index)

    def chunks(self, split: Split) -> Iterator[list[Any]]:
        fields = {
            column.name: column.value(text, self._conversions)
            for column, text in zip(self._file.columns, self._file.texts, strict=True)
            if column.name in self._added
        }
        add = _to_tuples if isinstance(self._reader, Tsv) else self._to_dicts
        own = self._file_reader(split)
        for chunk in _empty_rows(own) if isinstance(own, int) else own.chunks(split):
            yield chunk if isinstance(chunk, Unreadable) else add(chunk, fields)

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        from asyncmr.formats.hive.arrays import FolderColumns, empty_batch

        schema = self._reader.schema if isinstance(self._reader, Jsonl) else None
        folder_columns = FolderColumns(self._file, self._conversions, self._added, schema)
        own = self._file_reader(split)
        for batch in [empty_batch(own)] if isinstance(own, int) else own.batches(split, target_bytes):
            yield from (
                [batch]
                if isinstance(batch, Unreadable)
                else folder_columns.added_to(batch, self._order, target_bytes)
            )

    def _to_dicts(self, rows: list[Any], fields: dict[str, Any]) -> list[Any]:
        for name, value in fields.items():
            for row in rows:
                if type(row) is dict and name not in row:  # A JSON line need not be an object.
                    row[name] = value
        if self._order and rows and tuple(rows[0]) != self._order:
            return [{name: row[name] for name in self._order} for row in rows]
        return rows

    def _for_splitting(self) -> Reader:
        if isinstance(self._reader, Parquet) and self._order:
            return _with_columns(self._reader, [name for name in self._order if name not in self._in_folders])
        return self._reader

    def _file_reader(self, split: Split) -> Reader | int:
        """The reader for the columns in the file itself. If none of those is wanted, the number of rows."""
        if isinstance(self._reader, Csv):
            return self._csv(self._reader)
        if isinstance(self._reader, Tsv) and self._file.partitioned_by:
            return self._reader.with_all_lines_escaped()
        if not isinstance(self._reader, Parquet) or self._in_folders.isdisjoint(self._order):
            return self._reader
        from asyncmr.formats.parquet import reading

        names, rows = reading.names_and_row_count(split) if self._file.size_bytes else ([], 0)
        wanted = [name for name in self._order if name in names or name not in self._in_folders]
        return _with_columns(self._reader, wanted) if wanted else rows

    def _csv(self, reader: Csv) -> Csv:
        """The reader, with the columns that are only in folder names removed from `columns=` and `types=`."""
        taken_out = self._file.partitioned_by
        if taken_out and reader.columns:
            reader = _with_columns(reader, [name for name in reader.columns if name not in taken_out])
        if not reader.types or self._in_folders.isdisjoint(reader.types):
            return reader
        (whole,) = ranges.whole(self._file)
        header, _ = read_header(replace(reader, types=None), reader.blocks(whole))
        absent = self._in_folders - set(header.names)
        return replace(
            reader, types={name: kind for name, kind in reader.types.items() if name not in absent}
        )


def _to_tuples(rows: list[Any], fields: dict[str, Any]) -> list[Any]:
    values = tuple(fields.values())
    return [row + values if type(row) is tuple else (row, *values) for row in rows] if values else rows


def _with_columns[WithColumns: (Parquet, Csv), R: (Parquet, Csv)](reader: R, columns: list[str]) -> R:
    """The reader with other `columns=`.

    It may be the writer of an earlier step. Its `partition_by` is cleared, as that must be among its
    columns.
    """
    return replace(reader, columns=columns or None, partition_by=None)


def _empty_rows(count: int) -> Iterator[list[dict[str, Any]]]:
    for start in range(0, count, _EMPTY_ROWS):
        yield [{} for _ in range(min(_EMPTY_ROWS, count - start))]
