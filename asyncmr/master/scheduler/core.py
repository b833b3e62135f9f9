"""The scheduler's events. Each public method takes one and the time, and returns effects.

Every event may come twice, late or never. One from an unknown worker raises `UnknownWorker`; one
about an attempt that no longer runs changes nothing.
"""

from collections import deque
from collections.abc import Iterable

from msgspec.structs import replace

from asyncmr.errors import Reason
from asyncmr.master.scheduler import dispatch, lineage, recovery, retention
from asyncmr.master.scheduler.clients import Clients
from asyncmr.master.scheduler.effects import Close, Effect, SaveJob, SaveMember
from asyncmr.master.scheduler.facts import Closed, Closing, Fact, RunRecord
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.ledger import Ledger
from asyncmr.master.scheduler.members import KnownClient, KnownWorker, LostWorker, Member
from asyncmr.master.scheduler.runs import KnownRun, Runs
from asyncmr.master.scheduler.stage import Attempt
from asyncmr.wire.attempts import AttemptStatus, Outcome
from asyncmr.wire.jobs import JobSpec, Presence
from asyncmr.wire.runs import BeginRun, EndRun
from asyncmr.wire.workers import Complaint, Heartbeat, Join, Report

_KEPT_LOST_WORKERS = 100
_CLIENT_TIMEOUTS = 2
_HEARTBEATS_PER_SECOND = 500


class UnknownWorker(Exception):
    """The worker was given up on, and has to join again as a new one."""


