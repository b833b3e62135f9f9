"""Where the time goes, as real slots sample it. The jobs' own clocks say what is true."""

import asyncio
import ctypes
import json
import os
import signal
import time
from collections import Counter

import pytest

import asyncmr as mr
from asyncmr.wire.profiles import Site
from tests.fleet import Fleet, wait_until
from tests.status.stage import Stage


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("profiles") / "fleet") as fleet:
        yield fleet.start(workers=1)


def latest_job(fleet):
    jobs = json.loads(fleet.get("/api/jobs"))["jobs"]
    return json.loads(fleet.get(f"/api/jobs/{jobs[0]['id']}"))


def profiled(fleet, tmp_path, function, records):
    (tmp_path / "in.txt").write_text("record\n" * records)
    fleet.submit(mr.Job(map=function), tmp_path / "in.txt", tmp_path / "out").result()
    return latest_job(fleet)


def shares(job, field):
    found = Counter()
    for site in job["profile"]:
        found[site[field]] += site["share"]
    return found


@pytest.mark.long
def test_time_is_not_charged_to_a_quick_call_that_releases_the_gil(cluster, tmp_path):
    def compute():
        until = time.perf_counter() + 0.003
        while time.perf_counter() < until:
            pass

    def work(line):
        compute()
        os.stat("/")
        return []

    assert shares(profiled(cluster, tmp_path, work, 1200), "function")["compute"] > 0.6


@pytest.mark.long
def test_a_call_that_holds_the_gil_gets_its_share_and_no_signal_interrupts_it(cluster, tmp_path):
    def work(line):
        mr.increment("seconds cut short", ctypes.PyDLL(None).sleep(4))
        time.sleep(1)
        return []

    job = profiled(cluster, tmp_path, work, 1)
    assert job["counters"]["seconds cut short"] == 0
    assert "PyDLL" in job["profile"][0]["source"] and job["profile"][0]["share"] > 0.5


@pytest.mark.long
def test_an_async_function_is_charged_for_what_it_awaits_and_keeps_its_own_timer(cluster, tmp_path):
    async def fetch():
        await asyncio.sleep(3.5)

    async def work(line):
        rung = []
        before = signal.signal(signal.SIGALRM, lambda *_: rung.append(1))
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        await fetch()
        signal.signal(signal.SIGALRM, before)
        mr.increment("rung", len(rung))
        yield line

    job = profiled(cluster, tmp_path, work, 1)
    site = job["profile"][0]
    assert (site["function"], site["beneath"]) == ("fetch", "asyncio.tasks.sleep")
    assert (site["source"], site["file"]) == ("await asyncio.sleep(3.5)", __file__)
    assert job["counters"]["rung"] == 1
    assert job["phases"]["map"]["profile"] == job["profile"]


def test_a_stuck_async_call_shows_where_it_stands(cluster, tmp_path):
    gate = tmp_path / "gate"

    async def work(line):
        while line == "stuck" and not gate.exists():
            await asyncio.sleep(0.05)
        return [line]

    def stack():
        job = latest_job(cluster)
        return json.loads(cluster.get(f"/api/jobs/{job['id']}/attempts/map-0-1"))["stack"]

    (tmp_path / "in.txt").write_text("fine\nstuck\nfine\n")
    running = cluster.submit(mr.Job(map=work, name="stuck"), tmp_path / "in.txt", tmp_path / "out")
    wait_until(lambda: b'"stuck"' in cluster.get("/api/jobs") and "await asyncio.sleep(0.05)" in stack())
    gate.touch()
    running.result()


def test_the_master_keeps_few_profiles_of_many_and_their_shares_stay_true():
    scene = Stage(slots=1)
    scene.submit(maps=5000, reducers=0)

    def fields(attempt):
        """The later tasks are unlike the first, whose profiles are all kept."""
        function = "early" if attempt.task.number < 1000 else "late"
        return {"seconds": 1.0, "profile": ((Site("", function), 1.0),)}

    scene.finish_all("map", fields=fields)
    assert sum(bool(attempt.outcome.profile) for attempt in scene.job.history) < 600
    late, early = scene.document()["profile"]
    assert (late["function"], late["seconds"]) == ("late", pytest.approx(4000, rel=0.25))
    assert early["seconds"] == pytest.approx(1000, rel=0.25)


def test_a_stage_of_many_sites_keeps_a_bounded_number_and_all_their_time():
    scene = Stage(slots=1)
    scene.submit(maps=90, reducers=0)

    def fields(attempt):
        rare = ((Site("", "rare", line=10 * attempt.task.number + line), 0.1) for line in range(10))
        return {"profile": ((Site("", "common"), 1.0), *rare)}

    scene.finish_all("map", fields=fields)
    (site,) = scene.document()["profile"]
    assert (site["function"], site["share"]) == ("common", pytest.approx(0.5))
    assert len(scene.statistics.site_seconds(scene.job.stages)) < 200
