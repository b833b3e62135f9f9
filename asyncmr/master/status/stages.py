"""A job's stages as the API and the pages show them. The API calls a stage a *phase*.

An `mr.Job` has two or three stages, whose names say what they do. A plan of datasets may have thousands,
which are only numbered. So a page lists a few of them, each with its operators, and sums up the whole.
"""

import heapq
from collections import Counter
from collections.abc import Set
from typing import Any

import msgspec

from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Attempt, Stage
from asyncmr.master.status.attempts import colour
from asyncmr.master.status.forecast import current_stage
from asyncmr.master.status.profiles import profile_document
from asyncmr.master.status.records import records_document
from asyncmr.master.status.statistics import Statistics
from asyncmr.wire.stages import LOOKUP

_NEARBY, _SLOWEST = 12, 8


def is_of_datasets(job: ScheduledJob) -> bool:
    return bool(job.stages[0].spec.operators)


def describe(stage: Stage) -> str:
    return f"{stage.name} ({stage.spec.operators})" if stage.spec.operators else stage.name


def shown_stages(job: ScheduledJob) -> list[Stage]:
    """A lookup in the cache is shown only until it has finished, and first, since it runs first."""
    return [*filter(None, [job.lookup]), *planned_stages(job)]


def planned_stages(job: ScheduledJob) -> list[Stage]:
    """All but the lookup, and the samples and repairs that turned out to have no task."""
    return [stage for stage in job.stages if (stage.tasks or stage.spec.counted) and stage.name != LOOKUP]


def nearby_stages(job: ScheduledJob) -> list[Stage]:
    """A few around the stage that is at work; or, once the job has ended, around the first unfinished one."""
    stages = shown_stages(job)
    if len(stages) <= _NEARBY:
        return stages
    unfinished = (stage for stage in stages if not stage.stands)
    middle = current_stage(job) if job.state == "running" else next(unfinished, stages[-1])
    before = 0 if job.lookup else sum(stage.number < middle.number for stage in stages)
    first = min(max(0, before - _NEARBY // 3), len(stages) - _NEARBY)
    return stages[first : first + _NEARBY]


def notable_stages(job: ScheduledJob, statistics: Statistics) -> list[Stage]:
    """The nearby ones, those that took longest, and that of the latest failure."""
    begun = (stage for stage in job.stages if stage.standing and stage.name != LOOKUP)
    slowest = heapq.nlargest(
        _SLOWEST, begun, lambda stage: sum(statistics.of(stage).activity_seconds.values())
    )
    failed = [attempt.task.stage for attempt in statistics.failed[-1:]]
    return sorted({*nearby_stages(job), *slowest, *failed}, key=lambda stage: stage.number)


def plan_summary(job: ScheduledJob) -> dict[str, Any] | None:
    """None for an `mr.Job`. In `fraction`, each stage weighs the same."""
    if not is_of_datasets(job):
        return None
    stages = planned_stages(job)
    done = sum(stage.stands for stage in stages)
    begun = (stage for stage in stages if not stage.stands and (stage.done or stage.running))
    partly = sum(views.stage_status(stage).fraction for stage in begun)
    return {"stages": len(stages), "stages_done": done, "fraction": (done + partly) / len(stages)}


def stage_summary(stage: Stage, in_slots: Set[Attempt]) -> dict[str, Any]:
    """A task is `running` only if an attempt of it is among those `in_slots`. Until then it is `idle`."""
    running = len({each.task for each in stage.running.values() if each in in_slots and not each.task.done})
    status = msgspec.structs.asdict(views.stage_status(stage))
    del status["name"]
    spec, idle = stage.spec, len(stage.tasks) - stage.done - running
    return status | {
        "running": running,
        "idle": idle,
        "cpus": spec.cpus,
        "gpus": spec.gpus,
        "colour": colour(stage),
    }


def reuse_of(job: ScheduledJob, stage: Stage, statistics: Statistics) -> str:
    """Empty unless the stage has finished, in a job that could have reused it."""
    could_reuse = job.settings.cache is not None and job.settings.cache.reads and stage.spec.caching
    return statistics.of(stage).reuse(stage) if could_reuse and stage.tasks and stage.stands else ""


def stage_document(
    job: ScheduledJob, stage: Stage, statistics: Statistics, in_slots: Set[Attempt]
) -> dict[str, Any]:
    totals = statistics.of(stage)
    records = records_document([(stage, lambda each: statistics.of(each).records)])
    return (
        stage_summary(stage, in_slots)
        | records
        | {
            "reused_tasks": totals.reused_tasks,
            "reuse": reuse_of(job, stage, statistics),
            "quartile_seconds": totals.quartiles(),
            "slowest": totals.slowest.name if totals.slowest else None,
            "stage_seconds": dict(totals.activity_seconds),
            "profile": profile_document(statistics.site_seconds([stage])),
        }
    )


def activity_seconds(job: ScheduledJob, statistics: Statistics) -> Counter[str]:
    """The time that all stages together have spent reading, in user code, and so on."""
    total: Counter[str] = Counter()
    for stage in job.stages:
        total.update(statistics.of(stage).activity_seconds)
    return total
