"""Lets an operator that needs only some fields take them from Parquet as columns, with no dict for a row."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from asyncmr.errors import InputError
from asyncmr.formats.base import Batch, Reader, Split
from asyncmr.formats.hive.columns import PartitionFile
from asyncmr.formats.hive.reading import with_folder_fields
from asyncmr.formats.parquet import Parquet
from asyncmr.task import bad_records
from asyncmr.task.selectors import Field
from asyncmr.task.sources.files import SplitStream
from asyncmr.task.streams import ColumnStream, Stream


def with_fields(stream: Stream, fields: Collection[Field]) -> Iterator[Stream]:
    """The stream in parts, whose records may have only these fields.

    An attempt that may have to name or skip a record of its input reads them all as usual.
    """
    if not isinstance(stream, SplitStream):
        yield stream
        return
    readers = {feed: _parquet_in(stream.reading.feeds[feed].reader) for feed, _ in stream.splits}
    attempt = stream.attempt
    if not all(readers.values()) or bad_records.is_skipping(attempt) or bad_records.is_hunting(attempt):
        yield stream
        return
    for feed, split in stream.splits:
        part, reader = replace(stream, splits=[(feed, split)]), readers[feed]
        is_plain = reader is not None and _has_plain_columns(reader, split, fields)
        yield ColumnStream(partial(_batches, part, fields)) if is_plain else part


def _parquet_in(reader: Reader) -> Parquet | None:
    inner = getattr(reader, "reader", reader)
    return inner if type(inner) is Parquet and reader in (inner, with_folder_fields(inner)) else None


def _has_plain_columns(reader: Parquet, split: Split, fields: Collection[Field]) -> bool:
    """Whether the file has each field, in a type on which none of the reader's options has a bearing."""
    from asyncmr.formats.parquet.reading import schema_of  # Loads Arrow's Parquet library.

    if isinstance(split.file, PartitionFile) or not (stored := schema_of([split], reader.columns)):
        return False
    types = {field.name: field.type for field in pa.ipc.read_schema(pa.py_buffer(stored))}
    return all(name in types and _is_plain(types[name]) for name in fields)


def _is_plain(kind: pa.DataType) -> bool:
    is_nested = kind.num_fields or isinstance(kind, pa.BaseExtensionType)
    if pa.types.is_dictionary(kind):
        return _is_plain(kind.value_type)
    return not is_nested and getattr(kind, "unit", "") != "ns"


def _batches(part: SplitStream, fields: Collection[Field]) -> Iterator[Batch]:
    for batch in part.reading.batches(part.splits):
        chosen = batch.select(list(fields))
        try:
            chosen.validate(full=True)  # Parquet's text need not be valid UTF-8.
        except pa.ArrowInvalid as error:
            raise InputError(f"{part.splits[0][1].path} holds a value that Python cannot ({error})") from None
        yield chosen
