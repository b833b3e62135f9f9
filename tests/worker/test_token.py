"""The dashboard's key opens tasks' logs and errors, so the token must never be in them."""

import os
import subprocess
from pathlib import Path

import pytest

import asyncmr as mr
from asyncmr.wire.http.secrecy import Mask
from asyncmr.worker.slot import PipeCapture
from tests.fleet import TOKEN, asyncmr, output_lines

LOOKING = """
import os, psutil
import asyncmr as mr

def look(_):
    slot = psutil.Process()
    for variables in (os.environ, slot.environ(), slot.parent().environ()):
        yield f"{variables.get('ASYNCMR_TOKEN')} {variables.get('OTHER')}"

job = mr.Job(map=look)
"""


@pytest.mark.parametrize("where", ["embedded", "cluster"])
def test_a_task_has_every_variable_but_the_token(where, fleet, tmp_path):
    (tmp_path / "job.py").write_text(LOOKING)
    (tmp_path / "in").write_text("one\n")
    fleet.env["OTHER"] = "kept"
    flags = ["--master", fleet.start(workers=1).url] if where == "cluster" else []
    done = asyncmr("run", "job.py", "in", "-o", "out", *flags, env=fleet.env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert output_lines(tmp_path / "out") == ["None kept"] * 3


@pytest.mark.long
def test_a_token_that_a_task_comes_by_is_masked_in_its_logs_and_errors(fleet, tmp_path):
    (tmp_path / "in").write_text("one\n")
    fleet.env["SUDO_COMMAND"] = f"env ASYNCMR_TOKEN={TOKEN} python"

    def tell(_):
        print("printed", os.environ["SUDO_COMMAND"])
        subprocess.run("echo by a child $SUDO_COMMAND >&2", shell=True)
        raise ValueError("raised " + os.environ["SUDO_COMMAND"])

    running = fleet.start(workers=1).submit(
        mr.Job(map=tell), tmp_path / "in", tmp_path / "out", max_attempts=1
    )
    with pytest.raises(mr.JobFailed, match=r"raised env ASYNCMR_TOKEN=\[token\] python"):
        running.result(60)
    (job,) = {word[4:] for word in fleet.workers[0].log.split() if word.startswith("job=")}
    logs = fleet.cli("logs", job).stdout
    assert "printed env ASYNCMR_TOKEN=[token] python" in logs
    assert "by a child env ASYNCMR_TOKEN=[token] python" in logs
    kept = [path for path in Path(fleet.folder).rglob("*") if path.is_file()]
    assert [path for path in kept if f"={TOKEN}".encode() in path.read_bytes()] == []


async def test_a_token_is_masked_across_writes_and_where_the_log_is_cut():
    output = PipeCapture(Mask(TOKEN))
    for piece in ("x" * 4090 + TOKEN[:9], TOKEN[9:] + "x" * 20_000):
        os.write(output.write_end, piece.encode())
        output._read()
    text = output.take()
    output.close()
    os.close(output.write_end)
    assert text.startswith("x" * 4090 + "[token\n[")
