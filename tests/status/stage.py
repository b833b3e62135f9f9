"""The real scheduler with scripted workers and a clock set by hand, for states that are slow to come by."""

from msgspec.structs import replace

from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.status.jobs import job_document
from asyncmr.master.status.statistics import Statistics
from asyncmr.wire.attempts import AttemptStatus, Outcome, Sent, StagedFile, Written
from asyncmr.wire.messages import PYTHON_VERSION
from asyncmr.wire.stages import Edge, StageSpec, TaskInput
from asyncmr.wire.workers import Heartbeat, Join, Report
from tests.master.specs import graph_spec, job_stages

MB = 2**20


def job_spec(maps, reducers, job="job", output="/out", sample=None, **fields):
    inputs = [TaskInput(b"", MB, f"/in/{number}") for number in range(maps)]
    return replace(graph_spec(job, *job_stages(inputs, reducers, sample), output=output), **fields)


def chain_spec(job, operators, tasks=1, **fields):
    """A plan in which each stage reads the one before it."""
    stages = [
        StageSpec(f"stage-{number + 1}", tasks, (Edge(number - 1, tasks),) if number else (), its)
        for number, its in enumerate(operators)
    ]
    return graph_spec(job, stages, **fields)


class Stage:
    """`on_effects` hears what the scheduler decides, as a journal would."""

    def __init__(self, workers=1, slots=2, now=1000.0, on_effects=lambda effects: None):
        self.now, self._on_effects = now, on_effects
        self.scheduler = Scheduler(15.0, 1, now)
        for number in range(workers):
            self.join(f"w{number}", slots)

    def join(self, name, slots):
        self.decide(self.scheduler.join, Join(name, name, f"http://{name}.invalid", slots, PYTHON_VERSION))

    def decide(self, event, *arguments):
        self._on_effects(event(*arguments, self.now))

    def submit(self, maps, reducers, **fields):
        self.start(job_spec(maps, reducers, **fields))

    def start(self, spec):
        self.decide(self.scheduler.submit, spec)
        self.job = self.scheduler.jobs[spec.id]
        self.statistics = Statistics()

    def running(self, phase):
        return list(self.job.stage_named[phase].running.values())

    def advance(self, attempt, stage="running", **fields):
        beat = Heartbeat(attempt.worker, 0, (AttemptStatus(attempt.id, stage, **fields),))
        self.decide(self.scheduler.heartbeat, beat)

    def finish(self, attempt, verdict="done", **fields):
        stage = attempt.task.stage
        usual = Outcome(
            verdict, input_bytes=MB, input_digest=stage.input_digest, seconds=self.now - attempt.start.at
        )
        if stage.readers:
            usual = replace(usual, shuffle_bytes=MB, sent=(Sent(0, 20),))
        else:
            usual = replace(usual, written=(Written(files=(StagedFile("staged", "part", MB, 1, ""),)),))
        self.decide(self.scheduler.report, Report(attempt.worker, 0, attempt.id, replace(usual, **fields)))

    def finish_all(self, phase, step_seconds=1.0, fields=lambda attempt: {}):
        while running := self.job.stage_named[phase].running:
            self.now += step_seconds
            attempt = next(iter(running.values()))
            self.finish(attempt, **fields(attempt))

    def document(self):
        self.statistics.advance(self.job, len(self.job.history))
        return job_document(self.scheduler, self.job, self.statistics, self.now)

    def findings(self):
        return {finding["kind"]: finding for finding in self.document()["findings"]}
