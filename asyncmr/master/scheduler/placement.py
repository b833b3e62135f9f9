"""Which task a worker runs next.

The job with the highest priority goes first. Among equals it is the one that takes the fewest slots, and
then they take turns, which shares the slots fairly. No slot is taken away from a task.

Within a job, the earliest stage goes first. A task that still waits for an earlier stage takes no slot, so
it can fetch early and never starves the tasks that it needs.

A *wide* task needs several slots, or GPUs. It starts only when its input is complete and the worker has all
of them free. If it is next in line and does not fit yet, the worker is *reserved* for it: what comes free
there stays empty, or one-slot tasks would take each slot for ever. While it lacks GPUs, only those are kept
empty. A stage reserves no more workers than it has tasks waiting.
"""

from collections import Counter
from collections.abc import Mapping
from math import ceil

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.members import KnownWorker
from asyncmr.master.scheduler.stage import NO_SETBACKS, Attempt, Stage, Task, places
from asyncmr.wire.jobs import Obstacle

_EARLY_REDUCERS_PER_SLOT = 4
# A search for local input often finds none, and a plan may have thousands of stages ready at once.
_STAGES_SEARCHED_FOR_LOCAL_INPUT = 32


class Placement:
    """A view of the scheduler's running jobs and of the workers that take tasks.

    `candidates` includes every worker with a free slot, so that a new task need not be offered to all.
    """

    def __init__(self, jobs: Mapping[str, ScheduledJob]) -> None:
        self._jobs = jobs
        self.workers: dict[str, KnownWorker] = {}
        self.candidates: dict[str, KnownWorker] = {}
        self.slots = 0
        self._reserved: dict[Stage, dict[str, KnownWorker]] = {}

    def add(self, worker: KnownWorker) -> None:
        self.workers[worker.id] = self.candidates[worker.id] = worker
        self.slots += worker.slots

    def remove(self, worker: KnownWorker) -> None:
        if self.workers.pop(worker.id, None):
            self.slots -= worker.slots
            self.candidates.pop(worker.id, None)
            self._end_reservation(worker)

    def reconsider(self, worker: KnownWorker) -> None:
        """Make the worker a candidate again, since one of its attempts has ended."""
        worker.filling_with = None
        if worker.id in self.workers:
            self.candidates[worker.id] = worker

    def reconsider_all(self) -> None:
        self.candidates = dict(self.workers)

    def has_work(self) -> bool:
        return any(stage.idle for job in self._jobs.values() for stage in job.active)

    def needlessly_reserved(self) -> KnownWorker | None:
        """One of the workers of a stage that has reserved more of them than it has tasks waiting."""
        for stage, workers in self._reserved.items():
            if len(workers) > stage.idle:
                return next(reversed(workers.values()))
        return None

    def busy(self, worker: KnownWorker) -> int:
        """The number of its slots that are taken."""
        taken = 0
        # Every event gets here, so `_waits_for_sources` is written out.
        for attempt in worker.attempts.values():
            stage = attempt.task.stage
            if stage.supply == "all" or not attempt.is_fetching:
                taken += stage.spec.cpus
        return taken

    def busy_gpus(self, worker: KnownWorker) -> int:
        return sum(
            each.task.stage.spec.gpus for each in worker.attempts.values() if not _waits_for_sources(each)
        )

    def has_room(self, worker: KnownWorker) -> bool:
        return self.busy(worker) < worker.slots

    def has_room_for(self, stage: Stage, worker: KnownWorker) -> bool:
        return stage.spec.fits(worker.slots - self.busy(worker), worker.gpus - self.busy_gpus(worker))

    def workers_for(self, stage: Stage) -> Mapping[str, KnownWorker]:
        """Those that are large enough for the stage's tasks, however busy."""
        if not stage.spec.is_wide:
            return self.workers
        return {name: each for name, each in self.workers.items() if stage.spec.fits(each.slots, each.gpus)}

    def too_wide(self, job: ScheduledJob) -> Stage | None:
        """A stage that is ready to run, but for which no worker is large enough."""
        ready = (stage for stage in job.active if stage.supply == "all" and stage.idle and stage.should_run)
        return next((stage for stage in ready if stage.spec.is_wide and not self.workers_for(stage)), None)

    def shortage(self, stage: Stage) -> Obstacle:
        """What the workers lack, for a stage that is `too_wide`."""
        has_gpus = any(worker.gpus >= stage.spec.gpus for worker in self.workers.values())
        return Obstacle.TOO_FEW_SLOTS if has_gpus else Obstacle.TOO_FEW_GPUS

    def choose(
        self, worker: KnownWorker, now: float, local_only: bool = False
    ) -> tuple[ScheduledJob, Task] | None:
        if worker.draining:
            return None
        busy, jobs = self.busy(worker), list(self._jobs.values())
        if len(jobs) > 1:
            jobs.sort(key=_share)
            if local_only:  # Local input must not put a job ahead of a more urgent one.
                top = next((job.settings.priority for job in jobs if _has_ready_task(job)), 0)
                jobs = [job for job in jobs if job.settings.priority == top]
        if choice := self._next_for_a_slot(jobs, worker, busy, now, local_only):
            worker.filling_with = choice[1].stage
            return choice
        if local_only:
            return None
        for job in jobs:
            if task := self._next_early_reducer(job, worker, now):
                return job, task
        if busy >= worker.slots:
            self.candidates.pop(worker.id, None)
        return None

    def may_run(self, job: ScheduledJob, task: Task, worker: KnownWorker, now: float) -> bool:
        """Whether the task may go to this worker.

        Each failure at the task counts against a worker, and so does being set aside. Only the workers with
        the lowest count may run it.
        """
        if worker.is_installing(job.id):
            return False
        if task.setbacks is NO_SETBACKS and not (job.set_aside_until or job.unreachable):
            return True
        marks = Counter(_barred(job, task.stage, now))
        marks.update(task.setbacks.failed_on)
        if not marks[worker.id]:
            return True
        workers = self.workers_for(task.stage)
        present = [count for name, count in marks.items() if name in workers]
        return len(present) == len(workers) and marks[worker.id] == min(present)

    def _next_for_a_slot(
        self, jobs: list[ScheduledJob], worker: KnownWorker, busy: int, now: float, local_only: bool
    ) -> tuple[ScheduledJob, Task] | None:
        if worker.reserved_for:
            self._end_reservation(worker)  # It is made again below, if its stage is still next in line.
        for job in jobs:
            for stage in job.active[:_STAGES_SEARCHED_FOR_LOCAL_INPUT] if local_only else job.active:
                if stage.supply != "all":
                    continue
                if not stage.spec.is_wide:
                    if task := self._next(job, stage, worker, now, local_only):
                        has_room = busy < worker.slots or self._may_fetch_ahead(stage, worker, busy)
                        return (job, task) if has_room else None
                elif self._may_consider(stage, worker) and (task := self._next(job, stage, worker, now)):
                    if self.has_room_for(stage, worker):
                        return job, task
                    if self._reserves_slots(stage, worker):
                        return None
        return None

    def _reserves_slots(self, wide: Stage, worker: KnownWorker) -> bool:
        """Reserve what the stage lacks on the worker. Returns whether other tasks have to wait too.

        A worker that has just begun to take another stage's tasks (`filling_with`) is not reserved yet. Its
        other slots would stand idle for as long as the first of those tasks runs.
        """
        if wide.spec.gpus <= worker.gpus - self.busy_gpus(worker):
            return not worker.filling_with and self._reserve(worker, wide)
        if not (worker.filling_with and worker.filling_with.spec.gpus):
            self._reserve(worker, wide)
        return False

    def _may_consider(self, wide: Stage, worker: KnownWorker) -> bool:
        """The worker is large enough, and has not just reserved its GPUs for a stage that is ahead."""
        return wide.spec.fits(worker.slots, 0 if worker.reserved_for else worker.gpus)

    def _reserve(self, worker: KnownWorker, stage: Stage) -> bool:
        if len(self._reserved.get(stage, ())) >= stage.idle:
            return False
        self._end_reservation(worker)
        worker.reserved_for = stage
        self._reserved.setdefault(stage, {})[worker.id] = worker
        return True

    def _end_reservation(self, worker: KnownWorker) -> None:
        if stage := worker.reserved_for:
            worker.reserved_for = None
            del self._reserved[stage][worker.id]
            if not self._reserved[stage]:
                del self._reserved[stage]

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
        """While many reducers are waiting, a full worker may take more, which fetch while others run."""
        return stage.spec.reads_partitions and busy < 2 * worker.slots and stage.idle > self.slots

    def _next_early_reducer(self, job: ScheduledJob, worker: KnownWorker, now: float) -> Task | None:
        if not job.partly_supplied:
            return None
        waiting = sum(each.job == job.id and _waits_for_sources(each) for each in worker.attempts.values())
        if waiting >= _EARLY_REDUCERS_PER_SLOT * worker.slots:
            return None
        for stage in job.partly_supplied:
            if not stage.idle or not stage.spec.reads_partitions or stage.spec.is_wide:
                continue
            held = sum(each.task.stage is stage for each in worker.attempts.values())
            share = ceil(len(stage.tasks) * worker.slots / self.slots)
            if held < share and (task := self._next(job, stage, worker, now)):
                return task
        return None


