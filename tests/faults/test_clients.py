"""A client that cancels, stands still, dies, ships a lot, or fills its own disk."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import asyncmr as mr
from tests.fleet import asyncmr, command, output_lines, wait_until
from tests.user import here, write  # noqa: F401

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.long
async def test_a_run_that_raises_cancelled_error_has_left_its_output_alone(steady):
    write({"in": "x\n"})
    endings = set()
    async with steady.cluster(overwrite=True) as cluster:
        await cluster.run(mr.Job(map=lambda _: ["first"]), "in", "out")
        expected = ["first"]
        for delay_ms in [*range(15), *range(15, 75, 4), 60_000]:
            job = mr.Job(map=lambda _, mark=str(delay_ms): [mark])
            running = asyncio.ensure_future(cluster.run(job, "in", "out"))
            await asyncio.wait([running], timeout=delay_ms / 1000)
            running.cancel()
            await asyncio.wait([running])
            endings.add(running.cancelled())
            expected = expected if running.cancelled() else list(running.result().records())
            await cluster.run(mr.Job(), "in")  # A job that was left running would have ended by now.
            assert output_lines("out") == expected and not os.path.exists("out/_temporary"), delay_ms
    assert endings == {True, False}


async def test_a_second_cancel_does_not_cut_the_first_short(fleet):
    write({"in": "x\n"})
    fleet.start_master()
    async with fleet.cluster() as cluster:
        running = asyncio.ensure_future(cluster.run(mr.Job(), "in", "out"))
        await asyncio.to_thread(fleet.master.wait_for_log, "submitted")
        fleet.master.signal(signal.SIGSTOP)
        for _ in range(3):
            running.cancel()
            await asyncio.wait([running], timeout=0.01)
        has_ended_early = running.done()
        fleet.master.signal(signal.SIGCONT)
        await asyncio.wait([running], timeout=60)
        assert not has_ended_early and running.cancelled() and not os.path.exists("out")


async def test_a_cancel_that_cannot_reach_the_master_says_so_and_lets_go(fleet, monkeypatch):
    monkeypatch.setattr("asyncmr.client.remote._CANCEL_SECONDS", 0.1)
    write({"in": "x\n"})
    fleet.start_master()
    # A client that took its leave would wait a minute for the answer.
    async with asyncio.timeout(50), fleet.cluster() as cluster:
        running = asyncio.ensure_future(cluster.run(mr.Job(), "in", "out"))
        await asyncio.to_thread(fleet.master.wait_for_log, "submitted")
        fleet.master.signal(signal.SIGSTOP)
        running.cancel()
        with pytest.raises(mr.JobFailed, match="may still write its output"):
            await running


async def test_a_cluster_that_is_cancelled_as_it_closes_leaves_nothing_running(fleet):
    fleet.start_master()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout, fleet.cluster() as cluster:
            fleet.master.signal(signal.SIGSTOP)
            timeout.reschedule(asyncio.get_running_loop().time() + 0.2)
    assert cluster._engine._serving.done()


async def test_a_cancel_that_comes_too_late_gives_the_result_and_stops_the_caller_next(steady):
    write({"in": "x\n"})
    results = []

    async def driver(cluster):
        results.append(await cluster.run(mr.Job(), "in", "out"))
        await asyncio.sleep(3600)

    async with steady.cluster() as cluster:
        running = asyncio.ensure_future(driver(cluster))
        while not os.path.exists("out/_temporary") and not results:
            await asyncio.sleep(0)
        wait_until(lambda: os.path.exists("out/_SUCCESS"))  # Meanwhile the driver's loop stands still.
        running.cancel()
        await asyncio.wait([running], timeout=60)
    assert running.cancelled() and list(results[0].records()) == ["x"]


PAUSING_DRIVER = """
    import os, signal
    async def main(cluster, inputs, output):
        first = await cluster.run(mr.Job(), inputs)
        print("pausing", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        await cluster.run(mr.Job(), first, output)"""


@pytest.mark.long
def test_temporary_results_outlast_a_paused_driver_but_not_a_dead_one(fleet):
    write({"job.py": PAUSING_DRIVER, "in": "x\n"})
    fleet.start(workers=1, worker_timeout=1)

    def paused(name):
        driver = fleet.spawn(name, command("run", "job.py", "in", "-o", f"{name}/out", "--master", fleet.url))
        driver.wait_for_log("pausing")
        return driver

    sleeper, doomed = paused("sleeper"), paused("doomed")
    assert list(Path("doomed").glob("_asyncmr-*/*"))
    doomed.kill()
    wait_until(lambda: not list(Path("doomed").glob("_asyncmr-*")))  # The other has been silent for longer.
    sleeper.signal(signal.SIGCONT)
    assert sleeper.process.wait(60) == 0, sleeper.log
    assert output_lines("sleeper/out") == ["x"]


@pytest.mark.parametrize("kilobytes", [200, 1000])
def test_a_full_scratch_disk_is_named_and_nothing_is_left(kilobytes):
    job = """
        async def main(cluster, inputs, output):
            copy = await cluster.run(mr.Job(), inputs)
            await cluster.run(mr.Job(map=lambda line: [(0, line * 1000)], reduce=mr.values), copy, output)"""
    write({"job.py": job, "in": "".join(f"{number}\n" for number in range(3000)), "disk/.keep": ""})
    mount = f"mount -t tmpfs -o size={kilobytes}k none disk"
    script = f'{mount} || exit 77; "$@"; status=$?; ls -A disk; exit $status'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    environment = os.environ | {"ASYNCMR_SCRATCH_DIR": os.path.abspath("disk")}
    arguments = command("run", "job.py", "in", "-o", "out")
    done = subprocess.run([*private, *arguments], capture_output=True, text=True, env=environment)
    assert done.returncode == 1 and os.path.abspath("disk") in done.stderr, done.stderr
    assert "disk is full" in done.stderr or "No space left" in done.stderr
    assert "Traceback" not in done.stderr and "forgotten" not in done.stderr
    assert (done.stdout, sorted(os.listdir())) == ("", ["disk", "in", "job.py"])


LARGE_JOB = """
    import atexit, os
    def peak_bytes():
        return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024
    TABLE = b"x" * (int(os.environ["MEGABYTES"]) << 20)
    job = mr.Job(map=lambda line: [(len(TABLE), peak_bytes())])
    atexit.register(lambda: print(peak_bytes()))"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.long
def test_a_large_global_is_not_copied_many_times():
    write({"job.py": LARGE_JOB, "in": "x\n"})

    def peaks(megabytes):
        done = asyncmr("run", "job.py", "in", "-o", "out", "--overwrite", env={"MEGABYTES": str(megabytes)})
        size, in_slot = map(int, output_lines("out")[0].split())
        assert size == megabytes << 20, done.stderr
        return int(done.stdout), in_slot

    (client_base, slot_base), (client, slot) = peaks(0), peaks(100)
    # The client's process holds the global itself, and a copy each for the client, master and worker.
    assert client - client_base < 4.3 * (100 << 20) and slot - slot_base < 1.3 * (100 << 20)


@pytest.mark.long
def test_large_code_survives_a_restart_of_the_master(fleet):
    write({"in": "x\n", "data": "y" * 3_000_000})
    table = os.urandom(2_500_000)
    job = mr.Job(map=lambda _: [(table[-8:].hex(), len(Path("data").read_text()))])
    fleet.start_master()
    running = fleet.submit(job, os.path.abspath("in"), os.path.abspath("out"), include="data")
    fleet.master.wait_for_log("submitted")
    fleet.master.kill()
    fleet.start_master()
    fleet.start_worker()
    assert list(running.result(120).records()) == [(table[-8:].hex(), "3000000")]
