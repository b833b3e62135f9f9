"""Why a job failed, is stuck or is slow, in plain words, the most pressing first."""

from collections.abc import Iterator

from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.facts import TaskFailure
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.status.attempts import reason_of
from asyncmr.master.status.diagnosis import Diagnosis, sentence
from asyncmr.master.status.slowness import slowness
from asyncmr.master.status.stages import describe, is_of_datasets
from asyncmr.master.status.statistics import Statistics
from asyncmr.units import counted

_NAMED_WORKERS = 5
_OWN_FAULTS = ("user", "crash", "machine", "bug", "input")


def findings(scheduler: Scheduler, job: ScheduledJob, statistics: Statistics, now: float) -> list[Diagnosis]:
    found = [
        *_ending(job, statistics),
        *_waiting(scheduler, job),
        *_failures(job, statistics),
        *_losses(scheduler, job, statistics),
        *_set_aside(scheduler, job, now),
        *slowness(scheduler, job, statistics, now),
    ]
    return sorted(found, key=lambda each: each.level == "note" and each.kind != "cancelled")


def _ending(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    if job.closing and job.closing.result == "cancelled":
        yield Diagnosis("cancelled", "note", "The job was cancelled", sentence(job.error))
    elif job.closing and isinstance(failure := job.closing.error, TaskFailure):
        attempt = next((each for each in reversed(statistics.failed) if each.id == failure.attempt), None)
        title, name = sentence(failure.headline), attempt.name if attempt else None
        yield Diagnosis("failed", "error", title, "", failure.detail, name, failure.record)
    elif job.closing and job.closing.result == "failed":
        first_line, _, rest = job.error.partition("\n")
        yield Diagnosis("failed", "error", sentence(first_line), "", rest)


def _waiting(scheduler: Scheduler, job: ScheduledJob) -> Iterator[Diagnosis]:
    if obstacle := views.obstacle(scheduler, job):
        others = len(scheduler.running_jobs) - 1
        advice = obstacle.cure or (
            f"the cluster is shared with {counted(others, 'other job')}" if others else ""
        )
        detail = ""
        if stage := scheduler.placement.too_wide(job):
            detail = f"{describe(stage)} asks for cpus={stage.spec.cpus}, gpus={stage.spec.gpus}"
        yield Diagnosis("waiting", "warning", f"Waiting for {obstacle.waiting_for}", sentence(advice), detail)


def _failures(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    count = sum(statistics.verdicts[verdict] for verdict in _OWN_FAULTS)
    if count and not (job.closing and job.closing.result == "failed"):
        latest, outcome = next(
            (each, each.outcome)
            for each in reversed(statistics.failed)
            if each.outcome and each.outcome.verdict in _OWN_FAULTS
        )
        title = f"{counted(count, 'attempt')} failed" + (" so far" if job.state == "running" else "")
        advice = f"{'The latest' if count > 1 else 'It'} was {latest.task}: {reason_of(outcome)}"
        mended = job.state == "succeeded"
        yield Diagnosis("retries", "note" if mended else "warning", title, advice, attempt=latest.name)
    if job.skipped:
        advice = "They add nothing to the output, whose _skipped.jsonl lists them."
        yield Diagnosis("skipped", "warning", f"{counted(job.skipped, 'bad record')} skipped", advice)


def _losses(scheduler: Scheduler, job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    costs = []
    if lost := statistics.verdicts["lost"]:
        costs.append(f"{counted(lost, 'attempt')} lost")
    if reruns := sum(statistics.of(stage).reruns for stage in job.stages if stage.readers):
        noun = "finished task" if is_of_datasets(job) else "finished map task"
        costs.append(f"{counted(reruns, noun)} ran again for lost output")
    if not costs:
        return
    affected = statistics.workers_of_lost | statistics.workers_of_rerun
    gone = [each for each in scheduler.lost_workers if each.join.id in affected]
    names = list(dict.fromkeys([*statistics.workers_of_lost.values(), *(each.join.name for each in gone)]))
    title = ", and ".join(costs)
    if names:
        title = f"{'Worker' if len(names) == 1 else 'Workers'} {_some_of(names)}: {title}"
    causes = [f"{each.join.name} {each.why}." for each in gone[:_NAMED_WORKERS]]
    yield Diagnosis("lost", "warning", title, " ".join([*causes, "This costs time, but changes no result."]))


def _set_aside(scheduler: Scheduler, job: ScheduledJob, now: float) -> Iterator[Diagnosis]:
    aside = [
        scheduler.workers[worker].join.name
        for worker, until in job.set_aside_until.items()
        if until > now and worker in scheduler.workers
    ]
    if aside and job.state == "running" and len(aside) < len(scheduler.workers):
        title = f"{counted(len(aside), 'worker')} set aside: {_some_of(aside)}"
        yield Diagnosis("set-aside", "warning", title, "Several tasks failed there, so others get the work.")


def _some_of(names: list[str]) -> str:
    more = len(names) - _NAMED_WORKERS
    return ", ".join(names[:_NAMED_WORKERS]) + (f" and {more:,} more" if more > 0 else "")
