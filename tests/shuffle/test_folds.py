"""`mr.sum`, `mr.min` and `mr.max` give one answer, however their values are shared among tasks and blocks."""

import math
import random
from collections import Counter, namedtuple
from datetime import timedelta
from decimal import Decimal
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asyncmr as mr
from asyncmr.task import combining
from asyncmr.task.sinks.shuffling import ShuffleSink
from tests.oracle import exactly

LAYOUTS = [{"maps": 1}, {"maps": 2}, {"maps": 5, "memory": "1KB"}]
Mean = namedtuple("Mean", "total count")


def folded(reducer, values, **layout):
    ((_, result),) = mr.testing.run(mr.Job(reduce=reducer), [("key", value) for value in values], **layout)
    return result


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([np.True_] * 5, 5),
        ([np.True_], 1),
        ([np.uint8(200)] * 5, 1000),
        ([1000, np.uint8(200), True, np.array(100, np.int8)], 1301),
        ([np.int64(2**62)] * 5, 5 * 2**62),
        ([np.uint64(2**64 - 1), np.int64(-1)], 2**64 - 2),
        ([np.float32(2**24), *[np.float32(1)] * 4], 2.0**24 + 4),
        ([np.float16(60_000)] * 5, 300_000.0),
        ([np.array([200, 1], np.uint8)] * 5, np.array([1000, 5])),
        ([np.array([True, False])] * 5, np.array([5, 0])),
        ([np.array([True, False])], np.array([1, 0])),
        ([np.array([60_000], np.float16)] * 5, np.array([300_000.0])),
        ([np.array([2**62, 1])] * 5, np.array([5 * 2**62, 5], object)),
        ([np.array([2**62])] * 3 + [np.array([-(2**62)])] * 3, np.array([0])),
        ([np.array([2**63], np.uint64), np.array([-1])], np.array([2**63 - 1])),
        ([np.array([1]), 2**70], np.array([2**70 + 1], object)),
        ([(number, 1) for number in (0.5, 1.5, 2.0)], (4.0, 3)),
        ([(2**62, (True, 0.5))] * 5, (5 * 2**62, (5, 2.5))),
        ([(True, np.uint8(200))], (1, 200)),
        ([(np.uint8(200), [1]), (np.uint8(200), [2])], (400, [1, 2])),
        ([Mean(2.5, 1)] * 4, Mean(10.0, 4)),
        ([[1], [2, 3], [], [4]], [1, 2, 3, 4]),
        ([Counter(a=1), Counter(a=-2), Counter(a=-1, b=1), Counter(a=5)], Counter(a=3, b=1)),
        ([Decimal(10**30), Decimal("0.5"), 1, Decimal(-(10**30))], Decimal("1.5")),
        ([timedelta(1)] * 3, timedelta(3)),
    ],
)
def test_a_sum_neither_wraps_nor_depends_on_the_layout(values, expected):
    before = exactly(values)
    for layout in LAYOUTS:
        assert exactly(folded(mr.sum, values, **layout)) == exactly(expected)
    assert exactly(list(mr.sum("key", values))) == exactly([("key", expected)])
    assert exactly(values) == before


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([(1, 2), (1, 2, 3)], "a tuple of 2 and a tuple of 3"),
        ([(1, 2), 1], "a tuple of 2 and a value of type int"),
        ([(1, "a")], "cannot add str"),
        ([1, None], "cannot add NoneType"),
        ([np.array(["a"])] * 2, "cannot add arrays of text"),
        ([np.timedelta64(2**62, "ns")] * 3, "too large for timedelta64"),
        ([np.array([1, -(2**62)], "m8[ns]")] * 2, "too large for timedelta64"),
    ],
)
def test_what_has_no_sum_is_an_error_at_any_layout(values, message):
    for layout in LAYOUTS:
        with pytest.raises(mr.JobFailed, match=message):
            folded(mr.sum, values, **layout)


