"""Mistakes that one could make in the scheduler, each with what the simulator says when it finds it."""

from msgspec.structs import replace

from asyncmr.master.journal import Journal
from asyncmr.master.scheduler import lineage, recovery, retries, views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.facts import Charged, Dropped, Outdated, Released, Reopened
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.ledger import Ledger
from asyncmr.master.scheduler.locations import LocationLog
from asyncmr.master.scheduler.stage import Stage

SYMPTOMS = {}
RARE = set()  # These can take hundreds of seeds to show.

_MIXED = "stands on other input|mixes two executions"
_GONE = "files that are needed are gone|counts as released"
_STUCK = "waits beside a free slot|does not end"


def caught_by(symptom):
    def note(plant):
        SYMPTOMS[plant] = symptom
        return plant

    return note


def rare(plant):
    RARE.add(plant)
    return plant


def _skip_when(patch, owner, name, condition):
    """The function does nothing when `condition` holds of its arguments."""
    real = getattr(owner, name)
    patch(owner, name, lambda *arguments: None if condition(*arguments) else real(*arguments))


# Attempts and workers.


@caught_by("a finished task still runs")
def the_loser_of_a_race_goes_on(patch):
    _skip_when(patch, Ledger, "withdraw", lambda ledger, attempt, why, now: "first" in why)


@caught_by(_STUCK)
def a_task_that_comes_back_is_not_queued(patch):
    patch(Stage, "requeue", lambda stage, task: setattr(stage, "idle", stage.idle + 1))


@caught_by("does not end|had to succeed")
def a_complaint_of_missing_files_is_ignored(patch):
    patch(recovery, "drop_damaged", lambda *arguments: None)


@caught_by("not counted exactly once|it commits other files")
def a_sample_counts_as_part_of_the_job(patch):
    real = ScheduledJob._add_stage

    def add_stage(job, spec, inputs):
        real(job, spec, inputs)
        job.stages[-1].spec = replace(spec, counted=True)

    patch(ScheduledJob, "_add_stage", add_stage)


# Recovery backwards.


@caught_by(f"{_GONE}|{_STUCK}")
def recovery_goes_back_one_stage_only(patch):
    patch(
        Stage, "lacks_input", property(lambda stage: bool(stage.fetching or stage.idle) and not stage.stands)
    )


@caught_by(_STUCK)
def an_attempt_that_still_fetches_needs_nothing(patch):
    patch(Stage, "lacks_input", property(lambda stage: bool(stage.idle and stage.should_run)))


@rare
@caught_by("a task runs that nothing needs|files that could go are kept")
def lost_files_are_made_again_for_nobody(patch):
    patch(Stage, "should_run", property(lambda stage: not stage.complete))


@rare
@caught_by("a task runs that nothing needs")
def an_attempt_goes_on_after_its_readers_have_finished(patch):
    _skip_when(patch, Ledger, "withdraw", lambda ledger, attempt, why, now: why == lineage.NO_LONGER_NEEDED)


# Recovery forwards.


@caught_by(_MIXED)
def finished_tasks_keep_outdated_input(patch):
    patch(ScheduledJob, "_outdate", lambda job, stage: None)


@rare
@caught_by(_MIXED)
def a_report_of_outdated_input_is_believed(patch):
    patch(recovery, "checked", lambda job, attempt, outcome: outcome)


@rare
@caught_by(_MIXED)
def recovery_goes_forward_one_stage_only(patch):
    real, outdated = ScheduledJob._outdate, set()
    patch(ScheduledJob, "_outdate", lambda job, stage: outdated.add(stage) or real(job, stage))
    _skip_when(patch, recovery, "_outdate", lambda ledger, job, stage, changed, now: changed in outdated)


@rare
@caught_by(_MIXED)
def only_one_branch_of_a_diamond_is_outdated(patch):
    def is_not_first(ledger, job, stage, changed, now):
        return stage is not next(iter(changed.dependents))

    _skip_when(patch, recovery, "_outdate", is_not_first)


