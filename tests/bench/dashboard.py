"""The dashboard's pages for 200,000 tasks and for 1,000 stages, and what an open page and sampling cost."""

import asyncio
import json
import random
import runpy
import signal
import threading
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from unittest.mock import patch

import psutil
from msgspec.structs import replace

import asyncmr as mr
from asyncmr.master.journal import Journal
from asyncmr.output.commit import Claim
from asyncmr.task.sinks.shuffling import ShuffleBuffer
from asyncmr.wire.attempts import RecordCounts
from asyncmr.wire.jobs import ENDED, JobStatus, RunSpec
from asyncmr.wire.messages import unpack
from asyncmr.wire.profiles import Site
from asyncmr.wire.runs import EndRun, RunOutcome
from asyncmr.wire.stages import FilterLabel
from asyncmr.worker.profiler import SAMPLE, TICK_SECONDS, Profiler
from tests.fleet import WORKLOADS, Fleet, wait_until
from tests.status.stage import Stage, chain_spec

PAGE_MS, PAGE_BYTES, OVERHEAD, SAMPLING = 200, 2**20, 0.03, 0.01


def run(work: Path, tasks: int = 200_000, words: int = 12_000_000, rounds: int = 5) -> None:
    _pages(work / "pages", tasks)
    _run_pages(work / "runs")
    _overhead(work / "overhead", words, rounds)
    _stack_sampling(work / "stacks", words)
    _key_sampling(work / "keys", words)


def _write_journal(state_dir, output, tasks):
    """The real scheduler takes scripted workers to the last reducers, with one attempt in 100 lost."""
    journal, effects, chance = Journal(str(state_dir)), [], random.Random(1)
    journal.boot()
    stage = Stage(workers=50, slots=4, now=time.time() - tasks / 100, on_effects=effects.extend)
    reducers = tasks // 100
    stage.submit(tasks - reducers, reducers, output=str(output))

    def fields(attempt):
        hot_keys = ((f"key {attempt.id}", chance.randrange(1000)),)
        return {
            "verdict": "lost" if chance.random() < 0.01 else "done",
            "seconds": min(stage.now - attempt.start.at, 1 + chance.random()),
            "slot": chance.randrange(4),
            "counters": {"map_input_records": 1000, "map_output_records": 9000},
            "activity_seconds": {"reading": 0.2, "user code": chance.random(), "spilling": 0.1},
            "profile": tuple((Site("", "parse", "job.py", line), 0.1) for line in range(10)),
            "hot_keys": hot_keys if attempt.task.stage.name == "reduce" else (),
        }

    stage.finish_all("map", 0.009, fields)
    while stage.job.stage_named["reduce"].done < 0.8 * reducers:
        stage.now += 0.009
        stage.finish(attempt := stage.running("reduce")[0], **fields(attempt))
    journal.write(effects)
    journal.close()
    claim = Claim(str(output), stage.job.id)
    claim.take(overwrite=False)
    claim.release()
    return stage.job.id, len(stage.job.history)


def _timed(fleet, path):
    began = time.perf_counter()
    body = fleet.get(path)
    return 1000 * (time.perf_counter() - began), body


def _pages(folder, tasks):
    with Fleet(folder) as fleet:
        job, attempts = _write_journal(folder / "state", folder / "out", tasks)
        fleet.start_master(worker_timeout=3600)
        # The master catches up with the job here, as it does bit by bit while a job runs.
        waits, until = [], time.monotonic() + 6
        while time.monotonic() < until:
            waits.append(_timed(fleet, "/healthz")[0])
            time.sleep(0.005)
        print(f"A running job of {tasks:,} tasks on 50 scripted workers (targets: {PAGE_MS} ms, 1 MB)")
        print(f"  longest wait of another request while its statistics were gathered: {max(waits):.0f} ms")
        page = f"/status/jobs/{job}"
        others = [f"{page}/attempts", f"{page}/attempts/map-7-1", f"/api/jobs/{job}", "/metrics"]
        for path in (page, "/status", *others):
            times, bodies = zip(*(_timed(fleet, path) for _ in range(10)), strict=True)
            largest = max(map(len, bodies))
            assert b"the statistics cover" not in bodies[0]
            verdict = "ok" if max(times) <= PAGE_MS and largest < PAGE_BYTES else "MISSED"
            figures = f"first {times[0]:4.0f} ms, median {median(times):4.0f} ms, {largest / 1024:4.0f} KB"
            print(f"  {path:36} {figures}  {verdict}")
        assert json.loads(fleet.get(f"/api/jobs/{job}"))["attempts"]["counted"] == attempts
        fleet.master.kill()
        fleet.start_master(worker_timeout=3600)
        print(
            f"  the job's page at the instant of a restart, partly gathered: {_timed(fleet, page)[0]:.0f} ms"
        )


