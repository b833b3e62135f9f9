"""What follows from the end of an attempt, and from the loss of shuffle files or of a worker."""

from collections.abc import Set
from statistics import fmean
from typing import Literal

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from asyncmr.master.scheduler import finishing, retries, reuse
from asyncmr.master.scheduler.effects import SaveMember, Wake
from asyncmr.master.scheduler.facts import Dropped, NotRestored, Outdated
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.ledger import Ledger
from asyncmr.master.scheduler.lineage import NO_LONGER_NEEDED
from asyncmr.master.scheduler.members import KnownWorker, LostWorker
from asyncmr.master.scheduler.stage import Attempt, Stage, Task
from asyncmr.wire.attempts import Outcome

_OUTDATED = "It read the output of a task that has since run again, and given something different"
# A job keeps this much of what its attempts print, and as much again for those that fail.
_LOG_BYTES = 16 * 2**20
# The largest partitions that this many of a stage's first results report are started first.
_RESULTS_ASKED = 16
_NAMED_ATTEMPTS = 16
# A stage keeps the profiles of this many attempts, and ever fewer of the later ones.
_PROFILES = 100


def checked(job: ScheduledJob, attempt: Attempt, outcome: Outcome) -> Outcome:
    """The outcome to record for a worker's report. It is "stale" if the attempt read outdated input."""
    task = attempt.task
    if job.log_bytes > _LOG_BYTES * (1 if outcome.verdict == "done" else 2):
        outcome = replace(outcome, stdout="", stderr="")
    if outcome.profile:
        outcome = _with_thinned_profile(attempt, outcome)
    if outcome.verdict == "machine" and attempt.start.worker_name:
        return replace(outcome, error=f"On the worker {attempt.start.worker_name}: {outcome.error}")
    if attempt.entry:  # It would have been withdrawn if its stage's input had changed.
        return replace(outcome, input_digest=task.stage.input_digest)
    had_input = outcome.verdict in ("done", "user", "crash", "bad-records")
    if had_input and outcome.input_digest != task.stage.input_digest:
        return Outcome("stale", _OUTDATED, seconds=outcome.seconds, slot=outcome.slot)
    if outcome.verdict == "done" and task.suspicions:
        return outcome.with_tracebacks(task.suspicions.convicted)
    return outcome


def _with_thinned_profile(attempt: Attempt, outcome: Outcome) -> Outcome:
    """Keep a sample of a large stage's profiles, about a thousand of a million, and mostly the longer ones.

    One that is kept against the odds weighs that much more.
    """
    stage = attempt.task.stage
    if stage.done < _PROFILES or not stage.recent:
        return outcome
    usual_seconds = fmean(each.seconds for each in stage.recent)
    sampled_seconds = sum(seconds for _, seconds in outcome.profile)
    weight = stage.done * usual_seconds / (_PROFILES * sampled_seconds or 1)
    if weight <= 1:
        return outcome
    is_kept = weight * xxh3_64_intdigest(str(attempt.id).encode()) < 2**64
    return replace(outcome, profile_weight=weight) if is_kept else replace(outcome, profile=())


def finish(ledger: Ledger, attempt: Attempt, outcome: Outcome, now: float) -> None:
    job, task = ledger.jobs[attempt.job], attempt.task
    if outcome.verdict == "done":
        _win(ledger, job, attempt, outcome, now)
    else:
        ledger.end(attempt, outcome, now)
        if outcome.verdict != "withdrawn":
            retries.charge_failure(ledger, job, attempt, outcome, now)
        elif attempt.entry and outcome.why_not_reused and task.stage.is_restoring:
            ledger.record(job, NotRestored(task.stage.number))
        if outcome.verdict == "damaged":
            drop_damaged(ledger, job, set(outcome.damaged_sources), outcome.error, now)
    if job.state != "running":
        return
    if job.lookup and job.lookup.stands:
        ledger.record(job, reuse.reusable(job, job.lookup, now))
    if reason := retries.reason_to_give_up(job, task, outcome, ledger.placement):
        ledger.close(job, "failed", reason, now)
    else:
        go_on_if_finished(ledger, job, now)


def go_on_if_finished(ledger: Ledger, job: ScheduledJob, now: float) -> None:
    """Once every task's result stands, the job either gets one more stage or is committed."""
    if job.unfinished:
        return
    if stage := finishing.next_stage(job):
        # The new stage works from these results, so nothing may replace them.
        for needless in list(job.running.values()):
            ledger.withdraw(needless, NO_LONGER_NEEDED, now)
        ledger.record(job, stage)
    else:
        ledger.close(job, "succeeded", "", now)


