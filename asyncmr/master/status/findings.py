"""Why a job failed, is stuck or is slow, in plain words, the most pressing first."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.tasks import Attempt
from asyncmr.master.status.attempts import attempt_name, is_in_slot, last_line
from asyncmr.master.status.forecast import current_phase
from asyncmr.master.status.partitions import find_skew
from asyncmr.master.status.statistics import Statistics
from asyncmr.units import counted, duration, size

_SLOW_FACTOR, _SLOW_SECONDS = 3, 5.0
_STUCK_SECONDS = 30.0
_MANY_TASKS, _TINY_SECONDS = 1000, 0.02
# A job that took less than this in all its slots needs no advice on where the time went.
_NOTABLE_SECONDS = 10.0
_DOMINANT_SHARE = 0.6
_OWN_FAULTS = ("user", "crash", "machine", "bug", "input")
_STAGE_ADVICE = {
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
    """`kind` is for programs. `record` and `detail` are preformatted; `attempt` names the one to look at."""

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
        *_bottleneck(statistics),
    ]
    return sorted(found, key=lambda each: each.level == "note" and each.kind != "cancelled")


def _ending(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    if job.closing and job.closing.result == "cancelled":
        yield Diagnosis("cancelled", "note", "The job was cancelled", _sentence(job.error))
    elif job.closing and job.closing.result == "failed":
        title, _, detail = job.error.partition("\n")
        culprits = (
            each
            for each in reversed(statistics.failed[-100:])
            if title.startswith(f"{each.task.phase} task {each.task.number} ")
        )
        attempt, record = next(culprits, None), ""
        if attempt and attempt.outcome and (bad := attempt.outcome.culprit) and bad.place in title:
            title, record = title[: title.index(bad.place)] + bad.place, bad.record
        yield Diagnosis("failed", "error", _sentence(title), "", detail, _name(attempt), record)


def _waiting(scheduler: Scheduler, job: ScheduledJob) -> Iterator[Diagnosis]:
    if waiting_for := views.waiting_for(scheduler, job):
        what, _, advice = waiting_for.partition(": ")
        others = len(scheduler.running_jobs) - 1
        advice = advice or (f"the cluster is shared with {counted(others, 'other job')}" if others else "")
        yield Diagnosis("waiting", "warning", f"Waiting for {what}", _sentence(advice))


def _failures(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    count = sum(statistics.verdicts[verdict] for verdict in _OWN_FAULTS)
    if count and not (job.closing and job.closing.result == "failed"):
        latest, outcome = next(
            (each, each.outcome)
            for each in reversed(statistics.failed)
            if each.outcome and each.outcome.verdict in _OWN_FAULTS
        )
        title = f"{counted(count, 'attempt')} failed" + (" so far" if job.state == "running" else "")
        advice = f"{'The latest' if count > 1 else 'It'} was {_task(latest)}: {last_line(outcome.error)}"
        mended = job.state == "succeeded"
        yield Diagnosis("retries", "note" if mended else "warning", title, advice, attempt=_name(latest))
    if job.skipped:
        advice = "They add nothing to the output, whose _skipped.jsonl lists them."
        yield Diagnosis("skipped", "warning", f"{counted(job.skipped, 'bad record')} skipped", advice)


def _losses(
    scheduler: Scheduler, job: ScheduledJob, statistics: Statistics, now: float
) -> Iterator[Diagnosis]:
    lost, reruns = statistics.verdicts["lost"], statistics.phases["map"].reruns
    if lost or reruns:
        parts = [f"{counted(lost, 'attempt')} ended with a lost worker"] * bool(lost)
        parts += [f"{counted(reruns, 'finished map task')} ran again for lost output"] * bool(reruns)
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
        title = f"Partition {skew.partition} holds {skew.share:.0%} of the {skew.of}"
        advice = (
            "Its reducer sets the job's pace. Look for a very common key, or an uneven partition function."
        )
        if skew.key is not None:
            title += f", mostly key {skew.key}"
            advice = (
                "One reducer gets all of a key's values, so more reducers will not help. "
                "Add a combiner, or split the key with a suffix and join the pieces in a second step."
            )
        attempts = statistics.attempts_at(job.reduces.tasks[skew.partition])
        yield Diagnosis("skew", "warning", title, advice, attempt=_name(attempts[-1] if attempts else None))


def _straggler(job: ScheduledJob, statistics: Statistics, now: float) -> Iterator[Diagnosis]:
    if job.state != "running":
        if statistics.backups_won:
            title = f"Backups overtook {counted(statistics.backups_won, 'slow attempt')}"
            yield Diagnosis("backups", "note", title, "The timeline shows which workers were slow.")
        return
    phase = current_phase(job)
    attempts, quartiles = job.phases[phase].running.values(), statistics.phases[phase].quartiles()
    slowest = min(filter(is_in_slot, attempts), key=lambda each: each.stage_since, default=None)
    if slowest and slowest.progress:
        seconds, fraction = now - slowest.stage_since, slowest.progress.fraction
        title = (
            f"{_task(slowest).capitalize()} has run for {duration(seconds)} on {slowest.start.worker_name}"
        )
        if quartiles and seconds > max(_SLOW_SECONDS, _SLOW_FACTOR * quartiles[2]):
            advice = f"It is {fraction:.0%} done, and the median task took {duration(quartiles[2])}."
            advice += " A backup is running." * (len(slowest.task.running) > 1)
            yield Diagnosis("straggler", "warning", title, advice, attempt=_name(slowest))
        elif not fraction and seconds > _STUCK_SECONDS:
            limit = duration(job.settings.task_timeout_seconds)
            advice = f"It is still at the start of its input. With no progress, it fails after {limit}."
            yield Diagnosis("stuck", "warning", title, advice, attempt=_name(slowest))
    if phase == "reduce" and job.fetching:
        oldest = job.running[min(job.fetching)]
        if (seconds := now - max(oldest.start.at, job.maps_complete_at)) > _STUCK_SECONDS:
            title = f"{_task(oldest).capitalize()} has been fetching its input for {duration(seconds)}"
            advice = f"Check the network between {oldest.start.worker_name} and the other workers."
            yield Diagnosis("fetching", "warning", title, advice, attempt=_name(oldest))


def _planning(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    for note in job.spec.notes:
        title, _, advice = note.partition(": ")
        yield Diagnosis("planning", "warning", title, _sentence(advice))
    quartiles = statistics.phases["map"].quartiles()
    if job.maps.done >= _MANY_TASKS and quartiles and quartiles[2] < _TINY_SECONDS:
        title = f"The median map task takes only {duration(quartiles[2])}"
        yield Diagnosis(
            "tiny-tasks", "note", title, "Handing tasks out costs about as much: give fewer --maps."
        )


def _memory(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    if count := statistics.phases["reduce"].tasks_on_disk:
        title = (
            f"{count:,} of {counted(job.spec.reducers, 'reducer')} merged from disk: more memory would help"
        )
        advice = f"Raise --memory from {size(job.settings.budget_bytes)}, or give more --reducers."
        yield Diagnosis("merged-from-disk", "note", title, advice)


def _bottleneck(statistics: Statistics) -> Iterator[Diagnosis]:
    stages: Counter[str] = Counter()
    for phase in statistics.phases.values():
        stages.update(phase.stage_seconds)
    if stages.total() >= _NOTABLE_SECONDS:
        ((stage, seconds),) = stages.most_common(1)
        if (share := seconds / stages.total()) >= _DOMINANT_SHARE:
            title = f"{stage.capitalize()} takes {share:.0%} of the tasks' time"
            yield Diagnosis("bottleneck", "note", title, _STAGE_ADVICE.get(stage, ""))


def _task(attempt: Attempt) -> str:
    return f"{attempt.task.phase} task {attempt.task.number}"


def _name(attempt: Attempt | None) -> str | None:
    return attempt_name(attempt) if attempt else None


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
