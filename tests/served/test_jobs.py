"""Runs with `--serve-files`, on a cluster that does not see the client's folder."""

import json
import os
import socket
from collections import Counter
from itertools import product

import pyarrow.parquet as pq
import pytest

import asyncmr as mr
from asyncmr.client.file_server import FileServer
from asyncmr.errors import JobFailed, UsageError
from asyncmr.output.commit_plan import SKIPPED
from asyncmr.storage import store_for
from tests.faults.trail import Trail, ids_job
from tests.fleet import TOKEN, WORKLOADS, output_lines, wait_until
from tests.served.serving import DistantFleet

LINES = [f"{word} {word[:2]} {word[-1]}" for word in map("".join, product("abcdefg", repeat=4))]
COUNTS = Counter(word for line in LINES for word in line.split())
COUNTING = mr.Job(map=lambda line: [(word, 1) for word in line.split()], reduce=mr.sum)


@pytest.fixture(scope="module")
def distant(tmp_path_factory):
    with DistantFleet(tmp_path_factory.mktemp("distant")) as fleet:
        yield fleet.start(workers=1, slots=2)


@pytest.fixture
def here(distant, tmp_path):
    """A folder of the client's, with the input in `in`."""
    folder = distant.laptop / tmp_path.name
    (folder / "in").mkdir(parents=True)
    for number in range(3):
        (folder / f"in/{number}.txt").write_text("".join(f"{line}\n" for line in LINES[number::3]))
    return folder


def counts_in(lines):
    return {word: int(count) for word, count in map(str.split, lines)}


@pytest.mark.long
def test_a_cache_is_on_the_clients_disk_too(distant, here):
    arguments = ["run", WORKLOADS / "wordcount.py", "in", "-o", "out", "--overwrite", "--cache", "cache"]
    assert "could not be kept" not in distant.cli(*arguments, "--serve-files", cwd=here).stderr
    (here / "in/more.txt").write_text("more\n")
    for account in ("map: 3 files reused, 1 new", "map: 4 files reused; reduce: reused"):
        assert account in distant.cli(*arguments, "--serve-files", cwd=here).stderr
        assert counts_in(output_lines(here / "out")) == COUNTS + Counter(more=1)


def test_a_cache_opens_nothing_beside_it_and_notes_its_use(distant, here):
    def peek(_):
        with pytest.raises(PermissionError):
            store_for(private).get(private)
        return ["refused"]

    (here / "private").write_text("private")
    private = str(here / "private")
    with distant.cluster(cache=here):
        peeking = mr.read(here / "in/0.txt").map_split(peek)
        assert set(peeking.collect()) == {"refused"}
        entries = list(here.glob("v1/*.entry"))
        for entry in entries:
            os.utime(entry, (1, 1))
        peeking.collect()
    assert entries and all(entry.stat().st_mtime > 1 for entry in entries)


@pytest.mark.long
def test_a_single_file_of_a_named_run_is_marked_as_done(distant, here):
    arguments = ["run", WORKLOADS / "wordcount.py", "in", "-o", "one", "--single-file", "--run-id", "daily"]
    written = set()
    for _ in range(2):
        done = distant.cli(*arguments, "--serve-files", cwd=here)
        assert done.returncode == 0 and "side files" not in done.stderr, done.stderr
        written.add((here / "one").stat().st_mtime_ns)
    assert counts_in((here / "one").read_text().splitlines()) == COUNTS and len(written) == 1


def test_a_command_reads_and_writes_the_clients_disk(distant, here):
    arguments = ["run", WORKLOADS / "wordcount.py", "in", "-o", "out"]
    done = distant.cli(*arguments, "--serve-files", "--maps", 5, "--reducers", 2, cwd=here)
    assert done.returncode == 0, done.stderr
    assert counts_in(output_lines(here / "out")) == COUNTS
    assert sorted(path.name for path in here.iterdir()) == ["in", "out"]
    assert not (here / "out/_temporary").exists()


@pytest.mark.long
def test_without_the_flag_it_fails_and_with_detach_it_is_refused(distant, here):
    arguments = ["run", WORKLOADS / "wordcount.py", "in", "-o", "out"]
    assert "--serve-files" in distant.cli(*arguments, cwd=here).stderr
    refused = distant.cli(*arguments, "--serve-files", "--detach", cwd=here)
    assert refused.returncode == 2 and "--detach does not work with --serve-files" in refused.stderr


def test_temporary_results_last_as_long_as_the_cluster(distant, here):
    with distant.cluster():
        words = mr.read(here / "in").flat_map(str.split).persist()
        assert dict(words.group_by().count().collect()) == COUNTS
        assert words.count() == COUNTS.total()
        assert list(distant.laptop.glob("_asyncmr-*"))
    assert not list(distant.laptop.glob("_asyncmr-*"))


