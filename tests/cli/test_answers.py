"""What a program learns about a run: `--json`, exit codes, and the commands that take a run's id."""

import json
import os
import re
from pathlib import Path

import pytest

import asyncmr as mr
from asyncmr import cli
from asyncmr.errors import Reason
from tests.fleet import ROOT, TOKEN, asyncmr, command, output_lines, wait_until
from tests.user import write

RAISING = """
    async def main(cluster, inputs, output):
        step = await cluster.run(mr.Job(map=lambda line: [print("from a task")]), inputs)
        await cluster.run(mr.Job(), step)
        raise ValueError("the driver's own")"""


@pytest.fixture
def answer(call, capfd, monkeypatch):
    """The exit code and the object. `call` mixes the two streams, so standard output is read apart."""
    real = cli.main

    def main(argv):
        try:
            return real(argv)
        finally:
            printed.append(capfd.readouterr().out)

    def run(*arguments):
        with monkeypatch.context() as patched:
            patched.setattr(cli, "main", main)
            code, _ = call(*arguments, "--json")
        return code, json.loads(printed[-1].splitlines()[-1])

    printed = []
    monkeypatch.setenv("ASYNCMR_TOKEN", TOKEN)
    write({"in/a": "1\n2\n", "job.py": "job = mr.Job()", "full/mine": ""})
    return run


@pytest.mark.parametrize(
    ("source", "arguments", "code", "reason"),
    [
        (None, "in", 2, "wrong use"),
        (None, "in -o out --maps 0", 2, "wrong use"),
        (None, "nothing -o out", 2, "input missing"),
        (None, "in -o full", 2, "output exists"),
        (None, "in -o in/a/b --sequential", 2, "wrong use"),
        (None, "in -o full/mine/out", 2, "output unwritable"),
        ("job = (", "in -o out", 2, "bad job file"),
        ("def pipeline(inputs): mr.read(inputs).count()", "nothing -o out", 2, "input missing"),
        ("job = mr.Job(map=lambda line: 1 / 0)", "in -o out", 1, "task failed"),
        ("job = mr.Job(read=mr.parquet())", "in -o out", 1, "bad input"),
        (RAISING, "in -o out", 1, "driver failed"),
        ("async def main(cluster, inputs, output): raise SystemExit(7)", "in -o out", 7, "driver failed"),
    ],
)
def test_every_failure_has_an_object_and_a_reason(answer, running, source, arguments, code, reason):
    write({"job.py": source} if source else {})
    status, said = answer("run", "job.py", *arguments.split(), "--master", running.url)
    assert (status, said["state"], said["reason"], bool(said["error"])) == (code, "failed", reason, True), (
        said
    )
    assert list(said) == ["id", "state", "reason", "error", "output", "counters"]


def test_a_master_that_is_absent_or_refuses_has_its_reasons(answer, running, monkeypatch, unused_tcp_port):
    assert answer("wait", "nobody", "--master", running.url)[1]["reason"] == "unknown run"
    monkeypatch.setattr("asyncmr.client.remote._FIRST_CONTACT_SECONDS", 0)
    status, said = answer("run", "job.py", "in", "-o", "out", "--master", f"127.0.0.1:{unused_tcp_port}")
    assert (status, said["reason"]) == (2, "master unreachable")
    monkeypatch.setenv("ASYNCMR_TOKEN", "another" * 5)
    assert answer("wait", "nobody", "--master", running.url)[1]["reason"] == "access denied"


WAITING = """
    import os, time
    def wait(line):
        open({folder!r} + "/begun", "w").close()
        while not os.path.exists({folder!r} + "/go"):
            time.sleep(0.01)
        yield line
    async def main(cluster, inputs, output):
        await cluster.run(mr.Job(map=wait), inputs, output)"""


