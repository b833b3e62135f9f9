"""Why a job failed, is stuck or is slow, in plain words, the most pressing first."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.facts import TaskFailure
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Attempt
from asyncmr.master.status.attempts import attempt_name, is_in_slot, last_line
from asyncmr.master.status.forecast import current_stage
from asyncmr.master.status.partitions import find_skew
from asyncmr.master.status.stages import activity_seconds, describe, is_of_datasets
from asyncmr.master.status.statistics import Statistics
from asyncmr.units import counted, duration, size

_SLOW_FACTOR, _SLOW_SECONDS = 3, 5.0
_STUCK_SECONDS = 30.0
_NOTES = 5
_MANY_TASKS, _TINY_SECONDS = 1000, 0.02
# A job that took less than this in all its slots needs no advice on where the time went.
_NOTABLE_SECONDS = 10.0
_DOMINANT_SHARE = 0.6
_OWN_FAULTS = ("user", "crash", "machine", "bug", "input")
_ACTIVITY_ADVICE = {
    "user code": "More slots would help. To profile it, run the job with --sequential.",
    "reading": "The input's storage or format sets the pace: Parquet or uncompressed files read faster.",
    "combining": "If keys seldom repeat within a task, the combiner costs more than it saves.",
    "spilling": "A combiner, smaller values or a faster --scratch-dir would help.",
    "fetching": "The network sets the pace: a combiner or smaller values would shrink the shuffle.",
    "merging": "A combiner, more --reducers or more --memory would help.",
    "writing": "The output's storage or format sets the pace.",
}


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """One finding. `kind` is a name for programs, and `attempt` names the attempt to look at.

    `record` and `detail` are shown with their line breaks.
    """

    kind: str
    level: Literal["error", "warning", "note"]
    title: str
    advice: str = ""
    detail: str = ""
    attempt: str | None = None
    record: str = ""


def findings(scheduler: Scheduler, job: ScheduledJob, statistics: Statistics, now: float) -> list[Diagnosis]:
    found = [
        *_ending(job, statistics),
        *_waiting(scheduler, job),
        *_failures(job, statistics),
        *_losses(scheduler, job, statistics, now),
        *_skew(job, statistics, now),
        *_straggler(job, statistics, now),
        *_planning(job, statistics),
        *_memory(job, statistics),
        *_bottleneck(job, statistics),
    ]
    return sorted(found, key=lambda each: each.level == "note" and each.kind != "cancelled")


def _ending(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    if job.closing and job.closing.result == "cancelled":
        yield Diagnosis("cancelled", "note", "The job was cancelled", _sentence(job.error))
    elif job.closing and isinstance(failure := job.closing.error, TaskFailure):
        attempt = next((each for each in reversed(statistics.failed) if each.id == failure.attempt), None)
        title = _sentence(failure.headline)
        yield Diagnosis("failed", "error", title, "", failure.detail, _name(attempt), failure.record)
    elif job.closing and job.closing.result == "failed":
        first_line, _, rest = job.error.partition("\n")
        yield Diagnosis("failed", "error", _sentence(first_line), "", rest)


def _waiting(scheduler: Scheduler, job: ScheduledJob) -> Iterator[Diagnosis]:
    if obstacle := views.obstacle(scheduler, job):
        others = len(scheduler.running_jobs) - 1
        advice = obstacle.cure or (
            f"the cluster is shared with {counted(others, 'other job')}" if others else ""
        )
        detail = ""
        if stage := scheduler.placement.too_wide(job):
            detail = f"{describe(stage)} asks for cpus={stage.spec.cpus}, gpus={stage.spec.gpus}"
        yield Diagnosis(
            "waiting", "warning", f"Waiting for {obstacle.waiting_for}", _sentence(advice), detail
        )


def _failures(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    count = sum(statistics.verdicts[verdict] for verdict in _OWN_FAULTS)
    if count and not (job.closing and job.closing.result == "failed"):
        latest, outcome = next(
            (each, each.outcome)
            for each in reversed(statistics.failed)
            if each.outcome and each.outcome.verdict in _OWN_FAULTS
        )
        title = f"{counted(count, 'attempt')} failed" + (" so far" if job.state == "running" else "")
        advice = f"{'The latest' if count > 1 else 'It'} was {latest.task}: {last_line(outcome.error)}"
        mended = job.state == "succeeded"
        yield Diagnosis("retries", "note" if mended else "warning", title, advice, attempt=_name(latest))
    if job.skipped:
        advice = "They add nothing to the output, whose _skipped.jsonl lists them."
        yield Diagnosis("skipped", "warning", f"{counted(job.skipped, 'bad record')} skipped", advice)


def _losses(
    scheduler: Scheduler, job: ScheduledJob, statistics: Statistics, now: float
) -> Iterator[Diagnosis]:
    parts = []
    if lost := statistics.verdicts["lost"]:
        parts.append(f"{counted(lost, 'attempt')} ended with a lost worker")
    if reruns := sum(statistics.of(stage).reruns for stage in job.stages if stage.readers):
        noun = "finished task" if is_of_datasets(job) else "finished map task"
        parts.append(f"{counted(reruns, noun)} ran again for lost output")
    if parts:
        yield Diagnosis("lost", "warning", ", and ".join(parts), "This costs time, but changes no result.")
    aside = [
        scheduler.workers[worker].join.name
        for worker, until in job.set_aside_until.items()
        if until > now and worker in scheduler.workers
    ]
    if aside and job.state == "running" and len(aside) < len(scheduler.workers):
        title = f"{counted(len(aside), 'worker')} set aside: {', '.join(aside[:5])}"
        yield Diagnosis("set-aside", "warning", title, "Several tasks failed there, so others get the work.")


def _skew(job: ScheduledJob, statistics: Statistics, now: float) -> Iterator[Diagnosis]:
    if skew := find_skew(job, statistics, now):
        partition = f"In {skew.stage.name}, partition" if is_of_datasets(job) else "Partition"
        title = f"{partition} {skew.partition} holds {skew.share:.0%} of the {skew.of}"
        advice = (
            "Its reducer sets the job's pace. Look for a very common key, or an uneven partition function."
        )
        if skew.key is not None:
            title += f", mostly key {skew.key}"
            advice = (
                "One reducer gets all of a key's values, so more reducers will not help. "
                "Add a combiner, or split the key with a suffix and join the pieces in a second step."
            )
        if is_of_datasets(job):
            advice = "Its task sets the stage's pace."
            if skew.key is not None:
                advice += (
                    " One task gets all the records of a key, so more tasks will not help. Filter the key out"
                    " if it stands for 'unknown', or use an aggregate, which is combined before the shuffle."
                )
        attempts = statistics.attempts_at(skew.stage.tasks[skew.partition])
        latest = _name(attempts[-1] if attempts else None)
        yield Diagnosis("skew", "warning", title, advice, skew.stage.spec.operators, latest)


def _straggler(job: ScheduledJob, statistics: Statistics, now: float) -> Iterator[Diagnosis]:
    if job.state != "running":
        if statistics.backups_won:
            title = f"Backups overtook {counted(statistics.backups_won, 'slow attempt')}"
            yield Diagnosis("backups", "note", title, "The timeline shows which workers were slow.")
        return
    stage = current_stage(job)
    attempts, quartiles = stage.running.values(), statistics.of(stage).quartiles()
    slowest = min(filter(is_in_slot, attempts), key=lambda each: each.state_since, default=None)
    if slowest and slowest.status:
        seconds, fraction = now - slowest.state_since, slowest.status.fraction
        title = (
            f"{str(slowest.task).capitalize()} has run for {duration(seconds)} on {slowest.start.worker_name}"
        )
        if quartiles and seconds > max(_SLOW_SECONDS, _SLOW_FACTOR * quartiles[2]):
            advice = (
                f"It has read {fraction:.0%} of its input. The median task took {duration(quartiles[2])}."
            )
            if len(slowest.task.running) > 1:
                advice += " A backup is running."
            yield Diagnosis("straggler", "warning", title, advice, attempt=_name(slowest))
        elif not fraction and seconds > _STUCK_SECONDS:
            limit = duration(job.settings.task_timeout_seconds)
            advice = f"It is still at the start of its input. With no status, it fails after {limit}."
            yield Diagnosis("stuck", "warning", title, advice, attempt=_name(slowest))
    if stage.supply == "all" and stage.fetching:
        oldest = job.running[min(stage.fetching)]
        if (seconds := now - max(oldest.start.at, stage.supplied_at)) > _STUCK_SECONDS:
            title = f"{str(oldest.task).capitalize()} has been fetching its input for {duration(seconds)}"
            advice = f"Check the network between {oldest.start.worker_name} and the other workers."
            yield Diagnosis("fetching", "warning", title, advice, attempt=_name(oldest))


def _planning(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    for note in job.spec.notes[:_NOTES]:
        yield Diagnosis("planning", "warning", note.title, _sentence(note.advice))
    for stage in (stage for stage in job.stages if stage.inputs and stage.done >= _MANY_TASKS):
        quartiles = statistics.of(stage).quartiles()
        if quartiles and quartiles[2] < _TINY_SECONDS:
            title = f"The median {stage.name} task takes only {duration(quartiles[2])}"
            advice = "Handing tasks out costs about as much: give fewer --maps."
            yield Diagnosis("tiny-tasks", "note", title, advice)
            return  # The advice is the same for any other stage.


def _memory(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    reducing = [stage for stage in job.stages if stage.spec.reads_partitions]
    if count := sum(statistics.of(stage).tasks_on_disk for stage in reducing):
        noun = "task" if is_of_datasets(job) else "reducer"
        reducers = counted(sum(len(stage.tasks) for stage in reducing), noun)
        title = f"{count:,} of {reducers} merged from disk: more memory would help"
        advice = f"Raise --memory from {size(job.settings.budget_bytes)}, or give more --reducers."
        yield Diagnosis("merged-from-disk", "note", title, advice)


def _bottleneck(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    activities = activity_seconds(job, statistics)
    if activities.total() >= _NOTABLE_SECONDS:
        ((activity, seconds),) = activities.most_common(1)
        if (share := seconds / activities.total()) >= _DOMINANT_SHARE:
            title = f"{activity.capitalize()} takes {share:.0%} of the tasks' time"
            yield Diagnosis("bottleneck", "note", title, _ACTIVITY_ADVICE.get(activity, ""))


def _name(attempt: Attempt | None) -> str | None:
    return attempt_name(attempt) if attempt else None


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
