"""Promise 6 as the kernel counts it: the peak memory of a real slot, allocators' habits included."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import asyncmr as mr

MB = 2**20
BUDGET_BYTES = 16 * MB
VALUE_BYTES = 24 * MB
# What the base of 128 MB has beyond a fresh slot, for such things as the code of Arrow's kernels.
WARMING_BYTES = 56 * MB

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's /proc")


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


class Measuring(mr.Writer):
    """Writes nothing. It runs last, in the one slot that ran the map too."""

    extension = ".nothing"

    def write(self, records, file):
        mr.increment("records", sum(map(bool, records)))
        mr.increment("peak bytes", peak_bytes())
        mr.increment("processes apart", -os.getpid())


def note_start():
    mr.increment("start bytes", peak_bytes())
    mr.increment("processes apart", os.getpid())


def measured(pairs):
    def mapper(_):
        note_start()
        return pairs()

    return mapper


@pytest.fixture
def run(tmp_path):
    """Gives the counters of a job, or of the join of two maps."""
    (source := tmp_path / "in").write_text("one record\n")

    async def run(job, right=None, memory=BUDGET_BYTES):
        async with mr.Cluster.local(slots=1, reducers=1, memory=memory, no_backups=True) as cluster:
            if right:
                sides = (mr.Input(source, map=each) for each in (job, right))
                result = await mr.join(cluster, *sides, tmp_path / "out", write=Measuring())
            else:
                result = await cluster.run(mr.Job(write=Measuring(), **job), source, tmp_path / "out")
        assert result.counters["processes apart"] == 0
        return result.counters

    return run


def assert_within(counters, budget_bytes=BUDGET_BYTES, record_bytes=0):
    grown_bytes = counters["peak bytes"] - counters["start bytes"]
    assert record_bytes < grown_bytes < budget_bytes + WARMING_BYTES + 3 * record_bytes


def each_value(key, values):
    for value in values:
        yield key, type(value)


def large_among_small(make, small_rows=1000):
    def pairs():
        for number in range(4):
            yield number % 2, make(number)
            yield from ((row, "small") for row in range(small_rows))

    return measured(pairs)


def text(number):
    return str(number) * VALUE_BYTES


@pytest.mark.long
@pytest.mark.parametrize(
    ("make", "small_rows"),
    [(text, 50_000), (lambda number: {"text": [text(number)], "pickled": {1}}, 1000)],
    ids=["text, merged from runs", "nested"],
)
async def test_a_large_value_is_in_memory_three_times_at_most(run, make, small_rows):
    counters = await run({"map": large_among_small(make, small_rows), "reduce": each_value})
    assert counters["records"] == 4 + 4 * small_rows
    assert_within(counters, record_bytes=VALUE_BYTES)


@pytest.mark.long
@pytest.mark.parametrize(
    "write",
    [mr.tsv(), mr.csv(), mr.jsonl(), mr.jsonl(compression="gzip"), mr.parquet(), mr.pairs()],
    ids=repr,
)
def test_a_writer_holds_three_copies_of_a_large_record_at_most(tmp_path, write):
    record_bytes = 100 * MB

    def rows(_):
        note_start()
        yield from ({"text": 'a "b"\t'.ljust(record_bytes), "n": n} for n in (1, float("nan"), 2))
        yield {"text": "", "n": 0}
        mr.increment("peak bytes", peak_bytes())

    (tmp_path / "in").write_text("one record\n")
    job = mr.Job(map=rows, write=write)
    result = mr.run(job, tmp_path / "in", tmp_path / "out", slots=1, memory=BUDGET_BYTES, no_backups=True)
    assert result.counters["output_records"] == 4
    assert_within(result.counters, record_bytes=record_bytes)


@pytest.mark.long
async def test_large_values_from_an_async_map(run):
    async def pairs(_):
        note_start()
        for number in range(4):
            yield number % 2, text(number)

    counters = await run({"map": pairs, "reduce": each_value})
    assert counters["records"] == 4
    assert_within(counters, record_bytes=VALUE_BYTES)


@pytest.mark.long
@pytest.mark.parametrize(
    ("reducer", "make"), [(mr.max, text), (mr.sum, lambda number: np.full(VALUE_BYTES // 8, number + 0.5))]
)
async def test_large_values_are_folded_one_at_a_time(run, reducer, make):
    counters = await run({"map": measured(lambda: ((n // 3, make(n)) for n in range(5))), "reduce": reducer})
    assert counters["records"] == 2
    assert_within(counters, record_bytes=VALUE_BYTES)


@pytest.mark.long
async def test_a_join_of_large_values(run):
    counters = await run(
        lambda _: ((0, text(number)) for number in range(2)),
        right=measured(lambda: ((0, text(number)) for number in range(3))),
    )
    assert counters["records"] == 6
    assert_within(counters, record_bytes=VALUE_BYTES)


def hot_key(rows):
    return lambda: (("hot", f"{number:01000}") for number in range(rows))


def long_ranks(rows):
    pairs = measured(lambda: (("key", number) for number in range(rows)))
    return {"map": pairs, "reduce": each_value, "sort_values": lambda number: f"{-number:01000}"}


@pytest.mark.long
async def test_ranks_far_larger_than_their_values(run):
    counters = await run(long_ranks(60_000))
    assert counters["records"] == 60_000
    assert_within(counters)


@pytest.mark.long
async def test_a_join_of_a_hot_key_with_a_value_of_another_type(run):
    counters = await run(lambda _: hot_key(40_000)(), right=measured(lambda: [("hot", 1)]), memory=80 * MB)
    assert counters["records"] == 40_000
    assert_within(counters, 80 * MB)


@pytest.mark.long
async def test_a_combiner_that_gives_far_more_than_it_takes(run):
    def padded(key, values):
        return ((key, "x" * 10_000) for _ in values)

    pairs = measured(lambda: ((number // 2, number) for number in range(8000)))
    counters = await run({"map": pairs, "combine": padded, "reduce": each_value})
    assert counters["records"] == 8000
    assert_within(counters)


@pytest.mark.long
async def test_at_full_size(run):
    pairs = large_among_small(lambda number: str(number) * (100 * MB))
    counters = await run({"map": pairs, "reduce": each_value})
    assert counters["records"] == 4004
    assert 100 * MB < counters["peak bytes"] < BUDGET_BYTES + 128 * MB + 300 * MB


@pytest.mark.long
@pytest.mark.parametrize("case", ["ranks", "join"])
async def test_at_the_default_budget(run, case):
    if case == "ranks":
        counters = await run(long_ranks(400_000), memory=256 * MB)
    else:
        counters = await run(lambda _: hot_key(400_000)(), measured(lambda: [("hot", 1)]), memory=256 * MB)
    assert counters["records"] == 400_000
    assert counters["peak bytes"] < 384 * MB