@pytest.mark.long
def test_a_run_that_is_going_keeps_others_out_and_may_lose_its_client_or_be_cancelled(
    answer, call, fleet, here
):
    master = ("--master", fleet.start(workers=1, worker_timeout=1.5).url)
    write({"waiting.py": WAITING.format(folder=str(here))})

    def start(name):
        client = fleet.spawn(
            "client", command("run", "waiting.py", "in", "-o", name, "--run-id", name, *master)
        )
        wait_until(Path("begun").exists)
        os.remove("begun")
        return client

    def ending(*arguments):
        status, said = answer(*arguments, *master)
        return status, said["state"], said["reason"]

    client = start("first")
    assert ending("run", "job.py", "in", "-o", "first") == (2, "failed", "output busy")
    assert call("cancel", "first", *master)[0] == 0
    assert ending("wait", "first") == (1, "cancelled", "cancelled") and client.process.wait(60) == 1
    start("second").kill()
    write({"go": ""})
    assert ending("wait", "second") == (1, "stopped", "client lost")


def test_the_reasons_of_faults_around_the_tasks(answer, running, monkeypatch):
    def ending(job, output, *flags):
        write({"job.py": job})
        status, said = answer("run", "job.py", "in", "-o", output, *flags)
        return status, said["reason"]

    master = ("--master", running.url)
    half = """
        async def main(cluster, inputs, output):
            await cluster.run(mr.Job(), inputs, output + "/first")
            raise ValueError"""
    assert ending(half, "half", *master) == (1, "driver failed")
    assert ending(half, "half", *master) == (2, "output unfinished")
    in_the_way = f"""
        import os
        job = mr.Job(map=lambda line: [os.makedirs({os.getcwd()!r} + "/out/_SUCCESS/mine", exist_ok=True)])"""
    assert ending(in_the_way, "out", *master) == (1, "commit failed")
    monkeypatch.setenv("ASYNCMR_SCRATCH_DIR", "in/a/scratch")
    assert ending("job = mr.Job()", "other") == (2, "machine failed")


