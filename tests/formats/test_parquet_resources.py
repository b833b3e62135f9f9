"""The memory, scratch disk and work that writing Parquet takes."""

import tracemalloc
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from asyncmr import columns
from asyncmr.errors import MachineError
from asyncmr.formats.parquet import Parquet, writing
from tests.formats.files import Sink, written
from tests.formats.parquet_files import (
    SUMMER,
    WINTER,
    in_row_groups,
)


def test_a_type_that_comes_late_is_written_in_bounded_memory(tmp_path):
    def rows():
        for number in range(6000):
            late = number >= 5900
            yield {"pad": f"{number:04000}", "note": "x" if late else None, "at": SUMMER if late else WINTER}

    (scratch := tmp_path / "scratch").mkdir()
    peak_bytes, before = 0, pa.total_allocated_bytes()
    with open(tmp_path / "part", "wb") as file, Parquet().open_table(file, str(scratch), 2**20) as part:
        tracemalloc.start()
        for column in columns.collect_records(rows()):
            part.add_batch(column)
            peak_bytes = max(
                peak_bytes, tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before
            )
        tracemalloc.stop()
        assert part.size_bytes > 0
    assert peak_bytes < 6 * 2**20
    assert pq.read_table(tmp_path / "part").to_pylist() == list(rows())
    assert not list(scratch.iterdir())


def test_rows_whose_types_never_change_are_encoded_once(monkeypatch):
    monkeypatch.setattr(writing, "_copy_in_common_schema", None)
    rows = [{"n": number, "price": Decimal(10**number) / 100 + Decimal("0.01")} for number in range(9)]
    table = in_row_groups(Parquet(), rows)
    assert table.to_pylist() == rows


def test_a_scratch_disk_that_fails_is_the_machines_fault(tmp_path):
    with (
        pytest.raises(MachineError, match="scratch file in"),
        Parquet().open_table(Sink(), str(tmp_path / "absent"), 1) as part,
    ):
        part.add_records(iter([1, 2]))


def test_a_very_large_value_gets_no_dictionary_and_no_statistics():
    rows = [{"text": "small"}, {"text": "x" * 2**24}]
    file = pq.ParquetFile(pa.BufferReader(written(Parquet(), rows)))
    chunk = file.metadata.row_group(0).column(0)
    assert not chunk.has_dictionary_page and not chunk.is_stats_set
    assert file.read().to_pylist() == rows
