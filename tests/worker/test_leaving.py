"""Every job here allows one attempt a task, so it fails if a worker's leaving is charged to a task."""

import re
import signal
from contextlib import suppress

import psutil
import pytest

from tests.fleet import is_alive, wait_until
from tests.worker.gated import GatedJob


def begin(fleet, folder, grace):
    """One worker that holds the output of map 0 and is inside map 1."""
    job = GatedJob(folder, ungated=1)
    fleet.start_master()
    worker = fleet.start_worker("--grace", grace)
    name = fleet.detach(*job.arguments, "--max-attempts", 1)
    job.wait_for_starts(2)
    return job, name, worker


def finish(fleet, job, name):
    job.open_gate()
    status = fleet.wait_for(name)
    assert status.state == "succeeded", status.error
    job.check_output()


@pytest.mark.long
def test_a_draining_worker_finishes_its_task_takes_no_other_and_serves_its_output(fleet, tmp_path):
    job, name, leaving = begin(fleet, tmp_path, grace=600)
    fleet.start_worker()
    leaving.signal(signal.SIGTERM)
    wait_until(lambda: b"asyncmr_slots 1" in fleet.get("/metrics"), what="the master's hearing of it")
    finish(fleet, job, name)
    assert leaving.process.wait(60) == 0
    assert sorted(number for number, _ in job.starts()) == [0, 1, 2, 3]
    assert re.findall(r"task=(\S+) attempt=1 done", leaving.log) == ["map-0", "map-1"]


@pytest.mark.parametrize("how", ["the grace period ends", "SIGINT follows", "every process gets SIGTERM"])
@pytest.mark.long
def test_a_task_that_is_cut_short_is_given_back(fleet, tmp_path, how):
    job, name, leaving = begin(fleet, tmp_path, grace=0.2 if how == "the grace period ends" else 600)
    processes = leaving.descendants()
    leaving.signal(signal.SIGTERM)
    leaving.wait_for_log("leaving within")
    if how == "SIGINT follows":
        leaving.signal(signal.SIGINT)
    elif how == "every process gets SIGTERM":
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
    assert leaving.process.wait(60) == 0
    assert not any(map(is_alive, processes))
    assert not list(leaving.scratch.iterdir())
    fleet.master.wait_for_log("worker w0 left")
    fleet.start_worker()
    finish(fleet, job, name)
    assert [number for number, _ in job.starts()].count(1) == 2


@pytest.mark.long
def test_an_idle_worker_does_not_wait_for_a_master_that_is_down(fleet):
    fleet.start_master()
    worker = fleet.start_worker("--grace", 600)
    fleet.master.kill()
    worker.signal(signal.SIGTERM)
    assert worker.process.wait(30) == 0
