"""The scheduler's decisions. Each public method takes an event and the time, and returns effects.

Every event may come twice, late or never. One from an unknown worker raises `UnknownWorker`; one
about an attempt that no longer runs changes nothing.
"""

from collections import deque
from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from asyncmr.master.scheduler import stragglers, verdicts
from asyncmr.master.scheduler.effects import (
    Close,
    Effect,
    ForgetJob,
    Record,
    SaveJob,
    SaveMember,
    Sweep,
    Wake,
)
from asyncmr.master.scheduler.facts import Closed, Closing, Dropped, Ended, Fact, Started
from asyncmr.master.scheduler.job import Job
from asyncmr.master.scheduler.members import Client, LostWorker, Worker
from asyncmr.master.scheduler.placement import Placement, is_local
from asyncmr.master.scheduler.tasks import Attempt, Task
from asyncmr.protocol.attempts import Outcome, Progress
from asyncmr.protocol.jobs import JobSpec, Presence
from asyncmr.protocol.workers import Complaint, Heartbeat, Join, Report

KEPT_JOBS = 200
KEPT_ATTEMPTS = 300_000
_KEPT_LOST_WORKERS = 100
_CLIENT_TIMEOUTS = 2
_BOOT_SHIFT = 40


class UnknownWorker(Exception):
    """The worker was given up on, and has to join again as a new one."""


