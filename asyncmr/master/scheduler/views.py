"""What the scheduler's state means to a worker and to a client. Nothing here changes it."""

from itertools import islice

from asyncmr.master.scheduler.core import Scheduler, UnknownWorker
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.tasks import Attempt, Task, TaskSet
from asyncmr.wire.attempts import Assignment
from asyncmr.wire.jobs import Counters, JobStatus, PhaseStatus, add_counters
from asyncmr.wire.messages import pack
from asyncmr.wire.workers import JobBrief, Orders

_PRINTED_CHARACTERS = 2000


def orders(scheduler: Scheduler, worker_id: str, seen: int) -> Orders:
    worker = scheduler.workers.get(worker_id)
    if worker is None:
        raise UnknownWorker(worker_id)
    jobs = [scheduler.jobs[job] for job in sorted(worker.jobs)]
    new = [attempt for attempt in worker.attempts.values() if attempt.id > seen]
    return Orders(
        worker.version,
        new=tuple(_assignment(scheduler.jobs[attempt.job], attempt) for attempt in new),
        attempts=tuple(worker.attempts),
        jobs=tuple(job.id for job in jobs),
        serving=worker.draining
        and bool(scheduler.placement.workers)
        and any(job.needs_maps and job.outputs.get(worker_id) for job in jobs),
        heartbeat_seconds=scheduler.heartbeat_seconds,
    )


def _assignment(job: ScheduledJob, attempt: Attempt) -> Assignment:
    task, trouble = attempt.task, attempt.task.trouble
    return Assignment(
        attempt.id,
        job.id,
        task.phase,
        task.number,
        attempt.number,
        splits=_input(job, task),
        skips=attempt.skips,
        crashed_in=trouble.crashed_in if trouble else (),
    )


def _input(job: ScheduledJob, task: Task) -> bytes:
    if task.phase == "map":
        return job.spec.maps[task.number].splits
    if task.phase == "sample" and job.spec.sample:
        return job.spec.sample.splits
    if task.phase == "schema" and job.parts:
        return job.parts.evidence()
    return pack(job.mendings[task.number]) if task.phase == "mend" else b""


def brief(job: ScheduledJob) -> JobBrief:
    spec = job.spec
    return JobBrief(
        job.id,
        spec.client,
        spec.code,
        len(spec.maps),
        spec.reducers,
        spec.output,
        spec.settings,
        job.boundaries,
    )


def status(scheduler: Scheduler, job: ScheduledJob, now: float) -> JobStatus:
    return JobStatus(
        job.id,
        job.spec.name,
        job.state,
        phase_status(job.maps),
        phase_status(job.reduces),
        counters(job),
        seconds=(job.ended_at or now) - job.submitted_at,
        input_bytes=job.input_bytes,
        error=job.error,
        waiting_for=waiting_for(scheduler, job),
        printed=_printed(job) if job.ended and job.log_bytes else "",
    )


def phase_status(tasks: TaskSet) -> PhaseStatus:
    total = len(tasks.tasks)
    partly = sum(attempt.progress.fraction for attempt in _leaders(tasks) if attempt.progress)
    return PhaseStatus(
        total, total - tasks.done - tasks.idle, tasks.done, (tasks.done + partly) / total if total else 1.0
    )


def counters(job: ScheduledJob) -> Counters:
    """Exact once the job has succeeded; until then with what running attempts have counted so far."""
    if job.state == "succeeded":
        return job.final_counters()
    total = dict(job.done_counters)
    for attempt in (*_leaders(job.maps), *_leaders(job.reduces)):
        if attempt.progress and attempt.task.winner is None:
            add_counters(total, attempt.progress.counters)
    return total


def waiting_for(scheduler: Scheduler, job: ScheduledJob) -> str:
    if job.state != "running":
        return ""
    if not scheduler.placement.workers:
        return "a worker: start one with `python -m asyncmr.worker --master URL`"
    if len(job.running) > (0 if job.maps.complete else len(job.fetching)):
        return ""
    placement = scheduler.placement
    is_avoiding = any(map(placement.has_room, placement.candidates.values()))
    return "a free slot" + " on a worker where it has not failed" * is_avoiding


def _leaders(tasks: TaskSet) -> list[Attempt]:
    """The oldest attempt of each running task, so that a backup does not count twice."""
    return [attempt for attempt in tasks.running.values() if attempt is attempt.task.running[0]]


def _printed(job: ScheduledJob) -> str:
    outcomes = (attempt.outcome for attempt in job.history)
    logs = (each.stdout + each.stderr for each in outcomes if each and each.verdict == "done")
    return "".join(islice(filter(None, logs), 20))[:_PRINTED_CHARACTERS]
