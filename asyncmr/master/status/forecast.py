"""Where a running job stands: its phase, the time left in it, and the tasks that lack a slot."""

from statistics import fmean

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.status.attempts import is_in_slot
from asyncmr.wire.jobs import Phase

_RECENT_ATTEMPTS = 256
_LEAST_FRACTION = 0.02


def current_phase(job: ScheduledJob) -> Phase:
    if job.parts and not job.complete:
        return "mend" if job.phases["schema"].complete else "schema"
    if not job.sample.complete:
        return "sample"
    return "map" if job.needs_maps and not job.maps.complete else "reduce"


def waiting_tasks(job: ScheduledJob) -> int:
    """Tasks that could run now if there were more slots."""
    tasks = job.phases[current_phase(job)]
    queued = sum(
        each.progress is not None and each.progress.stage == "queued" for each in tasks.running.values()
    )
    return tasks.idle + queued


def seconds_left(job: ScheduledJob, now: float) -> float | None:
    """In the current phase, since nothing tells how long a reducer takes before one has run."""
    phase = current_phase(job)
    tasks = job.phases[phase]
    if not tasks.running:
        return None
    ends = [
        each.ended_at
        for each in job.history[-_RECENT_ATTEMPTS:]
        if each.task.phase == phase and each.task.winner is each
    ]
    if tasks.idle and len(ends) > 4 * len(tasks.running) and now > ends[0]:
        # Many short tasks: their pace includes the time between them.
        return (len(tasks.tasks) - tasks.done) * (now - ends[0]) / (len(ends) - 1)
    paces = [
        (max(0.0, each.progress_at - each.stage_since) / each.progress.fraction, each.progress.fraction)
        for each in tasks.running.values()
        if each.progress and is_in_slot(each) and each.progress.fraction >= _LEAST_FRACTION
    ]
    whole = [outcome.seconds for outcome in tasks.recent] or [seconds for seconds, _ in paces]
    if not whole or not (paces or tasks.idle):
        return None
    rests = [seconds * (1 - fraction) for seconds, fraction in paces]
    slots = sum(map(is_in_slot, tasks.running.values())) or len(tasks.running)
    unstarted = tasks.idle + len(tasks.running) - len(paces)
    return max([*rests, (sum(rests) + unstarted * fmean(whole)) / slots])
