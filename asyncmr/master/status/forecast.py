"""Where a running job stands: its stage, the time left in it, and the tasks that lack a slot."""

from statistics import fmean

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Stage
from asyncmr.master.status.attempts import is_in_slot

_RECENT_ATTEMPTS = 256
_LEAST_FRACTION = 0.02


def current_stage(job: ScheduledJob) -> Stage:
    """The earliest stage that has all its input and still has tasks to finish."""
    at_work = (stage for stage in job.active if stage.should_run and stage.supply == "all")
    return next(at_work, job.active[0] if job.active else job.stages[-1])


def waiting_tasks(job: ScheduledJob) -> int:
    """Tasks that could run now if there were more slots."""
    idle = sum(stage.idle for stage in job.active if stage.should_run and stage.supply == "all")
    return idle + sum(
        each.status is not None and each.status.state == "queued" for each in job.running.values()
    )


def seconds_left(job: ScheduledJob, now: float) -> float | None:
    """An estimate for the current stage only, since nothing tells how long later stages will take."""
    stage = current_stage(job)
    if not stage.running:
        return None
    ends = [
        each.ended_at
        for each in job.history[-_RECENT_ATTEMPTS:]
        if each.task.stage is stage and each.task.winner is each
    ]
    if stage.idle and len(ends) > 4 * len(stage.running) and now > ends[0]:
        # Many short tasks: their pace includes the time between them.
        return (len(stage.tasks) - stage.done) * (now - ends[0]) / (len(ends) - 1)
    paces = [
        (max(0.0, each.status_at - each.state_since) / each.status.fraction, each.status.fraction)
        for each in stage.running.values()
        if each.status and is_in_slot(each) and each.status.fraction >= _LEAST_FRACTION
    ]
    whole = [outcome.seconds for outcome in stage.recent] or [seconds for seconds, _ in paces]
    # A task that has read all its input may still work on it for any length of time.
    if not whole or not (stage.idle or any(fraction < 1 for _, fraction in paces)):
        return None
    rests = [seconds * (1 - fraction) for seconds, fraction in paces]
    slots = sum(map(is_in_slot, stage.running.values())) or len(stage.running)
    unstarted = stage.idle + len(stage.running) - len(paces)
    return max([*rests, (sum(rests) + unstarted * fmean(whole)) / slots])
