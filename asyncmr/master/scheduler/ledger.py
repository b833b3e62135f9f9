"""The scheduler's jobs and workers. Each change is made here, with the effects that it calls for."""

from msgspec.structs import replace

from asyncmr.master.scheduler.effects import Close, Effect, Record, Wake
from asyncmr.master.scheduler.facts import Closing, Ended, Fact, FinalState, Started, TaskFailure
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.members import KnownWorker
from asyncmr.master.scheduler.placement import Placement, is_local
from asyncmr.master.scheduler.stage import Attempt, Task
from asyncmr.wire.attempts import Outcome

_BOOT_SHIFT = 40


class Ledger:
    """`more_work` is set by a change after which a waiting task may fit a worker.

    `base` is where this master's ids and cursors start: above all those from before its restart.
    """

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
        backup, local = bool(task.running), is_local(task, worker)
        self.record(
            job,
            Started(
                now, attempt, task.stage.number, task.number, join.id, join.name, join.address, backup, local
            ),
        )
        worker.attempts[attempt] = job.running[attempt]
        stages_held = worker.jobs.setdefault(job.id, set())
        if task.stage.readers:
            stages_held.add(task.stage.number)
        self.send_new_orders(worker)

    def end(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        worker = self.workers[attempt.worker]
        del worker.attempts[attempt.id]
        status = attempt.status
        if status and status.state == "running" and outcome.verdict in ("lost", "withdrawn"):
            # No report will come, so keep what its last heartbeat said of its slot, time and output.
            stdout, stderr = attempt.log[: status.stdout_length], attempt.log[status.stdout_length :]
            seconds = now - attempt.state_since
            outcome = replace(
                outcome,
                slot=status.slot,
                seconds=seconds,
                stdout=stdout,
                stderr=stderr,
                profile=status.profile,
            )
        self.record(self.jobs[attempt.job], Ended(now, attempt.id, outcome))
        self.placement.reconsider(worker)
        self.more_work |= outcome.verdict != "done"
        self.send_new_orders(worker)

    def withdraw(self, attempt: Attempt, why: str, now: float) -> None:
        self.end(attempt, Outcome("withdrawn", why), now)

    def close(self, job: ScheduledJob, result: FinalState, error: str | TaskFailure, now: float) -> None:
        for attempt in list(job.running.values()):
            self.withdraw(attempt, "The job ended", now)
        self.record(job, Closing(now, result, error))
        del self.running_jobs[job.id]
        for worker in self.workers_of(job):
            worker.jobs.pop(job.id, None)
            self.send_new_orders(worker)
        self.effects.append(Close(job.id))

    def workers_of(self, job: ScheduledJob) -> list[KnownWorker]:
        """Those that have had an attempt of the job, and are still there."""
        return [self.workers[worker] for worker in job.workers if worker in self.workers]

    def send_new_orders(self, worker: KnownWorker) -> None:
        worker.version = self.next_serial()
        self.effects.append(Wake(worker.id))
