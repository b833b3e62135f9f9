"""The real scheduler and the real journal, with simulated time in place of the runtime and the routes."""

from asyncmr.master.journal import Journal
from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.effects import Close, Record, Wake
from asyncmr.wire.workers import Locations
from tests.simulation.invariants import Invariants, summary
from tests.simulation.network import HOLD

TIMEOUT_SECONDS = 5.0
_TICK_SECONDS = 1.5


class Master:
    """`scheduler` is None while the master is down."""

    def __init__(self, world):
        self._world, self._clock = world, world.clock
        self.journal, self.invariants = Journal(None), Invariants(world)
        self.scheduler, self.resumes_at = None, 0.0
        self.dies_after_next_write = False
        self._remembered = None
        self._woken = set()

    def start(self):
        now = self._clock.now
        self.scheduler = scheduler = Scheduler(TIMEOUT_SECONDS, self.journal.boot(), now)
        if self._remembered is not None:
            replayed = Scheduler(TIMEOUT_SECONDS, 0, now)
            effects = replayed.restore(self.journal.members(), self.journal.jobs(), now)
            started = {each.fact.attempt for each in effects if isinstance(each, Record)}
            assert summary(replayed, started) == self._remembered, "the journal does not hold what was known"
        self.decide("restore", self.journal.members(), self.journal.jobs())
        self._later(scheduler, _TICK_SECONDS, self._tick)

    def crash(self):
        if self.scheduler is not None:
            self._remembered, self.scheduler, self.resumes_at = summary(self.scheduler), None, 0.0
            self._world.network.break_connections()
            self._clock.after(self._world.random.choice([0.1, 1.0, 3 * TIMEOUT_SECONDS]), self.start)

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
