"""Writing Parquet with `schema=`."""

from contextlib import nullcontext
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncmr.errors import ContractError
from asyncmr.formats.parquet import Parquet
from tests.formats.files import written, written_batches
from tests.formats.parquet_files import (
    LAYOUTS,
    NOON,
    WINTER,
    table_of,
)


@LAYOUTS
def test_a_schema_fixes_the_types(layout):
    writer = Parquet(schema=pa.schema({"v": pa.float32(), "n": pa.uint64(), "d": pa.decimal128(5, 2)}))
    table = layout(writer, [(None, 1.0, 3), (1, 2**63, 0.1), (0.1, None, Decimal("1.5"))])
    assert table.to_pydict() == {
        "v": [None, 1, float(np.float32(0.1))],
        "n": [1, 2**63, None],
        "d": [3, Decimal("0.1"), Decimal("1.5")],
    }
    assert table_of(written(writer, [])).schema == table.schema == writer.schema


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (pa.int64(), 1.5, "'v' holds 1.5"),
        (pa.int8(), 128, "'v' holds 128"),
        (pa.int64(), "12", "'v' holds '12'"),
        (pa.string(), 12, "'v' holds 12"),
        (pa.bool_(), 2, "'v' holds 2"),
        (pa.float32(), 1e300, "'v' holds 1e+300"),
        (pa.float32(), 2**24 + 1, "'v' holds 16777217"),
        (pa.decimal128(5, 2), 0.125, "'v' holds 0.125"),
        (pa.decimal128(5, 2), Decimal("0.125"), "'v' holds Decimal('0.125')"),
        (pa.decimal128(38, 18), Decimal("4e20"), "'v' holds Decimal('400000000000000000000')"),
        (pa.decimal128(38, 18), -(10**30), f"'v' holds Decimal('{-(10**30)}')"),
        (pa.decimal128(38, 30), 10**18, f"'v' holds {10**18}"),
        (pa.decimal128(38, 18), 4e20, "'v' holds 4e+20"),
        (pa.date32(), NOON, "'v' holds datetime"),
        (pa.timestamp("s"), NOON.replace(microsecond=1), "'v' holds datetime"),
        (pa.timestamp("us"), WINTER, "'v' holds datetime"),
        (pa.timestamp("us", "UTC"), NOON, "'v' holds datetime"),
        (pa.list_(pa.int64()), [1, 0.75], "'v[]' holds 0.75"),
        (pa.list_(pa.int64(), 2), [1], "'v' holds [1]"),
        (pa.map_(pa.string(), pa.int64()), {"k": 0.75}, "'v[value]' holds 0.75"),
        (pa.struct({"x": pa.int64()}), {"x": 0.75}, "'v.x' holds 0.75"),
        (pa.struct({"x": pa.int64()}), {"x": 1, "y": 2}, "'v.y' holds 2"),
        (pa.struct([pa.field("x", pa.int64(), False)]), {"x": None}, "'v.x' holds None"),
    ],
    ids=str,
)
def test_a_schema_changes_no_value(kind, value, message):
    with pytest.raises(ContractError) as caught:
        written(Parquet(schema=pa.schema({"v": kind})), [{"v": None}, {"v": value}])
    assert message in str(caught.value)


@given(st.integers(1 - 10**38, 10**38 - 1), st.integers(0, 38), st.integers(1, 76), st.integers(0, 38))
def test_a_decimal_under_a_schema_is_exact_or_refused(digits, scale, precision, new_scale):
    value, new_scale = Decimal(f"{digits}E-{scale}"), min(new_scale, precision)
    kind = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, new_scale)
    batch = pa.record_batch({"v": pa.array([value], pa.decimal128(38, scale))})
    units = Fraction(value) * 10**new_scale
    fits = units.denominator == 1 and abs(units) < 10**precision
    with nullcontext() if fits else pytest.raises(ContractError, match="column 'v'"):
        data = written_batches(Parquet(schema=pa.schema({"v": kind})), [batch])
        assert table_of(data)["v"].to_pylist() == [value]
