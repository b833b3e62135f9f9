"""Hot keys, large records, and floats that are hard to add."""

import math
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncmr.api import agg
from asyncmr.task.aggregates import measures
from tests.allocations import with_peak_bytes
from tests.datasets.running import computed, from_files

BUDGET_BYTES = 8 * 2**20
BASE_BYTES = 10 * 2**20
BATCHES, ROWS = 60, 10_000


def batch_of(numbers):
    draw = np.random.default_rng(pa.array(numbers)[0].as_py())
    keys = np.where(draw.random(ROWS) < 0.01, draw.integers(1, 50, ROWS), 0)
    return pa.table({"k": keys, "x": draw.random(ROWS), "n": draw.integers(0, 10**6, ROWS)})


def within_budget(dataset, record_bytes=0):
    records, peak_bytes = with_peak_bytes(lambda: computed(dataset, maps=2, reducers=1, memory=BUDGET_BYTES))
    assert peak_bytes < BUDGET_BYTES + BASE_BYTES + 3 * record_bytes
    return records


@pytest.fixture
def many_rows(tmp_path):
    """A dataset and a DataFrame."""
    data = from_files(tmp_path / "in", list(range(BATCHES))).map_batches(batch_of, 1)
    computed(data.limit(1).aggregate(n=agg.count()))  # So that imports are not counted.
    return data, pa.concat_tables([batch_of([number]) for number in range(BATCHES)]).to_pandas()


@pytest.mark.long
def test_distinct_values_of_a_hot_key(many_rows):
    data, frame = many_rows
    found = within_budget(data.group_by("k").aggregate(xs=agg.count_distinct("x"), sum=agg.sum("x")))
    assert sorted(found, key=lambda row: row["k"]) == [
        {"k": key, "xs": group.x.nunique(), "sum": math.fsum(group.x)} for key, group in frame.groupby("k")
    ]


@pytest.mark.long
def test_a_quantile_and_a_distinct_count_of_all_records(many_rows):
    data, frame = many_rows
    found = within_budget(data.aggregate(most=agg.quantile("x", 0.99), ns=agg.count_distinct("n")))
    assert found == [{"most": np.quantile(frame.x, 0.99), "ns": frame.n.nunique()}]


@pytest.mark.long
def test_large_records(tmp_path):
    size = 6 * 2**20
    data = from_files(tmp_path / "in", list(range(24))).map(
        lambda n: (n % 2, n, str(n).ljust(size if n % 3 else 9))
    )
    computed(data.limit(1).aggregate(n=agg.count()))
    assert sorted(within_budget(data.distinct(0).map(lambda row: row[1]), size)) == [0, 1]
    lengths = data.group_by(0).reduce(lambda key, texts: [(key, sum(map(len, texts)))], 2, sort_by=1)
    assert dict(within_budget(lengths, size)) == dict.fromkeys([0, 1], 8 * size + 36)
    greatest = data.group_by(0).max(2).map(lambda pair: pair[1].strip())
    assert sorted(within_budget(greatest, size)) == ["8", "9"]


def test_a_key_that_fails_in_its_first_block_is_skipped_whole(tmp_path):
    pairs = [("bad", "text"), *((key, n) for n in range(2000) for key in ("bad", "good"))]
    by_key = from_files(tmp_path / "in", pairs).group_by(0)
    dataset = by_key.aggregate(mean=agg.mean(1), median=agg.quantile(1, 0.5), n=agg.count_distinct(1))
    found = computed(dataset, maps=1, reducers=1, memory="256KB", skip_bad_records=1)
    assert found == [{"key": "good", "mean": 999.5, "median": 999.5, "n": 2000}]


def unexpected(group, error):
    raise error


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), min_size=1, max_size=4)
)
def test_a_sum_of_floats_is_rounded_once_whether_or_not_it_was_shrunk(groups):
    def rounded(group):
        exact = sum(map(Fraction, group))
        return float(exact) if abs(exact) < 2**1024 - 2**970 else math.inf if exact > 0 else -math.inf

    values, sizes = pa.array([value for group in groups for value in group]), np.array(list(map(len, groups)))
    for _ in range(3):
        starts = np.cumsum(sizes) - sizes
        assert measures.finish("sum", values, starts, unexpected).to_pylist() == list(map(rounded, groups))
        (values,), sizes = measures.shrink(["sum"], [values], starts, unexpected)