def test_a_fault_of_our_own_is_answered_too(here, capfd, monkeypatch):
    monkeypatch.setattr("asyncmr.cli.wait.ask_master", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli.main(["wait", "some", "--json"])
    assert json.loads(capfd.readouterr().out)["reason"] == "internal error"


def test_the_docs_list_every_reason():
    listed = re.findall(r"^\| `([a-z ]+)` \| \d", (ROOT / "docs/runs.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(Reason)


def test_nothing_that_the_user_prints_reaches_standard_output(here):
    job = """
        import atexit, os
        print("at import")
        atexit.register(print, "at exit")
        async def main(cluster, inputs, output):
            os.system("echo from a child")
            job = mr.Job(map=lambda line: [print("task") or mr.increment("x", 1e999) or 1])
            await cluster.run(job, inputs, output)"""
    write({"job.py": job, "in/a": "1\n"})
    done = asyncmr("run", "job.py", "in", "-o", "out", "--json")
    said = json.loads(done.stdout)
    assert (done.returncode, said["state"], said["reason"], said["error"]) == (0, "succeeded", None, None)
    assert (said["output"], said["counters"]["output_records"], said["counters"]["x"]) == (
        str(here / "out"),
        1,
        None,
    )
    assert all(text in done.stderr for text in ("at import", "at exit", "from a child", "task"))


def test_a_jobs_own_parameters_win_over_the_new_flags(here, call):
    job = """
        def job(json: bool = False, priority: str = "", run_id: str = ""):
            return mr.Job(map=lambda line: [f"{json} {priority} {run_id}"])"""
    write({"job.py": job, "in/a": "1\n"})
    flags = "--sequential --json --priority high --run-id /x/"
    status, said = call("run", "job.py", "in", "-o", "out", *flags.split())
    assert (status, output_lines("out"), '"state"' in said) == (0, ["True high /x/"], False), said


def test_a_driver_that_raises_has_failed_wherever_it_is_shown(answer, call, running):
    write({"job.py": RAISING})
    master = ("--master", running.url)
    _, said = answer("run", "job.py", "in", "-o", "out", *master)
    run = said["id"]
    assert answer("wait", run, *master) == (1, said)
    assert re.search(f"^{run} +failed +2 +steps", call("jobs", *master)[1], re.MULTILINE)
    assert "ValueError: the driver's own" in call("status", run, *master)[1]
    steps = json.loads(call("status", run, "--json", *master)[1])["steps"]
    assert [(step["step"], step["state"]) for step in steps] == [(1, "succeeded"), (2, "succeeded")]
    assert "ValueError: the driver's own" in call("status", steps[0]["id"], *master)[1]
    assert "from a task" in call("logs", run, *master)[1]
    assert call("cancel", run, *master) == (0, f"run {run} had already failed\n")


def test_a_detached_job_can_be_waited_for(answer, running):
    _, said = answer("run", "job.py", "in", "-o", "out", "--detach", "--priority", 3, "--master", running.url)
    assert said["state"] == "running"
    status, ended = answer("wait", said["id"], "--master", running.url)
    assert (status, ended["counters"]["output_records"], output_lines("out")) == (0, 2, ["1", "2"])
    assert json.loads(running.get(f"/api/jobs/{said['id']}"))["settings"]["priority"] == 3


def test_a_block_is_one_run_and_outside_a_block_each_action_is(running, here):
    def latest():
        run = json.loads(running.get("/api/runs"))["runs"][0]
        return run["state"], run["step_count"], run["error"].strip().rpartition("\n")[2]

    with pytest.raises(KeyError), running.cluster():
        raise KeyError(mr.items([1]).count() + mr.items([1, 2]).count())
    assert latest() == ("failed", 2, "KeyError: 3")
    mr.use(cluster := running.cluster())
    try:
        assert mr.items([1]).persist().count() == 1 and latest() == ("succeeded", 2, "")
        with pytest.raises(mr.JobFailed) as failure:
            mr.items([1]).map(lambda _: 1 / 0).persist().count(max_attempts=1)
        assert latest()[:2] == ("failed", 1) and failure.value.reason == "task failed"
    finally:
        mr.use(None)
        cluster.close()


@pytest.mark.long
def test_a_client_says_that_it_has_lost_its_master_and_then_that_it_is_back(fleet, here):
    fleet.start_master()
    write({"job.py": "job = mr.Job()", "in/a": "1\n"})
    client = fleet.spawn("client", command("run", "job.py", "in", "-o", "out", "--master", fleet.url))
    wait_until(lambda: json.loads(fleet.get("/api/runs"))["runs"])
    fleet.master.kill()
    client.wait_for_log("lost the master at")
    fleet.start_master()
    client.wait_for_log("answers again")
    fleet.start_worker()
    assert client.process.wait(60) == 0


def test_head_shows_inputs_and_outputs_reads_little_and_never_unpickles(here, call):
    write(
        {"a.csv": "x,y\n1,\x1b\n2,b\n", "late.jsonl": '{"n": 1}\n' * 100_000 + "{broken\n", "t": "a\x1b\nb\n"}
    )
    assert call("head", "a.csv", "-n", 1) == (0, "{'x': '1', 'y': '\\x1b'}\n")
    assert call("head", "t") == (0, "a\\x1b\nb\n")
    assert call("head", "late.jsonl") == (0, "{'n': 1}\n" * 10)
    with mr.Cluster.sequential():
        mr.items([{"day": 1, "n": 2}]).write("table", mr.parquet(partition_by=["day"]))
        mr.items([1]).write("pickles", mr.pairs())
    status, said = call("head", "table")
    assert (status, eval(said)) == (0, {"day": 1, "n": 2})
    for path in ("pickles", *Path("pickles").glob("part-*")):
        status, said = call("head", path)
        assert (status, "can run code" in said) == (2, True)
    os.mkdir("empty")
    assert (call("head", "empty"), call("head", "missing")[0]) == ((0, ""), 2)
