"""Where a running job stands: its stage, the time left in it, and the tasks that lack a slot."""

from statistics import fmean

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Attempt, Stage
from asyncmr.master.status.attempts import is_in_slot, stalled_seconds

_RECENT_ATTEMPTS = 256
_LEAST_FRACTION = 0.02
# An attempt that has run this many times as long as any recent one is not like them.
_UNLIKE_FACTOR = 1.5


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
    """An estimate for the current stage only, since nothing tells how long later stages will take.

    There is none while the end of any running attempt cannot be told.
    """
    stage = current_stage(job)
    in_slots = [each for each in stage.running.values() if is_in_slot(each)]
    recent = [outcome.seconds for outcome in stage.recent]
    rests = [rest for each in in_slots if (rest := _rest_seconds(job, each, recent)) is not None]
    if not stage.running or len(rests) < len(in_slots):
        return None
    ends = [
        each.ended_at
        for each in job.history[-_RECENT_ATTEMPTS:]
        if each.task.stage is stage and each.task.winner is each and each.outcome and not each.outcome.reused
    ]
    if stage.idle and len(ends) > 4 * len(stage.running) and now > ends[0]:
        # Many short tasks: their pace includes the time between them.
        return max([*rests, (len(stage.tasks) - stage.done) * (now - ends[0]) / (len(ends) - 1)])
    whole = recent or [now - each.state_since + rest for each, rest in zip(in_slots, rests, strict=True)]
    if not whole or not (stage.idle or rests):
        return None
    unstarted = stage.idle + len(stage.running) - len(in_slots)
    return max([*rests, (sum(rests) + unstarted * fmean(whole)) / len(in_slots or stage.running)])


def _rest_seconds(job: ScheduledJob, attempt: Attempt, recent: list[float]) -> float | None:
    """By the slower of its recent and its overall pace. If it shows no pace, by the `recent` tasks' times."""
    status, elapsed = attempt.status, max(0.0, attempt.status_at - attempt.state_since)
    if status is None or stalled_seconds(job, attempt):
        return None
    # A task that has read all its input may still work on it for any length of time.
    if status.recent_rate and _LEAST_FRACTION <= status.fraction < 1:
        return (1 - status.fraction) * max(1 / status.recent_rate, elapsed / status.fraction)
    if recent and elapsed <= _UNLIKE_FACTOR * max(recent):
        return max(0.0, fmean(recent) - elapsed)
    return None
