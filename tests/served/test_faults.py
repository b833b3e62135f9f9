"""With `--serve-files`, each record counts once and every job ends, whoever dies."""

import signal

import psutil
import pytest

from tests.faults.case import Case
from tests.fleet import ROOT, command, is_alive, output_lines, wait_until
from tests.served.serving import DistantFleet

pytestmark = pytest.mark.long

DRIVER = """
import sys
from pathlib import Path
sys.path.append({root!r})
from tests.faults.trail import Trail, ids_job

async def main(cluster, inputs, output):
    trail = Trail(Path({trail!r}))
    copy = await cluster.run(ids_job(trail, shuffled=False), inputs)
    await cluster.run(ids_job(trail, lambda task: task.phase == "reduce" and trail.hold()), copy, output)
"""


@pytest.fixture
def distant(tmp_path):
    with DistantFleet(tmp_path) as fleet:
        yield fleet


@pytest.fixture
def case(distant, tmp_path):
    """Tasks see its trail, but neither its input nor its output."""
    made = Case(tmp_path / "case")
    made.input, made.out = distant.laptop / "in", distant.laptop / "out"
    made.input.mkdir()
    return made


def test_a_worker_and_the_master_die(distant, case):
    distant.start(workers=2)
    trail = case.trail
    case.start(distant, 4, 2, lambda task: task.phase == "reduce" and trail.hold())
    victim = case.started(2, phase="reduce")[0].worker
    distant.worker(victim).kill()
    distant.master.wait_for_log("is lost")
    distant.master.kill()
    distant.start_master()
    trail.open()
    case.check()
    assert trail.marks(phase="reduce", attempt=2)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_client_that_is_killed_leaves_the_old_output_and_nothing_else(distant, case, number):
    distant.start(workers=1, worker_timeout=2)
    case.write_input(2)
    driver = distant.folder / "driver.py"
    driver.write_text(DRIVER.format(root=str(ROOT), trail=str(case.trail.folder)))
    arguments = ["run", driver, case.input, "-o", case.out, "--serve-files", "--overwrite"]
    case.trail.open()
    done = distant.cli(*arguments)
    assert done.returncode == 0, done.stderr
    assert sorted(output_lines(case.out)) == case.ids
    before = {path: path.is_file() and path.read_bytes() for path in distant.laptop.rglob("*")}

    (case.trail.folder / "gate-go").unlink()
    earlier = case.trail.marks()
    client = distant.spawn("client", command(*arguments, "--master", distant.url))
    (held,) = wait_until(lambda: [each for each in case.trail.marks(phase="reduce") if each not in earlier])
    (server,) = client.descendants()
    assert (case.out / "_temporary").exists() and list(distant.laptop.glob("_asyncmr-*"))
    client.signal(number)
    wait_until(lambda: not is_alive(server))
    assert {path: path.is_file() and path.read_bytes() for path in distant.laptop.rglob("*")} == before
    assert distant.wait_for(held.job).state == "cancelled"
    wait_until(lambda: not distant.scratch_files())


def test_a_job_fails_if_the_file_server_is_killed(distant, case):
    distant.start(workers=1)
    trail, before = case.trail, set(psutil.Process().children())
    case.start(distant, 2, 1, lambda task: trail.hold()).started()
    (server,) = set(psutil.Process().children()) - before
    server.kill()
    trail.open()
    assert "cannot reach the client's files" in str(case.future.exception(120))
    assert not (case.out / "_SUCCESS").exists()