class Scheduler:
    """`boot` counts the master's starts. With it, attempt ids and versions of orders rise across restarts."""

    def __init__(self, worker_timeout_seconds: float, boot: int, now: float) -> None:
        self.worker_timeout_seconds = worker_timeout_seconds
        self._ledger = ledger = Ledger(boot)
        self._runs = Runs(ledger)
        self._clients = Clients(ledger, self._runs)
        self.runs = self._runs.known
        self.jobs, self.running_jobs, self.workers = ledger.jobs, ledger.running_jobs, ledger.workers
        self.placement, self.clients = ledger.placement, self._clients.known
        self.lost_workers: deque[LostWorker] = deque(maxlen=_KEPT_LOST_WORKERS)
        self._ticked_at = now

    @property
    def heartbeat_seconds(self) -> float:
        """Short in a small cluster, for live progress. Longer in a large one, to spare the master."""
        return min(self.worker_timeout_seconds / 5, max(0.5, len(self.workers) / _HEARTBEATS_PER_SECOND))

    def restore(
        self,
        members: Iterable[Member],
        jobs: Iterable[tuple[SaveJob, Iterable[Fact]]],
        runs: Iterable[RunRecord],
        now: float,
    ) -> list[Effect]:
        """Rebuild the state from the journal. Workers and clients get a whole timeout to reconnect."""
        for member in members:
            if isinstance(member, Join):
                self._add_worker(member, now)
            elif isinstance(member, LostWorker):
                self.lost_workers.append(member)
            else:
                self.clients[member.client] = KnownClient(member, now, gone=member.leaving)
        for saved, facts in jobs:
            job = self.jobs[saved.spec.id] = ScheduledJob(saved.spec, saved.at, self._ledger.base)
            for fact in facts:
                job.apply(fact)
            if job.state == "running":
                self.running_jobs[job.id] = job
                for attempt in job.running.values():
                    self.workers[attempt.worker].attempts[attempt.id] = attempt
                    attempt.state_since = now
                for worker in self._ledger.workers_of(job):
                    worker.jobs[job.id] = {stage.number for stage in job.stages if worker.id in stage.workers}
            elif not job.ended:
                self._ledger.effects.append(Close(job.id))
        self._runs.restore(runs)
        self._ledger.more_work = True
        return self._settle(now)

    def submit(self, spec: JobSpec, now: float) -> list[Effect]:
        if spec.id not in self.jobs:
            job = ScheduledJob(spec, now, self._ledger.base)  # If it refuses the plan, nothing has changed.
            job.spec = spec = self._runs.number(spec, now)
            self.jobs[spec.id] = self.running_jobs[spec.id] = job
            self._ledger.effects.append(SaveJob(spec, now))
            self._ledger.more_work = True
            self._runs.add(job, now)
            if job.state == "running":
                recovery.go_on_if_finished(self._ledger, job, now)
        return self._settle(now)

    def cancel(self, job: str, reason: str, now: float) -> list[Effect]:
        """This does nothing to a job that has begun to commit."""
        if job in self.running_jobs:
            self._ledger.close(self.jobs[job], "cancelled", reason, now)
        return self._settle(now)

    def begin_run(self, begin: BeginRun, now: float) -> list[Effect]:
        self._runs.begin(begin, now)
        return self._settle(now)

    def end_run(self, end: EndRun, now: float) -> list[Effect]:
        self._runs.end(end, now)
        if run := self.runs.get(end.run):
            self._trim_history(run)
        return self._settle(now)

    def cancel_run(self, run: str, reason: str, now: float) -> list[Effect]:
        if run in self.runs:
            self._runs.cancel(self.runs[run], reason, now)
        return self._settle(now)

    def closed(self, job_id: str, error: str, now: float) -> list[Effect]:
        """The effect `Close` has been carried out. If it was a commit that failed, `error` says why."""
        job = self.jobs[job_id]
        if error and job.state == "committing":
            self._ledger.record(job, Closing(now, "failed", error, Reason.COMMIT_FAILED))
            self._ledger.effects.append(Close(job.id))
        elif not job.ended:
            self._ledger.record(job, Closed(now))
            self._runs.step_ended(job, now)
            self._trim_history(self.runs[job.spec.run_id])
            self._clients.sweep()
        return self._settle(now)

    def join(self, join: Join, now: float) -> list[Effect]:
        """A worker that joins with a known id still has its shuffle files, even if its process is new."""
        known = self.workers.get(join.id)
        if known is None:
            if any(lost.join.id == join.id for lost in self.lost_workers):
                raise UnknownWorker(join.id)
            # Two workers cannot share an address, so the earlier one has been restarted.
            for other in [each for each in self.workers.values() if each.join.address == join.address]:
                self._lose(other, "was restarted", now)
            self._add_worker(join, now)
            self._ledger.effects.append(SaveMember(join.id, join))
        elif known.join != join:
            self.placement.remove(known)
            known.join, known.draining = join, False
            self.placement.add(known)
            self._ledger.effects.append(SaveMember(join.id, join))
        return self._settle(now, self._worker(join.id, now))

    def leave(self, worker: str, now: float) -> list[Effect]:
        if worker in self.workers:
            self._lose(self.workers[worker], "left", now, planned=True)
        return self._settle(now)

    def died(self, worker: str, now: float) -> list[Effect]:
        """The worker's process is known to be gone, so there is no timeout to wait for."""
        if worker in self.workers:
            self._lose(self.workers[worker], "died", now)
        return self._settle(now)

    def heartbeat(self, beat: Heartbeat, now: float) -> list[Effect]:
        worker = self._worker(beat.worker, now)
        worker.heartbeat = replace(beat, held=())
        if beat.draining and not worker.draining:
            worker.draining = self._ledger.more_work = True
            self.placement.remove(worker)
        held = {status.id: status for status in beat.held}
        for attempt in list(worker.attempts.values()):
            if attempt.outcome is not None:  # An earlier attempt in this loop has failed its job.
                continue
            if attempt.id in held:
                self._advance(attempt, held[attempt.id], now)
            elif attempt.id <= beat.seen:
                lost = Outcome("lost", f"The worker {worker.join.name} no longer has it")
                recovery.finish(self._ledger, attempt, lost, now)
        return self._settle(now, worker)

    def report(self, report: Report, now: float) -> list[Effect]:
        worker = self._worker(report.worker, now)
        if attempt := worker.attempts.get(report.attempt):
            outcome = recovery.checked(self.jobs[attempt.job], attempt, report.outcome)
            recovery.finish(self._ledger, attempt, outcome, now)
        return self._settle(now, worker)

    def complain(self, complaint: Complaint, now: float) -> list[Effect]:
        worker = self._worker(complaint.worker, now)
        if job := self.running_jobs.get(complaint.job):
            drop = recovery.drop_unreachable if complaint.unreachable else recovery.drop_damaged
            error = f"The worker {worker.join.name} {complaint.error}"
            drop(self._ledger, job, set(complaint.attempts), error, now)
        return self._settle(now, worker)

    def presence(self, presence: Presence, now: float) -> list[Effect]:
        self._clients.hear(presence, now)
        return self._settle(now)

    def swept(self, client: str, now: float) -> list[Effect]:
        self._clients.forget(client)
        return self._settle(now)

    def tick(self, now: float) -> list[Effect]:
        """Call this several times a worker timeout."""
        self._forgive_own_pause(now)
        timeout = self.worker_timeout_seconds
        for worker in [each for each in self.workers.values() if now - each.seen_at > timeout]:
            self._lose(worker, f"sent no heartbeat for {timeout:g} s", now)
        self._clients.dismiss_silent(_CLIENT_TIMEOUTS * timeout, now)
        self._clients.sweep()
        effects = self._settle(now)  # Tasks that wait come before backups.
        dispatch.help_stragglers(self._ledger, now, self.heartbeat_seconds)
        return effects + self._settle(now)

    def _trim_history(self, newest: KnownRun) -> None:
        for old in retention.expired(self.runs.values(), newest, self.clients):
            self._runs.forget(old)

    def _forgive_own_pause(self, now: float) -> None:
        """If the master itself was paused, that time does not count as anybody's silence or slowness."""
        pause, self._ticked_at = now - self._ticked_at, now
        if pause > self.worker_timeout_seconds / 3:
            members: list[KnownWorker | KnownClient] = [*self.workers.values(), *self.clients.values()]
            for member in members:
                member.seen_at = min(now, member.seen_at + pause)
            for job in self.running_jobs.values():
                for attempt in job.running.values():
                    attempt.state_since = min(now, attempt.state_since + pause)
                    attempt.status_at = min(now, attempt.status_at + pause)

    def _worker(self, worker_id: str, now: float) -> KnownWorker:
        if worker_id not in self.workers:
            raise UnknownWorker(worker_id)
        worker = self.workers[worker_id]
        worker.seen_at = now
        return worker

    def _add_worker(self, join: Join, now: float) -> None:
        worker = self.workers[join.id] = KnownWorker(join, now, self._ledger.next_serial())
        self.placement.add(worker)

    def _lose(self, worker: KnownWorker, why: str, now: float, planned: bool = False) -> None:
        if len(self.lost_workers) == self.lost_workers.maxlen:
            self._ledger.effects.append(SaveMember(self.lost_workers[0].join.id, None))
        self.lost_workers.append(recovery.lose(self._ledger, worker, why, now, planned))

    def _advance(self, attempt: Attempt, status: AttemptStatus, now: float) -> None:
        known = attempt.status
        if known and status.state == known.state and status.seconds < known.seconds:
            return  # A later heartbeat has overtaken this one.
        if status.state != (known.state if known else "fetching"):
            attempt.state_since = now - status.seconds
        attempt.status, attempt.status_at, attempt.log = status, now, status.log or attempt.log
        if status.state != "fetching":
            self.jobs[attempt.job].note_fetched(attempt)

    def _settle(self, now: float, worker: KnownWorker | None = None) -> list[Effect]:
        """End an event: start the tasks that can now run, and return all the effects.

        `worker` sent the event, and is offered tasks even if no new ones have become ready.
        """
        ledger = self._ledger
        for job in self.running_jobs.values():
            if job.changed:
                lineage.review(ledger, job, now)
        if ledger.more_work:
            ledger.more_work = False
            dispatch.fill_all(ledger, now)
        if worker:
            dispatch.fill(ledger, worker, now)
        effects, ledger.effects = ledger.effects, []
        return effects
