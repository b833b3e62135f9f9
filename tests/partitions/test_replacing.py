"""`--overwrite-partitions`"""

import json
import shutil
from decimal import Decimal
from itertools import count
from pathlib import Path

import duckdb
import pytest

import asyncmr as mr
from asyncmr.cli.checking.output import verify_output
from asyncmr.output.commit import finish_commit
from asyncmr.storage import absolute, store_for
from tests.output.crashes import crashing_commit, killed_in_commit
from tests.partitions.tables import by_id, read, save
from tests.user import write

pytestmark = pytest.mark.usefixtures("here")

BY_DAY = mr.parquet(partition_by=["day"])


def rows(name, *days):
    return [{"id": f"{day}{name}", "day": day} for day in days]


def replace(new, output="t", writer=BY_DAY):
    return save(new, output, writer, overwrite_partitions=True)


def snapshot(output="t"):
    store = store_for(absolute(output))
    return {file.path: store.get(file.path) for file in store.walk(absolute(output))}


def assert_holds(output, expected, reader=BY_DAY):
    assert by_id(read(output, reader)) == by_id(expected)
    assert verify_output(absolute(output))[1] == []
    assert not any("_temporary" in path for path in snapshot(output))


@pytest.mark.parametrize("kind", [mr.parquet, mr.csv, mr.jsonl])
def test_it_replaces_the_partitions_that_it_writes_and_keeps_the_rest(kind, root):
    out, writer = f"{root}/t", kind(partition_by=["day"])
    replace(rows("old", 1, 2, 3), out, writer)
    replace([], out, writer)
    result = replace(rows("new", 2, 4), out, writer)
    expected = by_id(rows("old", 1, 3) + rows("new", 2, 4))
    assert list(result.records()) == expected
    assert_holds(out, expected, kind())


def test_a_partition_loses_all_of_its_old_parts_and_only_those():
    write({"in/a": "a\n", "in/b": "b\n"})
    job = mr.Job(
        map=lambda name: [{"id": name, "day": 1, "h": hour} for hour in (1, 10)],
        write=mr.parquet(partition_by=["day", "h"]),
    )
    mr.run(job, "in", "t", sequential=True, maps=2)
    assert len(list(Path("t/day=1/h=1").iterdir())) == 2
    replace([{"id": "new", "day": 1, "h": 1}], writer=job.write)
    found = duckdb.sql("select id, h from read_parquet('t/*/*/*') order by id").fetchall()
    assert found == [("a", 10), ("b", 10), ("new", 1)]


def test_a_run_with_less_to_show_takes_the_types_of_the_table():
    replace([{"id": "a", "day": 1, "price": Decimal("1.25"), "note": "x", "tags": [1]}])
    replace([{"id": "b", "day": 2, "price": Decimal("1.5"), "note": None, "tags": []}])
    replace([{"id": "c", "day": None, "price": None, "note": None, "tags": None}])
    found = duckdb.sql("select sum(price), max(note), count(*) from read_parquet('t/*/*')").fetchall()
    assert found == [(Decimal("2.75"), "x", 3)]
    assert json.loads(Path("t/_SUCCESS").read_text())["table"]["partition_by"] == [["day", "int"]]


@pytest.mark.parametrize(
    ("row", "writer", "message"),
    [
        ({"id": "b", "n": "1", "day": 2}, BY_DAY, "'n' is int64 there, and string in this job"),
        ({"id": "b", "n": 1, "more": 1, "day": 2}, BY_DAY, "'more' is new"),
        ({"id": "b", "day": 1}, BY_DAY, "'n' is missing"),
        ({"n": 1, "id": "b", "day": 2}, BY_DAY, "'n' comes where 'id' is there"),
        ({"id": "b", "n": 1, "day": "2"}, BY_DAY, "'day' is int there, and str in this job"),
        ({"id": "b", "n": 1, "day": 2}, mr.parquet(partition_by=["n"]), r"is partitioned by \['day'\]"),
        ({"id": "b", "n": 1, "day": 2}, mr.csv(partition_by=["day"]), "holds .parquet files"),
        ({"id": "b", "n": 1, "day": 2}, mr.parquet(), "needs a writer with partition_by="),
    ],
)
def test_what_does_not_fit_the_table_is_refused_and_changes_nothing(row, writer, message):
    replace([{"id": "a", "n": 1, "day": 1}])
    before = snapshot()
    with pytest.raises(mr.AsyncmrError, match=message):
        replace([row], writer=writer)
    assert snapshot() == before


def test_an_output_that_is_not_a_partitioned_table_of_ours_is_refused():
    save(rows("old", 1), "plain", mr.parquet())
    write({"theirs/day=1/data_0.parquet": "rows"})
    replace(rows("old", 1))
    write({"t/day=1/more.parquet": "rows"})
    before = snapshot(".")
    for output, message in [
        ("plain", "was not written with partition_by="),
        ("theirs", "has no receipt"),
        ("t", "did not write .*more.parquet"),
    ]:
        with pytest.raises(mr.AsyncmrError, match=message):
            replace(rows("new", 1), output)
    assert snapshot(".") == before


def test_a_partition_that_was_deleted_by_hand_leaves_the_receipt():
    replace(rows("old", 1, 2))
    shutil.rmtree("t/day=1")
    replace(rows("new", 3))
    assert_holds("t", rows("old", 2) + rows("new", 3))


