"""Wraps a reader so that it adds the partition columns to the records of a partitioned table.

`fields` imports every table format, so it is loaded only for a file that is in a partition.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard

from asyncmr.formats.base import Batch, ChunkReader, Reader, Split
from asyncmr.formats.hive.columns import Conversions, PartitionFile
from asyncmr.formats.layout import Partitioned
from asyncmr.storage import File

if TYPE_CHECKING:
    from asyncmr.formats.hive.fields import TableReader


def reads_tables(reader: Reader | None) -> TypeGuard[TableReader]:
    return isinstance(reader, Partitioned)


def with_folder_fields(reader: Reader) -> Reader:
    return _WithFolderFields(reader) if reads_tables(reader) else reader


def conversions_of(reader: Reader) -> Conversions:
    return getattr(reader, "types", None) or {}


@dataclass(frozen=True, slots=True)
class _WithFolderFields(ChunkReader):
    reader: TableReader

    def _reader_of(self, file: File) -> Reader:
        if not isinstance(file, PartitionFile):
            return self.reader
        from asyncmr.formats.hive.fields import PartitionReader

        return PartitionReader(self.reader, file, conversions_of(self.reader))

    def split(self, file: File, target_bytes: int) -> Iterable[Split]:
        return self._reader_of(file).split(file, target_bytes)

    def sample_splits(self, file: File, target_bytes: int) -> Iterable[Split]:
        return self._reader_of(file).sample_splits(file, target_bytes)

    def chunks(self, split: Split) -> Iterator[list[Any]]:
        return self._reader_of(split.file).chunks(split)

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        return self._reader_of(split.file).batches(split, target_bytes)

    def position(self, split: Split, index: int) -> str:
        return self._reader_of(split.file).position(split, index)

    def skipping_bad_records(self) -> Reader:
        return with_folder_fields(self.reader.skipping_bad_records())
