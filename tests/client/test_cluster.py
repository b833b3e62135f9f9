"""`mr.run`, `mr.Cluster`, results and temporary results."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

import psutil
import pytest

import asyncmr as mr
from tests.fleet import TOKEN, wait_until
from tests.user import write

COUNT = mr.Job(map=lambda line: [(word, 1) for word in line.split()], reduce=mr.sum)


@pytest.fixture(autouse=True)
def text(here):
    write({"in.txt": "a b a\nc a\n"})


async def test_run_blocks_under_a_running_loop_and_leaves_nothing_behind(here, monkeypatch):
    monkeypatch.setenv("ASYNCMR_SCRATCH_DIR", str(here / "scratch"))
    before = set(psutil.Process().children())
    result = mr.run(COUNT, here / "in.txt", here / "out", slots=1, reducers=2)
    assert sorted(result.records()) == [("a", "3"), ("b", "1"), ("c", "1")]
    assert result.files == [f"{here}/out/part-0000{number}.tsv" for number in range(2)]
    assert (result.counters["map_output_records"], result.counters["never incremented"]) == (5, 0)
    assert set(psutil.Process().children()) <= before
    assert not os.listdir("scratch")


async def test_the_receipt_describes_the_output(cluster):
    result = await cluster.run(COUNT, "in.txt", "out")
    receipt = json.loads(Path("out/_SUCCESS").read_text())
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-00000.tsv"]
    assert receipt["format_version"] == 1
    assert [(file["name"], file["bytes"], file["records"]) for file in receipt["files"]] == [
        ("part-00000.tsv", 12, 3)
    ]
    assert receipt["counters"] == result.counters
    assert result.counters == {
        "map_input_records": 2,
        "map_output_records": 5,
        "reduce_input_groups": 3,
        "output_records": 3,
        "skipped_records": 0,
    }


async def test_a_result_brings_its_own_reader_and_keeps_types_if_temporary(cluster):
    temporary = await cluster.run(COUNT, "in.txt")
    as_json = await cluster.run(
        mr.Job(map=lambda pair: [{pair[0]: pair[1]}], write=mr.jsonl()), temporary, "j"
    )
    again = await cluster.run(mr.Job(map=lambda row: list(row.items()), read=mr.csv()), as_json)
    assert list(temporary.records()) == list(again.records()) == [("a", 3), ("b", 1), ("c", 1)]


async def test_delete_removes_only_what_the_job_wrote(cluster):
    result = await cluster.run(COUNT, "in.txt", "out")
    write({"out/notes.txt": "mine"})
    result.delete()
    result.delete()
    assert os.listdir("out") == ["notes.txt"]
    with pytest.raises(mr.UsageError, match="deleted or replaced"):
        await cluster.run(COUNT, result)


async def test_inputs_come_in_list_then_path_then_offset_order(cluster):
    write({"z/2.txt": "3\n4\n", "z/1.txt": "1\n2\n", "a.csv": "n\n5\n6\n"})
    earlier = await cluster.run(mr.Job(map=lambda line: [(0, "0")]), "z/1.txt")
    rows = mr.Input("a.csv", read=mr.csv(), map=lambda row: [(0, row["n"])])
    job = mr.Job(map=lambda line: [(0, line)], reduce=lambda key, values: ["".join(values)])
    inputs = [mr.Input(earlier, map=lambda pair: [pair]), Path("z"), rows, "z/*1.txt"]
    for maps in (1, 7):
        assert list((await cluster.run(job, inputs, maps=maps)).records()) == ["0012345612"]


async def test_a_later_job_joins_against_a_captured_result(cluster):
    counts = await cluster.run(COUNT, "in.txt")

    @mr.per_slot
    def table():
        mr.increment("loads")
        return dict(counts.records()), os.urandom(8)

    def annotate(line):
        yield [table()[0][word] for word in line.split()], os.getpid(), table()[1]

    result = await cluster.run(mr.Job(map=annotate), ["in.txt"] * 4, maps=8, no_backups=True)
    rows = list(result.records())
    assert [row[0] for row in rows] == [[3, 1, 3], [1, 3]] * 4
    assert len({row[1:] for row in rows}) == len({row[1] for row in rows}) <= 2
    assert result.counters["loads"] == 0


async def test_a_failing_factory_is_no_records_fault(cluster):
    model = mr.per_slot(lambda: 1 / 0)
    with pytest.raises(mr.JobFailed, match="ZeroDivisionError") as failure:
        await cluster.run(mr.Job(map=lambda line: [model()]), "in.txt", skip_bad_records=100)
    assert "--skip-bad-records" not in str(failure.value)


async def test_map_split_wraps_a_task_and_knows_where_it_is(cluster, here):
    write({"parts/a.txt": "1\n2\n", "parts/b.txt": "3\n"})

    def whole(lines):
        task = mr.current_task()
        yield "begin", task.number, task.attempt
        for line in lines:
            yield line, os.path.basename(task.path)
        yield ("end",)

    result = await cluster.run(mr.Job(map_split=whole), "parts", maps=1)
    assert list(result.records()) == [
        ("begin", 0, 1),
        ("1", "a.txt"),
        ("2", "a.txt"),
        ("3", "b.txt"),
        ("end",),
    ]


async def test_cancelling_a_run_cancels_its_job_and_the_cluster_goes_on(cluster, here):
    def stuck(line):
        (here / "began").touch()
        time.sleep(600)

    run = asyncio.ensure_future(cluster.run(mr.Job(map=stuck), "in.txt", "out"))
    await asyncio.to_thread(wait_until, (here / "began").exists)
    run.cancel()
    await asyncio.wait([run])
    assert not os.path.exists("out")
    assert (await cluster.run(COUNT, "in.txt", "out")).counters["output_records"] == 3


@pytest.mark.parametrize("kind", ["connect", "local", "sequential"])
async def test_temporary_results_go_with_their_cluster_even_after_a_failure(running, kind):
    given = {"url": running.url, "token": TOKEN} if kind == "connect" else {}
    with pytest.raises(mr.JobFailed, match="ZeroDivisionError"):
        async with getattr(mr.Cluster, kind)(**given, temp_dir="temp") as cluster:
            result = await cluster.run(COUNT, "in.txt")
            assert Path(result.files[0]).is_relative_to(Path.cwd() / "temp")
            await cluster.run(mr.Job(map=lambda pair: 1 / 0), result)
    assert not list(Path("temp").glob("*"))
    with pytest.raises(mr.UsageError, match="lasts as long as"):
        list(result.records())
    with pytest.raises(mr.UsageError, match="opens once"):
        await cluster.__aenter__()


@pytest.mark.long
async def test_a_temporary_result_survives_the_worker_that_made_it(fleet):
    (first,) = fleet.start(workers=1, worker_timeout=2).workers
    async with fleet.cluster() as cluster:
        counts = await cluster.run(COUNT, "in.txt")
        first.kill()
        fleet.start_worker(name=first.name)
        total = await cluster.run(mr.Job(map=lambda pair: [(None, pair[1])], reduce=mr.sum), counts)
        assert list(total.records()) == [(None, 5)]


@pytest.mark.long
@pytest.mark.parametrize("where", ["master", "embedded"])
def test_a_killed_clients_temporary_results_are_deleted(fleet, where):
    script = """
        import asyncio, sys, time
        async def main():
            cluster = mr.Cluster.connect(sys.argv[1]) if sys.argv[1:] else mr.Cluster.local(1)
            async with cluster:
                await cluster.run(mr.Job(), "in.txt", temp_dir="temp")
                print("made", flush=True)
                time.sleep(600)
        asyncio.run(main())"""
    write({"script.py": script})
    url = [fleet.start(workers=1, worker_timeout=1.5).url] if where == "master" else []
    client = fleet.spawn("client", [sys.executable, "script.py", *url])
    client.wait_for_log("made")
    assert list(Path("temp").rglob("part-*"))
    client.kill()
    wait_until(lambda: not os.listdir("temp"))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((len, "in.txt"), {}, "needs an mr.Job"),
        ((COUNT, []), {}, "no input"),
        ((COUNT, 7), {}, "an input is a path"),
        ((COUNT, "in.txt", 7), {}, "the output is a path"),
        ((COUNT, "in.txt", "."), {}, "overlaps the input"),
        ((COUNT, "in.txt"), {"reducer": 2}, "no option reducer="),
        ((COUNT, "in.txt"), {"maps": 0}, "whole number from 1"),
        ((COUNT, "in.txt"), {"memory": "lots"}, "such as 256MB"),
        ((COUNT, "in.txt"), {"include": "absent"}, "no such file"),
    ],
)
async def test_wrong_calls_say_what_is_wrong(cluster, arguments, keywords, message):
    with pytest.raises(mr.UsageError, match=message):
        await cluster.run(*arguments, **keywords)


async def test_a_forgotten_await_or_with_is_pointed_out(cluster):
    forgotten = cluster.run(COUNT, "in.txt")
    with pytest.raises(mr.UsageError, match="`await` missing"):
        await cluster.run(COUNT, forgotten)
    forgotten.close()
    with pytest.raises(mr.UsageError, match="async with"):
        await mr.Cluster.sequential().run(COUNT, "in.txt")
