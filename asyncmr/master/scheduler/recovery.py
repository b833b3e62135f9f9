"""What follows from the end of an attempt, and from the loss of map output or of a worker."""

from collections.abc import Set

from asyncmr.master.scheduler import verdicts
from asyncmr.master.scheduler.effects import SaveMember, Wake
from asyncmr.master.scheduler.facts import Dropped
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.ledger import Ledger
from asyncmr.master.scheduler.members import KnownWorker, LostWorker
from asyncmr.master.scheduler.tasks import Attempt, Task
from asyncmr.wire.attempts import Outcome


def finish(ledger: Ledger, attempt: Attempt, outcome: Outcome, now: float) -> None:
    job, task = ledger.jobs[attempt.job], attempt.task
    changes_before = job.changed_outputs
    ledger.end(attempt, outcome, now)
    if outcome.verdict == "done":
        for rival in task.running:
            ledger.withdraw(rival, "Another attempt finished first", now)
        if job.changed_outputs > changes_before:
            _withdraw_outdated_reducers(ledger, job, now)
        tasks = job.phases[task.phase]
        if job.parts and not job.complete and tasks.complete:
            for needless in list(job.maps.running.values()):
                ledger.withdraw(needless, "Every reducer has finished", now)
            ledger.open_up()
        elif task.phase != "reduce" and (tasks.complete or tasks.done == 1):
            ledger.open_up()
    elif outcome.verdict == "damaged":
        drop_damaged(ledger, job, set(outcome.damaged_maps), outcome.error, now)
    if job.state != "running":
        return
    if reason := verdicts.reason_to_give_up(job, task, outcome, ledger.placement.workers):
        ledger.close(job, "failed", reason, now)
    elif job.complete:
        ledger.close(job, "succeeded", "", now)


def lose(ledger: Ledger, worker: KnownWorker, why: str, now: float, planned: bool = False) -> LostWorker:
    """Requeue what the worker was running, and the maps whose output it held."""
    attempts, error, outputs = tuple(worker.attempts.values()), f"The worker {worker.join.name} {why}", 0
    ledger.placement.remove(worker)
    for attempt in attempts:
        if attempt.outcome is None:
            finish(ledger, attempt, Outcome("withdrawn" if planned else "lost", error), now)
    for job in list(ledger.running_jobs.values()):
        for task in list(job.outputs.get(worker.id, {}).values()):
            outputs += 1
            _drop(ledger, job, task, Dropped(now, task.number, error, planned))
    del ledger.workers[worker.id]
    ledger.effects += [SaveMember(worker.id, None), Wake(worker.id)]
    ledger.more_work = True  # A task may have been kept for this worker.
    return LostWorker(worker.join, now, planned, attempts, outputs, why)


def drop_damaged(ledger: Ledger, job: ScheduledJob, attempts: Set[int], error: str, now: float) -> None:
    """Give up the output of these map attempts, where it still counts."""
    for held in list(job.outputs.values()):
        for task in [held[attempt] for attempt in sorted(held.keys() & attempts)]:
            _drop(ledger, job, task, Dropped(now, task.number, error, damaged=True))


def drop_unreachable(ledger: Ledger, job: ScheduledJob, attempts: Set[int], error: str, now: float) -> None:
    """Give up all that the holders of these map attempts have of the job."""
    for held in [held for held in job.outputs.values() if not held.keys().isdisjoint(attempts)]:
        for task in list(held.values()):
            _drop(ledger, job, task, Dropped(now, task.number, error, unreachable=True))


def _drop(ledger: Ledger, job: ScheduledJob, task: Task, fact: Dropped) -> None:
    if job.state != "running":
        return
    if job.maps.complete:
        ledger.open_up()  # Reducers that fetch now wait for maps, and hold no slot.
    ledger.record(job, fact)
    ledger.more_work = True
    if reason := verdicts.reason_to_give_up(job, task, Outcome("lost", fact.error), ledger.placement.workers):
        ledger.close(job, "failed", reason, fact.at)


def _withdraw_outdated_reducers(ledger: Ledger, job: ScheduledJob, now: float) -> None:
    """One that still fetches takes the new output, unless it was told positions of keys in the old."""
    for attempt in list(job.reduces.running.values()):
        if attempt.id not in job.fetching or attempt.skips:
            ledger.withdraw(attempt, verdicts.OUTDATED, now)
    ledger.more_work = True
