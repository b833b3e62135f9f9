"""The retry policy: whose fault a failure was, which records to skip, and when a job gives up.

A task has two allowances. Its own failures count against `max_attempts`. What machines do to it counts
against the larger `MAX_LOSSES`. An attempt that comes closer to finding a bad record counts against neither.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from asyncmr.errors import Reason
from asyncmr.master.scheduler.facts import Accused, Charged, SetAside, Setbacks, TaskFailure
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.ledger import Ledger
from asyncmr.master.scheduler.placement import Placement
from asyncmr.master.scheduler.stage import Attempt, Suspicions, Task
from asyncmr.wire.attempts import Outcome, too_many_bad_records
from asyncmr.wire.tables import MAX_PARTITIONS, TOO_MANY_PARTITIONS

MAX_LOSSES = 16
MAX_CHANGED_OUTPUTS = 4
SET_ASIDE_AFTER = 3
SET_ASIDE_SECONDS = 120.0
_KEPT_CRASHES = 32
_REASONS = {"input": Reason.BAD_INPUT, "bug": Reason.INTERNAL_ERROR} | dict.fromkeys(
    ("machine", "lost", "damaged", "stale"), Reason.MACHINE_FAILED
)


def charge_failure(ledger: Ledger, job: ScheduledJob, attempt: Attempt, outcome: Outcome, now: float) -> None:
    task, worker, verdict = attempt.task, attempt.worker, outcome.verdict
    setbacks, is_excused = task.setbacks, False
    if verdict in ("machine", "lost", "damaged", "stale"):
        unable = _one_more(setbacks.unable, worker) if verdict == "machine" else setbacks.unable
        setbacks = replace(setbacks, losses=setbacks.losses + 1, unable=unable)
    else:
        setbacks, is_excused = _after_own_failure(ledger, job, attempt, outcome)
    is_blamed = verdict in ("user", "crash", "machine", "bug") and not is_excused
    if is_blamed:
        setbacks = replace(setbacks, failed_on=_one_more(setbacks.failed_on, worker))
    _record(ledger, job, task, setbacks, worker if is_blamed else "")
    if is_blamed and len(job.failed_since_win[worker]) >= SET_ASIDE_AFTER:
        ledger.record(job, SetAside(worker, now + SET_ASIDE_SECONDS))


def _after_own_failure(
    ledger: Ledger, job: ScheduledJob, attempt: Attempt, outcome: Outcome
) -> tuple[Setbacks, bool]:
    """The task's setbacks after a failure of its own, and whether that failure is excused."""
    task, setbacks = attempt.task, attempt.task.setbacks
    if outcome.verdict in ("user", "crash", "bad-records"):  # The worker got as far as the user's code.
        setbacks = replace(setbacks, unable=_without(setbacks.unable, attempt.worker))
    if outcome.verdict == "crash" and outcome.culprit:
        crashed_in = (*setbacks.crashed_in, outcome.culprit.stretch)[-_KEPT_CRASHES:]
        setbacks = replace(setbacks, crashed_in=crashed_in)
    # A first crash is only traced to a range of records. If records may be skipped, it does not count as a
    # failure, and the next attempt goes through that range record by record.
    starts_hunt = outcome.verdict == "crash" and not outcome.accused() and not setbacks.is_hunting
    setbacks = replace(setbacks, is_hunting=setbacks.is_hunting or starts_hunt)
    if job.settings.skip_bad_records:
        accusation, is_closer = _accusation(task, outcome)
        ledger.record(job, accusation)
        if accusation.convicted:
            setbacks = replace(setbacks, is_hunting=False)
        if is_closer or starts_hunt:
            return replace(setbacks, excused_up_to=task.attempts), True
    if attempt.number <= setbacks.excused_up_to:  # A backup has met the same record as the original.
        return setbacks, True
    return replace(setbacks, failures=setbacks.failures + 1), False


def _accusation(task: Task, outcome: Outcome) -> tuple[Accused, bool]:
    """The records that have failed for the first or second time, and whether that brings a skip closer."""
    known, accused = task.suspicions or Suspicions(), outcome.accused()
    twice = (bad for bad in accused if bad.failed_twice or bad.position in known.suspects)
    convicted = tuple(bad for bad in twice if bad.position not in known.convicted)
    new = {bad.position for bad in accused} - known.suspects
    # A fault that strikes a different record each time is the task's, and must use up its attempts.
    unconfirmed = known.latest - known.convicted.keys()
    is_closer = bool(convicted or (new and not unconfirmed))
    return Accused(task.stage.number, task.number, tuple(sorted(new)), convicted), is_closer


