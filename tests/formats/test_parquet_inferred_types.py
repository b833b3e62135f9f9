"""The types that Python values get in a Parquet file."""

import enum
from datetime import UTC, date, time
from decimal import Decimal, localcontext
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncmr.errors import ContractError
from asyncmr.formats.parquet import Parquet
from tests.columns.rows import PARIS, Plain, Slotted
from tests.formats.files import written
from tests.formats.parquet_files import (
    LAYOUTS,
    NOON,
    SUMMER,
    WINTER,
    in_one_batch,
    parts_of,
    table_of,
)


class Colour(enum.Enum):
    RED = "red"


WIDENED = [
    ([Decimal("1.5"), Decimal("1.25"), Decimal("1E+3")], pa.decimal128(38, 2), None),
    ([Decimal("0." + "3" * 30), Decimal(10**12)], pa.decimal256(76, 30), None),
    ([0, Decimal("0." + "3" * 28)], pa.decimal128(38, 28), None),
    ([1, 2.5, 2**60], pa.float64(), None),
    ([None, "x", None], pa.string(), None),
    ([1, 2**64 - 1], pa.uint64(), None),
    ([-1, 2**63], pa.decimal128(38, 0), None),
    ([[2**63], [1], [-1]], pa.list_(pa.decimal128(38, 0)), None),
    ([[], [("a", None)], [("b", 1)], []], pa.map_(pa.string(), pa.int64()), None),
    ([np.array([]), np.array(["a"])], pa.list_(pa.string()), [[], ["a"]]),
    ([np.ma.array([1, 2], mask=[0, 1])], pa.list_(pa.int64()), [[1, None]]),
    ([-1, 2**70], pa.decimal128(38, 0), None),
    ([np.int8(1), np.uint8(200)], pa.int16(), None),
    ([WINTER, WINTER], pa.timestamp("us", "+01:00"), None),
    ([WINTER, SUMMER], pa.timestamp("us", "UTC"), None),
    ([NOON.replace(tzinfo=PARIS)], pa.timestamp("us", "Europe/Paris"), None),
    ([NOON, pd.Timestamp(1)], pa.timestamp("ns"), None),
    (
        [np.datetime64(1, "ns"), np.datetime64(1, "s")],
        pa.timestamp("ns"),
        [pd.Timestamp(1), pd.Timestamp(10**9)],
    ),
    ([[], [None], [1], [2.5], None], pa.list_(pa.float64()), None),
    ([UUID(int=1), None], pa.uuid(), None),
    ([time(1), None], pa.time64("us"), None),
    ([Colour.RED, "x"], pa.string(), ["red", "x"]),
    ([(1, 2), {4, 3}, np.array([5])], pa.list_(pa.int64()), [[1, 2], [3, 4], [5]]),
    ([np.eye(2, dtype="f4")], pa.list_(pa.list_(pa.float32())), [[[1, 0], [0, 1]]]),
    ([{}, {1: "a"}, None], pa.map_(pa.int64(), pa.string()), [[], [(1, "a")], None]),
    ([[("a", 1)]], pa.map_(pa.string(), pa.int64()), None),
    (
        [{"x": 1}, {}, None, {"y": "b"}],
        pa.struct({"x": pa.int64(), "y": pa.string()}),
        [{"x": 1, "y": None}, {"x": None, "y": None}, None, {"x": None, "y": "b"}],
    ),
    (
        [Plain(1, None), Slotted(1.5, "b")],
        pa.struct({"one": pa.float64(), "other": pa.string()}),
        [{"one": 1, "other": None}, {"one": 1.5, "other": "b"}],
    ),
]


@LAYOUTS
@pytest.mark.parametrize(("values", "kind", "expected"), WIDENED, ids=[str(row[1]) for row in WIDENED])
def test_types_widen_and_every_value_stays_whole(layout, values, kind, expected):
    with localcontext(prec=2), np.errstate(all="raise"):
        table = layout(Parquet(), [{"v": value} for value in values])
    assert table.schema.types == [kind]
    assert table["v"].to_pylist() == (expected or values)


@LAYOUTS
@pytest.mark.parametrize(("hold", "name"), [(lambda x: x, "v"), (lambda x: [{"f": x}], "v[].f")])
@pytest.mark.parametrize(
    "values",
    [
        *(
            ["a", 1],
            ["a", b"b"],
            [True, 2],
            [2**53 + 1, 0.5],
            [0.5, 2**63 - 1],
            [Decimal("0.1"), 0.5],
        ),
        *(
            [NOON, WINTER],
            [date(2024, 1, 1), NOON],
            [[1], 2],
            [{"a": 1}, "b"],
            [Decimal(10**50), Decimal("1e-50")],
        ),
    ],
    ids=str,
)
def test_values_with_no_common_type_are_both_named(layout, hold, name, values):
    with pytest.raises(ContractError) as caught:
        layout(Parquet(), [{"v": hold(value)} for value in values])
    for part in (f"column {name!r}", *map(repr, values)):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    "value",
    [object(), 10**38, 1 << 99_999, Decimal("NaN"), Decimal("1e999999"), "\ud800", time(tzinfo=UTC), 1j],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_parquet_cannot_hold_names_its_column(value):
    with pytest.raises(ContractError, match="column 'v' holds"):
        written(Parquet(), [{"v": value}])


def test_dicts_with_ever_new_keys_are_refused_unless_they_are_maps():
    rows = [{"counts": {f"word{number}": 1}} for number in range(3000)]
    with pytest.raises(ContractError, match="'counts' has ever new keys"):
        written(Parquet(), rows)
    writer = Parquet(schema=pa.schema({"counts": pa.map_(pa.string(), pa.int8())}))
    assert table_of(written(writer, rows)).to_pylist(maps_as_pydicts="strict") == rows


_numbers = st.integers(-(2**53), 2**53) | st.floats(allow_nan=False)
_FIELDS = {
    "number": _numbers,
    "text": st.text(st.characters(codec="utf-8"), max_size=3),
    "price": st.integers(-999, 999)
    | st.builds(Decimal.scaleb, st.integers(-999, 999).map(Decimal), st.integers(-9, 3)),
    "day": st.dates(),
    "items": st.lists(st.none() | _numbers, max_size=2),
    "inner": st.fixed_dictionaries({"flag": st.booleans()}, optional={"data": st.binary(max_size=2)}),
}
_rows = st.fixed_dictionaries(
    {"id": st.integers(0, 9)}, optional={name: st.none() | kind for name, kind in _FIELDS.items()}
)


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(member) for key, member in value.items() if member is not None}
    return value


@pytest.mark.long
@given(st.lists(st.lists(_rows, max_size=4), min_size=1, max_size=4).filter(any))
def test_other_tools_read_the_same_rows_however_they_are_split(tmp_path_factory, stretches):
    rows, folder = [row for stretch in stretches for row in stretch], tmp_path_factory.mktemp("parts")
    for number, data in enumerate(parts_of(Parquet(), stretches)):
        (folder / f"{number}.parquet").write_bytes(data)
    table = pq.read_table(folder)
    assert table.schema == in_one_batch(Parquet(), rows).schema
    found = duckdb.sql(f"from '{folder}/*.parquet'")
    by_duckdb = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
    for each in (table.to_pylist(), by_duckdb):
        assert list(map(without_nulls, each)) == list(map(without_nulls, rows))


@LAYOUTS
def test_numpys_days_and_seconds_mix_no_more_than_pythons(layout):
    with pytest.raises(ContractError, match="column 'v' holds both"):
        layout(Parquet(), [{"v": np.datetime64(1, unit)} for unit in "Ds"])
