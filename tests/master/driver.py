"""The real scheduler and journal behind a few verbs, so that a race is a few lines with no sleep in them."""

from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.wire.attempts import AttemptStatus, Outcome
from asyncmr.wire.jobs import Presence, Settings
from asyncmr.wire.workers import Complaint, Heartbeat, Join, Report
from tests.master.specs import job_spec

TIMEOUT_SECONDS = 15


class Driver:
    """A worker's id is its name. `effects` has all that the scheduler has asked for."""

    def __init__(self, journal):
        self.journal, self.now, self.effects = journal, 0.0, []
        self._stages = {}
        self.restart()

    def restart(self):
        self.scheduler = Scheduler(TIMEOUT_SECONDS, self.journal.boot(), self.now)
        self.event("restore", self.journal.members(), self.journal.jobs(), self.journal.runs())

    def event(self, name, *arguments):
        effects = getattr(self.scheduler, name)(*arguments, self.now)
        self.journal.write(effects)
        self.effects += effects
        return effects

    @property
    def job(self):
        """The first that was submitted."""
        return next(iter(self.scheduler.jobs.values()))

    def join(self, *names, slots=1, address=None, **more):
        for name in names:
            self.event("join", Join(name, name, address or f"http://{name}", slots, "3", (name,), **more))

    def submit(self, maps, reducers=0, name="job", *, hosts=(), paths=(), temporary=False, **settings):
        spec = job_spec(
            name, maps, reducers, settings=Settings(**settings), hosts=hosts, paths=paths, temporary=temporary
        )
        self.event("submit", spec)
        return self.scheduler.jobs[name]

    def attempts(self, worker, phase=None):
        held = self.scheduler.workers[worker].attempts.values()
        return [attempt for attempt in held if phase in (None, attempt.task.stage.name)]

    def lease(self, worker, phase=None):
        """The worker's oldest attempt."""
        return self.attempts(worker, phase)[0]

    def orders(self, worker, seen=0):
        return views.orders(self.scheduler, worker, seen)

    def finish(self, attempt, verdict="done", **fields):
        """It has read its sources' present results, unless its `input_digest` says otherwise."""
        usual = {
            "digest": 1,
            "input_digest": attempt.task.stage.input_digest,
            "seconds": 1.0,
            "counters": {"n": 1},
        }
        outcome = Outcome(verdict, **usual | fields)
        return self.event("report", Report(attempt.worker, 0, attempt.id, outcome))

    def finish_all(self, phase=None):
        def running():
            attempts = (each for job in self.scheduler.running_jobs.values() for each in job.running.values())
            fitting = (each for each in attempts if phase in (None, each.task.stage.name))
            return min(fitting, key=lambda each: each.task.stage.number, default=None)

        while attempt := running():
            self.finish(attempt)

    def enter(self, attempt, stage, fraction=0.0, recent_rate=None):
        self._stages[attempt.id] = stage, fraction, self.now, recent_rate
        self.beat(attempt.worker)

    def beat(self, worker, **fields):
        def progress(attempt):
            usual = "fetching" if attempt.task.stage.spec.fetches else "running"
            stage, fraction, since, rate = self._stages.get(attempt.id, (usual, 0.0, attempt.start.at, None))
            return AttemptStatus(attempt.id, stage, fraction, self.now - since, recent_rate=rate)

        held = tuple(map(progress, self.attempts(worker)))
        whole = {"seen": self.scheduler.workers[worker].version, "held": held} | fields
        self.event("heartbeat", Heartbeat(worker, **whole))

    def complain(self, worker, attempt, unreachable=False):
        self.event("complain", Complaint(worker, 0, attempt.job, (attempt.id,), "cannot fetch", unreachable))

    def lose(self, worker):
        self.event("died", worker)

    def present(self, **fields):
        return self.event("presence", Presence("client", **fields))

    def wait(self, seconds, silent=()):
        for _ in range(seconds):
            self.now += 1
            for worker in [name for name in self.scheduler.workers if name not in silent]:
                self.beat(worker)
            self.event("tick")

    def close(self, job, error=""):
        self.event("closed", job.id, error)
