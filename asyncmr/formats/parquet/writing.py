"""Writes a Parquet file whose types may not be known until its last row has come.

A Parquet file has one schema, but a later record may add a column or need a wider type. So only a file of
one row group, or with a given `schema=`, is written straight to its destination. Any other is first written
to the scratch disk as a *draft*, and a new draft is begun whenever the schema widens. At the end a single
draft is copied byte for byte. Several are read back and written once more, in the final schema.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from asyncmr import columns
from asyncmr.columns.conforming import conformed
from asyncmr.columns.objects import from_values
from asyncmr.columns.schemas import CommonSchema, table_of
from asyncmr.columns.widening import ColumnTypeError
from asyncmr.errors import ContractError, MachineError
from asyncmr.formats.base import Batch, Split
from asyncmr.formats.compression import UnclosableFile
from asyncmr.formats.parquet.batches import decoded, parquet_file
from asyncmr.formats.parquet.rows import RowConverter
from asyncmr.process import progress

ROW_GROUP_BYTES = 16 << 20
_ARRAY_OVERHEAD_BYTES = 256
_COPY_BYTES = 1 << 20
# Past this, a column's dictionary is given up. Arrow's own limit suits much larger row groups.
_DICTIONARY_BYTES = 256 << 10
_LARGE_VALUE_BYTES = 4 << 20


class WriteOptions(Protocol):
    @property
    def columns(self) -> Sequence[str] | None: ...

    @property
    def schema(self) -> Any: ...

    @property
    def compression(self) -> str | None: ...

    @property
    def input_schema(self) -> bytes | None: ...


@contextmanager
def _with_advice(options: WriteOptions) -> Iterator[None]:
    try:
        yield
    except ColumnTypeError as error:
        advice = "Convert the values, or " + (
            "change schema=." if options.schema else "write with mr.jsonl() or mr.pairs()."
        )
        raise ContractError(f"{options!r} cannot write these records: {error}. {advice}") from None


@contextmanager
def open_table(
    options: WriteOptions, file: BinaryIO, scratch_dir: str | None, row_group_bytes: int | None
) -> Iterator[ParquetPart]:
    with ExitStack() as resources, _with_advice(options):
        yield (made := ParquetPart(options, file, resources, scratch_dir, row_group_bytes or ROW_GROUP_BYTES))
        made.finish()


class ParquetPart:
    """One Parquet file being written. It implements `table_writer.TableFile`."""

    description: bytes
    evidence: bytes

    def __init__(
        self,
        options: WriteOptions,
        file: BinaryIO,
        resources: ExitStack,
        scratch_dir: str | None,
        row_group_bytes: int,
    ) -> None:
        self._options, self._file, self._resources = options, file, resources
        self._scratch_dir, self._row_group_bytes = scratch_dir, row_group_bytes
        self._given = None if options.schema is None else pa.schema(options.schema)
        hint = _hint(options)
        self._rows = RowConverter(
            options, options.columns if self._given is None else self._given.names, hint
        )
        self._common = CommonSchema(hint)
        self._held: list[pa.StructArray] = []
        self._held_bytes = self._held_rows = 0
        self._writing = resources.enter_context(ExitStack())
        self._writer: Any = None
        self._drafts: list[str] = []

    @property
    def size_bytes(self) -> int:
        """About how large the row groups are that have been encoded so far."""
        return sum(map(os.path.getsize, self._drafts)) if self._drafts else self._file.tell()

    def add_records(self, records: Iterator[Any]) -> None:
        for column in columns.collect_records(records):
            self.add_batch(column)
            del column  # Free it before the next is made, since both may be very large.

    def add_batch(self, batch: Batch) -> None:
        for rows, is_inferred in self._rows.of(batch, self._row_group_bytes // 4):
            if self._given is None:
                self._common.add(rows, is_inferred)
            else:
                rows = conformed(rows, pa.struct(self._given), rounds=True)
            self._held.append(rows)
            self._held_rows += len(rows)
            self._held_bytes += rows.nbytes + _ARRAY_OVERHEAD_BYTES * rows.type.num_fields
            # Sparse rows grow when they get the common schema: count 4 bytes for every field of it.
            if max(self._held_bytes, 4 * self._held_rows * self._common.width) >= self._row_group_bytes:
                self._flush(is_last=False)

    def _flush(self, is_last: bool) -> None:
        held, self._held, self._held_bytes, self._held_rows = self._held, [], 0, 0
        table = self._common.table(held) if self._given is None else table_of(held, self._given)
        del held
        with _as_machine_error(self._scratch_dir, self._given is None and bool(self._drafts or not is_last)):
            if self._writer is None or self._writer.schema != table.schema:
                self._writing.close()
                is_final = self._given is not None or (is_last and not self._drafts)
                file = self._file if is_final else self._new_draft()
                self._writer = self._writing.enter_context(_writer(self._options, file, table))
            _write(self._writer, table)
            if is_last:
                self._writing.close()

    def _new_draft(self) -> BinaryIO:
        if not self._drafts:
            self._folder = self._resources.enter_context(TemporaryDirectory(dir=self._scratch_dir))
        self._drafts.append(os.path.join(self._folder, str(len(self._drafts))))
        return self._writing.enter_context(open(self._drafts[-1], "wb"))

    def finish(self) -> None:
        self._flush(is_last=True)
        if len(self._drafts) == 1:
            with open(self._drafts[0], "rb") as draft:
                shutil.copyfileobj(draft, self._file, _COPY_BYTES)
        elif self._drafts:
            _copy_in_common_schema(
                self._options, _opened(self._drafts), self._file, self._common, self._row_group_bytes
            )
        self.description, self.evidence = _serialized(self._writer.schema), self._common.to_bytes()


@contextmanager
def _as_machine_error(folder: str | None, is_draft: bool) -> Iterator[None]:
    """A failure to write a draft is the fault of this machine's scratch disk, not of the output's store."""
    try:
        yield
    except OSError as error:
        if not is_draft:
            raise
        where = folder or "the temporary folder"
        raise MachineError(f"cannot write a scratch file in {where}: {error.strerror or error}") from error


def _opened(paths: Iterable[str]) -> Iterator[BinaryIO]:
    for path in paths:
        with open(path, "rb") as file:
            yield file
        os.unlink(path)


def _hint(options: WriteOptions) -> pa.Schema | None:
    """The types to prefer: those of `schema=`, or else those of the job's input."""
    if options.schema is not None:
        return pa.schema(options.schema)
    hint = pa.ipc.read_schema(pa.py_buffer(options.input_schema)) if options.input_schema else None
    if options.columns is None:
        return hint
    known = {field.name: field for field in hint or ()}
    return pa.schema(known.get(name, pa.field(name, pa.null())) for name in options.columns)