def clear_worker(ledger: Ledger, job: ScheduledJob, worker: str) -> None:
    """The worker has finished a task, so it may be able to do those that it could not."""
    for task in job.failed_since_win.get(worker, ()):
        if worker in task.setbacks.unable:
            _record(ledger, job, task, replace(task.setbacks, unable=_without(task.setbacks.unable, worker)))


def charge_loss(ledger: Ledger, job: ScheduledJob, task: Task, faulty_holder: str = "") -> None:
    """The task's files are gone. A `faulty_holder` is still there, and should not get the task again."""
    setbacks = replace(task.setbacks, losses=task.setbacks.losses + 1)
    if faulty_holder:
        setbacks = replace(setbacks, failed_on=_one_more(setbacks.failed_on, faulty_holder))
    _record(ledger, job, task, setbacks)


def charge_change(ledger: Ledger, job: ScheduledJob, task: Task) -> None:
    """The task has run again on the same input and given something else, which has undone later work."""
    _record(ledger, job, task, replace(task.setbacks, changed_outputs=task.setbacks.changed_outputs + 1))


def reason_to_give_up(
    job: ScheduledJob, task: Task, outcome: Outcome, placement: Placement
) -> str | TaskFailure:
    """The job's error, after `outcome` befell the task; empty if the job can go on."""
    setbacks = task.setbacks
    if job.skipped > job.settings.skip_bad_records:
        return _failure(job, task, 1, outcome)
    if len(job.partitions) > MAX_PARTITIONS:
        return TOO_MANY_PARTITIONS
    if setbacks.changed_outputs > MAX_CHANGED_OUTPUTS:
        return (
            f"{task} was lost {setbacks.changed_outputs} times and gave different output each time, so the "
            f"tasks that read it kept starting again: make the {task.stage.name} deterministic, or mend the "
            "workers"
        )
    if outcome.verdict in ("done", "withdrawn") or task.done:
        return ""
    if outcome.verdict == "input":
        return _failure(job, task, 1, outcome)
    if setbacks.failures >= job.settings.max_attempts:
        return _failure(job, task, setbacks.failures, outcome)
    workers = placement.workers_for(task.stage) if outcome.verdict == "machine" else {}
    # Each must have had its share of the attempts: one that was passed over since may have recovered.
    share = max(1, job.settings.max_attempts // max(1, len(workers)))
    nobody_can = workers and all(setbacks.unable.get(each, 0) >= share for each in workers)
    if nobody_can and (refusals := sum(setbacks.unable.values())) >= job.settings.max_attempts:
        return _failure(job, task, refusals, outcome)
    if setbacks.losses >= MAX_LOSSES:
        return _failure(job, task, setbacks.losses, outcome)
    return ""


def _failure(job: ScheduledJob, task: Task, times: int, outcome: Outcome) -> TaskFailure:
    culprit, error, limit = outcome.culprit, outcome.error, job.settings.skip_bad_records
    if outcome.verdict in ("bad-records", "done") and outcome.bad_records:
        culprit, error = outcome.bad_records[-1], outcome.bad_records[-1].traceback
    headline, record = f"{task} failed" + (f" {times} times" if times > 1 else ""), ""
    if culprit and culprit.place:
        headline, record = f"{headline} on {culprit.place}", culprit.record
    lines = [error]
    if outcome.verdict == "bug":
        lines.append("This is a fault in asyncmr itself: please report it.")
    elif job.skipped > limit:
        lines.append(too_many_bad_records(limit))
    elif culprit and culprit.position >= 0 and not limit and not outcome.is_misuse:
        lines.append("To go on without such records: --skip-bad-records 10")
    if outcome.advice:
        lines.append(outcome.advice)
    last = next((each for each in reversed(job.history) if each.task is task), None)
    reason = _REASONS.get(outcome.verdict, Reason.TASK_FAILED)
    return TaskFailure(headline, record, "\n".join(lines), last.id if last else 0, reason)


def _record(ledger: Ledger, job: ScheduledJob, task: Task, setbacks: Setbacks, blamed: str = "") -> None:
    ledger.record(job, Charged(task.stage.number, task.number, setbacks, blamed))


def _one_more(counts: Mapping[str, int], worker: str) -> dict[str, int]:
    return {**counts, worker: counts.get(worker, 0) + 1}


def _without(counts: Mapping[str, int], worker: str) -> dict[str, int]:
    return {name: count for name, count in counts.items() if name != worker}