def _win(ledger: Ledger, job: ScheduledJob, attempt: Attempt, outcome: Outcome, now: float) -> None:
    task, stage, before = attempt.task, attempt.task.stage, attempt.task.result
    retries.clear_worker(ledger, job, attempt.worker)
    ledger.end(attempt, outcome, now)
    for rival in task.running:
        ledger.withdraw(rival, "Another attempt finished first", now)
    if stage.done <= _RESULTS_ASKED and outcome.heavy_partitions:
        _put_heavy_partitions_first(stage, outcome.heavy_partitions)
    if before and before.digest != outcome.digest:
        # A task whose own input has changed is expected to differ.
        if before.input_digest == outcome.input_digest and any(each.standing for each in stage.dependents):
            retries.charge_change(ledger, job, task)
        for dependent in stage.dependents:
            _outdate(ledger, job, dependent, stage, now)


def _put_heavy_partitions_first(source: Stage, partitions: tuple[int, ...]) -> None:
    """If a large partition started last, the whole stage would wait for it while other slots stood idle."""
    for reader, edges in source.readers.items():
        for edge in edges:
            if edge.kind == "partition":
                reader.put_first([partition - edge.first_partition for partition in partitions])


def _outdate(ledger: Ledger, job: ScheduledJob, stage: Stage, changed: Stage, now: float) -> None:
    """Undo the work of `stage`, since a task of `changed` has left something other than what it read.

    An attempt that still fetches can go on, and takes the new files. Not so if it may have the old
    summaries, or is to skip records by their positions in the old input.
    """
    reads_summaries = stage in changed.summary_readers
    if reads_summaries or stage.has_suspicions or len(stage.fetching) < len(stage.running):
        for attempt in list(stage.running.values()):
            if reads_summaries or attempt.skips or not attempt.is_fetching:
                ledger.withdraw(attempt, _OUTDATED, now)
    if stage.standing or stage.has_suspicions:
        ledger.record(job, Outdated(stage.number))
        ledger.more_work = True


def lose(ledger: Ledger, worker: KnownWorker, why: str, now: float, planned: bool = False) -> LostWorker:
    """Requeue what the worker was running, and the tasks whose shuffle files it held."""
    attempts, error, held = tuple(worker.attempts.values()), f"The worker {worker.join.name} {why}", 0
    ledger.placement.remove(worker)
    for attempt in attempts:
        if attempt.outcome is None:
            finish(ledger, attempt, Outcome("withdrawn" if planned else "lost", error), now)
    for job in list(ledger.running_jobs.values()):
        for task in list(job.shuffle_files.get(worker.id, {}).values()):
            held += 1
            _drop(ledger, job, task, "left" if planned else "lost", error, now)
    del ledger.workers[worker.id]
    named = tuple((each.job, each.name) for each in attempts[:_NAMED_ATTEMPTS])
    lost = LostWorker(worker.join, now, planned, named, len(attempts), held, why)
    ledger.effects += [SaveMember(worker.id, lost), Wake(worker.id)]
    ledger.more_work = True  # A task may have been kept for this worker.
    return lost


def drop_damaged(ledger: Ledger, job: ScheduledJob, attempts: Set[int], error: str, now: float) -> None:
    """Give up the shuffle files of these attempts, unless that has been done already."""
    for held in list(job.shuffle_files.values()):
        for task in [held[attempt] for attempt in sorted(held.keys() & attempts)]:
            _drop(ledger, job, task, "damaged", error, now)


def drop_unreachable(ledger: Ledger, job: ScheduledJob, attempts: Set[int], error: str, now: float) -> None:
    """Give up all the job's shuffle files on the workers that hold those of these attempts."""
    for held in [held for held in job.shuffle_files.values() if not held.keys().isdisjoint(attempts)]:
        for task in list(held.values()):
            _drop(ledger, job, task, "unreachable", error, now)


def _drop(
    ledger: Ledger,
    job: ScheduledJob,
    task: Task,
    cause: Literal["left", "lost", "damaged", "unreachable"],
    error: str,
    now: float,
) -> None:
    """A worker that has left as planned costs the task nothing."""
    if job.state != "running":
        return
    assert task.winner is not None
    ledger.record(job, Dropped(now, task.stage.number, task.number, error, cause == "unreachable"))
    if cause != "left":
        retries.charge_loss(ledger, job, task, "" if cause == "lost" else task.winner.worker)
    ledger.more_work = True
    if reason := retries.reason_to_give_up(job, task, Outcome("lost", error), ledger.placement):
        ledger.close(job, "failed", reason, now)
