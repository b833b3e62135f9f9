"""Which stages of a job have to run, which can, and whose shuffle files can go.

Need travels backwards along the edges: a stage is needed while one that reads its files lacks its input.
Supply travels forwards: a stage can run once its sources have finished.

Each stage remembers what its neighbours last told it, and tells them only when its own answer changes.
So an event costs the same in a plan of a thousand stages as in a plan of two.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable
from operator import attrgetter

from asyncmr.master.scheduler.facts import Released, Reopened
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.ledger import Ledger
from asyncmr.master.scheduler.stage import Stage, Supply

NO_LONGER_NEEDED = "Every task that reads its output has finished"


def review(ledger: Ledger, job: ScheduledJob, now: float) -> None:
    """Work out what follows from the changes to the stages in `job.changed`."""
    changed, stages = job.changed, job.stages
    pending = sorted(changed)
    while pending:  # Later stages go first, since whether a stage is needed depends on them.
        stage = stages[pending.pop()]
        # A stage is midway if it has both idle and finished tasks. Most events leave it so, and then nothing
        # below would change.
        was_midway, stage.was_midway = stage.was_midway, bool(stage.idle and stage.done and not stage.stands)
        if was_midway and stage.was_midway:
            continue
        if stage.readers:
            _reopen_or_release(ledger, job, stage, now)
        for source in _tell_sources(stage):
            if source.number not in changed:
                changed.add(source.number)
                insort(pending, source.number)
        for dependent in _tell_dependents(stage):
            _update_supply(ledger, job, dependent)
        _update_supply(ledger, job, stage)
    changed.clear()


def _reopen_or_release(ledger: Ledger, job: ScheduledJob, stage: Stage, now: float) -> None:
    if stage.is_released and stage.needed_by:
        ledger.record(job, Reopened(stage.number))
    elif stage.stands and not stage.used_by:
        # An attempt that still runs could only do harm, by leaving something other than what was read.
        for needless in list(stage.running.values()):
            ledger.withdraw(needless, NO_LONGER_NEEDED, now)
        if not stage.is_released and not stage.was_reopened:
            _release(ledger, job, stage)


def _release(ledger: Ledger, job: ScheduledJob, stage: Stage) -> None:
    holders = [ledger.workers[worker] for worker in sorted(stage.workers) if worker in ledger.workers]
    ledger.record(job, Released(stage.number))
    for worker in holders:
        worker.jobs.get(job.id, set()).discard(stage.number)
        ledger.send_new_orders(worker)


def _tell_sources(stage: Stage) -> Iterable[Stage]:
    """Tell the stage's sources whether it needs their files. Returns them if that has changed."""
    needs_files = stage.lacks_input
    # Even after it has fetched, an attempt uses the files on its own worker, since those are not copied.
    uses_files = needs_files or any(not attempt.entry for attempt in stage.running.values())
    if stage.told_sources == (needs_files, uses_files):
        return ()
    stage.told_sources = needs_files, uses_files
    sources = [source for source in stage.sources if stage in source.readers]
    for source in sources:
        _set_member(source.needed_by, stage, needs_files)
        _set_member(source.used_by, stage, uses_files)
    return sources


def _tell_dependents(stage: Stage) -> Iterable[Stage]:
    """Tell the stage's dependents how much it has ready for them. Returns them if that has changed."""
    files: Supply = "all" if stage.complete else "some" if stage.done else "none"
    has_summaries = stage.stands
    if stage.told_dependents == (files, has_summaries):
        return ()
    stage.told_dependents = files, has_summaries
    for dependent in stage.dependents:
        supply = files if dependent in stage.readers else "all"
        if dependent in stage.summary_readers and not has_summaries:
            supply = "none"
        _set_member(dependent.unfinished_sources, stage, supply != "all")
        _set_member(dependent.empty_sources, stage, supply == "none")
    return stage.dependents


def _update_supply(ledger: Ledger, job: ScheduledJob, stage: Stage) -> None:
    """Work out whether the stage can start, and update the job's lists in which free slots look for work."""
    supply: Supply = "none" if stage.empty_sources else "some" if stage.unfinished_sources else "all"
    if job.lookup and stage is not job.lookup:
        supply = "none"
    elif stage.is_restoring:
        supply = "all"
    can_start = supply != "none" and stage.idle > 0 and stage.should_run
    has_new_work = can_start and (not stage.can_start or supply != stage.supply)
    frees_slots = bool(stage.fetching) and stage.supply == "all" and supply != "all"
    if has_new_work or frees_slots:
        ledger.more_work = True
        if stage.fetches:  # Even a worker that was full may take a task now.
            ledger.placement.reconsider_all()
    stage.supply, stage.can_start = supply, can_start
    _set_listed(job.active, stage, can_start or bool(stage.running))
    _set_listed(job.partly_supplied, stage, can_start and supply == "some")


def _set_member(stages: set[Stage], stage: Stage, is_member: bool) -> None:
    if is_member:
        stages.add(stage)
    else:
        stages.discard(stage)


def _set_listed(stages: list[Stage], stage: Stage, is_listed: bool) -> None:
    """The list is in the order of the plan."""
    place = bisect_left(stages, stage.number, key=attrgetter("number"))
    was_listed = place < len(stages) and stages[place] is stage
    if is_listed and not was_listed:
        stages.insert(place, stage)
    elif was_listed and not is_listed:
        del stages[place]
