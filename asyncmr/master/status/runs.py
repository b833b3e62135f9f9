"""A run as the API shows it. The size of a summary is bounded, however many steps the run has."""

from typing import Any

from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.runs import KnownRun
from asyncmr.master.status.jobs import job_summary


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


def run_document(scheduler: Scheduler, run: KnownRun, now: float) -> dict[str, Any]:
    return run_summary(run, now) | {
        "counters": dict(sorted(run.outcome.counters.items())) if run.outcome else {},
        "steps": [job_summary(scheduler, job, now) for job in run.steps.values()],
    }
