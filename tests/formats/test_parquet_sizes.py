"""Parquet is decoded a bounded number of bytes at a time, wherever its large rows are."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from asyncmr.formats.parquet import Parquet
from asyncmr.formats.parquet.pages import ColumnChunk, _list_spans
from tests.formats.files import read, splits

SMALL_ROWS, LARGE_ROWS = 50_000, 6000
# Arrow's buffers may outlive a test, and their pool has to outlive them.
POOLS = []


def small_then_large(small, large):
    """The large rows are 120 MB in all."""
    few = pa.array([small, large])
    return pa.chunked_array([few.take([0] * SMALL_ROWS), *[few.take([1] * 100)] * (LARGE_ROWS // 100)])


def saved(save, table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return save(sink.getvalue().to_pybytes())


@pytest.fixture
def pool():
    usual = pa.default_memory_pool()
    POOLS.append(pa.proxy_memory_pool(usual))
    yield POOLS[-1]
    pa.set_memory_pool(usual)


PLAIN = {"use_dictionary": False, "write_batch_size": 64}


@pytest.mark.parametrize(
    ("small", "large", "options"),
    [
        ("", "x" * 20_000, {}),
        ("", "x" * 20_000, PLAIN | {"compression": "zstd"}),
        ("", "x" * 20_000, PLAIN | {"column_encoding": "DELTA_BYTE_ARRAY"}),
        ([], [0] * 2500, {"compression": "lz4"}),
        ([], ["x" * 2000] * 10, {"data_page_version": "2.0"}),
        ({"a": [[]]}, {"a": [["x" * 2000] * 2] * 5}, {"compression": "none"}),
    ],
    ids=["dictionary", "plain", "delta", "numbers", "texts", "nested"],
)
def test_large_rows_after_many_small_ones(save, pool, small, large, options):
    file = saved(save, pa.table({"value": small_then_large(small, large)}), **options)
    (split,) = splits(Parquet(), file, 2**30)
    pa.set_memory_pool(pool)
    rows = 0
    for batch in Parquet().batches(split, 2**20):
        assert batch.nbytes <= 1.1 * 2**20
        assert batch[0][0].as_py() == (small if rows < SMALL_ROWS else large)
        rows += len(batch)
    assert rows == SMALL_ROWS + LARGE_ROWS
    assert 2**20 < pool.max_memory() < 64 * 2**20


@pytest.mark.parametrize("nested", [False, True])
def test_a_large_category_is_not_built_again_for_every_few_rows(save, pool, nested):
    column = pa.array([f"{number:0400}" for number in range(3000)]).dictionary_encode()
    table = pa.table({"name": pa.StructArray.from_arrays([column], ["inner"]) if nested else column})
    file = saved(save, table)
    pa.set_memory_pool(pool)
    assert read(Parquet(), file, 2**30) == table.to_pylist()
    assert 2**20 < pool.total_bytes_allocated() < 30 * table.nbytes
    (split,) = splits(Parquet(), file, 2**30)
    assert [batch.schema for batch in Parquet().batches(split, 2**20)] == [table.schema] * 2


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("depth", [0, 1, 2, 4])
def test_the_pages_account_for_every_row_and_byte(tmp_path, version, depth):
    chance = random.Random(depth)

    def value(depth):
        if not depth:
            return chance.choice([None, "", "x" * chance.randrange(50)])
        return [value(depth - 1) for _ in range(chance.choice([0, 1, 1, 1, 2, 20 // depth]))]

    table = pa.table({"value": [value(depth) for _ in range(3000)]})
    pq.write_table(table, path := tmp_path / "a.parquet", data_page_version=version, data_page_size=500)
    metadata = pq.read_metadata(path)
    with path.open("rb") as stream:
        chunk = ColumnChunk(
            stream, metadata.row_group(0).column(0), metadata.schema.column(0), 8 + 4 * depth, True
        )
        assert chunk.longest_entry() == 49
        row_spans = list(chunk.row_spans(49))
    assert len(row_spans) > 1
    assert sum(rows for rows, _ in row_spans) == len(table)
    assert sum(size for _, size in row_spans) >= table.nbytes


def test_long_runs_of_levels_are_counted():
    packed, repeated = b"\x81\x01" + b"\xfe" * 64, b"\x90\x03\x01"  # 64 lists of eight; 200 more items.
    row_spans = list(_list_spans((repeated + packed + packed) * 2 + b"\x03\x02", 1, 2451))
    assert row_spans == [(258, 2451)]
