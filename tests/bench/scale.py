"""The paper's typical job and long plans through the real scheduler, and a master under 2,000 workers."""

import resource
import shutil
import sys
import time
from collections import defaultdict, deque
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from msgspec.structs import replace

from asyncmr.master.journal import Journal
from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.effects import Record
from asyncmr.master.scheduler.facts import Started
from asyncmr.master.scheduler.finishing import files_to_commit
from asyncmr.wire.attempts import AttemptStatus, StagedFile, Written
from asyncmr.wire.messages import PYTHON_VERSION, pack, unpack
from asyncmr.wire.stages import TaskInput
from asyncmr.wire.workers import LOCATION, Heartbeat, Join, Report
from tests.bench import light_workers
from tests.master.long_plans import SHAPES, run_plan
from tests.master.specs import graph_spec, job_stages

MAPS, REDUCERS, WORKERS = 200_000, 5000, 2000
# The paper's typical job loses 1.2 workers; this one loses more, in each phase.
DEATHS = 20
_SPLIT_BYTES = 250


class Simulation:
    """Workers take turns to finish a task. Reports go through the wire format, so that they share nothing."""

    def __init__(self, state_dir):
        self.journal, self.now = Journal(state_dir), 0.0
        self.scheduler = Scheduler(15, self.journal.boot(), self.now)
        self.seconds, self.longest = defaultdict(float), defaultdict(float)
        self._started, self._joined = defaultdict(deque), 0  # Attempts, by stage.

    def event(self, name, *arguments):
        began = time.process_time()
        effects = getattr(self.scheduler, name)(*arguments, self.now)
        self.journal.write(effects)
        if name in ("report", "heartbeat"):
            pack(views.orders(self.scheduler, arguments[0].worker, arguments[0].seen))
        seconds = time.process_time() - began
        self.seconds[name] += seconds
        self.longest[name] = max(self.longest[name], seconds)
        for effect in effects:
            if isinstance(effect, Record) and isinstance(effect.fact, Started):
                self._started[effect.fact.stage].append(effect.fact.attempt)

    def join(self):
        self._joined += 1
        name = f"worker-{self._joined}"
        self.event("join", Join(name, name, f"http://{name}:7421", 1, PYTHON_VERSION, hosts=(name,)))

    def run(self):
        for _ in range(WORKERS):
            self.join()
        inputs = [
            TaskInput(
                b"%*d" % (_SPLIT_BYTES, n),
                2**26,
                f"/data/logs/{n // 16:06}.txt",
                hosts=(f"worker-{n % WORKERS}",),
            )
            for n in range(MAPS)
        ]
        self.event("submit", graph_spec("typical", *job_stages(inputs, REDUCERS)))
        job, reports = self.scheduler.jobs["typical"], 0
        maps = job.stages[0]
        del inputs
        deaths = {*range(MAPS // 2, MAPS, MAPS // DEATHS), *range(MAPS + 2000, MAPS + 4000, 4000 // DEATHS)}
        while job.state == "running":
            attempt = job.running.get(self._started[1 if maps.complete else 0].popleft())
            if attempt is None:
                continue
            self._report(attempt)
            reports += 1
            if reports in deaths:
                self.event("died", next(iter(self.scheduler.workers)))
                self.join()
            if reports % WORKERS == 0:
                self._let_time_pass()
        assert job.final_counters()["map_input_records"] == MAPS * light_workers.RECORDS
        assert len(files_to_commit(job)[0].files) == REDUCERS
        return job

    def _report(self, attempt):
        outcome = light_workers.OUTCOME
        if attempt.task.stage.sources:
            part = StagedFile(f"{attempt.id}-part", f"part-{attempt.task.number:05}.tsv", 1, 1, "xxh3:0")
            outcome = replace(
                outcome,
                input_digest=attempt.task.stage.input_digest,
                counters={"output_records": 1},
                written=(Written(part=attempt.task.number, files=(part,)),),
            )
        seen = self.scheduler.workers[attempt.worker].version
        self.event("report", unpack(pack(Report(attempt.worker, seen, attempt.id, outcome)), Report))

    def _let_time_pass(self):
        self.now += 1
        for worker in self.scheduler.workers.values():
            held = tuple(AttemptStatus(attempt, "fetching") for attempt in worker.attempts)
            self.event("heartbeat", Heartbeat(worker.id, worker.version, held))
        self.event("tick")


def _peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def simulate(state_dir):
    simulation = Simulation(state_dir)
    job = simulation.run()
    simulation.journal.close()
    deaths = len(simulation.scheduler.lost_workers)
    log_mb = (job.locations.cursor - job.locations.base) * LOCATION.size / 2**20
    print(f"M = {MAPS:,}, R = {REDUCERS:,} on {WORKERS:,} simulated workers, of which {deaths} die")
    print(f"  {len(job.history):,} attempts in {sum(simulation.seconds.values()):.1f} s of CPU time")
    print(f"  peak memory {_peak_mb():.0f} MB (target: under 1,024)")
    print(
        "  longest steps: " + ", ".join(f"{name} {1000 * s:.0f} ms" for name, s in simulation.longest.items())
    )
    print(f"  the log of map locations, which each worker reads once: {log_mb:.1f} MB", flush=True)


def restart(state_dir):
    began, journal = time.process_time(), Journal(state_dir)
    scheduler = Scheduler(15, journal.boot(), 0.0)
    scheduler.restore(journal.members(), journal.jobs(), journal.runs(), 0.0)
    assert scheduler.jobs["typical"].state == "committing"
    print(
        f"  a restart from its journal: {time.process_time() - began:.1f} s, {_peak_mb():.0f} MB", flush=True
    )


def long_plans():
    print("processor time for each stage of a plan of 1,000 stages, and of 4,000 (target: the same)")
    for shape in SHAPES:
        costs = []
        for stages in (1000, 4000):
            began = time.process_time()
            run_plan(shape(stages))
            costs.append(f"{1e6 * (time.process_time() - began) / stages:.0f} µs")
        print(f"  {shape.__name__.replace('_', ' ')}: {' and '.join(costs)}", flush=True)


def run(work):
    folder = work / "scale"
    shutil.rmtree(folder, ignore_errors=True)
    for step in (simulate, restart):  # Each in a process of its own, whose peak memory is then the master's.
        with ProcessPoolExecutor(1, get_context("forkserver")) as process:
            process.submit(step, str(folder / "state")).result()
    long_plans()
    light_workers.measure(folder, WORKERS, tasks=60_000)
    shutil.rmtree(folder)
