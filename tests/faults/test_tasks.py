"""User code that hangs, crashes, floods its logs or is simply large."""

import ctypes
import os
import resource
import signal
import sys
import threading
import time

import psutil
import pytest

import asyncmr as mr
from tests.faults.case import Case
from tests.fleet import Fleet, wait_until


@pytest.mark.long
def test_a_task_that_hangs_and_floods_is_killed_and_its_logs_are_bounded(steady, case):
    def hang(task):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print(f"stdin gave {sys.stdin.read()!r}")
        for _ in range(100):
            task.progress()
            print("x" * 2**20)
        print("now it sleeps")
        time.sleep(3600)

    error = case.start(steady, 1, 0, hang, task_timeout=1, max_attempts=1).error()
    assert "no progress for 1 s" in error and "in hang" in error
    (mark,) = case.trail.marks()
    assert not psutil.pid_exists(mark.pid)
    logs = steady.cli("logs", mark.job).stdout
    assert "stdin gave ''" in logs and "now it sleeps" in logs and len(logs) < 100_000


@pytest.mark.long
def test_a_slow_task_that_makes_progress_outlasts_the_timeout(steady, case):
    def slowly(line):
        time.sleep(0.03)
        mr.increment("mapped")
        yield line

    case.start(steady, 1, 0, job=mr.Job(map=slowly), task_timeout=1.5, max_attempts=1).check()


@pytest.fixture(scope="module")
def one_worker(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("one") / "fleet") as fleet:
        yield fleet.start(workers=1, slots=2, worker_timeout=60)


def unpicklable():
    raise ValueError(threading.Lock())


def outgrow_memory():
    limit = psutil.Process().memory_info().vms + 2**28
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    bytearray(2**30)


@pytest.mark.parametrize(
    ("misdeed", "words"),
    [
        (lambda: ctypes.string_at(0), "killed by SIGSEGV"),
        (lambda: os._exit(0), "exited with status 0"),
        (unpicklable, "ValueError: <unlocked _thread.lock"),
        (outgrow_memory, "ran out of memory"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "usually means out of memory"),
    ],
)
def test_a_task_that_goes_down_takes_neither_worker_nor_other_job_along(
    misdeed, words, one_worker, case, tmp_path
):
    def misbehave(line):
        if line == "000042":
            misdeed()

    other = Case(tmp_path / "other")
    trail = other.trail
    other.start(one_worker, 1, 1, lambda task: trail.hold()).started()
    error = case.start(one_worker, 1, 0, job=mr.Job(map=misbehave), max_attempts=2).error()
    trail.open()
    assert words in error and f"{case.input}/000.txt" in error and "'000042'" in error
    other.check()
    assert len(trail.marks()) == 2


def test_a_killed_slot_is_replaced_and_its_task_runs_again(steady, case):
    trail = case.trail
    case.start(steady, 2, 2, lambda task: task.phase == "reduce" and trail.hold())
    os.kill(case.started(phase="reduce")[0].pid, signal.SIGKILL)
    trail.open()
    case.check()
    assert (len(trail.marks(phase="map")), len(trail.marks(phase="reduce"))) == (2, 3)
    wait_until(lambda: not steady.scratch_files())


BUDGET_BYTES = 32 * 2**20


@pytest.mark.long
@pytest.mark.parametrize(
    "sizes", [[(32 * 1024, 103)] * 100, [(1, 5000)] * 60 + [(2**21, 4)] * 40], ids=["even", "tiny, then huge"]
)
def test_one_key_with_ten_times_the_budget_in_values(sizes, steady, case):
    def peak_bytes():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))

    start_bytes = mr.per_slot(peak_bytes)

    def inflate(line):
        start_bytes()
        size, times = sizes[int(line)]
        for _ in range(times):
            yield "hot", bytes(size)

    def measure(key, values):
        yield sum(map(len, values)), peak_bytes() - start_bytes()

    job = mr.Job(map=inflate, reduce=measure, write=mr.pairs())
    ((total, grown),) = case.start(steady, 1, 1, job=job, memory=BUDGET_BYTES).future.result(120).records()
    assert total == sum(size * times for size, times in sizes) >= 10 * BUDGET_BYTES
    assert grown < 4 * BUDGET_BYTES  # The budget, and the allocators' fixed base.


@pytest.mark.long
def test_a_thousand_reducers_need_no_thousand_descriptors(fleet, case):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    fleet.start_master(preexec_fn=limit)
    for _ in range(2):
        fleet.start_worker(preexec_fn=limit)
    assert len(case.start(fleet, 20, 1000).check().files) == 1000
    assert not any("failed" in worker.log for worker in fleet.workers)
