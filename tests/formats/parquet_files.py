"""The ways in which records reach Parquet files, which must all give the same table."""

import io
from datetime import datetime, timedelta, timezone
from functools import partial
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.formats.files import Sink, written

NOON = datetime(2024, 6, 1, 12)
WINTER, SUMMER = (NOON.replace(tzinfo=timezone(timedelta(hours=hours))) for hours in (1, 2))


def table_of(data):
    return pq.ParquetFile(pa.BufferReader(data)).read()


def parts_of(writer, stretches):
    """A file for each stretch of records, all in one schema, as a job makes them."""
    files, parts = [], []
    for records in stretches:
        with writer.open_table(sink := Sink()) as part:
            part.add_records(iter(records))
        files.append(bytes(sink.data))
        parts.append(part)
    evidence = writer.merge_evidence([part.evidence for part in parts])
    for place, part in enumerate(parts):
        if part.description != writer.common_description(evidence):
            source = SimpleNamespace(open=partial(io.BytesIO, files[place]))
            writer.rewrite([(source, part.description)], sink := Sink(), evidence)
            files[place] = bytes(sink.data)
    return files


def in_one_batch(writer, records):
    return table_of(written(writer, records))


def in_row_groups(writer, records):
    with writer.open_table(sink := Sink(), row_group_bytes=1) as part:
        for record in records:
            part.add_records(iter([record]))
    return table_of(bytes(sink.data))


def in_parts(writer, records):
    return pa.concat_tables(map(table_of, parts_of(writer, [[], *([record] for record in records)])))


LAYOUTS = pytest.mark.parametrize("layout", [in_one_batch, in_row_groups, in_parts])
