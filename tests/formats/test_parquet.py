import datetime
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from asyncmr import columns
from asyncmr.errors import ContractError, InputError
from asyncmr.formats import parquet_write
from asyncmr.formats.parquet import Parquet
from tests.formats.files import positions, read, read_batches, splits, written, written_batches

ROWS = [{"n": n, "s": None if n % 3 else str(n), "l": [n], "d": datetime.date(2024, 1, 1)} for n in range(50)]


def file_of(table, **options):
    pq.write_table(table, stream := io.BytesIO(), **options)
    return stream.getvalue()


def table_of(data):
    return pq.ParquetFile(io.BytesIO(data)).read()


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(parquet_write, "_PYTHON_BYTES", 1)
    monkeypatch.setattr(parquet_write, "ROW_GROUP_BYTES", 1)


def test_splits_of_any_size_add_up_to_the_file(save):
    path = save(file_of(pa.Table.from_pylist(ROWS), row_group_size=7))
    assert len(splits(Parquet(), path, 1)) == 8
    for size in range(1, path.stat().st_size + 500, 500):
        assert read(Parquet(), path, size) == read_batches(Parquet(), path, size, 100) == ROWS
    assert positions(Parquet(), path, 1) == [f"row {n + 1}" for n in range(50)]


def test_columns_are_chosen(save):
    path = save(written(Parquet(), ROWS))
    assert read(Parquet(columns=["s", "n"]), path)[0] == {"s": "0", "n": 0}
    with pytest.raises(InputError, match="has no column 'x'"):
        read(Parquet(columns=["x"]), path)


def test_batches_are_bounded_whatever_the_encoding_hides(save):
    (split,) = splits(Parquet(), save(file_of(pa.table({"s": ["x" * 10_000] * 2000}))))
    sizes = [batch.nbytes for batch in Parquet().batches(split, 500_000)]
    assert 400_000 < max(sizes) < 600_000


def test_nanoseconds_become_microseconds(save):
    path = save(file_of(pa.table({"t": pa.array([1001], pa.timestamp("ns"))})))
    assert read(Parquet(), path) == [{"t": datetime.datetime(1970, 1, 1, microsecond=1)}]


def test_a_damaged_file_is_an_error_that_names_it(save):
    good = written(Parquet(compression=None), ROWS)
    for data in (good[:-9], good[:100] + b"!" + good[101:], b"k,v\n1,2\n"):
        for size in (1, 10**6):
            with pytest.raises(InputError, match=r"input.txt is cut short, damaged or not Parquet"):
                read(Parquet(), save(data), size)


def test_tuples_get_names_and_types_widen_within_a_row_group():
    records = [("a", None), ("b", 1), ("c", 1.5)]
    expected = {"key": ["a", "b", "c"], "value": [None, 1.0, 1.5]}
    assert table_of(written(Parquet(), records)).to_pydict() == expected
    batches = [columns.from_immutables([record]) for record in records]
    assert table_of(written_batches(Parquet(), batches)).to_pydict() == expected
    assert table_of(written(Parquet(columns=["w", "n"]), records)).column_names == ["w", "n"]


def test_a_table_keeps_its_types():
    batch = pa.record_batch({"n": pa.array([1, None], pa.int8())})
    for form in (batch, columns.from_arrow(batch)):
        assert table_of(written_batches(Parquet(), [form])).to_batches() == [batch]


@pytest.mark.parametrize(
    "values", [[1, 1.5], [None, 1], ["a", 1], ["a", b"b"], [{"a": 1}, {"b": 1}], [2**70], [object()]]
)
def test_no_value_is_changed_to_fit_an_earlier_type(small_groups, values):
    with pytest.raises(ContractError, match=r"column 'v'.*schema="):
        written(Parquet(), [{"v": value} for value in values])


def test_a_schema_fixes_the_types(small_groups):
    writer = Parquet(schema=pa.schema({"v": pa.float32(), "n": pa.uint64()}))
    table = table_of(written(writer, [(None, 1), (1, 2**63), (1.5, None)]))
    assert table.to_pydict() == {"v": [None, 1, 1.5], "n": [1, 2**63, None]}
    assert table_of(written(writer, [])).schema == table.schema == writer.schema
    with pytest.raises(ContractError, match="column 'n'"):
        written(writer, [(1, 1.5)])
