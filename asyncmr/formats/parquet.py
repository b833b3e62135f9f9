"""Parquet, split by row group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

from asyncmr.formats.base import Batch, ChunkReader, Options, Split, Writer
from asyncmr.formats.limits import CHUNK_BYTES
from asyncmr.formats.rows import column_names
from asyncmr.storage import File

_ALL_GROUPS = 1 << 31


@dataclass(frozen=True, repr=False, kw_only=True)
class Parquet(Options, ChunkReader, Writer):
    """Each row is a `dict`.

    columns: the columns to read, or the names of those written.
    schema: a `pyarrow.Schema` for what is written. By default each file's first rows decide.
    """

    columns: Sequence[str] | None = None
    schema: Any = None
    compression: Literal["snappy", "zstd", "gzip", "lz4", "brotli"] | None = "snappy"

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", column_names(self.columns))
        self.require_choice("compression", "snappy", "zstd", "gzip", "lz4", "brotli", None)

    @property
    def extension(self) -> str:
        return ".parquet"

    def split(self, file: File, target_bytes: int) -> list[Split]:
        """`start` and `end` count row groups; `detail` is the number of rows before them."""
        whole = Split(file, 0, _ALL_GROUPS, file.size_bytes, detail=0)
        if file.size_bytes <= target_bytes:
            return [whole]
        from asyncmr.formats import parquet_read

        return list(parquet_read.splits(whole, target_bytes, self.columns))

    def chunks(self, split: Split) -> Iterator[list[dict[str, Any]]]:
        from asyncmr.formats import parquet_read

        return parquet_read.chunks(split, CHUNK_BYTES, self.columns)

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        from asyncmr.formats import parquet_read

        return parquet_read.batches(split, target_bytes, self.columns)

    def position(self, split: Split, index: int) -> str:
        return f"row {split.detail + index + 1}"

    def write(self, records: Iterator[Any], file: BinaryIO) -> None:
        from asyncmr.formats.parquet_write import row_groups

        with row_groups(self, file) as groups:
            groups.add_records(records)

    def write_batches(self, batches: Iterator[Batch], file: BinaryIO) -> None:
        from asyncmr.formats.parquet_write import row_groups

        with row_groups(self, file) as groups:
            for batch in batches:
                groups.add_batch(batch)
