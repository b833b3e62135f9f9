"""Runs: each job is a step of one. A job that names no run is a run of its own, under the same id.

A run belongs to one client at a time. Its *outcome* is decided by the first of these:

- its last step ends, if the client has marked a step as the last;
- the client says how it ended;
- somebody cancels it, which also cancels any step that comes later;
- its client is gone, which *stops* it.

It has *ended* once it has an outcome and none of its steps is still going. A run that has ended can be begun
again under the same id, by the same command. Its steps are then numbered on.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from asyncmr.errors import Reason, UsageError
from asyncmr.master.scheduler.effects import ForgetJob, ForgetRun, SaveRun
from asyncmr.master.scheduler.facts import RunRecord
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.ledger import Ledger
from asyncmr.wire.jobs import JobSpec, RunSpec
from asyncmr.wire.runs import BeginRun, EndRun, RunOutcome, RunState

_STOPPED = RunOutcome("stopped", Reason.CLIENT_LOST, "its client is gone", 1)


class KnownRun:
    """`steps` has those that are still in the history, by id and in order. `active` have not ended."""

    def __init__(self, record: RunRecord) -> None:
        self.id, self.record = record.spec.id, record
        self.steps: dict[str, ScheduledJob] = {}
        self.active: dict[str, ScheduledJob] = {}

    @property
    def ended(self) -> bool:
        return self.record.ended_at is not None

    @property
    def outcome(self) -> RunOutcome | None:
        """None until it has ended."""
        return self.record.outcome if self.ended else None

    @property
    def state(self) -> RunState:
        return self.outcome.state if self.outcome else "running"

    @property
    def latest_step(self) -> ScheduledJob | None:
        return next(reversed((self.active or self.steps).values()), None)


class Runs:
    """`unended` is a part of `known`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.known: dict[str, KnownRun] = {}
        self.unended: dict[str, KnownRun] = {}

    def restore(self, records: Iterable[RunRecord]) -> None:
        """Call it once the jobs are restored. Those from before there were runs get one each."""
        self.known.update({record.spec.id: KnownRun(record) for record in records})
        self.unended.update({run.id: run for run in self.known.values() if not run.ended})
        for job in self._ledger.jobs.values():
            is_new = job.spec.run_id not in self.known
            if is_new:
                self.number(job.spec, job.submitted_at)
            self._link(job)
            if is_new and job.ended:
                self.step_ended(job, job.ended_at)

    def begin(self, begin: BeginRun, now: float) -> None:
        """Give the run to this client, unless it is going."""
        run, name = self.known.get(begin.run.id), begin.run.id
        if run and run.ended and run.state != "succeeded" and not run.record.steps:
            self._save(run, spec=begin.run)  # It was refused, so its command may be mended.
        is_taken = run.record.spec.command != begin.run.command if run else name in self._ledger.jobs
        if is_taken:
            raise UsageError(
                f"the master has a run {name} of another command: give another --run-id",
                reason=Reason.RUN_ID_TAKEN,
            )
        if run is None:
            self._create(begin.run, begin.client, now)
        elif run.ended and run.record.client != begin.client:
            self._reopen(run, begin.client, tries=run.record.tries + 1)

    def number(self, spec: JobSpec, now: float) -> JobSpec:
        """Count a new step, and give it its number."""
        run = self.known.get(spec.run_id) or self._create(spec.run or _run_of_one(spec), spec.client, now)
        is_own = run.record.client == spec.client
        if is_own and run.record.outcome == _STOPPED:  # The client was only cut off for a while.
            self._reopen(run, spec.client, run.record.tries)
        is_last = is_own and (spec.is_last or spec.run is None)
        self._save(run, steps=run.record.steps + 1, last_step=spec.id if is_last else run.record.last_step)
        return replace(spec, step=run.record.steps)

    def add(self, job: ScheduledJob, now: float) -> None:
        record = self._link(job).record
        if record.client != job.spec.client:
            self._ledger.close(job, "cancelled", "another client has taken its run over", now)
        elif record.outcome:
            self._ledger.close(job, "cancelled", record.outcome.error or "its run has ended", now)

    def step_ended(self, job: ScheduledJob, now: float) -> None:
        run = self.known[job.spec.run_id]
        run.active.pop(job.id, None)
        if job.id == run.record.last_step:
            self._decide(run, outcome_of(job), now)
        elif run.record.outcome and not run.ended:
            self._decide(run, run.record.outcome, now)

    def end(self, end: EndRun, now: float) -> None:
        """The client knows best, except that a cancelled run's failure is only the effect of that."""
        run = self.known.get(end.run)
        if run is None or run.record.client != end.client or run.record.last_step:
            return
        if run.record.outcome in (None, _STOPPED) or end.outcome.state == "succeeded":
            self._decide(run, end.outcome, now)

    def cancel(self, run: KnownRun, why: str, now: float) -> None:
        if run.record.outcome is None and not run.record.last_step:
            self._decide(run, RunOutcome("cancelled", Reason.CANCELLED, why, 1), now)
        for job in [job for job in run.active.values() if job.state == "running"]:
            self._ledger.close(job, "cancelled", why, now)

    def awaiting_clients(self) -> list[KnownRun]:
        """The runs that cannot end well without their clients."""
        return [run for run in self.unended.values() if not (run.record.outcome or run.record.last_step)]

    def stop(self, client: str, now: float) -> None:
        for run in self.awaiting_clients():
            if run.record.client == client:
                self._decide(run, _STOPPED, now)

    def forget(self, old: KnownRun | ScheduledJob) -> None:
        if isinstance(old, ScheduledJob):
            del self._ledger.jobs[old.id], self.known[old.spec.run_id].steps[old.id]
            self._ledger.effects.append(ForgetJob(old.id))
            return
        for job in list(old.steps.values()):
            self.forget(job)
        del self.known[old.id]
        self._ledger.effects.append(ForgetRun(old.id))

    def _create(self, spec: RunSpec, client: str, now: float) -> KnownRun:
        run = self.known[spec.id] = self.unended[spec.id] = KnownRun(RunRecord(spec, client, now))
        self._save(run)
        return run

    def _reopen(self, run: KnownRun, client: str, tries: int) -> None:
        self.unended[run.id] = run
        self._save(run, client=client, tries=tries, last_step="", outcome=None, ended_at=None)

    def _link(self, job: ScheduledJob) -> KnownRun:
        run = self.known[job.spec.run_id]
        run.steps[job.id] = job
        if not job.ended:
            run.active[job.id] = job
        return run

    def _decide(self, run: KnownRun, outcome: RunOutcome, now: float) -> None:
        if run.active and not run.ended:
            self._save(run, outcome=outcome)
        else:
            self.unended.pop(run.id, None)
            self._save(run, outcome=outcome, ended_at=now)

    def _save(self, run: KnownRun, **changes: object) -> None:
        run.record = replace(run.record, **changes)
        self._ledger.effects.append(SaveRun(run.record))


def outcome_of(job: ScheduledJob) -> RunOutcome:
    """The outcome of a run that ends with this job."""
    assert job.closing is not None
    if job.closing.result == "succeeded":
        return RunOutcome("succeeded", counters=job.final_counters())
    return RunOutcome(job.closing.result, job.closing.why, job.error, 1)


def _run_of_one(spec: JobSpec) -> RunSpec:
    return RunSpec(spec.id, spec.name, "" if spec.temporary else spec.settings.single_file or spec.output)
