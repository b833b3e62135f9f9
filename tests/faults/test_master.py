"""A master that is killed, stopped, or cannot write its journal."""

import resource
import shutil
import signal
import sys
import time
from itertools import count

import psutil
import pytest

import asyncmr as mr
from tests.fleet import ROOT, output_lines, wait_until


def test_a_waiting_client_never_notices_and_no_finished_task_runs_again(fleet, case):
    trail = case.trail
    case.start(fleet.start(), 6, 4, lambda task: task.number >= 2 and trail.hold(task.phase))
    for phase, begun in (("map", 4), ("reduce", 2)):
        case.started(begun, phase=phase)
        fleet.master.kill()
        trail.open(phase)
        fleet.start_master()
    case.check()
    assert {mark.attempt for mark in trail.marks(phase="map")} == {1} and len(trail.marks()) == 10
    assert not any("joining again" in worker.log for worker in fleet.workers)


@pytest.mark.long
def test_a_finished_job_is_history_after_a_restart(fleet, case):
    job = case.start(fleet.start(workers=1), 2, 2).check().job
    before = fleet.status(job)
    fleet.master.kill()
    fleet.start_master()
    assert fleet.status(job) == before


@pytest.mark.long
def test_killed_after_each_step_of_overwriting_it_finishes_the_whole_output(fleet, case, tmp_path):
    def start_master():
        fleet.start_master(module="tests.faults.dying_master", cwd=ROOT, env={"DIE_AT": str(tmp_path / "at")})

    start_master()
    fleet.start_worker()
    case.write_input(2)
    old = mr.Job(map=lambda line: [(line, "old")], reduce=mr.values, reducers=3)
    for step in count(1):
        mr.run(old, case.input, case.out, sequential=True, overwrite=True)
        (tmp_path / "at").write_text(str(step))
        case.start(fleet, 2, 0, overwrite=True)
        wait_until(lambda: case.future.done() or fleet.master.process.poll())
        if case.future.done():
            break
        if (case.out / "_SUCCESS").exists():
            assert output_lines(case.out) in (case.ids, ["old"] * len(case.ids))
        start_master()
        case.check()
    assert step > 10


@pytest.mark.long
def test_stopped_for_three_timeouts_it_evicts_nobody(fleet, case):
    trail = case.trail
    case.start(fleet.start(worker_timeout=2), 2, 2, lambda task: trail.hold()).started(2)
    fleet.master.signal(signal.SIGSTOP)
    time.sleep(6)  # The fault itself.
    fleet.master.signal(signal.SIGCONT)
    trail.open()
    case.check()
    assert "is lost" not in fleet.master.log and len(trail.marks()) == 4


@pytest.mark.long
def test_with_a_full_disk_it_stops_and_commits_nothing_until_it_is_restarted(fleet, case):
    trail = case.trail
    case.start(fleet.start(workers=1), 2, 2, lambda task: trail.hold()).started()
    size_bytes = (fleet.folder / "state/journal.sqlite-wal").stat().st_size
    psutil.Process(fleet.master.process.pid).rlimit(resource.RLIMIT_FSIZE, (size_bytes, size_bytes))
    trail.open()
    assert fleet.master.process.wait(60) != 0
    assert "cannot write the journal" in fleet.master.log and "Traceback" not in fleet.master.log
    assert not (case.out / "_SUCCESS").exists()
    fleet.start_master()
    case.check()
    wait_until(lambda: not fleet.scratch_files())


def test_a_second_master_on_the_state_folder_is_refused(fleet):
    fleet.start_master()
    flags = ["--port", 0, "--state-dir", fleet.folder / "state"]
    second = fleet.spawn("second", [sys.executable, "-m", "asyncmr.master", *flags])
    assert second.process.wait(60) == 2 and "another master is using" in second.log


@pytest.mark.long
def test_an_output_deleted_while_it_is_down_ends_the_job(fleet, case):
    trail = case.trail
    case.start(fleet.start(workers=1), 1, 1, lambda task: trail.hold()).started()
    fleet.master.kill()
    shutil.rmtree(case.out)
    fleet.start_master()
    assert "deleted or taken over" in case.error()
