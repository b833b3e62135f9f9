"""Writing Parquet keeps the types of the job's input where the values allow."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from asyncmr import columns
from asyncmr.errors import InputError
from asyncmr.formats.parquet import Parquet
from asyncmr.storage.listing import expand
from tests.formats.files import read, written, written_batches
from tests.formats.parquet_files import (
    LAYOUTS,
    NOON,
    parts_of,
    table_of,
)
from tests.shared_data import shared


def test_a_table_keeps_its_types_as_it_was_when_returned():
    numbers = np.zeros(1, np.int8)

    def batches(form):
        for numbers[0] in range(3):
            yield form(pa.record_batch({"n": numbers, "d": pa.array([Decimal("1.5")])}))

    for form in (lambda batch: batch, columns.from_arrow):
        table = table_of(written_batches(Parquet(), batches(form)))
        assert table.schema.types == [pa.int8(), pa.decimal128(2, 1)]
        assert table["n"].to_pylist() == [0, 1, 2]


def writer_for(path):
    return Parquet().keeping_types_of(Parquet(), expand(str(path)))


@pytest.mark.long
def test_public_files_are_copied_with_their_types_and_values():
    paths = sorted(shared("parquet").rglob("*.parquet"))
    for path in paths:
        if path.name == "int96_from_spark.parquet":  # It has a time in the year 290,000.
            with pytest.raises(InputError, match="value that Python cannot"):
                read(Parquet(), path)
            continue
        rows, original = read(Parquet(), path), pq.ParquetFile(path).read()
        assert repr(rows) == repr(pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read().to_pylist())
        for data in ([written(writer_for(path), rows)], parts_of(writer_for(path), [rows[:1], [], rows[1:]])):
            copy = pa.concat_tables(map(table_of, data))
            assert copy.schema == original.schema, path
            assert repr(copy.to_pylist()) == repr(original.to_pylist()), path
    assert len(paths) > 30


REQUIRED = pa.struct([pa.field("x", pa.int16(), False)])
TYPED = pa.table(
    {
        "small": pa.array([1, 2], pa.int8()),
        "huge": pa.array([1, 2**64 - 1], pa.uint64()),
        "single": pa.array([0.1, None], pa.float32()),
        "category": pa.array(["a", "b"], pa.dictionary(pa.int8(), pa.string())),
        "large": pa.array([None, "b"], pa.large_string()),
        "price": pa.array([Decimal("1.5"), None], pa.decimal128(7, 2)),
        "at": pa.array([1, 2], pa.timestamp("ms", "Europe/Paris")),
        "map": pa.array([[], [("k", "v")]], pa.map_(pa.string(), pa.string())),
        "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "required": pa.array([None, {"x": 1}], REQUIRED),
        "id": pa.array([bytes(16), None], pa.uuid()),
        "json": pa.array(["{}", None], pa.json_()),
        "nothing": pa.nulls(2, pa.string()),
    }
)


@pytest.fixture
def typed(tmp_path):
    pq.write_table(TYPED, tmp_path / "typed.parquet")
    return tmp_path / "typed.parquet"


@LAYOUTS
def test_a_field_that_is_not_changed_keeps_its_type(layout, typed):
    copy = layout(writer_for(typed), read(Parquet(), typed))
    assert (copy.schema, copy.to_pylist()) == (TYPED.schema, TYPED.to_pylist())
    assert layout(writer_for(typed), []).schema == TYPED.schema


@LAYOUTS
@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("small", [1, 300], pa.int64()),
        ("single", [0.5, 0.1], pa.float64()),
        ("single", [2**24 + 1, 0.5], pa.float64()),
        ("large", [None, 1], pa.int64()),
        ("price", [Decimal("1.5"), Decimal("0.125")], pa.decimal128(38, 3)),
        ("at", [NOON], pa.timestamp("us")),
        ("vector", [[1.0, 2.0], [1.0]], pa.list_(pa.float32())),
        ("required", [{"x": 1}, {"x": None}], pa.struct({"x": pa.int16()})),
    ],
    ids=str,
)
def test_a_field_that_is_changed_gets_the_type_that_it_needs(layout, typed, name, values, kind):
    table = layout(writer_for(typed), [{name: value} for value in values])
    assert (table.schema.types, table[name].to_pylist()) == ([kind], values)


@LAYOUTS
def test_a_required_field_that_some_rows_lack_becomes_nullable(layout, typed):
    table = layout(writer_for(typed), [{"required": {"x": 1}}, {"required": {"y": 2}}])
    assert table["required"].to_pylist() == [{"x": 1, "y": None}, {"x": None, "y": 2}]


@LAYOUTS
def test_a_decimal_too_large_for_the_inputs_type_gets_a_wider_one(layout, tmp_path):
    pq.write_table(pa.table({"v": pa.array([1], pa.decimal128(38, 18))}), path := tmp_path / "in.parquet")
    values = [Decimal(1), Decimal("4e20"), Decimal("-1e30")]
    assert layout(writer_for(path), [{"v": value} for value in values])["v"].to_pylist() == values