async def test_tasks_read_the_results_that_they_capture(distant, here):
    async with distant.cluster() as earlier:
        results = [
            (await earlier.compute({"named": mr.items(COUNTS)}, here / "counts"))["named"],
            await earlier.run(COUNTING, here / "in", here / "counts.tsv", single_file=True),
        ]
    async with distant.cluster() as cluster:
        results.append(await cluster.run(COUNTING, here / "in"))
        job = mr.Job(map_split=lambda _: [(len(list(each.records())), 1) for each in results], reduce=mr.sum)
        assert list((await cluster.run(job, here / "in/0.txt", maps=1)).records()) == [(len(COUNTS), 3)]
    assert counts_in((here / "counts.tsv").read_text().splitlines()) == COUNTS
    assert sorted(path.name for path in here.iterdir()) == ["counts", "counts.tsv", "in"]


def test_named_and_partitioned_outputs_get_one_schema_and_keep_other_partitions(distant, here):
    rows = [{"day": number % 3, "value": number if number < 50 else number + 0.5} for number in range(100)]
    table = mr.parquet(partition_by=["day"])
    with distant.cluster():
        mr.write(here / "out", {"table": mr.items(rows).to(table), "lines": mr.read(here / "in")}, maps=4)
        mr.items(rows).write(here / "days", table, maps=4)
        mr.items([{"day": 0, "value": 0.25}]).write(here / "days", table, overwrite_partitions=True)
        kept = mr.read(here / "days").map(lambda row: row["value"]).collect()
    assert sorted(pq.read_table(here / "out/table")["value"].to_pylist()) == [row["value"] for row in rows]
    assert sorted(output_lines(here / "out/lines")) == sorted(LINES)
    assert sorted(kept) == sorted([0.25, *(row["value"] for row in rows if row["day"])])


def test_users_see_their_own_paths(distant, here):
    paths = sorted(map(str, (here / "in").iterdir()))
    with distant.cluster(max_attempts=1) as cluster:
        assert mr.read(here / "in", mr.files()).map(lambda file: file[0]).collect() == paths
        assert mr.read(here / "in").map(lambda _: mr.current_task().path).distinct().sort().collect() == paths
        with pytest.raises(JobFailed, match=f"{here}/in/1.txt, line 1"):
            mr.read(here / "in").map(lambda line: 1 / (line != LINES[1])).collect()
        job = mr.Job(map=lambda line: [1 / (line != LINES[1])])
        cluster.block(cluster.run(job, here / "in", here / "out", skip_bad_records=1, max_attempts=4))
        with pytest.raises(UsageError, match=f"the output {here}/out exists"):
            cluster.block(cluster.run(job, here / "in", here / "out"))
    assert json.loads((here / "out" / SKIPPED).read_text())["file"] == paths[1]


def test_the_credential_is_in_no_page_or_log(distant, here, monkeypatch):
    admit, given = FileServer.admit, []
    monkeypatch.setattr(FileServer, "admit", lambda *all: given.append(admit(*all)) or given[-1])
    trail = Trail(distant.folder)
    (here / "ids").write_text("1\n")
    running = distant.submit(
        ids_job(trail, lambda _: trail.hold(), shuffled=False), here / "ids", here / "out"
    )
    job = wait_until(trail.marks)[0].job
    paths = ["/status", f"/status/jobs/{job}", f"/api/jobs/{job}", f"/api/jobs/{job}/attempts", "/metrics"]
    shown = [distant.get(path).decode() for path in paths]
    distant.get(f"/v1/jobs/{job}/brief").index(given[0].secret.encode())  # Workers do get it.
    trail.open()
    running.result(60)
    shown += [distant.master.log, distant.workers[0].log, (here / "out/_SUCCESS").read_text()]
    assert not [text for text in shown if given[0].secret in text]


def test_a_client_that_cannot_be_reached_is_named(distant, here, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cluster = distant.cluster()
        address = cluster._engine._files.address = f"127.0.0.1:{closed.getsockname()[1]}"
        with cluster, pytest.raises(UsageError, match=f"client's files at {address} .*ASYNCMR_FILES_ADDRESS"):
            mr.read(here / "in").write(here / "out")
    monkeypatch.setenv("ASYNCMR_TOKEN", TOKEN)
    monkeypatch.setenv("ASYNCMR_FILES_ADDRESS", "laptop")
    with pytest.raises(UsageError, match="ASYNCMR_FILES_ADDRESS is 'laptop': give HOST:PORT"):
        mr.run(COUNTING, here / "in", here / "out", master=distant.url, serve_files=True)
    monkeypatch.setenv("ASYNCMR_FILES_ADDRESS", "localhost:0")
    mr.run(COUNTING, here / "in", here / "out", master=distant.url, serve_files=True)
    assert counts_in(output_lines(here / "out")) == COUNTS


@pytest.mark.long
def test_a_streaming_job(distant, here):
    done = distant.cli("stream", "in", "-o", "out", "--mapper", "cat", "--serve-files", cwd=here)
    assert done.returncode == 0, done.stderr
    assert sorted(line.rstrip("\t") for line in output_lines(here / "out")) == sorted(LINES)
