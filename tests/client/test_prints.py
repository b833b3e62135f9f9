"""What tasks print reaches the client's terminal while their job runs."""

import asyncio
import sys
import time
from pathlib import Path

import pytest

import asyncmr as mr
from asyncmr.client.prints import NewLines
from asyncmr.wire.jobs import Printed
from tests.user import write


def test_a_line_is_shown_once_however_often_it_is_sent():
    lines = NewLines()
    assert lines.take([Printed(1, "a\na\nerror\nhal", False)]) == ["a", "a", "error"]
    assert lines.take([Printed(1, "a\na\nb\nerror\nhal", False), Printed(2, "a\n", True)]) == ["b", "a"]
    assert lines.take([Printed(1, "a\na\nb\na\nerror\nhalf", True)]) == ["a", "half"]


async def test_prints_come_while_the_task_runs_and_cannot_command_the_terminal(cluster, capsys):
    gate = Path("gate").resolve()

    def chatty(record):
        print("before \x1b[2J")
        print("complaint", file=sys.stderr)
        while not gate.exists():
            time.sleep(0.01)
        print("after")

    run = asyncio.ensure_future(cluster.compute(mr.items([1]).map(chatty), no_backups=True))
    shown = ""
    async with asyncio.timeout(60):
        while "complaint" not in shown:
            await asyncio.sleep(0.02)
            shown += capsys.readouterr().err
    gate.touch()
    await run
    assert (shown + capsys.readouterr().err).splitlines() == ["before \\x1b[2J", "complaint", "after"]


async def test_a_flood_is_bounded(cluster, capsys):
    await cluster.compute(mr.items(range(20_000)).map(print), maps=4)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 1001
    assert "more than is shown" in lines[-1]


async def test_each_failed_attempt_is_heard(cluster, capsys):
    def failing(record):
        print("attempt", mr.current_task().attempt)
        raise ValueError

    with pytest.raises(mr.JobFailed):
        await cluster.compute(mr.items([1]).map(failing), max_attempts=2)
    assert capsys.readouterr().err.splitlines() == ["attempt 1", "attempt 2"]


def test_the_command_shows_prints_once(call, running, monkeypatch):
    monkeypatch.setenv("ASYNCMR_TOKEN", running.env["ASYNCMR_TOKEN"])
    write({"job.py": "job = mr.Job(map=lambda line: print('saw', line))", "in": "x\n"})
    code, text = call("run", "job.py", "in", "-o", "out", "--master", running.url, "--no-backups")
    assert (code, text.count("saw x")) == (0, 1)