class Scheduler:
    """`boot` counts the master's starts, which keeps attempt ids and versions rising across them."""

    def __init__(self, worker_timeout_seconds: float, boot: int, now: float) -> None:
        self.worker_timeout_seconds = worker_timeout_seconds
        self.jobs: dict[str, Job] = {}
        self.running_jobs: dict[str, Job] = {}
        self.workers: dict[str, Worker] = {}
        self.lost_workers: deque[LostWorker] = deque(maxlen=_KEPT_LOST_WORKERS)
        self.clients: dict[str, Client] = {}
        self.placement = Placement(self.running_jobs)
        self._base = self._serial = boot << _BOOT_SHIFT
        self._ticked_at = now
        self._effects: list[Effect] = []
        self._more_work = False

    def restore(
        self, members: Iterable[Join | Presence], jobs: Iterable[tuple[SaveJob, Iterable[Fact]]], now: float
    ) -> list[Effect]:
        """Take up what the journal holds. Everybody gets a whole timeout to show up again."""
        for member in members:
            if isinstance(member, Join):
                self._add_worker(member, now)
            else:
                self.clients[member.client] = Client(member, now, gone=member.leaving)
        for saved, facts in jobs:
            job = self.jobs[saved.spec.id] = Job(saved.spec, saved.at, self._base)
            for fact in facts:
                job.apply(fact)
            if job.state == "running":
                self.running_jobs[job.id] = job
                for attempt in job.running.values():
                    self.workers[attempt.worker].attempts[attempt.id] = attempt
                    attempt.stage_since = now
                for worker in {*job.outputs, *(attempt.worker for attempt in job.running.values())}:
                    if worker in self.workers:
                        self.workers[worker].jobs.add(job.id)
            elif not job.ended:
                self._effects.append(Close(job.id))
        return self._settle(now)

    def submit(self, spec: JobSpec, now: float) -> list[Effect]:
        if spec.id not in self.jobs:
            job = self.jobs[spec.id] = self.running_jobs[spec.id] = Job(spec, now, self._base)
            self._effects.append(SaveJob(spec, now))
            self._more_work = True
            if job.complete:
                self._close(job, "succeeded", "", now)
        return self._settle(now)

    def cancel(self, job: str, reason: str, now: float) -> list[Effect]:
        """A job that has begun to commit is past cancelling."""
        if job in self.running_jobs:
            self._close(self.jobs[job], "cancelled", reason, now)
        return self._settle(now)

    def closed(self, job_id: str, error: str, now: float) -> list[Effect]:
        """`Close` is carried out; `error` says why a commit failed."""
        job = self.jobs[job_id]
        if error and job.state == "committing":
            self._record(job, Closing(now, "failed", error))
            self._effects.append(Close(job.id))
        elif not job.ended:
            self._record(job, Closed(now))
            self._forget_old_jobs()
            self._sweep_clients()
        return self._settle(now)

    def join(self, join: Join, now: float) -> list[Effect]:
        if join.id not in self.workers:
            # Two workers cannot share an address, so the earlier one has been restarted.
            for other in [each for each in self.workers.values() if each.join.address == join.address]:
                self._lose(other, "was restarted", now)
            self._add_worker(join, now)
            self._effects.append(SaveMember(join.id, join))
        elif (resumed := self.workers[join.id]).join != join:
            self.placement.remove(resumed)
            resumed.join = join
            self.placement.add(resumed)
        return self._settle(now, self._worker(join.id, now))

    def leave(self, worker: str, now: float) -> list[Effect]:
        if worker in self.workers:
            self._lose(self.workers[worker], "left", now, planned=True)
        return self._settle(now)

    def heartbeat(self, beat: Heartbeat, now: float) -> list[Effect]:
        worker = self._worker(beat.worker, now)
        worker.heartbeat = replace(beat, held=())
        if beat.draining:
            worker.draining = True
            self.placement.remove(worker)
        held = {progress.id: progress for progress in beat.held}
        for attempt in list(worker.attempts.values()):
            if attempt.id in held:
                self._advance(attempt, held[attempt.id], now)
            elif attempt.id <= beat.seen and attempt.outcome is None:
                self._finish(attempt, Outcome("lost", f"The worker {worker.join.name} no longer has it"), now)
        return self._settle(now, worker)

    def report(self, report: Report, now: float) -> list[Effect]:
        worker = self._worker(report.worker, now)
        if attempt := worker.attempts.get(report.attempt):
            self._finish(attempt, verdicts.judged(self.jobs[attempt.job], attempt, report.outcome), now)
        return self._settle(now, worker)

    def complain(self, complaint: Complaint, now: float) -> list[Effect]:
        worker = self._worker(complaint.worker, now)
        if job := self.running_jobs.get(complaint.job):
            error = f"The worker {worker.join.name} {complaint.error}"
            self._drop_outputs(job, set(complaint.attempts), error, now, complaint.unreachable)
        return self._settle(now, worker)

    def presence(self, presence: Presence, now: float) -> list[Effect]:
        known = self.clients.get(presence.client)
        if known is None or not known.gone:
            dirs = tuple(sorted({*presence.temp_dirs, *(known.presence.temp_dirs if known else ())}))
            client = self.clients[presence.client] = Client(Presence(presence.client, dirs), now)
            if dirs and (known is None or known.presence != client.presence):
                self._effects.append(SaveMember(presence.client, client.presence))
            if presence.leaving:
                self._dismiss(client, now)
        return self._settle(now)

    def swept(self, client: str, now: float) -> list[Effect]:
        if self.clients.pop(client, None):
            self._effects.append(SaveMember(client, None))
        return self._settle(now)

    def tick(self, now: float) -> list[Effect]:
        """Call this several times a worker timeout."""
        self._forgive_own_pause(now)
        timeout = self.worker_timeout_seconds
        for worker in [each for each in self.workers.values() if now - each.seen_at > timeout]:
            self._lose(worker, f"sent no heartbeat for {timeout:g} s", now)
        for client in list(self.clients.values()):
            if not client.gone and now - client.seen_at > _CLIENT_TIMEOUTS * timeout:
                self._dismiss(client, now)
        self._sweep_clients()
        self._fill_all(now)
        self._help_stragglers(now)
        return self._settle(now)

    def _forgive_own_pause(self, now: float) -> None:
        """Nobody could be heard while the master itself stood still."""
        pause, self._ticked_at = now - self._ticked_at, now
        if pause > self.worker_timeout_seconds / 3:
            members: list[Worker | Client] = [*self.workers.values(), *self.clients.values()]
            for member in members:
                member.seen_at = min(now, member.seen_at + pause)
            for job in self.running_jobs.values():
                for attempt in job.running.values():
                    attempt.stage_since = min(now, attempt.stage_since + pause)

    def _worker(self, worker_id: str, now: float) -> Worker:
        if worker_id not in self.workers:
            raise UnknownWorker(worker_id)
        worker = self.workers[worker_id]
        worker.seen_at = now
        return worker

    def _add_worker(self, join: Join, now: float) -> None:
        worker = self.workers[join.id] = Worker(join, now, self._next_serial())
        self.placement.add(worker)

    def _lose(self, worker: Worker, why: str, now: float, planned: bool = False) -> None:
        """Requeue what the worker was running, and the maps whose output it held."""
        attempts, error, outputs = tuple(worker.attempts.values()), f"The worker {worker.join.name} {why}", 0
        self.placement.remove(worker)
        for attempt in attempts:
            if attempt.outcome is None:
                self._finish(
                    attempt, Outcome("withdrawn" if planned else "lost", error, stderr=attempt.log), now
                )
        for job in list(self.running_jobs.values()):
            for task in list(job.outputs.get(worker.id, {}).values()):
                outputs += 1
                self._drop(job, task, Dropped(now, task.number, error, planned))
        del self.workers[worker.id]
        self.lost_workers.append(LostWorker(worker.join, now, planned, attempts, outputs))
        self._effects += [SaveMember(worker.id, None), Wake(worker.id)]
        self._more_work = True

    def _advance(self, attempt: Attempt, progress: Progress, now: float) -> None:
        if attempt.outcome is not None:
            return
        if progress.stage != (attempt.progress.stage if attempt.progress else "fetching"):
            attempt.stage_since = now - progress.seconds
        attempt.progress, attempt.progress_at, attempt.log = progress, now, progress.log or attempt.log
        if progress.stage != "fetching":
            self.jobs[attempt.job].fetching.discard(attempt.id)

    def _finish(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        job, task = self.jobs[attempt.job], attempt.task
        idle_before = job.reduces.idle
        self._end(attempt, outcome, now)
        if outcome.verdict == "done":
            for rival in task.running:
                self._end(rival, Outcome("withdrawn", "Another attempt finished first"), now)
        elif outcome.verdict == "damaged":
            self._drop_outputs(job, set(outcome.damaged_maps), outcome.error, now)
        if job.state != "running":
            return
        if reason := verdicts.reason_to_give_up(job, task, outcome):
            self._close(job, "failed", reason, now)
        elif job.complete:
            self._close(job, "succeeded", "", now)
        tasks = job.phases[task.phase]
        opens_up = tasks.complete or tasks.done == 1 or job.reduces.idle > idle_before
        self._more_work |= outcome.verdict != "done" or opens_up

    def _end(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        worker = self.workers[attempt.worker]
        del worker.attempts[attempt.id]
        self._record(self.jobs[attempt.job], Ended(now, attempt.id, outcome))
        self._reorder(worker)

    def _drop_outputs(
        self, job: Job, attempts: set[int], error: str, now: float, whole: bool = False
    ) -> None:
        """Give up these attempts' output; with `whole`, all else that their holders have of the job."""
        for held in list(job.outputs.values()):
            named = [held[attempt] for attempt in sorted(attempts) if attempt in held]
            for task in list(held.values()) if whole and named else named:
                self._drop(job, task, Dropped(now, task.number, error, unreachable=whole))

    def _drop(self, job: Job, task: Task, fact: Dropped) -> None:
        if job.state == "running":
            self._record(job, fact)
            self._more_work = True
            if reason := verdicts.reason_to_give_up(job, task, Outcome("lost", fact.error)):
                self._close(job, "failed", reason, fact.at)

    def _close(
        self, job: Job, result: Literal["succeeded", "failed", "cancelled"], error: str, now: float
    ) -> None:
        for attempt in list(job.running.values()):
            self._end(attempt, Outcome("withdrawn", "The job ended", stderr=attempt.log), now)
        self._record(job, Closing(now, result, error))
        del self.running_jobs[job.id]
        for worker in self.workers.values():
            if job.id in worker.jobs:
                worker.jobs.remove(job.id)
                self._reorder(worker)
        self._effects.append(Close(job.id))
        self._more_work = True

    def _forget_old_jobs(self) -> None:
        """History is bounded; the steps of a driver that still runs go last."""
        ended = [job for job in self.jobs.values() if job.ended]
        ended.sort(key=lambda job: (job.spec.client in self.clients, job.ended_at))
        count, attempts = len(ended), sum(len(job.history) for job in ended)
        for job in ended[:-1]:
            if attempts <= KEPT_ATTEMPTS and count <= KEPT_JOBS * (
                10 if job.spec.client in self.clients else 1
            ):
                return
            count, attempts = count - 1, attempts - len(job.history)
            del self.jobs[job.id]
            self._effects.append(ForgetJob(job.id))

    def _dismiss(self, client: Client, now: float) -> None:
        """A job with a real output goes on without its client; a temporary one has no reader left."""
        client.gone, name = True, client.presence.client
        self._effects.append(SaveMember(name, replace(client.presence, leaving=True)))
        for job in [
            job for job in self.running_jobs.values() if job.spec.client == name and job.spec.temporary
        ]:
            self._close(job, "cancelled", "its client is gone", now)
        self._sweep_clients()

    def _sweep_clients(self) -> None:
        for name, client in self.clients.items():
            if not client.gone or client.sweeping:
                continue
            if all(job.ended for job in self.jobs.values() if job.spec.client == name):
                client.sweeping = True
                self._effects.append(Sweep(name, client.presence.temp_dirs))

    def _help_stragglers(self, now: float) -> None:
        free = None
        for job in self.running_jobs.values():
            queued, slow = (
                list(stragglers.queued_attempts(job, now)),
                list(stragglers.slow_attempts(job, now)),
            )
            for attempt in dict.fromkeys(queued + slow):
                if free is None:
                    free = [each for each in self.placement.workers.values() if self._has_room(each)]
                for worker in free:
                    if worker.id != attempt.worker and self.placement.may_run(job, attempt.task, worker, now):
                        if attempt in queued:
                            self._end(
                                attempt, Outcome("withdrawn", "Moved to a worker with a free slot"), now
                            )
                        self._start(job, attempt.task, worker, now)
                        free = (
                            free if self._has_room(worker) else [each for each in free if each is not worker]
                        )
                        break

    def _has_room(self, worker: Worker) -> bool:
        return self.placement.busy(worker) < worker.slots

    def _fill_all(self, now: float) -> None:
        """One task a worker in turn, so that a small job spreads out; local input first."""
        for local_only in (True, False):
            taking = list(self.placement.workers.values())
            while taking and self.placement.has_work():
                taking = [worker for worker in taking if self._offer(worker, now, local_only)]

    def _offer(self, worker: Worker, now: float, local_only: bool = False) -> bool:
        if choice := self.placement.choose(worker, now, local_only):
            self._start(*choice, worker, now)
        return choice is not None

    def _start(self, job: Job, task: Task, worker: Worker, now: float) -> None:
        join, attempt = worker.join, self._next_serial()
        backup, local = bool(task.running), is_local(job, task, worker)
        self._record(
            job,
            Started(now, attempt, task.phase, task.number, join.id, join.name, join.address, backup, local),
        )
        worker.attempts[attempt] = job.running[attempt]
        worker.jobs.add(job.id)
        self._reorder(worker)

    def _reorder(self, worker: Worker) -> None:
        worker.version = self._next_serial()
        self._effects.append(Wake(worker.id))

    def _record(self, job: Job, fact: Fact) -> None:
        job.apply(fact)
        self._effects.append(Record(job.id, fact))

    def _next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def _settle(self, now: float, worker: Worker | None = None) -> list[Effect]:
        """Hand out what the event has made possible. Only rare events cost a pass over all workers."""
        if self._more_work:
            self._more_work = False
            self._fill_all(now)
        while worker and self._offer(worker, now):
            pass
        effects, self._effects = self._effects, []
        return effects
