"""limit, sample, sort, top, shuffle and repartition, against plain Python."""

import asyncio
import heapq
import random
from datetime import date
from itertools import pairwise
from operator import itemgetter

import pytest

import asyncmr as mr
from asyncmr.plan.nodes import ordering
from asyncmr.shuffle import key_rule
from tests.datasets.noting import noted, noting
from tests.datasets.running import LAYOUTS, computed, from_files

KEYS = [None, -1, 0, 0.0, True, 1, 2.5, 2**70, "", "a", "a\0", "a\0b", "ab", b"a", (), ("a",), ("a", 1)]
KEYS += [("a\0", 0), date(2020, 1, 1)]
WAYS = [*((True, layout) for layout in LAYOUTS), (False, LAYOUTS[1])]


def rows(count=300):
    chance = random.Random(count)
    return [{"n": n, "few": chance.randrange(9), "any": chance.choice(KEYS)} for n in range(count)]


def by_the_key_rule(row):
    return key_rule.encode(row["any"])


@pytest.mark.parametrize(("optimises", "layout"), WAYS)
def test_each_operator_gives_what_plain_python_gives(optimises, layout, tmp_path):
    records = rows()
    data, few = from_files(tmp_path / "in", records), itemgetter("few")
    cases = {
        "none": (data.limit(0), []),
        "some": (data.limit(170), records[:170]),
        "all": (data.limit(10**30), records),
        "up": (data.sort("any"), sorted(records, key=by_the_key_rule)),
        "down": (data.sort("any", reverse=True), sorted(records, key=by_the_key_rule, reverse=True)),
        "top": (data.top(50, lambda row: row["few"]), heapq.nlargest(50, records, few)),
        "no_top": (data.top(0, "few"), []),
        "least": (data.sort("few").limit(40).limit(45), sorted(records, key=few)[:40]),
        "again": (data.sort("n", True).sort("few"), sorted(records, key=lambda row: (row["few"], -row["n"]))),
        "parts": (data.repartition(7), records),
    }
    found = computed({name: case[0] for name, case in cases.items()}, optimises, **layout)
    assert repr(found) == repr({name: case[1] for name, case in cases.items()})


def test_draws_depend_on_the_position_alone(tmp_path):
    records = [number // 2 for number in range(2000)]
    whole = from_files(tmp_path / "whole", records)
    halves = from_files(tmp_path / "a", records[:700], 3).union(from_files(tmp_path / "b", records[700:], 2))

    def drawn(data):
        return {
            "sample": data.sample(0.25),
            "other": data.sample(0.25, seed=1),
            "none": data.sample(0),
            "all": data.sample(1),
            "shuffled": data.shuffle(),
        }

    found = computed(drawn(whole), maps=1, reducers=1)
    assert computed(drawn(halves), maps=3, reducers=5) == found
    assert 420 < len(found["sample"]) < 580 and found["sample"] == sorted(found["sample"]) != found["other"]
    assert len(set(found["sample"])) > 0.8 * len(found["sample"])  # Equal records are drawn apart.
    assert (found["none"], found["all"], sorted(found["shuffled"])) == ([], records, records)
    assert 900 < sum(one < other for one, other in pairwise(found["shuffled"])) < 1100


def test_functions_before_a_draw_or_a_sort_run_once(tmp_path):
    data = from_files(tmp_path / "in", list(range(100))).map(noting(tmp_path / "seen"))
    computed({"a": data.sample(0.5), "b": data.shuffle(), "c": data.sort()}, maps=3, reducers=2)
    assert noted(tmp_path / "seen") == list(range(100))


def part_sizes(dataset, folder, **keywords):
    async def write():
        async with mr.Cluster.sequential(**keywords) as cluster:
            await cluster.compute(dataset.to(mr.jsonl()), folder)

    asyncio.run(write())
    return [len(part.read_text().splitlines()) for part in sorted(folder.glob("part-*"))]


@pytest.mark.parametrize(("count", "sizes"), [(103, [26, 26, 26, 25]), (2, [1, 1, 0, 0])])
def test_repartition_writes_even_parts(count, sizes, tmp_path):
    data = from_files(tmp_path / "in", list(range(1000))).filter(lambda number: number < count)
    assert part_sizes(data.repartition(4), tmp_path / "out", maps=5, reducers=2) == sizes


@pytest.mark.parametrize("sampled", ["the files", "what is kept"])
def test_a_sort_has_even_ranges(sampled, tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"{number**3:016}\n" for number in range(20_000)))
    data = mr.read(tmp_path / "in.txt")
    ordered = (data if sampled == "the files" else data.map(int)).sort(reverse=True)
    assert f"a sample of {sampled}" in ordered.explain()
    sizes = part_sizes(ordered, tmp_path / "out", maps=3, reducers=4)
    assert sum(sizes) == 20_000 and max(sizes) < 6000


@pytest.mark.parametrize(("n", "memory"), [(3, "64MB"), (9000, "64KB")])
def test_top_of_many_records(n, memory, tmp_path):
    chance = random.Random(n)
    records = [(chance.randrange(500) / (1 + number // 20_000), number) for number in range(30_000)]
    top = from_files(tmp_path / "in", records).top(n, 0)
    assert computed(top, maps=1, memory=memory) == heapq.nlargest(n, records, itemgetter(0))


def test_a_large_limit_stays_spread_over_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr(ordering, "_MOST_FOR_ONE_TASK", 5)
    records = list(range(200))
    first, second = from_files(tmp_path / "a", records[:80]), from_files(tmp_path / "b", records[80:])
    both = first.union(second)
    assert computed(both.limit(130), maps=4) == records[:130]
    assert computed(both.top(130), maps=4, reducers=3) == records[:69:-1]
    assert max(part_sizes(both.limit(130), tmp_path / "out", maps=4)) <= 30


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda data: data.limit(-1), "0 or more, not -1"),
        (lambda data: data.top("n"), "top needs a number of records"),
        (lambda data: data.sample(10), "fraction from 0 to 1"),
        (lambda data: data.shuffle(seed="a"), "seed= needs a whole number"),
        (lambda data: data.sort("a", "b"), "give a list of them"),
        (lambda data: data.repartition(0), "1 or more, not 0"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(add, message):
    with pytest.raises(mr.UsageError, match=message):
        add(mr.read("in.txt"))


def test_a_model_is_not_run_on_a_sample_of_the_files(tmp_path, monkeypatch):
    class Model:
        def __call__(self, batch):
            return batch

    monkeypatch.setattr("asyncmr.plan.nodes.ranges._LEAST_BYTES_TO_MAP_TWICE", 0)
    (tmp_path / "in.txt").write_text("1\n")
    lines = mr.read(tmp_path / "in.txt")
    assert "a sample of the files" in lines.map(int).sort().explain()
    assert "a sample of the files" not in lines.map_batches(Model).sort().explain()