_numbers = st.sampled_from([0.0, 1.0, 2.0, 3.0, math.nan])
_partly_ordered = st.sampled_from(
    [
        _numbers,
        st.tuples(_numbers, _numbers),
        st.lists(_numbers, max_size=2),
        st.frozensets(st.integers(0, 3)),
    ]
).flatmap(lambda kind: st.lists(kind, min_size=1, max_size=12))


def with_own_nans(value):
    """Inside a tuple, Python takes a NaN to equal the very same object. No value travels as that."""
    if isinstance(value, tuple | list):
        return type(value)(map(with_own_nans, value))
    return value + 0.0 if isinstance(value, float) else value


@settings(max_examples=300)
@given(_partly_ordered, st.integers(0, 12), st.integers(0, 12), st.sampled_from([mr.min, mr.max]))
def test_combining_any_stretch_leaves_an_extreme_as_it_was(values, start, count, extreme):
    values = with_own_nans(values)
    start %= len(values)
    end = start + count + 1
    kept = [value for _, value in combining.contenders(extreme)("key", iter(values[start:end]))]
    assert extreme.function(values[:start] + kept + values[end:]) is extreme.function(values)


@pytest.mark.parametrize(
    "values",
    [
        [(1.0, "a"), (2.0, "b"), (math.nan, "c"), (3.0, "d"), (0.0, "e"), (math.nan, "f")],
        [(1.0, 1.0), (1.0, 2.0), (1.0, math.nan), (1.0, 3.0), (1.0, math.nan), (1.0, 0.0)],
        [{1, 2}, {1, 2}, {3}, {1, 2, 4}, {5}, {1}],
        [(0, 0), (2, 0), (1, "a"), (1, None), (1, 1), (1, "b")],
    ],
)
def test_an_extreme_of_values_with_no_total_order_is_the_sequential_one(values):
    for reducer, python in ((mr.min, min), (mr.max, max)):
        for maps in (1, 2, 3, 6):
            assert exactly(folded(reducer, values, maps=maps)) == exactly(python(with_own_nans(values)))


def test_ordered_values_combine_to_one():
    values = [(random.Random(number).randrange(50), "x") for number in range(500)]
    assert list(combining.contenders(mr.max)("key", iter(values))) == [("key", max(values))]


@pytest.mark.parametrize("memory", ["20KB", "8MB"])
@pytest.mark.parametrize("neighbour", [0.5, Decimal(1)])
def test_a_reducer_adds_floats_from_left_to_right_wherever_its_blocks_end(memory, neighbour, monkeypatch):
    monkeypatch.setattr("asyncmr.task.job_code.ShuffleSink", lambda *_: ShuffleSink())  # With no combiner.
    chance = random.Random(1)
    numbers = [chance.random() for _ in range(3000)]
    pairs = [("a", neighbour), *(("b", number) for number in numbers)]
    output = mr.testing.run(mr.Job(reduce=mr.sum), pairs, reducers=1, memory=memory)
    assert output[1] == next(mr.sum("b", numbers)) == ("b", reduce(add, numbers))


def added(key, values):
    yield key, reduce(add, values)


@pytest.mark.parametrize("more", [{"reduce": mr.sum}, {"combine": added, "reduce": added}])
def test_a_map_rounds_alike_however_its_output_is_cut_into_batches(more, tmp_path):
    chance = np.random.default_rng(1)
    table = pa.table({"key": chance.integers(0, 50, 60_000), "value": chance.random(60_000)})

    def sums(batch_rows):
        class Batches(mr.Reader):
            def read(self, split):
                raise NotImplementedError

            def batches(self, split, target_bytes):
                return table.to_batches(batch_rows)

        job = mr.Job(map_batches=lambda batch: tuple(batch.columns), read=Batches(), **more)
        output = tmp_path / str(batch_rows)
        result = mr.run(job, __file__, output, sequential=True, maps=1, reducers=1, memory="1MB")
        return list(result.records())

    assert sums(60_000) == sums(7001) == sums(100)
