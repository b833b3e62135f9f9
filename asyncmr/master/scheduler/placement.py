"""Which task a worker runs next.

The job that takes the fewest slots goes first, and equals take turns, which shares the slots fairly.
Within a job, the earliest stage goes first. A task that still waits for an earlier stage takes no slot, so
it can fetch early and never starves the tasks that it needs.
"""

from collections import Counter
from collections.abc import Mapping
from math import ceil

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.members import KnownWorker
from asyncmr.master.scheduler.stage import NO_SETBACKS, Attempt, Stage, Task, places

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
        return any(stage.idle for job in self._jobs.values() for stage in job.active)

    def busy(self, worker: KnownWorker) -> int:
        return sum(not _waits_for_sources(attempt) for attempt in worker.attempts.values())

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
            if busy < worker.slots or self._may_fetch_ahead(task.stage, worker, busy):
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
        if task.setbacks is NO_SETBACKS and not (job.set_aside_until or job.unreachable):
            return True
        marks = Counter(_barred(job, task.stage, now))
        marks.update(task.setbacks.failed_on)
        if not marks[worker.id]:
            return True
        present = [count for name, count in marks.items() if name in self.workers]
        return len(present) == len(self.workers) and marks[worker.id] == min(present)

    def _next_for_a_slot(
        self, job: ScheduledJob, worker: KnownWorker, now: float, local_only: bool
    ) -> Task | None:
        for stage in job.active:
            if stage.supply == "all" and (task := self._next(job, stage, worker, now, local_only)):
                return task
        return None

    def _next(
        self, job: ScheduledJob, stage: Stage, worker: KnownWorker, now: float, local_only: bool = False
    ) -> Task | None:
        if not (stage.idle and stage.should_run):
            return None
        task = stage.next_local(worker.join.hosts, worker.join.local_paths)
        if task is None and not local_only:
            task = stage.next_idle(lambda retry: self.may_run(job, retry, worker, now))
        return task if task and self.may_run(job, task, worker, now) else None

    def _may_fetch_ahead(self, stage: Stage, worker: KnownWorker, busy: int) -> bool:
        """While reducers are plenty, the next one fetches as the one before it runs."""
        return stage.spec.reads_partitions and busy < 2 * worker.slots and stage.idle > self.slots

    def _next_early_reducer(self, job: ScheduledJob, worker: KnownWorker, now: float) -> Task | None:
        for stage in job.active:
            if stage.supply != "some" or not stage.idle or not stage.spec.reads_partitions:
                continue
            held = sum(each.task.stage is stage for each in worker.attempts.values())
            share = ceil(len(stage.tasks) * worker.slots / self.slots)
            has_room = held < min(share, _EARLY_REDUCERS_PER_SLOT * worker.slots)
            if has_room and (task := self._next(job, stage, worker, now)):
                return task
        return None


def is_local(task: Task, worker: KnownWorker) -> bool:
    source, join = task.input, worker.join
    if source is None or not task.stage.spec.counted or not (source.hosts or join.local_paths):
        return False
    return not {*join.hosts, *join.local_paths}.isdisjoint(places(source))


def slots_taken(job: ScheduledJob) -> int:
    return len(job.running) - sum(len(stage.fetching) for stage in job.active if stage.supply != "all")


def _waits_for_sources(attempt: Attempt) -> bool:
    return attempt.task.stage.supply != "all" and attempt.is_fetching


def _share(job: ScheduledJob) -> tuple[int, int]:
    return slots_taken(job), job.last_attempt


def _barred(job: ScheduledJob, stage: Stage, now: float) -> set[str]:
    """A worker that others cannot reach can still run a task that leaves nothing for them to fetch."""
    barred = {worker for worker, until in job.set_aside_until.items() if until > now}
    return barred | job.unreachable if stage.readers else barred
