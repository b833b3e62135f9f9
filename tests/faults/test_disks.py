"""Damaged, unwritable and full disks. A limit on the size of files stands in for a full one."""

import os
import resource
import shutil

import psutil
import pytest

import asyncmr as mr
from tests.faults.trail import ids_job
from tests.fleet import wait_until

LIMIT_BYTES = 200_000


def flip_a_byte(path, first_map_bytes):
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, first_map_bytes + 40)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), first_map_bytes + 40)


def cut_at_a_boundary(path, first_map_bytes):
    os.truncate(path, first_map_bytes)


def delete(path, first_map_bytes):
    path.unlink()


@pytest.mark.parametrize("damage", [flip_a_byte, cut_at_a_boundary, delete])
@pytest.mark.long
def test_a_damaged_spill_file_is_detected_and_its_map_runs_again(damage, fleet, case):
    trail = case.trail
    case.start(fleet.start(workers=1), 3, 6, lambda task: task.phase == "map" and trail.hold(task.number))
    trail.open(0)
    case.started(number=1)
    sizes = {path: path.stat().st_size for path in fleet.workers[0].scratch.rglob("slot-*-reduce-*")}
    trail.open(1)
    case.started(number=2)
    # The first worker holds the first four reducers, so this one is fetched over the network.
    damage(*next((path, size) for path, size in sizes.items() if path.name.endswith("-5")))
    fleet.start_worker()
    trail.open(2)
    case.check()
    assert len(trail.marks(phase="map", number=1)) == 2
    assert "(damaged)" in fleet.workers[1].log


def break_scratch(worker):
    (folder,) = worker.scratch.iterdir()
    shutil.rmtree(folder)
    folder.touch()  # Permissions would not stop root.


@pytest.mark.long
def test_tasks_avoid_a_worker_that_cannot_write_and_fail_by_name_when_none_can(fleet, case):
    fleet.start(workers=3)
    break_scratch(fleet.workers[0])
    case.start(fleet, 12, 3).check().delete()
    assert "cannot write the scratch file" in fleet.workers[0].log
    assert {mark.worker for mark in case.trail.marks()} <= {"w1", "w2"}
    wait_until(lambda: not fleet.scratch_files())
    for worker in fleet.workers[1:]:
        break_scratch(worker)
    assert f"cannot write the scratch file {fleet.folder}/scratch-w" in case.start(fleet, 12, 3).error()


@pytest.mark.parametrize(("stage", "file"), [("spill", "-reduce-0"), ("merge", "-run-"), ("output", "-part")])
def test_a_full_disk_in_a_slot_commits_nothing(stage, file, steady, case):
    def fill_disk_if(wanted):
        limit = LIMIT_BYTES if stage == wanted else resource.RLIM_INFINITY
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

    def spread(line):
        fill_disk_if("spill")
        yield line, os.urandom(10_000).hex()

    def gather(key, values):
        fill_disk_if("output")
        yield from values

    job = mr.Job(map=spread, sort_values=lambda value: fill_disk_if("merge"), reduce=gather)
    error = case.start(steady, 1, 1, job=job, memory="2MB").error()
    assert "cannot write" in error and file in error and "File too large" in error
    wait_until(lambda: not steady.scratch_files())


@pytest.mark.long
def test_a_full_disk_while_fetching_commits_nothing(fleet, case):
    for worker in fleet.start().workers:
        psutil.Process(worker.process.pid).rlimit(resource.RLIMIT_FSIZE, (LIMIT_BYTES, LIMIT_BYTES))
    error = case.start(fleet, 2, 1, job=ids_job(case.trail, padding=10_000)).error()
    assert "cannot write the scratch file" in error and "-from-" in error
    wait_until(lambda: not fleet.scratch_files())


def test_an_input_replaced_during_the_job_is_named(steady, case):
    trail = case.trail
    case.start(steady, 3, 1, lambda task: trail.hold()).started(2)
    (case.input / "new").write_text("999999\n" * 100)
    (case.input / "new").replace(case.input / "002.txt")
    trail.open()
    assert f"{case.input}/002.txt changed" in case.error()