def _serialized(schema: pa.Schema) -> bytes:
    return bytes(schema.serialize().to_pybytes())


@contextmanager
def _writer(options: WriteOptions, file: BinaryIO, first: pa.Table) -> Iterator[Any]:
    sink = UnclosableFile(file)
    # A dictionary and the statistics (minimum and maximum) would be three more copies of a very large
    # value.
    has_no_large_row = not _has_large_row(first)
    try:
        writer = pq.ParquetWriter(
            sink,
            first.schema,
            compression=options.compression or "none",
            write_page_checksum=True,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
            use_dictionary=has_no_large_row,
            write_statistics=has_no_large_row,
        )
    except pa.ArrowException as error:
        raise ContractError(
            f"{options!r} cannot write these types: {error}. Cast them in map_batches."
        ) from None
    with writer, sink.discarding_after_error():
        yield writer


def _has_large_row(table: pa.Table) -> bool:
    return any(len(batch) == 1 and batch.nbytes > _LARGE_VALUE_BYTES for batch in table.to_batches())


def _write(writer: Any, table: pa.Table) -> None:
    try:
        if len(table):
            writer.write_table(table)
        if _has_large_row(table):  # Arrow's allocator would keep its copy while the next value is made.
            pa.default_memory_pool().release_unused()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise ContractError(f"Parquet cannot hold these records: {error}") from None
    progress.current.steps += 1


def _copy_in_common_schema(
    options: WriteOptions,
    sources: Iterable[BinaryIO],
    target: BinaryIO,
    common: CommonSchema,
    row_group_bytes: int,
) -> None:
    tables = map(common.rewritten, _row_groups(sources, row_group_bytes, common.width))
    first = next(tables)
    with _writer(options, target, first) as writer:
        _write(writer, first)
        del first
        for table in tables:
            _write(writer, table)
            del table


def _row_groups(sources: Iterable[BinaryIO], limit_bytes: int, width: int) -> Iterator[list[pa.StructArray]]:
    held: list[pa.StructArray] = []
    held_bytes, limit_rows = 0, max(1, limit_bytes // (4 * max(width, 1)))
    for source in sources:
        parquet = parquet_file(source)
        for batch in decoded(parquet, source, range(parquet.num_row_groups), None):
            for start in range(0, len(batch), limit_rows):
                held.append(batch.slice(start, limit_rows).to_struct_array())
                held_bytes += max(held[-1].nbytes, 4 * width * len(held[-1]))
                if held_bytes >= limit_bytes:
                    yield held
                    held, held_bytes = [], 0
            del batch
    yield held


def in_given_type(options: WriteOptions, column: str, value: Any) -> Any:
    with _with_advice(options):
        kind = pa.schema(options.schema).field(column).type
        return conformed(from_values([value]), kind, (column,))[0].as_py()


def _merged(options: WriteOptions, evidence: Sequence[bytes]) -> CommonSchema:
    common = CommonSchema(_hint(options))
    for each in evidence:
        common.merge(CommonSchema.from_bytes(each))
    return common


def merge_evidence(options: WriteOptions, evidence: Sequence[bytes]) -> bytes:
    with _with_advice(options):
        return _merged(options, evidence).to_bytes()


def common_description(options: WriteOptions, evidence: bytes) -> bytes:
    return _serialized(_merged(options, [evidence]).schema() if options.schema is None else _hint(options))


def rewrite(options: WriteOptions, files: Sequence[Split], target: BinaryIO, evidence: bytes) -> None:
    def sources() -> Iterator[BinaryIO]:
        for split in files:
            with split.open() as source:
                yield source

    with _with_advice(options):
        _copy_in_common_schema(options, sources(), target, _merged(options, [evidence]), ROW_GROUP_BYTES)
