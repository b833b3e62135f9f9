"""A job as the API and the pages show it. The size of a summary is bounded, whatever the job's."""

from dataclasses import asdict
from itertools import islice
from typing import Any

import msgspec

from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.status import stages
from asyncmr.master.status.attempts import attempt_summary, is_in_slot, record_document
from asyncmr.master.status.findings import findings
from asyncmr.master.status.forecast import current_stage, seconds_left
from asyncmr.master.status.hot_keys import hottest_keys
from asyncmr.master.status.occupancy import attempts_in_slots
from asyncmr.master.status.partitions import partitions_document
from asyncmr.master.status.profiles import profile_document
from asyncmr.master.status.rates import Rates
from asyncmr.master.status.statistics import Statistics
from asyncmr.master.status.timeline import Timeline
from asyncmr.units import duration
from asyncmr.wire.jobs import Counters

_LISTED = 10
_NEIGHBOURING_STEPS = 50


def job_summary(scheduler: Scheduler, job: ScheduledJob, now: float) -> dict[str, Any]:
    running, obstacle = job.state == "running", views.obstacle(scheduler, job)
    left = seconds_left(job, now) if running else None
    outlook = "" if left is None else f"about {duration(max(1, left))} left in {current_stage(job).name}"
    in_slots = attempts_in_slots(scheduler, job)
    return {
        "id": job.id,
        "name": job.spec.name,
        "driver": job.spec.client,
        "run": job.spec.run_id,
        "step": job.spec.step,
        "state": job.state,
        "queued": running and not job.running and not job.history,
        "waiting_for": str(obstacle or ""),
        "outlook": f"waiting for {obstacle.waiting_for}" if obstacle else outlook,
        "submitted_at": job.submitted_at,
        "ended_at": job.ended_at or None,
        "seconds": job_seconds(job, now),
        "phase": current_stage(job).name if running else None,
        "phase_seconds_left": left,
        "phases": {stage.name: stages.stage_summary(stage, in_slots) for stage in stages.nearby_stages(job)},
        "plan": stages.plan_summary(job),
        "input_bytes": job.input_bytes,
        "output": job.settings.single_file or job.spec.output,
        "error": job.error,
    }


def job_document(
    scheduler: Scheduler, job: ScheduledJob, statistics: Statistics, now: float, every_stage: bool = False
) -> dict[str, Any]:
    """Without `every_stage`, the `phases` of a long plan are only the `notable_phases`."""
    document, counters = job_summary(scheduler, job, now), views.counters(job)
    notable = stages.notable_stages(job, statistics)
    listed = stages.shown_stages(job) if every_stage else notable
    rates, timeline = _with_running_attempts(job, statistics, now)
    per_second = rates.bytes_per_second(document["seconds"])
    skipped = (
        record_document(bad) for outcome in statistics.skipping.values() for bad in outcome.bad_records
    )
    in_slots = attempts_in_slots(scheduler, job)
    longest = sorted(job.running.values(), key=lambda each: (each not in in_slots, each.state_since))
    return document | {
        "phases": {stage.name: stages.stage_document(job, stage, statistics, in_slots) for stage in listed},
        "notable_phases": [stage.name for stage in notable],
        "reused_tasks": sum(statistics.of(stage).reused_tasks for stage in job.stages),
        "stage_seconds": dict(stages.activity_seconds(job, statistics)),
        "findings": [asdict(each) for each in findings(scheduler, job, statistics, now)],
        "data": data_document(job, statistics, counters),
        "rates": {"bin_seconds": rates.bin_seconds, "bytes_per_second": per_second},
        "timeline": timeline.lanes(),
        "partitions": partitions_document(job, statistics, now),
        "hot_keys": [asdict(each) for each in hottest_keys(job, statistics)],
        "profile": profile_document(statistics.site_seconds(job.stages)),
        "counters": dict(sorted(counters.items())),
        "settings": msgspec.to_builtins(job.settings),
        "skipped_records": list(islice(skipped, _LISTED)),
        "attempts": {
            "running": len(in_slots),
            "waiting": len(job.running) - len(in_slots),
            "ended": len(job.history),
            "counted": statistics.seen,
            "failed": len(statistics.failed),
            "backups": statistics.backups + sum(each.start.backup for each in job.running.values()),
        },
        "running_attempts": [attempt_summary(job, each, now) for each in longest[:_LISTED]],
        "failed_attempts": [attempt_summary(job, each, now) for each in statistics.failed[-_LISTED:][::-1]],
        "steps": _steps(scheduler, job, now),
    }


