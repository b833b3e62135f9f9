"""Which attempts hold a slot. A worker is given more than it can run, so that it fetches ahead."""

from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.members import KnownWorker
from asyncmr.master.scheduler.stage import Attempt
from asyncmr.master.status.attempts import is_in_slot


def attempts_in_slots(scheduler: Scheduler, job: ScheduledJob) -> set[Attempt]:
    workers = {attempt.worker for attempt in job.running.values()}
    held = (attempt for worker in workers for attempt in _slot_holders(scheduler.workers[worker]))
    return {attempt for attempt in held if attempt.job == job.id}


def idle_slots(scheduler: Scheduler) -> int:
    return sum(
        worker.slots - sum(each.task.stage.spec.cpus for each in _slot_holders(worker))
        for worker in scheduler.workers.values()
        if not worker.draining
    )


def _slot_holders(worker: KnownWorker) -> list[Attempt]:
    """A short attempt ends before a heartbeat tells of it, so the oldest ready ones fill the free slots."""
    holders, free = [], worker.slots
    for attempt in sorted(worker.attempts.values(), key=is_in_slot, reverse=True):
        stage = attempt.task.stage
        is_ready = attempt.status.state != "fetching" if attempt.status else stage.supply == "all"
        if is_ready and stage.spec.cpus <= free:
            holders.append(attempt)
            free -= stage.spec.cpus
    return holders
