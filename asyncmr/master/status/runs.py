"""A run as the API and the pages show it. The size of a summary is bounded, however many steps it has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, get_args

from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.runs import KnownRun
from asyncmr.master.status.findings import findings
from asyncmr.master.status.jobs import job_seconds, job_summary
from asyncmr.master.status.profiles import profile_document
from asyncmr.master.status.run_graph import RunGraph
from asyncmr.process.tracebacks import exception_line
from asyncmr.wire.profiles import Site
from asyncmr.wire.runs import EndState

RUN_STATES: tuple[str, ...] = ("running", *get_args(EndState.__value__))
_DIAGNOSED_STEPS = 3


def matching_runs(scheduler: Scheduler, search: str) -> list[KnownRun]:
    """The latest first. Each word has to be in the run's id, name or output, or in a step's id or name."""
    words = search.casefold().split()
    return [run for run in reversed(scheduler.runs.values()) if not words or _has_words(run, words)]


def _has_words(run: KnownRun, words: Sequence[str]) -> bool:
    own = run.record.spec
    texts = [own.id, own.name, own.output, *run.steps, *{job.spec.name for job in run.steps.values()}]
    text = "\n".join(texts).casefold()
    return all(word in text for word in words)


def run_summary(run: KnownRun, now: float) -> dict[str, Any]:
    record, outcome, latest = run.record, run.outcome, run.latest_step
    return {
        "id": run.id,
        "name": record.spec.name,
        "state": run.state,
        "reason": outcome.reason if outcome else None,
        "error": outcome.error if outcome else "",
        "output": record.spec.output,
        "is_driver": record.spec.is_driver,
        "started_at": record.started_at,
        "ended_at": record.ended_at,
        "seconds": max(0.0, (record.ended_at or now) - record.started_at),
        "tries": record.tries,
        "step_count": record.steps,
        "latest_step": latest.id if latest else None,
    }


def run_row(scheduler: Scheduler, run: KnownRun, now: float) -> dict[str, Any]:
    """A run that is one job goes by the job's name, which says more than that of its file."""
    summary, latest = run_summary(run, now), run.latest_step
    is_one_job = run.record.steps == 1 and not run.record.spec.is_driver
    return summary | {
        "title": latest.spec.name if latest and is_one_job else summary["name"],
        "error_line": exception_line(summary["error"]),
        "latest": job_summary(scheduler, latest, now) if latest else None,
    }


def run_document(
    scheduler: Scheduler, run: KnownRun, graph: RunGraph, now: float, most_steps: int | None = None
) -> dict[str, Any]:
    """All but the rows of the graph. With `most_steps`, `steps` has only the `notable_steps`."""
    statistics, steps = graph.statistics, list(graph.statistics)
    slowest = max(steps, key=lambda job: job_seconds(job, now), default=None)
    listed = notable_steps(steps, most_steps, now) if most_steps else steps
    site_seconds = Counter[Site]()
    for job, its in statistics.items():
        site_seconds.update(its.site_seconds(job.stages))
    going = [job for job in steps if not job.ended][:_DIAGNOSED_STEPS]
    ended_badly = [job for job in steps if _has_ended_run(job, run)][-1:]
    return run_row(scheduler, run, now) | {
        "counters": dict(sorted(run.outcome.counters.items())) if run.outcome else {},
        "steps": [job_summary(scheduler, job, now) for job in listed],
        "kept_steps": len(steps),
        "slowest_step": job_summary(scheduler, slowest, now) if slowest else None,
        "slowest_stage": graph.slowest_stage(),
        "ended_by_step": ended_badly[0].id if ended_badly else None,
        "findings": [
            asdict(finding) | {"job": job.id, "step": job.spec.step}
            for job in going or ended_badly or filter(None, [slowest])
            for finding in findings(scheduler, job, statistics[job], now)
        ],
        "profile": profile_document(dict(site_seconds)),
        "is_up_to_date": not any(its.backlog(job) for job, its in statistics.items()),
    }


def notable_steps(steps: Sequence[ScheduledJob], most: int, now: float) -> list[ScheduledJob]:
    """Of a long run, the last steps tell how it ended, and the slowest why it took so long."""
    last = steps[-(most // 2) :]
    slowest = sorted(steps[: -len(last)], key=lambda job: -job_seconds(job, now))[: most - len(last)]
    return [*sorted(slowest, key=lambda job: job.spec.step), *last]


def _has_ended_run(job: ScheduledJob, run: KnownRun) -> bool:
    """Not so if the driver has caught the step's failure, and raised an error of its own."""
    if job.closing is None or run.outcome is None or job.closing.result == "succeeded":
        return False
    return (job.closing.result, job.closing.why) == (run.outcome.state, run.outcome.reason)
