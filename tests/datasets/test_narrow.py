"""The operators that need no other task's records, against plain Python."""

import asyncio
import random
import tracemalloc

import pyarrow as pa
import pytest

import asyncmr as mr
from asyncmr.api.cluster import run_here
from tests.datasets.running import LAYOUTS, computed, from_files

ROWS = [{"n": n, "words": ["a", "b", "c"][: n % 4]} for n in range(60)]


def awaited(function):
    async def call(record):
        await asyncio.sleep(0.001 if len(repr(record)) % 3 == 0 else 0)
        return function(record)

    return call


def as_it_is(function):
    return function


@pytest.mark.parametrize("form", [as_it_is, awaited])
@pytest.mark.parametrize(("layout", "optimises"), [(LAYOUTS[0], False), (LAYOUTS[1], True)])
def test_each_operator_gives_what_plain_python_does(tmp_path, form, layout, optimises):
    rows = from_files(tmp_path / "in", ROWS)
    odd, even = rows.split(form(lambda row: row["n"] % 2))
    quotients, failures = rows.try_map(form(lambda row: {1: 6, 2: 3, 3: 2}[len(row["words"])]))
    got = computed(
        {
            "chain": rows.filter(form(lambda row: row["words"])).map(form(lambda row: (row["n"], 1.0))),
            "words": rows.flat_map(form(lambda row: tuple(row["words"]) or None)),
            "both": even.union(odd, even),
            "quotients": quotients,
            "failures": failures,
            "numbers": rows.map_split(lambda rows: (row["n"] for row in rows)),
        },
        optimises,
        **layout,
    )
    error = "KeyError: 0"
    assert got == {
        "chain": [(row["n"], 1.0) for row in ROWS if row["words"]],
        "words": [word for row in ROWS for word in row["words"]],
        "both": ROWS[::2] + ROWS[1::2] + ROWS[::2],
        "quotients": [6 // len(row["words"]) for row in ROWS if row["words"]],
        "failures": [{"record": row, "error": error} for row in ROWS[::4]],
        "numbers": list(range(60)),
    }


def result_of(what, **keywords):
    """The records of each dataset, and the counters."""

    async def compute():
        async with mr.Cluster.sequential(maps=1, **keywords) as cluster:
            result = await cluster.compute(what)
            return {name: list(result[name].records()) for name in what}, result.counters

    return run_here(compute())


def counted(name):
    def count(record):
        mr.increment(name)
        return record

    return count


def emptied(row):
    row["words"].clear()
    return row


@pytest.mark.parametrize("count", [10, 60_000])
def test_a_shared_branch_is_computed_once_and_each_taker_has_its_own_records(tmp_path, count):
    rows = [{"n": n, "words": ["a"]} for n in range(count)]
    shared = from_files(tmp_path / "in", rows).map(counted("shared"))
    first = shared.map(emptied)
    got, counters = result_of({"a": first, "b": first.map(len), "c": shared.map(emptied), "d": shared})
    assert got["a"] == got["c"] == [{"n": n, "words": []} for n in range(count)]
    assert got["d"] == rows
    assert (counters["shared"], counters["map_input_records"]) == (count, count)
    assert counters["output_records"] == 4 * count


def test_branches_hold_little_in_memory(tmp_path):
    def held_bytes(record):
        return tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes()

    large = from_files(tmp_path / "in", range(200)).map(lambda n: bytes([n]) * 250_000)
    even, odd = large.split(lambda data: data[0] % 2 == 0)
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        got = computed(
            {"a": even.map(held_bytes), "b": odd.map(held_bytes), "c": large.map(held_bytes)}, maps=1
        )
    finally:
        tracemalloc.stop()
    assert [len(got[name]) for name in "abc"] == [100, 100, 200]
    assert max(map(max, got.values())) - before < 15_000_000  # Of 50 MB.


def test_a_chain_of_maps_does_not_hold_a_record_at_each_step(tmp_path):
    large = from_files(tmp_path / "in", [5_000_000]).map(bytes)
    for _ in range(10):
        large = large.map(lambda data: data + b"x").filter(len)
    tracemalloc.start()
    try:
        (held_bytes,) = computed(large.map(lambda _: tracemalloc.get_traced_memory()[0]))
    finally:
        tracemalloc.stop()
    assert 5_000_000 < held_bytes < 15_000_000


def test_a_side_that_is_not_used_is_not_kept(tmp_path):
    unpicklable = from_files(tmp_path / "in", range(9)).map(lambda n: n if n % 2 else (each for each in ()))
    assert computed(unpicklable.split(lambda record: not isinstance(record, int))[1]) == [1, 3, 5, 7]


def test_branches_draw_their_own_numbers_and_the_same_in_each_run(tmp_path):
    def run(folder):
        generator = random.Random(1)
        drawn = from_files(folder, range(20)).map(lambda _: generator.random())
        return computed({name: drawn.map(lambda x: (x, generator.random())) for name in "ab"}, maps=1)

    got = run(tmp_path / "one")
    assert got == run(tmp_path / "two")
    assert [(a[0] == b[0], a[1] == b[1]) for a, b in zip(*got.values(), strict=True)] == [(True, False)] * 20


def test_a_branch_that_stops_early_costs_the_others_nothing(tmp_path):
    numbers = from_files(tmp_path / "in", range(30_000)).map(counted("numbers"))
    odd, even = numbers.map(int).split(lambda n: n % 2)

    def first(records):
        yield next(records)

    got, counters = result_of({"odd": odd.map_split(first), "even": even})
    assert got == {"odd": [1], "even": list(range(0, 30_000, 2))}
    got, counters = result_of({"first": numbers.map_split(first), "all": numbers.map(int)})
    assert (got, counters["numbers"]) == ({"first": [0], "all": list(range(30_000))}, 30_000)
    got, counters = result_of({"a": numbers.map_split(first), "b": numbers.map_split(first)})
    assert got == {"a": [0], "b": [0]}
    assert counters["numbers"] < 10_000


def test_stopping_early_closes_the_reader_the_generators_and_the_running_calls(tmp_path):
    def note(text):
        (tmp_path / text).touch()

    class Endless(mr.Reader):
        def read(self, split):
            try:
                yield from range(10**12)
            finally:
                note("reader")

    def twice(n):
        try:
            yield from (n, n)
        finally:
            note("generator")

    async def hanging(n):
        mr.increment("calls")
        try:
            await asyncio.sleep(3600 if n > 0 else 0)
        except asyncio.CancelledError:
            note("call")
            raise
        return n

    (tmp_path / "in").write_text("x")
    calls = mr.read(tmp_path / "in", Endless()).flat_map(twice).map(hanging, concurrency=5)
    got, counters = result_of({"first": calls.map_split(lambda numbers: [next(numbers)])})
    assert (got, counters["calls"]) == ({"first": [0]}, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"in", "reader", "generator", "call"}


def test_an_async_call_gets_its_record_as_it_was_given(tmp_path):
    def reusing(count):
        record = []
        for n in range(count):
            record.append(n)
            yield record

    assert computed(from_files(tmp_path / "in", [4]).flat_map(reusing).map(awaited(len))) == [1, 2, 3, 4]


def test_a_loop_may_add_hundreds_of_operators_and_branches(tmp_path):
    numbers, rejects = from_files(tmp_path / "in", range(300)), []
    for step in range(150):
        for _ in range(7):
            numbers = numbers.map(abs)
        numbers, rejected = numbers.split(lambda n, step=step: n != step)
        rejects.append(rejected)
    assert computed(mr.Dataset.union(*rejects, numbers), maps=1) == list(range(300))


def test_a_loop_that_splits_and_unites_does_not_double_the_plan_each_time(tmp_path):
    expected = list(range(50))
    numbers = from_files(tmp_path / "in", expected)
    for _ in range(25):
        others, thirds = numbers.split(lambda n: n % 3)
        numbers = thirds.map(lambda n: n // 3 + 7).union(others.map(lambda n: n + 1))
        expected = [n // 3 + 7 for n in expected if not n % 3] + [n + 1 for n in expected if n % 3]
    assert computed(numbers, maps=2, reducers=2) == expected