@caught_by(_MIXED)
def a_new_summary_outdates_nothing(patch):
    _skip_when(
        patch, recovery, "_outdate", lambda ledger, job, stage, changed, now: stage not in changed.readers
    )


@rare
@caught_by("had to succeed")
def workers_keep_old_summaries(patch):
    real, first = views.assignment, {}

    def assignment(attempt):
        order = real(attempt)
        return replace(order, source_digests=first.setdefault(attempt.task.stage, order.source_digests))

    patch(views, "assignment", assignment)


@rare
@caught_by("had to succeed|skipped an innocent record")
def bad_records_keep_their_positions_in_new_input(patch):
    real = ScheduledJob._outdate

    def outdate(job, stage):
        before = [task.suspicions for task in stage.tasks]
        real(job, stage)
        for task, suspicions in zip(stage.tasks, before, strict=True):
            task.suspicions = suspicions

    patch(ScheduledJob, "_outdate", outdate)


# Deleting files, and making them again.


@caught_by("files that could go are kept")
def workers_are_not_told_to_delete(patch):
    patch(lineage, "_release", lambda ledger, job, stage: ledger.record(job, Released(stage.number)))


@caught_by(f"{_GONE}|a file went while|runs again in a healthy")
def files_go_once_they_are_fetched(patch):
    real = lineage._reopen_or_release

    def reopen_or_release(ledger, job, stage, now):
        stage.used_by &= stage.needed_by
        real(ledger, job, stage, now)

    patch(lineage, "_reopen_or_release", reopen_or_release)


@caught_by(_GONE)
def deleted_files_are_not_made_again(patch):
    _skip_when(patch, Ledger, "record", lambda ledger, job, fact: type(fact) is Reopened)


@rare
@caught_by("counts as released")
def an_outdated_stage_stays_released(patch):
    real = ScheduledJob._outdate

    def outdate(job, stage):
        was_released, stage.is_released = stage.is_released, False
        real(job, stage)
        stage.is_released = was_released

    patch(ScheduledJob, "_outdate", outdate)


@caught_by("made again are not kept")
def files_that_were_made_again_go_again(patch):
    real = ScheduledJob._reopen
    patch(
        ScheduledJob, "_reopen", lambda job, stage: real(job, stage) or setattr(stage, "was_reopened", False)
    )


# The journal, and the size of the state.


@caught_by("is not linear")
def files_are_announced_to_each_task_that_reads_them(patch):
    real = LocationLog.add

    def add(log, attempt, digest, completes_stage):
        for reader in attempt.task.stage.readers:
            for _ in reader.tasks:
                real(log, attempt, digest, completes_stage)

    patch(LocationLog, "add", add)


def _forgets(kind):
    def plant(patch):
        _skip_when(patch, Journal, "_store", lambda journal, effect: type(getattr(effect, "fact", 0)) is kind)

    plant.__name__ = f"the_journal_forgets_{kind.__name__.lower()}"
    return plant


for _kind in (Dropped, Outdated, Released, Reopened, Charged):
    caught_by("the journal does not hold")(_forgets(_kind))


@caught_by("the journal does not hold")
def a_replay_asks_the_policy(patch):
    real = ScheduledJob._charge

    def charge(job, fact):
        real(job, fact)
        if len(job.failed_since_win.get(fact.blamed_worker, ())) >= retries.SET_ASIDE_AFTER:
            job.set_aside_until[fact.blamed_worker] = retries.SET_ASIDE_SECONDS

    patch(ScheduledJob, "_charge", charge)


@caught_by("is not fresh")
def a_restart_repeats_attempt_ids(patch):
    patch(Journal, "boot", lambda journal: 1)


@caught_by(_GONE)
def a_restart_forgets_who_has_files(patch):
    real = Scheduler.restore

    def restore(scheduler, *arguments):
        effects = real(scheduler, *arguments)
        for worker in scheduler.workers.values():
            worker.jobs = {job: set() for job in worker.jobs}
        return effects

    patch(Scheduler, "restore", restore)
