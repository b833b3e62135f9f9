"""Which task a worker runs next.

The job with the fewest running attempts goes first, and equals take turns, which shares the slots
fairly. A reducer that still waits for maps takes no slot, so it can fetch early and never starves the
maps that it needs.
"""

from collections import Counter
from collections.abc import Mapping
from math import ceil

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.members import KnownWorker
from asyncmr.master.scheduler.tasks import Attempt, Task, places
from asyncmr.wire.jobs import Phase

_EARLY_REDUCERS_PER_SLOT = 4


class Placement:
    """A view of the scheduler's running jobs and of the workers that take tasks.

    `candidates` includes every worker with a free slot, so that a new task need not be offered to all.
    """

    def __init__(self, jobs: Mapping[str, ScheduledJob]) -> None:
        self._jobs = jobs
        self.workers: dict[str, KnownWorker] = {}
        self.candidates: dict[str, KnownWorker] = {}
        self.slots = 0

    def add(self, worker: KnownWorker) -> None:
        self.workers[worker.id] = self.candidates[worker.id] = worker
        self.slots += worker.slots

    def remove(self, worker: KnownWorker) -> None:
        if self.workers.pop(worker.id, None):
            self.slots -= worker.slots
            self.candidates.pop(worker.id, None)

    def reconsider(self, worker: KnownWorker) -> None:
        if worker.id in self.workers:
            self.candidates[worker.id] = worker

    def reconsider_all(self) -> None:
        self.candidates = dict(self.workers)

    def has_work(self) -> bool:
        return any(tasks.idle for job in self._jobs.values() for tasks in job.phases.values())

    def busy(self, worker: KnownWorker) -> int:
        return sum(not self._waits_for_maps(attempt) for attempt in worker.attempts.values())

    def has_room(self, worker: KnownWorker) -> bool:
        return self.busy(worker) < worker.slots

    def choose(
        self, worker: KnownWorker, now: float, local_only: bool = False
    ) -> tuple[ScheduledJob, Task] | None:
        if worker.draining:
            return None
        busy, jobs = self.busy(worker), sorted(self._jobs.values(), key=_share)
        for job in jobs:
            task = self._next_for_a_slot(job, worker, now, local_only)
            if task is None:
                continue
            if busy < worker.slots or self._may_fetch_ahead(job, task, worker, busy):
                return job, task
            break
        if local_only:
            return None
        for job in jobs:
            if task := self._next_early_reducer(job, worker, now):
                return job, task
        if busy >= worker.slots:
            self.candidates.pop(worker.id, None)
        return None

    def may_run(self, job: ScheduledJob, task: Task, worker: KnownWorker, now: float) -> bool:
        """A task goes to the workers with the least against them: failures at it, and being set aside."""
        if not (task.trouble or job.set_aside_until or job.unreachable):
            return True
        marks = Counter(_barred(job, task.phase, now))
        marks.update(task.trouble.failed_on if task.trouble else ())
        if not marks[worker.id]:
            return True
        present = [count for name, count in marks.items() if name in self.workers]
        return len(present) == len(self.workers) and marks[worker.id] == min(present)

    def _waits_for_maps(self, attempt: Attempt) -> bool:
        job = self._jobs[attempt.job]
        return attempt.id in job.fetching and not job.maps.complete

    def _next_for_a_slot(
        self, job: ScheduledJob, worker: KnownWorker, now: float, local_only: bool
    ) -> Task | None:
        if job.parts:
            phase: Phase = "mend" if job.phases["schema"].complete else "schema"
        elif job.maps.complete and job.sample.complete:
            phase = "reduce"
        else:
            phase = "map" if job.needs_maps else "sample"
        return self._next(job, phase, worker, now, local_only)

    def _next(
        self, job: ScheduledJob, phase: Phase, worker: KnownWorker, now: float, local_only: bool = False
    ) -> Task | None:
        tasks = job.phases[phase]
        if not tasks.idle:
            return None
        task = tasks.next_local(worker.join.hosts, worker.join.local_paths)
        if task is None and not local_only:
            task = tasks.next_idle(lambda retry: self.may_run(job, retry, worker, now))
        return task if task and self.may_run(job, task, worker, now) else None

    def _may_fetch_ahead(self, job: ScheduledJob, task: Task, worker: KnownWorker, busy: int) -> bool:
        """While reducers are plenty, the next one fetches as the one before it runs."""
        return task.phase == "reduce" and busy < 2 * worker.slots and job.reduces.idle > self.slots

    def _next_early_reducer(self, job: ScheduledJob, worker: KnownWorker, now: float) -> Task | None:
        if job.maps.complete or not job.maps.done or not job.reduces.idle:
            return None
        held = sum(each.job == job.id and each.task.phase == "reduce" for each in worker.attempts.values())
        share = ceil(job.spec.reducers * worker.slots / self.slots)
        if held >= min(share, _EARLY_REDUCERS_PER_SLOT * worker.slots):
            return None
        return self._next(job, "reduce", worker, now)


def is_local(job: ScheduledJob, task: Task, worker: KnownWorker) -> bool:
    if task.phase != "map":
        return False
    source, join = job.spec.maps[task.number], worker.join
    if not source.hosts and not join.local_paths:
        return False
    return not {*join.hosts, *join.local_paths}.isdisjoint(places(source))


def _share(job: ScheduledJob) -> tuple[int, int]:
    waiting = 0 if job.maps.complete else len(job.fetching)
    return len(job.running) - waiting, job.last_attempt


def _barred(job: ScheduledJob, phase: Phase, now: float) -> set[str]:
    barred = {worker for worker, until in job.set_aside_until.items() if until > now}
    return barred | job.unreachable if phase == "map" else barred
