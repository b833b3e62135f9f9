"""Workers that die, stall, come back and leave."""

import ctypes
import re
import signal
import subprocess
import sys

import psutil
import pytest

from asyncmr.wire.jobs import Obstacle
from tests.faults.trail import ids_job
from tests.fleet import is_alive, wait_until


@pytest.mark.long
def test_random_keys_give_each_id_once_when_a_holder_dies_after_a_reduce_has_finished(fleet, case):
    trail = case.trail

    def before(task):
        if task.phase == "reduce" and trail.is_first("reducer"):
            (trail.folder / "finished").write_text(str(task.number))
        elif task.phase == "reduce":
            trail.hold()

    case.start(fleet.start(), 2, 4, job=ids_job(trail, before, random_keys=True))
    fleet.wait_for(case.job, lambda status: status.stages[-1].done == 1)
    case.started(3, phase="reduce")
    finished = int((trail.folder / "finished").read_text())
    fleet.workers[0].kill()
    trail.open()
    case.check()
    assert len(trail.marks(phase="reduce", number=finished)) == 2


def side_file_of_attempt(trail):
    def before(task):
        with open(f"{task.folder}/attempt", "w") as file:
            file.write(str(task.attempt))
        if task.number == 0:
            trail.hold(task.attempt)

    return before


def write_but_do_not_report(fleet, case, attempt):
    """The slot goes on to its end while its worker stands still."""
    worker = fleet.worker(case.started(number=0, attempt=attempt)[0].worker)
    worker.signal(signal.SIGSTOP)
    case.trail.open(attempt)
    wait_until(
        lambda: len([path for path in case.out.glob("_temporary/*/*-extra-0") if path.read_text()]) == 2
    )
    return worker


@pytest.mark.parametrize(("loser", "winner"), [(1, 2), (2, 1)])
@pytest.mark.long
def test_of_two_attempts_that_finish_one_wins_with_its_counters_and_side_files(loser, winner, fleet, case):
    case.start(fleet.start(worker_timeout=60), 2, 0, side_file_of_attempt(case.trail), no_backups=False)
    case.started(number=0, attempt=2)
    late = write_but_do_not_report(fleet, case, loser)
    case.trail.open(winner)
    case.check()
    late.signal(signal.SIGCONT)
    wait_until(lambda: not fleet.scratch_files())
    case.check()
    assert (case.out / "_extra/map-00000/attempt").read_text() == str(winner)


@pytest.mark.long
def test_an_attempt_that_dies_between_writing_and_reporting_does_not_count(fleet, case):
    case.start(fleet.start(worker_timeout=60), 2, 0, side_file_of_attempt(case.trail))
    write_but_do_not_report(fleet, case, 1).kill()
    case.trail.open(2)
    case.check()
    assert (case.out / "_extra/map-00000/attempt").read_text() == "2"


@pytest.mark.long
def test_a_stopped_worker_changes_nothing_and_rejoins(fleet, case):
    trail = case.trail
    case.start(fleet.start(worker_timeout=2), 2, 2, lambda task: task.phase == "reduce" and trail.hold())
    case.started(2, phase="reduce")
    (stopped := fleet.workers[0]).signal(signal.SIGSTOP)
    fleet.master.wait_for_log("w0 is lost")
    trail.open()
    case.check()
    before = {path: path.read_bytes() for path in case.out.iterdir()}
    stopped.signal(signal.SIGCONT)
    stopped.wait_for_log(r"(?s)joining again.*joined")
    assert {path: path.read_bytes() for path in case.out.iterdir()} == before
    wait_until(lambda: not fleet.scratch_files())
    fleet.workers[1].kill()
    case.start(fleet, 2, 2, overwrite=True).check()


@pytest.mark.long
@pytest.mark.parametrize("unseen", [False, True])
def test_a_worker_restarted_on_its_port_with_an_empty_disk_is_a_new_worker(unseen, fleet, case):
    trail = case.trail
    fleet.start(workers=1, worker_timeout=600)
    case.start(fleet, 3, 2, lambda task: (task.phase, task.number) == ("map", 2) and trail.hold())
    case.started(phase="map", number=2)
    port = re.search(r"serving on \S+:(\d+)", fleet.workers[0].log)[1]
    if unseen:
        fleet.master.kill()
    fleet.workers[0].kill()
    trail.open()
    fleet.start_worker("--port", port, name="w0", wait=False)
    if unseen:
        fleet.start_master(worker_timeout=600).wait_for_log("w0 is lost: it was restarted")
    case.check()
    assert len(trail.marks(phase="map")) == 6
    wait_until(lambda: not fleet.scratch_files())


@pytest.mark.long
def test_one_slot_and_eight_reducers_do_not_deadlock_when_the_other_worker_dies(fleet, case):
    trail = case.trail
    case.start(fleet.start(worker_timeout=600), 4, 8, lambda task: task.phase == "reduce" and trail.hold())
    case.started(phase="reduce")
    fleet.workers[0].kill()
    fleet.master.wait_for_log("w0 is lost: it died")
    trail.open()
    case.check()
    assert trail.marks(phase="map", attempt=2)


@pytest.mark.long
def test_with_no_worker_a_job_says_what_it_waits_for_and_later_ends(fleet, case):
    trail = case.trail
    case.start(fleet.start(workers=1), 2, 2, lambda task: trail.hold()).started()
    fleet.workers[0].kill()
    fleet.wait_for(case.job, lambda status: status.obstacle is Obstacle.NO_WORKER)
    trail.open()
    fleet.start_worker()
    case.check()


@pytest.mark.long
def test_holding_the_gil_for_three_timeouts_evicts_nobody(fleet, case):
    case.start(fleet.start(workers=1, worker_timeout=2), 1, 0, lambda task: ctypes.PyDLL(None).sleep(6))
    job = case.job
    case.check()
    assert fleet.status(job).seconds >= 6
    assert "is lost" not in fleet.master.log and len(case.trail.marks()) == 1


def test_no_process_survives_a_killed_worker(fleet, case):
    trail = case.trail

    def before(task):
        for own_session in (False, True):
            subprocess.Popen(
                [sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=own_session
            )
        trail.hold()

    case.start(fleet.start(workers=1), 1, 0, before)
    slot = psutil.Process(case.started()[0].pid)
    wait_until(lambda: len(slot.children()) == 2)
    family = fleet.workers[0].descendants()
    assert len(family) >= 4
    fleet.workers[0].kill()
    wait_until(lambda: not any(map(is_alive, family)))
