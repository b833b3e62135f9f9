"""The findings on why a job is slow.

They are made together, so that their advice agrees. One task can hold a job up, because it is stuck or has
too much of the data. Advice that would only speed up the other tasks is then left out.
"""

from collections.abc import Iterator

from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Attempt, Stage
from asyncmr.master.status.attempts import is_in_slot, seconds_to_timeout, stalled_seconds
from asyncmr.master.status.diagnosis import Diagnosis, sentence
from asyncmr.master.status.forecast import current_stage, waiting_tasks
from asyncmr.master.status.occupancy import idle_slots
from asyncmr.master.status.partitions import Skew, find_skew
from asyncmr.master.status.profiles import profile_document
from asyncmr.master.status.stages import activity_seconds, is_of_datasets
from asyncmr.master.status.statistics import Statistics
from asyncmr.units import counted, duration, percent, size

_SLOW_FACTOR, _SLOW_SECONDS = 3, 5.0
_FETCHING_SECONDS = 30.0
_NOTES = 5
_MANY_TASKS, _TINY_SECONDS = 1000, 0.02
# A job that took less than this in all its slots needs no advice on where the time went.
_NOTABLE_SECONDS = 10.0
_DOMINANT_SHARE = 0.6
_ACTIVITY_ADVICE = {
    "reading": "The input's storage or format sets the pace: Parquet or uncompressed files read faster.",
    "combining": "If keys seldom repeat within a task, the combiner costs more than it saves.",
    "spilling": "A combiner, smaller values or a faster --scratch-dir would help.",
    "fetching": "The network sets the pace: a combiner or smaller values would shrink the shuffle.",
    "merging": "A combiner, more --reducers or more --memory would help.",
    "writing": "The output's storage or format sets the pace.",
}


def slowness(scheduler: Scheduler, job: ScheduledJob, statistics: Statistics, now: float) -> list[Diagnosis]:
    skew = find_skew(job, statistics, now)
    stalled = [each for each in job.running.values() if stalled_seconds(job, each)]
    is_held_up = bool(skew or stalled)
    return [
        *_stuck(job, stalled),
        *_skew(job, statistics, skew),
        *([] if stalled else _straggler(job, statistics, skew, now)),
        *_fetching(job, now),
        *_planning(job, statistics),
        *_memory(job, statistics, skew),
        *_bottleneck(scheduler, job, statistics, is_held_up),
    ]


def _stuck(job: ScheduledJob, stalled: list[Attempt]) -> Iterator[Diagnosis]:
    worst = max(stalled, key=lambda each: stalled_seconds(job, each), default=None)
    if worst and worst.status:
        quiet = duration(stalled_seconds(job, worst))
        title = f"{sentence(str(worst.task))} has made no progress for {quiet} on {worst.start.worker_name}"
        advice = f"It times out in {duration(seconds_to_timeout(job, worst))}: see --task-timeout."
        if len(stalled) > 1:
            advice += f" In all, {len(stalled):,} attempts are stuck."
        yield Diagnosis("stuck", "warning", title, advice, worst.status.stack, worst.name)


def _skew(job: ScheduledJob, statistics: Statistics, skew: Skew | None) -> Iterator[Diagnosis]:
    if skew is None:
        return
    if skew.key and skew.of == "key":
        share = ("about " if skew.key.estimated else "") + percent(skew.share)
        title = f"key {skew.key.key} has {share} of the records"
    else:
        title = f"partition {skew.partition} holds {percent(skew.share)} of the {skew.of}"
        title += f", mostly key {skew.key.key}" if skew.key else ""
    if is_of_datasets(job):
        title, advice = f"in {skew.stage.name}, {title}", "Its task sets the stage's pace."
        if skew.key:
            advice += (
                " One task gets all the records of a key, so more tasks or slots will not shorten it."
                " Filter the key out if it stands for 'unknown', or use an aggregate, which is combined"
                " before the shuffle."
            )
    elif skew.key:
        advice = (
            "One reducer gets all of a key's values, so more reducers or slots will not shorten it. "
            "Add a combiner, or split the key with a suffix and join the pieces in a second step."
        )
    else:
        advice = (
            "Its reducer sets the job's pace. Look for a few common keys, or an uneven partition function."
        )
    attempts = statistics.attempts_at(skew.stage.tasks[skew.partition])
    latest = attempts[-1].name if attempts else None
    yield Diagnosis("skew", "warning", sentence(title), advice, skew.stage.spec.operators, latest)


