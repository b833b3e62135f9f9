"""Who may write an output, side files, and jobs that are detached, cancelled or abandoned."""

import os
from pathlib import Path

import psutil
import pytest

import asyncmr as mr
from asyncmr.errors import UsageError
from tests.faults.trail import ids_job
from tests.fleet import command, is_alive, output_lines, wait_until

HELD_JOB = """
import os, time
import asyncmr as mr

def job(gate: str = "") -> mr.Job:
    def gather(key, lines):
        while gate and mr.current_task().number == 3 and not os.path.exists(gate):
            open(f"{gate}-{os.getpid()}", "w").close()
            time.sleep(0.01)
        return lines
    return mr.Job(map=lambda line: [(line, line)], reduce=gather)
"""


@pytest.fixture
def held(case, tmp_path):
    """The arguments of a run whose last reducer waits for the gate, and a wait for that reducer's slot."""
    case.write_input(2)
    (tmp_path / "job.py").write_text(HELD_JOB)
    gate = case.trail.folder / "gate-go"

    def slot():
        return psutil.Process(int(wait_until(lambda: [*gate.parent.glob("gate-go-*")])[0].name.split("-")[2]))

    return [tmp_path / "job.py", case.input, "-o", case.out, "--reducers", 4, "--gate", gate], slot


def test_a_second_job_to_one_output_is_refused(steady, case):
    trail = case.trail
    case.start(steady, 1, 1, lambda task: trail.hold()).started()
    second = mr.Job(map=lambda line: ["intruder"])
    with pytest.raises(UsageError, match="another job is writing"):
        steady.submit(second, case.input, case.out).result(60)
    with pytest.raises(UsageError, match="another job is writing"):
        mr.run(second, case.input, case.out, sequential=True, overwrite=True)
    trail.open()
    case.check()


def test_a_smaller_rerun_over_a_killed_jobs_leftovers_has_no_stale_part(held, fleet, steady, case):
    arguments, slot = held
    killed = fleet.spawn("run", command("run", *arguments, "--slots", 1))
    waiting = slot()
    wait_until(lambda: len([*case.out.glob("_temporary/*/*-part*")]) >= 2)
    killed.kill()
    wait_until(lambda: not is_alive(waiting))
    assert len(case.start(steady, 2, 2, overwrite=True).check().files) == 2


def test_a_detached_job_goes_on_without_its_client(held, steady, case):
    arguments, slot = held
    job = steady.detach(*arguments)
    slot()
    case.trail.open()
    assert steady.wait_for(job).state == "succeeded"
    assert sorted(output_lines(case.out)) == case.ids


@pytest.mark.long
def test_cancelling_kills_the_tasks_and_keeps_the_old_output(held, steady, case):
    arguments, slot = held
    case.start(steady, 2, 2).check()
    job = steady.detach(*arguments, "--overwrite")
    waiting = slot()
    done = steady.cli("cancel", job)
    assert (done.returncode, steady.status(job).state) == (0, "cancelled")
    wait_until(lambda: not is_alive(waiting) and not steady.scratch_files())
    case.check()
    assert steady.cli("cancel", "no-such-job").returncode == 2


def test_only_the_side_files_of_winners_appear(steady, case):
    def note(task):
        Path(task.folder, "deep").mkdir()
        Path(task.folder, f"deep/attempt-{task.attempt}").write_text(task.phase)
        if task.attempt == 1:
            os.abort() if task.number else 1 / 0

    case.start(steady, 2, 2, job=ids_job(case.trail, note)).check()
    found = {str(path.relative_to(case.out)): path.read_text() for path in case.out.glob("_extra/*/*/*")}
    phases = ("map", "reduce")
    assert found == {f"_extra/{each}-0000{n}/deep/attempt-2": each for each in phases for n in (0, 1)}


@pytest.mark.long
def test_a_killed_clients_temporary_results_are_deleted(fleet, case, tmp_path):
    case.write_input(1)
    (tmp_path / "steps.py").write_text(
        "import asyncio, asyncmr as mr\n"
        "async def main(cluster, inputs, output):\n"
        "    await cluster.run(mr.Job(map=lambda line: [(line, 1)]), inputs)\n"
        "    print('made', flush=True)\n"
        "    await asyncio.sleep(600)\n"
    )
    fleet.start(workers=1, worker_timeout=1.5)
    flags = ["-o", case.out, "--master", fleet.url, "--temp-dir", tmp_path / "temp"]
    client = fleet.spawn("run", command("run", tmp_path / "steps.py", case.input, *flags))
    client.wait_for_log("made")
    assert list(tmp_path.glob("temp/*/*/_SUCCESS"))
    client.kill()
    wait_until(lambda: not list(tmp_path.glob("temp/*")))
