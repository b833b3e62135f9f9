import asyncio
import json
from pathlib import Path

import pytest

import asyncmr as mr

pytestmark = pytest.mark.usefixtures("here")


def noting(path):
    def note(record):
        mr.increment("noted")
        with open(path, "a") as file:
            file.write(".")
        return record

    return note


def calls():
    return len(Path("calls").read_text())


def kept():
    return len(list(Path("temp").rglob("_SUCCESS")))


def test_it_is_computed_once_for_each_cluster_and_kept_while_something_refers_to_it():
    numbers = mr.items(range(10)).map(noting("calls")).persist()
    for clusters in (1, 2):
        with mr.Cluster.sequential(temp_dir="temp"):
            assert "reused" not in numbers.explain()
            assert numbers.collect(maps=3) == list(range(10))
            assert numbers.map(str).union(numbers).count() == 20
            assert "reused: persist() at test_persist.py" in numbers.explain()
            assert "note" not in numbers.explain()
            assert (calls(), kept()) == (10 * clusters, 1)
            if clusters == 2:
                child = numbers.map(str)
                del numbers
                assert (child.head(1), calls(), kept()) == (["0"], 20, 1)
                del child
                assert kept() == 0


def test_a_loop_keeps_only_its_last_round_and_can_still_be_computed_again():
    numbers = mr.items([0, 1])
    with mr.Cluster.sequential(temp_dir="temp"):
        for _ in range(4):
            numbers = numbers.map(lambda n: n + 1).persist()
            assert (numbers.count(), kept()) == (2, 1)
        for _ in range(3):
            numbers = numbers.map(lambda n: n + 1).persist()
        assert (numbers.collect(), kept()) == ([7, 8], 1)
    with mr.Cluster.sequential():
        assert numbers.collect() == [7, 8]


def test_it_stays_partitioned():
    pairs = mr.items([(n % 3, n) for n in range(30)])
    sums = pairs.group_by(0).sum(1).persist()
    with mr.Cluster.sequential():
        assert sorted(sums.collect(reducers=7)) == [(0, 135), (1, 145), (2, 155)]
        again = sums.group_by(0).count()
        assert "stage-2" not in again.explain()
        assert sorted(again.collect(maps=2, reducers=3)) == [(0, 1), (1, 1), (2, 1)]
        joined = pairs.map(tuple).join(sums, on=0)
        expected = pairs.map(tuple).join(pairs.group_by(0).sum(1), on=0).collect(reducers=2)
        assert joined.collect(reducers=3) == expected


def test_its_counters_are_in_the_receipt_once():
    first = mr.items(range(5)).map(noting("calls")).persist()
    second = first.map(noting("calls")).persist()
    with mr.Cluster.sequential():
        assert second.count() == 5
        mr.write("out", {"a": first, "b": second.limit(2)})
    assert json.loads(Path("out/_SUCCESS").read_text())["counters"]["noted"] == calls() == 10


async def test_actions_at_the_same_time_share_one_computation(cluster):
    numbers = mr.items(range(10)).map(noting(Path("calls").resolve())).persist()
    results = await asyncio.gather(*(cluster.compute(numbers, no_backups=True) for _ in range(3)))
    assert [list(result.records()) for result in results] == [list(range(10))] * 3
    assert calls() == 10


async def test_a_blocking_action_does_not_wait_for_the_loop_that_it_blocks(cluster):
    numbers = mr.items(range(3)).persist()
    other = asyncio.ensure_future(cluster.compute(numbers))
    await asyncio.sleep(0)
    assert numbers.collect() == list((await other).records()) == [0, 1, 2]


def test_the_records_that_it_skipped_are_listed_in_the_output():
    with mr.Cluster.sequential(skip_bad_records=1):
        result = mr.items([1, 0, 2]).map(lambda n: 2 // n).persist().map(lambda n: 1 // (n - 1)).write("out")
    first, second = map(json.loads, Path("out/_skipped.jsonl").read_text().splitlines())
    assert (first["record"], second["record"], result.counters["skipped_records"]) == ("0", "1", 2)
    assert "ZeroDivisionError" in first["traceback"]
