"""Which cluster an action uses, and that one which was started for it ends with the process."""

import asyncio
import gc
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import asyncmr as mr
from asyncmr.client.blocking import is_in_task
from tests.fleet import is_alive, wait_until
from tests.user import write

pytestmark = pytest.mark.usefixtures("here")

WHERE = mr.items([0]).map(lambda _: "worker" if os.environ.get("FLEET_WORKER") else "here")


def test_the_innermost_block_is_used_from_any_thread(running):
    with running.cluster(), ThreadPoolExecutor(2) as pool:
        assert WHERE.collect() == ["worker"]
        with mr.Cluster.sequential():
            assert list(pool.map(lambda _: WHERE.collect(), range(4))) == [["here"]] * 4
        assert list(pool.map(lambda _: WHERE.collect(), range(2))) == [["worker"]] * 2


def test_a_thread_waits_for_the_sequential_task_of_another():
    def hold(_):
        Path("held").touch()
        return wait_until(Path("gate").exists)

    with mr.Cluster.sequential(), ThreadPoolExecutor(1) as pool:
        first = pool.submit(mr.items([0]).map(hold).collect)
        wait_until(Path("held").exists)
        assert not is_in_task()
        Path("gate").touch()
        assert (WHERE.collect(), first.result()) == (["here"], [True])


async def test_blocking_actions_work_in_a_loop_and_each_task_has_its_own_block(running):
    both = asyncio.Barrier(2)

    async def inside(cluster):
        async with cluster:
            await both.wait()
            found = WHERE.collect()
            await both.wait()
            return found

    clusters = running.cluster(), mr.Cluster.sequential()
    assert await asyncio.gather(*map(inside, clusters)) == [["worker"], ["here"]]


def test_use_opens_a_cluster_which_closes_once_nothing_refers_to_it(running):
    threads = set(threading.enumerate())
    mr.use(running.cluster())
    try:
        assert WHERE.collect() == ["worker"]
        with mr.Cluster.sequential():
            assert WHERE.collect() == ["here"]
    finally:
        mr.use(None)
    gc.collect()
    wait_until(lambda: set(threading.enumerate()) <= threads)
    with pytest.raises(mr.UsageError, match="needs a cluster"):
        mr.use(running.url)


def test_each_action_sees_the_process_as_it_is_then(running):
    factors = [2]
    scaled, drawn = mr.items([1]).map(lambda n: n * factors[0]), mr.items([1]).map(lambda _: random.random())

    def draw(seed):
        random.seed(seed)
        return drawn.collect()

    with running.cluster():
        assert scaled.collect() == [2]
        factors[0] = 3
        assert scaled.collect() == [3]
        assert draw(1) == draw(1) != draw(2)


def test_iterating_past_the_block_says_so():
    with mr.Cluster.sequential():
        records = iter(mr.items([1]))
    with pytest.raises(mr.UsageError, match="`with` block"):
        next(records)


SCRIPT = """
import multiprocessing, os, sys, time, warnings

def child():
    assert kept.map(str).collect() == ["1", "2"]

def hold(_):
    open("held", "w").close()
    time.sleep(600)

kept = mr.items([1, 2]).persist()
assert kept.count() == 2
if sys.argv[1] == "fork":
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # Python's own, at any such fork.
    if not os.fork():
        sys.exit()
    os.wait()
    assert "reused" in kept.explain() and kept.collect() == [1, 2]
    open("held", "w").close()
    sys.stdin.read()
else:
    kept.map(hold).collect()
"""


@pytest.mark.long
@pytest.mark.parametrize("ending", ["fork", "SIGINT", "SIGKILL"])
def test_nothing_outlives_a_script(ending):
    write({"script.py": SCRIPT})
    environment = os.environ | {"ASYNCMR_SCRATCH_DIR": str(Path("scratch").resolve())}
    arguments = [sys.executable, "script.py", ending]
    with subprocess.Popen(
        arguments, env=environment, stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as script:
        wait_until(lambda: Path("held").exists() or script.poll() is not None)
        children = psutil.Process(script.pid).children(recursive=True)
        assert children and any(Path("scratch").iterdir())
        if ending != "fork":
            script.send_signal(getattr(signal, ending))
        errors = script.communicate(timeout=60)[1].decode()
    if ending == "fork":
        assert (script.returncode, errors) == (0, "")
    assert errors.count("Traceback") == (ending == "SIGINT"), errors
    wait_until(lambda: not any(map(is_alive, children)) and not any(Path("scratch").iterdir()))
