"""What the scheduler's state means to a worker and to a client. Nothing here changes it."""

from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from asyncmr.master.scheduler import reuse
from asyncmr.master.scheduler.core import Scheduler, UnknownWorker
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.placement import slots_taken
from asyncmr.master.scheduler.runs import KnownRun
from asyncmr.master.scheduler.stage import Attempt, Stage, Task
from asyncmr.wire.attempts import Assignment
from asyncmr.wire.jobs import Counters, JobStatus, Obstacle, Printed, StageStatus, add_counters
from asyncmr.wire.runs import RunStatus
from asyncmr.wire.stages import FilterLabel
from asyncmr.wire.workers import JobBrief, Orders, Summaries

UNFINISHED = 0.99
"""The most that counts as done of an attempt that still runs. It may have read all its input long ago."""

_SHOWN_FILTERS = 10
_PRINTED_CHARACTERS = 128 * 1024
# Less than a worker sends, so that a line which the worker has cut is always left out.
_LATEST_CHARACTERS = 3500


def orders(scheduler: Scheduler, worker_id: str, seen: int) -> Orders:
    worker = scheduler.workers.get(worker_id)
    if worker is None:
        raise UnknownWorker(worker_id)
    held = (
        task for job in worker.jobs for task in scheduler.jobs[job].shuffle_files.get(worker_id, {}).values()
    )
    return Orders(
        worker.version,
        new=tuple(assignment(attempt) for attempt in worker.attempts.values() if attempt.id > seen),
        attempts=tuple(worker.attempts),
        jobs={job: tuple(sorted(stages)) for job, stages in worker.jobs.items()},
        serving=worker.draining
        and bool(scheduler.placement.workers)
        and any(task.stage.is_needed for task in held),
        heartbeat_seconds=scheduler.heartbeat_seconds,
    )


def assignment(attempt: Attempt) -> Assignment:
    task, stage = attempt.task, attempt.task.stage
    convicted = task.suspicions.convicted if task.suspicions and stage.spec.caching else {}
    return Assignment(
        attempt.id,
        attempt.job,
        stage.number,
        replace(stage.spec, edges=()) if attempt.entry else stage.spec,
        task.number,
        attempt.number,
        splits=task.input.splits if task.input else b"",
        skips=attempt.skips,
        crashed_in=task.setbacks.crashed_in,
        source_digests=tuple(source.digest for source in stage.sources),
        identity=_identity(task),
        convictions=tuple(convicted.values()),
        entry=attempt.entry,
    )


def _identity(task: Task) -> str:
    """Of the splits that the task reads, or that its records come from."""
    given = (task.stage.followed or task.stage).inputs
    caching = given[task.number].caching if given else None
    return caching.identity if caching else ""


def brief(job: ScheduledJob) -> JobBrief:
    return JobBrief(
        job.id, job.spec.client, job.spec.code, job.spec.output, job.settings, served=job.spec.served
    )


def summaries(stage: Stage) -> Summaries:
    return Summaries(stage.digest, tuple(result.summary for result in stage.results()))


def status(scheduler: Scheduler, job: ScheduledJob, now: float) -> JobStatus:
    return JobStatus(
        job.id,
        job.spec.name,
        job.state,
        tuple(map(stage_status, job.counted_stages)),
        counters(job),
        seconds=(job.ended_at or now) - job.submitted_at,
        input_bytes=job.input_bytes,
        error=job.error,
        obstacle=obstacle(scheduler, job),
        reason=job.closing.why if job.closing else None,
        reuse=reuse.account(job) if job.ended else "",
        filters=_filter_accounts(job) if job.state == "succeeded" else (),
        step=job.spec.step,
    )


def _filter_accounts(job: ScheduledJob) -> tuple[str, ...]:
    """A filter that is in several stages, as in a loop, has one account. Two on one line have one each."""
    totals: dict[tuple[FilterLabel, int], list[int]] = {}
    for stage in job.counted_stages:
        for number, label in enumerate(stage.spec.filters):
            total = totals.setdefault((label, stage.spec.filters[:number].count(label)), [0, 0])
            for result in stage.results():
                for side, count in enumerate(result.records.answers[number] if result.records else ()):
                    total[side] += count
    shown = islice(totals.items(), _SHOWN_FILTERS)
    return tuple(f"{label.place}: {label.call} {label.account(*total)}" for (label, _), total in shown)


def run_status(scheduler: Scheduler, run: KnownRun, now: float) -> RunStatus:
    step = status(scheduler, run.latest_step, now) if run.latest_step else None
    return RunStatus(run.record.spec, run.record.client, run.outcome, step)


def stage_status(stage: Stage) -> StageStatus:
    total = len(stage.tasks)
    statuses = (attempt.status for attempt in _leaders(stage.running.values()))
    partly = sum(min(status.fraction, UNFINISHED) for status in statuses if status)
    fraction = (stage.done + partly) / total if total else 1.0
    running = total - stage.done - stage.idle
    return StageStatus(stage.name, total, running, stage.done, fraction, stage.spec.operators)


def counters(job: ScheduledJob) -> Counters:
    """Exact once the job has succeeded; until then with what running attempts have counted so far."""
    if job.state == "succeeded":
        return job.final_counters()
    total = dict(job.done_counters)
    for attempt in _leaders(job.running.values()):
        if attempt.status and attempt.task.winner is None and attempt.task.stage.spec.counted:
            add_counters(total, attempt.status.counters)
    return total


def obstacle(scheduler: Scheduler, job: ScheduledJob) -> Obstacle | None:
    placement = scheduler.placement
    if job.state != "running":
        return None
    if not placement.workers:
        return Obstacle.NO_WORKER
    if slots_taken(job):
        return None
    if job.spec.code.packages and any(each.is_installing(job.id) for each in placement.workers.values()):
        return Obstacle.INSTALLING
    if stage := placement.too_wide(job):
        return placement.shortage(stage)
    has_free_slot = any(map(placement.has_room, placement.candidates.values()))
    return Obstacle.NO_FIT_SLOT if has_free_slot else Obstacle.NO_SLOT


def _leaders(attempts: Iterable[Attempt]) -> list[Attempt]:
    """The oldest attempt of each running task, so that a backup does not count twice."""
    return [attempt for attempt in attempts if attempt is attempt.task.running[0]]


def with_prints(status: JobStatus, job: ScheduledJob, cursor: int) -> JobStatus:
    """`cursor` counts the attempts in the job's history that the client has heard of. A reply is bounded."""
    ended = job.history[cursor:] if job.log_bytes else []
    prints, characters = [], 0
    for attempt in (*ended, *(each for each in job.running.values() if each.log)):
        if characters > _PRINTED_CHARACTERS:
            break
        if attempt.task.stage.spec.counted and (printed := _printed(attempt)).text:
            prints.append(printed)
            characters += len(printed.text)
    return replace(status, prints=tuple(prints), prints_cursor=len(job.history))


def _printed(attempt: Attempt) -> Printed:
    outcome = attempt.outcome
    text = (
        "\n".join(filter(None, [outcome.stdout.removesuffix("\n"), outcome.stderr]))
        if outcome
        else attempt.log
    )
    is_only_latest = outcome is None or outcome.verdict in ("lost", "withdrawn")
    if is_only_latest and len(text) > _LATEST_CHARACTERS:
        text = text[-_LATEST_CHARACTERS:].partition("\n")[2]
    return Printed(attempt.id, text, is_final=outcome is not None)
