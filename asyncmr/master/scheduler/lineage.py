"""Which stages of a job have to run, which can, and whose shuffle files can go.

Need travels backwards along the edges: a stage is needed while one that reads its files lacks its input.
Supply travels forwards. Only a stage that has changed is looked at, and its neighbours if they would notice,
so an event costs the same in a plan of a thousand stages as in a plan of two.
"""

from bisect import insort
from operator import attrgetter

from asyncmr.master.scheduler.facts import Released, Reopened
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.ledger import Ledger
from asyncmr.master.scheduler.stage import Stage, Supply


def review(ledger: Ledger, job: ScheduledJob, now: float) -> None:
    """Later stages go first, since whether a stage is needed depends on them."""
    while job.changed:
        stage = job.stages[max(job.changed)]
        job.changed.remove(stage.number)
        job.changed.update(neighbour.number for neighbour in _review_stage(ledger, job, stage, now))


def _review_stage(ledger: Ledger, job: ScheduledJob, stage: Stage, now: float) -> list[Stage]:
    """Returns the neighbours that have to be looked at again."""
    supply_before, was_needed = stage.supply, stage.is_needed
    stage.is_needed = any(reader.lacks_input for reader in stage.readers)
    if stage.is_released and stage.is_needed:
        ledger.record(job, Reopened(stage.number))
    elif _can_release(stage):
        _release(ledger, job, stage, now)
    stage.supply = _supply(stage)
    if stage.supply != supply_before or (stage.is_needed and not was_needed):
        ledger.reconsider_workers()  # Attempts that fetch take a slot only once all their input is there.
    _list_if_active(ledger, job, stage)
    seen = stage.lacks_input, bool(stage.running), stage.complete, stage.done > 0, stage.stands
    if seen == stage.seen_by_neighbours:
        return []
    stage.seen_by_neighbours = seen
    return [*stage.sources, *stage.dependents]


def _supply(stage: Stage) -> Supply:
    supply: Supply = "all"
    for edge, source in zip(stage.spec.edges, stage.sources, strict=True):
        if source.stands if edge.kind == "summary" else source.complete:
            continue
        if edge.kind == "summary" or not source.done:
            return "none"
        supply = "some"
    return supply


def _can_release(stage: Stage) -> bool:
    if stage.is_released or stage.was_reopened or not stage.readers or stage.should_run:
        return False
    return not any(reader.running for reader in stage.readers)


def _release(ledger: Ledger, job: ScheduledJob, stage: Stage, now: float) -> None:
    for needless in list(stage.running.values()):
        ledger.withdraw(needless, "Every task that reads its output has finished", now)
    holders = sorted(stage.workers & ledger.workers.keys())
    ledger.record(job, Released(stage.number))
    for worker in holders:
        ledger.workers[worker].jobs[job.id].discard(stage.number)
        ledger.send_new_orders(ledger.workers[worker])


def _list_if_active(ledger: Ledger, job: ScheduledJob, stage: Stage) -> None:
    can_start = stage.idle and stage.should_run and stage.supply != "none"
    if (can_start or stage.running) and stage not in job.active:
        insort(job.active, stage, key=attrgetter("number"))
        ledger.more_work = True
    elif not (can_start or stage.running) and stage in job.active:
        job.active.remove(stage)
