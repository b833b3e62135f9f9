"""Parquet, split by row group.

`reading` gives a split's rows. To keep memory bounded, `batches` decides how many rows Arrow decodes at a
time, from the sizes that `pages` estimates. `writing` writes a file, from the rows that `rows` makes of
records. All of those import Arrow, so this module loads them only on use.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

from asyncmr.formats.base import Batch, BuiltInFormat, ChunkReader, Reader, Split
from asyncmr.formats.layout import Partitioned
from asyncmr.formats.rows import column_names
from asyncmr.formats.table_writer import TableWriter
from asyncmr.storage import File

if TYPE_CHECKING:
    from asyncmr.formats.parquet.writing import ParquetPart

_ALL_GROUPS = 1 << 31
_SAMPLED_FOOTERS = 8


@dataclass(frozen=True, repr=False, kw_only=True)
class Parquet(Partitioned, ChunkReader, TableWriter):
    """Each row is a `dict`.

    columns: the columns to read, or the names of those written.
    schema: a `pyarrow.Schema` for what is written. By default the values decide.
    nanoseconds: what `map` gets for times that are finer than Python's.
    where: for each partition column, the value, the values or the test that picks the folders to read.
    """

    columns: Sequence[str] | None = None
    schema: Any = None
    compression: Literal["snappy", "zstd", "gzip", "lz4", "brotli"] | None = "snappy"
    nanoseconds: Literal["refuse", "numpy", "drop"] = "refuse"
    where: Mapping[str, Any] | None = field(default=None, hash=False)
    # Not for users to give: `keeping_types_of` sets it.
    input_schema: bytes | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", column_names(self.columns))
        super().__post_init__()
        self.require_choice("compression", "snappy", "zstd", "gzip", "lz4", "brotli", None)
        self.require_choice("nanoseconds", "refuse", "numpy", "drop")

    def __repr__(self) -> str:
        return BuiltInFormat.__repr__(replace(self, input_schema=None))

    @property
    def extension(self) -> str:
        return ".parquet"

    def split(self, file: File, target_bytes: int) -> list[Split]:
        """`start` and `end` count row groups; `detail` is the number of rows before them."""
        whole = _whole(file)
        if file.size_bytes <= target_bytes:
            return [whole]
        from asyncmr.formats.parquet import reading

        return list(reading.splits(whole, target_bytes, self.columns))

    def chunks(self, split: Split) -> Iterator[list[dict[str, Any]]]:
        from asyncmr.formats.parquet import reading

        return reading.chunks(self, split)

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        from asyncmr.formats.parquet import reading

        return reading.batches(self, split, target_bytes)

    def position(self, split: Split, index: int) -> str:
        return f"row {split.detail + index + 1}"

    def keeping_types_of(self, reader: Reader, files: Sequence[File]) -> Parquet:
        """This writer, with the schema of the job's Parquet input as a hint. Runs in the client.

        A Python `int` does not say that it was read from an `int32` column. With the hint, it is written as
        one.
        """
        files = [file for file in files if file.size_bytes]
        if not isinstance(reader, Parquet) or self.schema is not None or self.input_schema or not files:
            return self
        from asyncmr.formats.parquet import reading

        # Evenly spaced files. The step is a division rounded up.
        sample = files[:: -(-len(files) // _SAMPLED_FOOTERS)]
        schema = reading.schema_of(map(_whole, sample), reader.columns)
        return replace(self, input_schema=schema)

    def column_names(self) -> list[str] | None:
        if self.schema is None:
            return list(self.columns) if self.columns else None
        import pyarrow as pa

        return list(pa.schema(self.schema).names)

    def partition_value(self, column: str, value: Any) -> Any:
        from asyncmr.formats.parquet import writing

        return value if self.schema is None else writing.in_given_type(self, column, value)

    def without(self, names: Sequence[str]) -> dict[str, Any]:
        import pyarrow as pa

        return {
            "columns": self.columns and [name for name in self.columns if name not in names],
            "schema": self.schema
            and pa.schema(each for each in pa.schema(self.schema) if each.name not in names),
        }

    def open_table(
        self, file: BinaryIO, scratch_dir: str | None = None, row_group_bytes: int | None = None
    ) -> AbstractContextManager[ParquetPart]:
        """Writes one file, which is whole when the `with` block ends."""
        from asyncmr.formats.parquet import writing

        return writing.open_table(self, file, scratch_dir, row_group_bytes)

    def merge_evidence(self, evidence: Sequence[bytes]) -> bytes:
        from asyncmr.formats.parquet import writing

        return writing.merge_evidence(self, evidence)

    def common_description(self, evidence: bytes) -> bytes:
        from asyncmr.formats.parquet import writing

        return writing.common_description(self, evidence)

    def columns_of(self, description: bytes) -> list[tuple[str, str]]:
        import pyarrow as pa

        return [(field.name, str(field.type)) for field in pa.ipc.read_schema(pa.py_buffer(description))]

    def rewrite(self, files: Sequence[tuple[Split, bytes]], target: BinaryIO, evidence: bytes) -> None:
        from asyncmr.formats.parquet import writing

        writing.rewrite(self, [split for split, _ in files], target, evidence)


def _whole(file: File) -> Split:
    return Split(file, 0, _ALL_GROUPS, file.size_bytes, detail=0)
