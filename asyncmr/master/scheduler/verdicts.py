"""What an attempt's outcome is worth, and when a job gives up."""

from collections.abc import Collection

from msgspec.structs import replace

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.tasks import Attempt, Task
from asyncmr.wire.attempts import Outcome, describe_failure
from asyncmr.wire.tables import MAX_PARTITIONS, TOO_MANY_PARTITIONS

MAX_LOSSES = 16
MAX_CHANGED_OUTPUTS = 4
OUTDATED = "It read map output that a later attempt has replaced with a different one"
# A job keeps this much of what its attempts print, and as much again for those that fail.
_LOG_BYTES = 16 * 2**20


def judged(job: ScheduledJob, attempt: Attempt, outcome: Outcome) -> Outcome:
    """The outcome as the job will remember it."""
    if job.log_bytes > _LOG_BYTES * (1 if outcome.verdict == "done" else 2):
        outcome = replace(outcome, stdout="", stderr="")
    if outcome.verdict == "machine":
        return replace(outcome, error=f"On the worker {attempt.start.worker_name}: {outcome.error}")
    had_input = outcome.verdict in ("done", "user", "crash", "bad-records")
    if attempt.task.phase == "reduce" and had_input and outcome.digest != job.maps_digest:
        return Outcome("stale", OUTDATED, seconds=outcome.seconds, slot=outcome.slot)
    return outcome


def reason_to_give_up(job: ScheduledJob, task: Task, outcome: Outcome, workers: Collection[str]) -> str:
    """The job's error, after `outcome` befell the task; empty if the job can go on.

    `workers` are those that take tasks.
    """
    trouble, limit = task.trouble, job.settings.skip_bad_records
    if job.skipped > limit:
        return describe_failure(task.phase, task.number, 1, outcome, limit, over_limit=True)
    if len(job.partitions) > MAX_PARTITIONS:
        return TOO_MANY_PARTITIONS
    if trouble is None:
        return ""
    if trouble.changed_outputs > MAX_CHANGED_OUTPUTS:
        return (
            f"map task {task.number} was lost {trouble.changed_outputs} times and gave different output each "
            "time, so the reducers kept starting again: make the map deterministic, or mend the workers"
        )
    if outcome.verdict in ("done", "withdrawn") or task.done:
        return ""
    if outcome.verdict == "input":
        return describe_failure(task.phase, task.number, 1, outcome, limit)
    if trouble.failures >= job.settings.max_attempts:
        return describe_failure(task.phase, task.number, trouble.failures, outcome, limit)
    nobody_can = outcome.verdict == "machine" and workers and all(each in trouble.unable for each in workers)
    if nobody_can and trouble.unable.total() >= job.settings.max_attempts:
        return describe_failure(task.phase, task.number, trouble.unable.total(), outcome, limit)
    if trouble.losses >= MAX_LOSSES:
        return describe_failure(task.phase, task.number, trouble.losses, outcome, limit)
    return ""