def test_deleting_a_result_leaves_the_partitions_that_its_job_kept():
    replace(rows("old", 1, 2))
    replace(rows("new", 2, 3)).delete()
    assert_holds("t", rows("old", 1))
    replace(rows("later", 4))
    assert_holds("t", rows("old", 1) + rows("later", 4))
    save(rows("whole", 5), "t", BY_DAY, overwrite=True)
    assert_holds("t", rows("whole", 5))


@pytest.mark.long
@pytest.mark.parametrize("recovery", ["the same run", "another run", "commit"])
@pytest.mark.parametrize("root", ["local", "s3"], indirect=True)
def test_no_partition_is_lost_wherever_the_commit_dies(recovery, root):
    writer, half_written = mr.jsonl(partition_by=["day"]), 0
    for step in count(1):
        replace(rows("old", 1, 2), out := f"{root}/{step}", writer)
        with crashing_commit(out, step) as crashes:
            replace(rows("new", 2, 3), out, writer)
        if not crashes:
            break
        is_cut_short = f"{out}/_SUCCESS" not in snapshot(out)
        half_written += is_cut_short
        is_new = is_cut_short or len(read(out, writer)) == 3
        expected = rows("old", 1) + rows("new", 2, 3) if is_new else rows("old", 1, 2)
        if recovery == "the same run":
            replace(rows("new", 2, 3), out, writer)
            assert_holds(out, rows("old", 1) + rows("new", 2, 3), writer)
        elif recovery == "another run":
            replace(rows("other", 4), out, writer)
            assert_holds(out, expected + rows("other", 4), writer)
        elif is_cut_short:
            finish_commit(out)
            assert_holds(out, expected, writer)
    assert half_written >= 3


DAILY = """
import os

def row(line):
    with open(os.environ["CALLS"], "a") as calls:
        calls.write(line)
    yield {"id": line, "note": None, "day": int(line[0])}

job = mr.Job(map=row, write=mr.parquet(partition_by=["day"]))
"""


@pytest.mark.parametrize("again", [["--resume"], pytest.param([], marks=pytest.mark.long)], ids=str)
def test_a_command_that_is_killed_in_its_commit(again, here, monkeypatch):
    monkeypatch.setenv("CALLS", str(here / "calls"))
    write({"daily.py": DAILY, "in": "2new\n3new\n"})
    replace([{"id": f"{day}old", "note": "x", "day": day} for day in (1, 2)])
    arguments = ["run", "daily.py", "in", "-o", "t", "--overwrite-partitions", "--slots", 1]
    finished = killed_in_commit(arguments, once_written="t/day=3/part-00000.parquet", then=again)
    assert "2 files" in finished and "1 file kept" in finished
    assert Path("calls").read_text() == "2new3new" * (1 if again else 2)
    assert_holds(
        "t",
        [{"id": "1old", "note": "x", "day": 1}, *({"id": f"{n}new", "note": None, "day": n} for n in (2, 3))],
    )


async def test_a_cluster_keeps_the_partitions_too(cluster):
    replace(rows("old", 1, 2))
    write({"in": "2\n"})
    job = mr.Job(map=lambda day: [{"id": f"{day}new", "day": int(day)}], write=BY_DAY)
    await cluster.run(job, "in", "t", overwrite_partitions=True)
    assert_holds("t", rows("old", 1) + rows("new", 2))


def test_the_flag_leaves_a_drivers_other_steps_alone(call):
    driver = """
        async def main(cluster, inputs, output):
            rows = await cluster.run(mr.Job(map=lambda day: [{"id": day, "day": int(day)}]), inputs)
            job = mr.Job(map=lambda row: [row], write=mr.parquet(partition_by=["day"]))
            await cluster.run(job, rows, f"{output}/t", overwrite=True)
            await cluster.run(mr.Job(map=lambda row: [row["id"]]), rows, f"{output}/last", overwrite=True)
    """
    write({"driver.py": driver, "1": "1\n", "2": "2\n"})
    for day in "12":
        assert call("run", "driver.py", day, "-o", "out", "--overwrite-partitions", "--sequential")[0] == 0
    assert_holds("out/t", rows("", 1, 2))
    assert read("out/last", mr.lines()) == ["2"]
    assert call("verify", "out")[0] == 0


@pytest.mark.long
def test_resuming_minds_only_the_partitions_that_were_read(call):
    replace(rows("old", 1, 2))
    write({"job.py": "job = mr.Job(read=mr.parquet(where={'day': 2}), map=lambda row: [row['id']])"})
    arguments = ["run", "job.py", "t", "-o", "out", "--slots", 1]
    finished = killed_in_commit(
        arguments, "out/part-00000.tsv", then=["--resume"], meanwhile=lambda: replace(rows("new", 1))
    )
    assert "Resuming" in finished
    assert read("out", mr.lines()) == ["2old"]


@pytest.mark.parametrize(("old", "new"), [(Decimal("1.5"), Decimal("1.50")), (1, 1.0), (0.0, -0.0)])
def test_a_partition_is_replaced_by_an_equal_value_that_is_written_another_way(old, new):
    other = type(new)(2.5)
    replace(rows("old", old, other))
    replace(rows("new", new))
    assert_holds("t", rows("new", new) + rows("old", other))


@pytest.mark.parametrize("option", [{"delimiter": ";"}, {"header": False}, {"encoding": "utf-16"}], ids=str)
def test_another_dialect_is_refused(option):
    replace(rows("old", 1, 2), writer=mr.csv(partition_by="day"))
    before = snapshot()
    with pytest.raises(
        mr.UsageError, match=f"default options, and this job's writer has {next(iter(option))}="
    ):
        replace(rows("new", 1), writer=mr.csv(partition_by="day", **option))
    assert snapshot() == before