def _straggler(
    job: ScheduledJob, statistics: Statistics, skew: Skew | None, now: float
) -> Iterator[Diagnosis]:
    if job.state != "running":
        if statistics.backups_won:
            title = f"Backups overtook {counted(statistics.backups_won, 'slow attempt')}"
            yield Diagnosis("backups", "note", title, "The timeline shows which workers were slow.")
        return
    stage, explained = current_stage(job), skew and skew.stage.tasks[skew.partition]
    attempts = (each for each in stage.running.values() if is_in_slot(each) and each.task is not explained)
    slowest = min(attempts, key=lambda each: each.state_since, default=None)
    quartiles = statistics.of(stage).quartiles()
    if not (slowest and slowest.status and quartiles):
        return
    if (seconds := now - slowest.state_since) > max(_SLOW_SECONDS, _SLOW_FACTOR * quartiles[2]):
        title = (
            f"{sentence(str(slowest.task))} has run for {duration(seconds)} on {slowest.start.worker_name}"
        )
        read, median = percent(slowest.status.fraction), duration(quartiles[2])
        advice = f"It has read {read} of its input. The median task took {median}."
        if len(slowest.task.running) > 1:
            advice += " A backup is running."
        yield Diagnosis("straggler", "warning", title, advice, attempt=slowest.name)


def _fetching(job: ScheduledJob, now: float) -> Iterator[Diagnosis]:
    stage = current_stage(job)
    if stage.supply == "all" and stage.fetching:
        oldest = job.running[min(stage.fetching)]
        if (seconds := now - max(oldest.start.at, stage.supplied_at)) > _FETCHING_SECONDS:
            title = f"{sentence(str(oldest.task))} has been fetching its input for {duration(seconds)}"
            advice = f"Check the network between {oldest.start.worker_name} and the other workers."
            yield Diagnosis("fetching", "warning", title, advice, attempt=oldest.name)


def _planning(job: ScheduledJob, statistics: Statistics) -> Iterator[Diagnosis]:
    for note in job.spec.notes[:_NOTES]:
        yield Diagnosis("planning", "warning", note.title, sentence(note.advice))
    for stage in (stage for stage in job.stages if stage.inputs and stage.done >= _MANY_TASKS):
        quartiles = statistics.of(stage).quartiles()
        if quartiles and quartiles[2] < _TINY_SECONDS:
            title = f"The median {stage.name} task takes only {duration(quartiles[2])}"
            advice = "Handing tasks out costs about as much: give fewer --maps."
            yield Diagnosis("tiny-tasks", "note", title, advice)
            return  # The advice is the same for any other stage.


def _memory(job: ScheduledJob, statistics: Statistics, skew: Skew | None) -> Iterator[Diagnosis]:
    reducing = [stage for stage in job.stages if stage.spec.reads_partitions]
    if count := sum(statistics.of(stage).tasks_on_disk for stage in reducing):
        noun = "task" if is_of_datasets(job) else "reducer"
        reducers = counted(sum(len(stage.tasks) for stage in reducing), noun)
        title = f"{count:,} of {reducers} merged from disk: more memory would help"
        advice = f"Raise --memory from {size(job.settings.budget_bytes)}"
        yield Diagnosis(
            "merged-from-disk", "note", title, advice + ("." if skew else ", or give more --reducers.")
        )


def _bottleneck(
    scheduler: Scheduler, job: ScheduledJob, statistics: Statistics, is_held_up: bool
) -> Iterator[Diagnosis]:
    activities = activity_seconds(job, statistics)
    if activities.total() < _NOTABLE_SECONDS:
        return
    ((activity, seconds),) = activities.most_common(1)
    if (share := seconds / activities.total()) < _DOMINANT_SHARE:
        return
    tasks = "finished tasks" if job.state == "running" else "tasks"
    title = f"{activity.capitalize()} takes {percent(share)} of the {tasks}' time"
    advice = [_hottest_line(job, statistics)] if activity == "user code" else []
    if not is_held_up:
        advice.append(_ACTIVITY_ADVICE.get(activity) or _advice_on_slots(scheduler, job, statistics))
    yield Diagnosis("bottleneck", "note", title, " ".join(filter(None, advice)))


def _hottest_line(job: ScheduledJob, statistics: Statistics) -> str:
    sites = profile_document(statistics.site_seconds(job.stages))
    site = next((site for site in sites if site["function"]), None)
    if site is None:
        return ""
    file = site["file"].rpartition("/")[2]
    return f"About {percent(site['share'])} is in `{site['function']}`, at line {site['line']} of {file}."


def _advice_on_slots(scheduler: Scheduler, job: ScheduledJob, statistics: Statistics) -> str:
    """More slots help only tasks that wait for one. Then no single task fills most of its stage's time."""
    if job.state == "running":
        if idle := idle_slots(scheduler):
            return f"The cluster has {counted(idle, 'idle slot')}, so more would not help now."
        return "More slots would help." if waiting_tasks(job) else ""
    stage = max(job.stages, key=lambda each: statistics.of(each).activity_seconds.get("user code", 0.0))
    totals = statistics.of(stage)
    if totals.slowest is None:
        return ""
    if totals.slowest_seconds < _DOMINANT_SHARE * (totals.last_end - totals.first_start):
        return "More slots would help."
    return f"One task ran for most of {stage.name}'s time, so more slots would help only {_with_more(stage)}."


def _with_more(stage: Stage) -> str:
    if stage.inputs:
        return "with more --maps"
    return "with more --reducers" if stage.spec.reads_partitions else "with more tasks"