def is_local(task: Task, worker: KnownWorker) -> bool:
    source, join = task.input, worker.join
    if source is None or not task.stage.spec.counted or not (source.hosts or join.local_paths):
        return False
    return not {*join.hosts, *join.local_paths}.isdisjoint(places(source))


def slots_taken(job: ScheduledJob) -> int:
    taken = 0
    for stage in job.running_stages:
        waiting = 0 if stage.supply == "all" else len(stage.fetching)
        taken += (len(stage.running) - waiting) * stage.spec.cpus
    return taken


def _waits_for_sources(attempt: Attempt) -> bool:
    return attempt.task.stage.supply != "all" and attempt.is_fetching


def _share(job: ScheduledJob) -> tuple[int, int, int]:
    """Jobs are served by priority, then by the fewest slots, then by the longest since their last start."""
    return -job.settings.priority, slots_taken(job), job.last_attempt


def _has_ready_task(job: ScheduledJob) -> bool:
    return any(stage.supply == "all" and stage.idle and stage.should_run for stage in job.active)


def _barred(job: ScheduledJob, stage: Stage, now: float) -> set[str]:
    """The workers to avoid: those set aside, and those that others cannot reach.

    An unreachable worker can still run a task that leaves nothing to be fetched.
    """
    barred = {worker for worker, until in job.set_aside_until.items() if until > now}
    return barred | job.unreachable if stage.readers else barred
