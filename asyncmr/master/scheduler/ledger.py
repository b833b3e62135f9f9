"""The scheduler's books. Each change is made here together with the effects that it calls for."""

from msgspec.structs import replace

from asyncmr.master.scheduler.effects import Close, Effect, Record, Wake
from asyncmr.master.scheduler.facts import Closing, Ended, Fact, FinalState, Started
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.members import KnownWorker
from asyncmr.master.scheduler.placement import Placement, is_local
from asyncmr.master.scheduler.tasks import Attempt, Task
from asyncmr.wire.attempts import Outcome

_BOOT_SHIFT = 40


class Ledger:
    """`more_work` is set by a change after which a waiting task may fit a worker."""

    def __init__(self, boot: int) -> None:
        self.jobs: dict[str, ScheduledJob] = {}
        self.running_jobs: dict[str, ScheduledJob] = {}
        self.workers: dict[str, KnownWorker] = {}
        self.placement = Placement(self.running_jobs)
        self.effects: list[Effect] = []
        self.more_work = False
        self.base = self._serial = boot << _BOOT_SHIFT

    def next_serial(self) -> int:
        """Attempt ids and the versions of orders share one sequence, so that they can be compared."""
        self._serial += 1
        return self._serial

    def record(self, job: ScheduledJob, fact: Fact) -> None:
        job.apply(fact)
        self.effects.append(Record(job.id, fact))

    def start(self, job: ScheduledJob, task: Task, worker: KnownWorker, now: float) -> None:
        join, attempt = worker.join, self.next_serial()
        backup, local = bool(task.running), is_local(job, task, worker)
        self.record(
            job,
            Started(now, attempt, task.phase, task.number, join.id, join.name, join.address, backup, local),
        )
        worker.attempts[attempt] = job.running[attempt]
        worker.jobs.add(job.id)
        self._reorder(worker)

    def end(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        worker = self.workers[attempt.worker]
        del worker.attempts[attempt.id]
        progress = attempt.progress
        if progress and progress.stage == "running" and outcome.verdict in ("lost", "withdrawn"):
            # No report will say where it ran, for how long, or what it printed.
            seconds = now - attempt.stage_since
            outcome = replace(outcome, slot=progress.slot, seconds=seconds, stderr=attempt.log)
        self.record(self.jobs[attempt.job], Ended(now, attempt.id, outcome))
        self.placement.reconsider(worker)
        self.more_work |= outcome.verdict != "done"
        self._reorder(worker)

    def withdraw(self, attempt: Attempt, why: str, now: float) -> None:
        self.end(attempt, Outcome("withdrawn", why), now)

    def close(self, job: ScheduledJob, result: FinalState, error: str, now: float) -> None:
        for attempt in list(job.running.values()):
            self.withdraw(attempt, "The job ended", now)
        self.record(job, Closing(now, result, error))
        del self.running_jobs[job.id]
        for worker in self.workers_of(job):
            worker.jobs.discard(job.id)
            self._reorder(worker)
        self.effects.append(Close(job.id))

    def workers_of(self, job: ScheduledJob) -> list[KnownWorker]:
        """Those that have had an attempt of the job, and are still there."""
        return [self.workers[worker] for worker in job.workers if worker in self.workers]

    def open_up(self) -> None:
        """What a worker has room for has changed for all. Only this costs a pass over all workers."""
        self.placement.reconsider_all()
        self.more_work = True

    def _reorder(self, worker: KnownWorker) -> None:
        worker.version = self.next_serial()
        self.effects.append(Wake(worker.id))
