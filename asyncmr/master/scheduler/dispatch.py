"""Hands tasks to the workers that have room."""

from asyncmr.master.scheduler import stragglers
from asyncmr.master.scheduler.ledger import Ledger
from asyncmr.master.scheduler.members import KnownWorker
from asyncmr.master.scheduler.stage import Attempt


def fill(ledger: Ledger, worker: KnownWorker, now: float) -> None:
    """Start tasks on the worker until it takes no more.

    Then do the same for each worker that was reserved for a task which has now started elsewhere.
    """
    next_worker: KnownWorker | None = worker
    while next_worker:
        if not _offer(ledger, next_worker, now, local_only=False):
            next_worker = ledger.placement.needlessly_reserved()


def fill_all(ledger: Ledger, now: float) -> None:
    """Give the workers one task each in turn, so that a small job spreads out. Local input goes first."""
    placement = ledger.placement
    for local_only in (True, False):
        taking = list(placement.candidates.values()) if placement.has_work() else []
        while taking:
            taking = [
                worker
                for worker in taking
                if placement.has_work() and _offer(ledger, worker, now, local_only)
            ]
    if reserved := placement.needlessly_reserved():
        fill(ledger, reserved, now)


def help_stragglers(ledger: Ledger, now: float, heartbeat_seconds: float) -> None:
    """Give free slots the attempts that wait for a slot elsewhere, and backups of the slow ones."""
    placement = ledger.placement
    unreserved = (worker for worker in placement.candidates.values() if not _is_making_room(worker))
    free = {worker.id: worker for worker in unreserved if placement.has_room(worker)}
    for job in sorted(ledger.running_jobs.values(), key=lambda job: -job.settings.priority) if free else ():
        needy: dict[Attempt, bool] = {}
        for stage in job.active:
            if job.settings.backups:
                needy |= dict.fromkeys(stragglers.slow_attempts(stage, now, heartbeat_seconds), False)
            needy |= dict.fromkeys(stragglers.queued_attempts(stage), True)
        for attempt, is_queued in needy.items():
            # A slow worker has a free slot as soon as a backup has beaten it. Avoid it, since a task
            # gets only one backup.
            unfit = job.overtaken | {attempt.worker}
            stage = attempt.task.stage
            if placement.workers_for(stage).keys() <= unfit:
                unfit = {attempt.worker}
            others = (worker for worker in free.values() if worker.id not in unfit)
            if stage.spec.is_wide:
                others = (worker for worker in others if placement.has_room_for(stage, worker))
            worker = next((each for each in others if placement.may_run(job, attempt.task, each, now)), None)
            if worker is None:
                continue
            if is_queued:
                ledger.withdraw(attempt, "Moved to a worker with a free slot", now)
            ledger.start(job, attempt.task, worker, now)
            if not placement.has_room(worker):
                del free[worker.id]


def _is_making_room(worker: KnownWorker) -> bool:
    """Whether the worker is keeping several slots or GPUs free for a task, which a backup would delay."""
    stage = worker.reserved_for
    return stage is not None and (stage.spec.cpus > 1 or stage.spec.gpus > 1)


def _offer(ledger: Ledger, worker: KnownWorker, now: float, local_only: bool) -> bool:
    if choice := ledger.placement.choose(worker, now, local_only):
        ledger.start(*choice, worker, now)
    return choice is not None
