"""The real scheduler and the real journal, with simulated time in place of the runtime and the routes."""

from unittest.mock import patch

from asyncmr.master.journal import Journal
from asyncmr.master.scheduler import retries, views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.effects import Close, Record, Wake
from asyncmr.master.scheduler.facts import Released
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.wire.workers import Locations
from tests.simulation.invariants import Invariants, remembered
from tests.simulation.network import HOLD

TIMEOUT_SECONDS = 5.0
_TICK_SECONDS = 1.5
_ANOTHER_POLICY = {"MAX_LOSSES": 1, "MAX_CHANGED_OUTPUTS": 0, "SET_ASIDE_AFTER": 1, "SET_ASIDE_SECONDS": 1.0}


class Master:
    """`scheduler` is None while the master is down."""

    def __init__(self, world):
        self._world, self._clock = world, world.clock
        self.journal, self.invariants = Journal(None), Invariants(world)
        self.scheduler, self.resumes_at = None, 0.0
        self.dies_after_next_write = False
        self._woken = set()

    def start(self):
        now = self._clock.now
        self.scheduler = scheduler = Scheduler(TIMEOUT_SECONDS, self.journal.boot(), now)
        self.decide("restore", self.journal.members(), self.journal.jobs(), self.journal.runs())
        self._later(scheduler, _TICK_SECONDS, self._tick)

    def crash(self):
        if self.scheduler is not None:
            self._check_journal()
            self.scheduler, self.resumes_at = None, 0.0
            self._world.network.break_connections()
            self._clock.after(self._world.random.choice([0.1, 1.0, 3 * TIMEOUT_SECONDS]), self.start)

    def _check_journal(self):
        """Its facts give the same jobs, even to a later version that would have decided otherwise."""
        replayed = {}
        with patch.multiple(retries, **_ANOTHER_POLICY):
            for saved, facts in self.journal.jobs():
                job = replayed[saved.spec.id] = ScheduledJob(saved.spec, saved.at, 0)
                for fact in facts:
                    job.apply(fact)
        known, kept = (
            {name: remembered(job) for name, job in jobs.items()} for jobs in (self.scheduler.jobs, replayed)
        )
        assert kept == known, "the journal does not hold what was known"
        assert set(self.journal.members()) == {
            *self.scheduler.lost_workers,
            *(worker.join for worker in self.scheduler.workers.values()),
        }

    def decide(self, event, *arguments, answering=None):
        scheduler = self.scheduler
        effects = getattr(scheduler, event)(*arguments, self._clock.now)
        if self._world.trace is not None:
            self._world.note(event, *(() if event == "restore" else arguments), "->", effects)
        self.journal.write(effects)
        self.invariants.check(scheduler, effects)
        if not effects:
            return
        if self.dies_after_next_write:
            self.dies_after_next_write = False
            self.crash()
            return
        for effect in effects:
            if isinstance(effect, Wake) and effect.worker != answering:
                self._woken.add(effect.worker)
            elif isinstance(effect, Close):
                self._later(scheduler, self._world.random.random() / 2, self._close, effect.job)
            elif isinstance(effect, Record) and isinstance(effect.fact, Released):
                self._world.stage_released()
        self._world.network.answer_long_polls()

    def event(self, event, message):
        self.decide(event, message, answering=message.worker)
        return self.scheduler and views.orders(self.scheduler, message.worker, message.seen)

    def lease(self, worker, seen, waiting):
        """As in the routes, a poll that has begun to wait is answered only after a `Wake`."""
        known = self.scheduler.workers.get(worker)
        is_waiting = waiting == [self.scheduler]
        if (worker not in self._woken) if is_waiting else (known and known.version <= seen):
            waiting[:] = [self.scheduler]
            self._woken.discard(worker)
            return HOLD
        waiting.clear()
        return views.orders(self.scheduler, worker, seen)

    def locations(self, job_id, cursor) -> Locations | None:
        job = self.scheduler.running_jobs.get(job_id)
        return job and (HOLD if cursor == job.locations.cursor else job.locations.since(cursor))

    def summaries(self, job_id, stage):
        job = self.scheduler.running_jobs.get(job_id)
        return job and views.summaries(job.stages[stage])

    def _close(self, job_id):
        job = self.scheduler.jobs[job_id]
        self.decide("closed", job_id, self._world.jobs[job_id].close(job))

    def _tick(self):
        scheduler = self.scheduler
        self.decide("tick")
        self._later(scheduler, _TICK_SECONDS, self._tick)

    def _later(self, scheduler, seconds, action, *arguments):
        def act():
            if self.resumes_at > self._clock.now:
                self._clock.after(self.resumes_at - self._clock.now + 1e-6, act)
            elif self.scheduler is scheduler:
                action(*arguments)

        self._clock.after(seconds, act)
