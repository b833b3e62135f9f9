"""Small jobs: start-up, a warm cluster, and many slow calls."""

import asyncio
import shutil
import sys
import time
from functools import partial
from statistics import median

import aiohttp
from aiohttp import web

import asyncmr as mr
from tests.bench import inputs, outputs
from tests.bench.timing import CORES, JOBS, against, in_turns, ours, peer

CALLS, CALL_SECONDS, CONCURRENCY = 10_000, 0.05, 200


def run(work):
    source, mine, theirs = inputs.made(work, "text", 100_000, 2), work / "out-small", work / "out-peer"
    cold, dask, warm_dask = in_turns(
        partial(ours, JOBS / "on_asyncmr.py", [source], mine, "--workload", "wordcount"),
        partial(peer, "dask", "first", [source], theirs),
        partial(peer, "dask", "warm", [source], theirs),
    )
    outputs.assert_same_lines(mine, theirs)
    ratio = against(dask.total_seconds / cold.seconds, 2)
    print(f"100 KB with start-up: asyncmr {cold.seconds:.3f} s, Dask {dask.total_seconds:.3f} s {ratio}")
    job_seconds, step_seconds = asyncio.run(_warm(source, mine))
    outputs.assert_same_lines(mine, theirs)
    for label, timing in (("its first job", dask), ("the same job again", warm_dask)):
        ratio = against(timing.seconds / job_seconds, 2)
        print(
            f"100 KB, warm: asyncmr {job_seconds * 1e3:.1f} ms, Dask on {label} "
            f"{timing.seconds * 1e3:.1f} ms {ratio}"
        )
    print(f"a step between two others, warm: {step_seconds * 1e3:.1f} ms (under 50 ms)")
    seconds, ideal = asyncio.run(_slow_calls(work)), CALLS * CALL_SECONDS / CONCURRENCY
    print(
        f"{CALLS:,} async calls in one slot: {seconds:.2f} s, ideally {ideal} s "
        f"{against(seconds / ideal, most=1.5)}"
    )


async def _seconds(running):
    started = time.perf_counter()
    await running
    return time.perf_counter() - started


async def _warm(source, output):
    sys.path.insert(0, str(JOBS))
    import on_asyncmr

    job, jobs = on_asyncmr.single_job("wordcount"), []
    async with mr.Cluster.local(slots=CORES) as cluster:
        counts = await cluster.run(job, source)
        steps = [await _seconds(cluster.run(mr.Job(reduce=mr.sum), counts)) for _ in range(21)]
        for _ in range(21):
            shutil.rmtree(output)
            jobs.append(await _seconds(cluster.run(job, source, output)))
    return median(jobs), median(steps)


async def _slow_calls(work):
    async def answer(request):
        await asyncio.sleep(CALL_SECONDS)
        return web.Response(text=request.match_info["number"])

    app = web.Application()
    app.router.add_get("/{number}", answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    url, numbers = f"http://127.0.0.1:{runner.addresses[0][1]}", [str(number) for number in range(CALLS)]
    session = mr.per_slot(lambda: aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))

    async def fetch(line):
        async with session().get(f"{url}/{line}") as response:
            yield await response.text()

    (source := work / "calls.txt").write_text("\n".join(numbers))
    async with mr.Cluster.local(slots=1) as cluster:
        started = time.perf_counter()
        result = await cluster.run(mr.Job(map=fetch, concurrency=CONCURRENCY), source)
        seconds = time.perf_counter() - started
        assert list(result.records()) == numbers
    await runner.cleanup()
    return seconds