def data_document(job: ScheduledJob, statistics: Statistics, counters: Counters) -> dict[str, dict[str, Any]]:
    """The shuffle's `records` are counted before combining, and its `reduced_records` after."""
    totals = {stage: statistics.of(stage) for stage in job.counted_stages}
    partly_read = sum(
        each.status.fraction * each.task.input.size_bytes
        for each in job.running.values()
        if each.status and each.task.input and each.task.stage.spec.counted
        if each is each.task.running[0] and each.task.winner is None
    )
    data: dict[str, dict[str, Any]] = {
        "input": {
            "bytes": sum(each.input_bytes for stage, each in totals.items() if stage.inputs)
            + round(partly_read),
            "records": counters.get("map_input_records", 0),
        },
        "shuffle": {
            "bytes": sum(each.shuffle_bytes for each in totals.values()),
            "records": counters.get("map_output_records", 0),
            "reduced_records": _combined_records(job, statistics),
        },
        "output": {
            "bytes": sum(each.written_bytes for each in totals.values()),
            "records": counters.get("output_records", 0),
        },
    }
    if stages.is_of_datasets(job) and not any(each.records.unknown for each in totals.values()):
        # Its `map_output_records` also counts some of what it writes, and leaves out what it keeps.
        sent = sum(sum(each.records.shuffled) for each in totals.values())
        taken = sent + sum(each.records.combined for each in totals.values())
        data["shuffle"] |= {"records": taken, "reduced_records": None if job.unfinished else sent}
    if not any(stage.readers for stage in job.stages):
        del data["shuffle"]
    return data


def _combined_records(job: ScheduledJob, statistics: Statistics) -> int | None:
    """None until every task has run, since the count before combining runs ahead of this one."""
    if job.unfinished:
        return None
    totals = [statistics.of(stage) for stage in job.counted_stages]
    # Tasks in an older journal do not say what they have sent.
    return sum(each.sent_rows.total() for each in totals) or sum(each.input_rows for each in totals)


def _steps(scheduler: Scheduler, job: ScheduledJob, now: float) -> list[dict[str, Any]]:
    steps = list(scheduler.runs[job.spec.run_id].steps.values())
    first = max(0, steps.index(job) - _NEIGHBOURING_STEPS)
    return [job_summary(scheduler, step, now) for step in steps[first : first + 2 * _NEIGHBOURING_STEPS]]


def job_seconds(job: ScheduledJob, now: float) -> float:
    return max(0.0, (job.ended_at or now) - job.submitted_at)


def _with_running_attempts(job: ScheduledJob, statistics: Statistics, now: float) -> tuple[Rates, Timeline]:
    rates, timeline, end = statistics.rates.copy(), statistics.timeline.copy(), job_seconds(job, now)
    for attempt in job.running.values():
        if (status := attempt.status) is None or not is_in_slot(attempt):
            continue
        start = min(end, max(0.0, attempt.state_since - job.submitted_at))
        for slot in (status.slot, *status.more_slots):
            timeline.add(attempt, slot, start, end, statistics.is_retry(attempt))
        if attempt.task.input and attempt.task.stage.spec.counted:
            rates.add("input", start, end, status.fraction * attempt.task.input.size_bytes)
    return rates, timeline