def _write_runs(state_dir, stages):
    """Returns the id of each run, by its description. Each stage has two tasks and a filter."""
    journal, effects = Journal(str(state_dir)), []
    journal.boot()
    scene = Stage(now=time.time() - 3600, on_effects=effects.extend)
    alike = [f"group by key > {name} > filter(is_new)" for name in ("map(spread)", "sum(1)")] * (stages // 2)
    unlike = [f"{operators} > map(step_{number})" for number, operators in enumerate(alike)]
    plans = {
        "one plan, a loop": [alike],
        "one plan, no two stages alike": [unlike],
        "a driver's steps, a loop": [[each] for each in alike],
        "a driver's steps, no two alike": [[each] for each in unlike],
    }
    fields = {
        "records": RecordCounts((1000,), 0, ((1000, 10),)),
        "profile": tuple((Site("", "parse", "job.py", line), 0.1) for line in range(10)),
    }
    for run, steps in enumerate(plans.values()):
        for step, operators in enumerate(steps):
            spec = chain_spec(f"job-{run}-{step}", operators, 2, run=RunSpec(f"run-{run}", "driver.py"))
            filters = (FilterLabel("filter(is_new)"),)
            scene.start(replace(spec, stages=[replace(each, filters=filters) for each in spec.stages]))
            for stage in scene.job.stages:
                scene.finish_all(stage.name, 0.1, lambda _: fields)
            scene.decide(scene.scheduler.closed, spec.id, "")
        scene.decide(scene.scheduler.end_run, EndRun(f"run-{run}", "client", RunOutcome("succeeded")))
    scene.submit(1, 1, job="run-small")
    scene.decide(scene.scheduler.cancel, "run-small", "")
    scene.decide(scene.scheduler.closed, "run-small", "")
    journal.write(effects)
    journal.close()
    return {description: f"run-{run}" for run, description in enumerate(plans)}


def _run_pages(folder, stages=1000):
    with Fleet(folder) as fleet:
        runs = _write_runs(folder / "state", stages)
        fleet.start_master()
        print(f"The page of a run of {stages:,} stages (targets: {PAGE_MS} ms, 1 MB)")
        overview_ms, small_ms = (_timed(fleet, path)[0] for path in ("/status", "/status/runs/run-small"))
        print(f"  a new master's first pages, which compile templates: {overview_ms:.0f}, {small_ms:.0f} ms")
        for description, run in runs.items():
            times, bodies = zip(*(_timed(fleet, f"/status/runs/{run}") for _ in range(10)), strict=True)
            largest, partial = max(map(len, bodies)), sum(b"still being added up" in each for each in bodies)
            assert b"dropped" in bodies[-1] and partial < len(bodies)
            verdict = "ok" if max(times) <= PAGE_MS and largest < PAGE_BYTES else "MISSED"
            figures = (
                f"longest {max(times):4.0f} ms, median {median(times):4.0f} ms, {largest / 1024:4.0f} KB"
            )
            print(f"  {description:32} {figures}, {partial} with partial figures  {verdict}")


@contextmanager
def _watching(fleet, path):
    """Fetch a page as its script does: every second, or less often if the answer is slow."""
    stop = threading.Event()

    def watch():
        while not stop.wait(min(10, max(1, 50 * _timed(fleet, path)[0] / 1000))):
            pass

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _wait_quietly(fleet, job):
    """Polling would itself load the master."""
    while (status := unpack(fleet.get(f"/v1/jobs/{job}?wait_ms=30000"), JobStatus)).state not in ENDED:
        pass
    return status


def _write_words(path, words):
    chance, vocabulary = random.Random(2), [f"word{number}" for number in range(20_000)]
    block = "".join(" ".join(chance.choices(vocabulary, k=10)) + "\n" for _ in range(10_000))
    path.write_text(block * (words // 100_000))


def _overhead(folder, words, rounds):
    with Fleet(folder) as fleet:
        _write_words(folder / "in.txt", words)
        fleet.start(workers=2)
        master = psutil.Process(fleet.master.process.pid)

        def measure(watched):
            flags = ["-o", folder / "out", "--overwrite", "--maps", 400]
            before = sum(master.cpu_times()[:2])
            job = fleet.detach(WORKLOADS / "wordcount.py", folder / "in.txt", *flags)
            with _watching(fleet, f"/status/jobs/{job}") if watched else nullcontext():
                status = _wait_quietly(fleet, job)
            assert status.counters["map_output_records"] == words
            return status.seconds, sum(master.cpu_times()[:2]) - before

        measure(watched=True)  # Slots and templates load here.
        runs = [(measure(watched=False), measure(watched=True)) for _ in range(rounds)]
    (alone, alone_cpu), (watched, watched_cpu) = (
        map(median, zip(*side, strict=True)) for side in zip(*runs, strict=True)
    )
    cost = watched / alone - 1
    print(f"Word count in 400 map tasks, median of {rounds} (target: under {OVERHEAD:.0%})")
    print(f"  unwatched {alone:.2f} s, with its page open {watched:.2f} s: {cost:+.1%}", end="  ")
    print("ok" if cost < OVERHEAD else "MISSED")
    print(f"  the master's processor time: {alone_cpu:.2f} s and {watched_cpu:.2f} s")


def _processor_seconds(process, thread="*"):
    """Of one thread, or of all. Linux only."""
    files = Path(f"/proc/{process.pid}/task").glob(f"{thread}/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def _stack_sampling(folder, words):
    """This counts all that the template and the slot's other threads do, their progress reports too."""
    print(f"Sampling stacks: its share of a slot's processor time (target: under {SAMPLING:.0%})")
    folder.mkdir(parents=True)
    _write_words(folder / "in.txt", words)
    handler_share = _handler_seconds() / TICK_SECONDS
    for name in ("wordcount", "sort"):
        with Fleet(folder / name) as fleet:
            (worker,) = fleet.start(workers=1).workers
            job = fleet.detach(WORKLOADS / f"{name}.py", folder / "in.txt", "-o", fleet.folder / "out")
            template, slot = wait_until(lambda of=worker: len(found := of.descendants()) == 2 and found)
            began, before = time.monotonic(), _processor_seconds(template)
            assert _wait_quietly(fleet, job).state == "succeeded"
            main = _processor_seconds(slot, slot.pid)
            others = _processor_seconds(slot) - main + _processor_seconds(template) - before
            # Ticks come by the wall clock, which on a quiet machine is the slot's processor time.
            share = others / (time.monotonic() - began) + handler_share
            print(f"  {name:10} {main:.1f} s: {share:.2%}  {'ok' if share < SAMPLING else 'MISSED'}")


def _handler_seconds(samples=20):
    """The processor time of one sample of this process's stack, with cold caches."""
    profiler, seconds, cache = Profiler(), [], bytearray(2**24)
    profiler.begin(SimpleNamespace(activity="user code", awaited_calls=()))
    for _ in range(samples):
        time.sleep(TICK_SECONDS)
        cache.reverse()
        began = time.thread_time()
        signal.raise_signal(SAMPLE)
        seconds.append(time.thread_time() - began)
    return median(seconds)


def _key_sampling(folder, words):
    print(f"Sampling keys: its share of a sequential run's processor time (target: under {SAMPLING:.0%})")
    folder.mkdir(parents=True)
    _write_words(folder / "in.txt", words)
    count_keys, spent = ShuffleBuffer._count_keys, []

    def timed(*arguments):
        began = time.thread_time()
        count_keys(*arguments)
        spent.append(time.thread_time() - began)

    async def run_job(name):
        async with mr.Cluster.sequential() as cluster:
            job = runpy.run_path(str(WORKLOADS / f"{name}.py"))["job"]
            await cluster.run(job if isinstance(job, mr.Job) else job(), folder / "in.txt", folder / name)

    for name in ("wordcount", "sort"):
        spent.clear()
        began = time.process_time()
        with patch.object(ShuffleBuffer, "_count_keys", timed):
            asyncio.run(run_job(name))
        share = sum(spent) / (time.process_time() - began)
        verdict = "ok" if share < SAMPLING else "MISSED"
        print(f"  {name:10} {len(spent)} samples of {1e6 * median(spent):.0f} µs: {share:.2%}  {verdict}")
