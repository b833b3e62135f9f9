"""A worker's dealings with the master under one id, from joining until the master declares it lost.

It long-polls for orders, sends heartbeats, and reports each attempt's end. Every answer brings new orders.
"""

import asyncio
import logging
import os
import shutil
from contextlib import suppress

from asyncmr.wire.attempts import Outcome
from asyncmr.wire.http.calling import Gone, MasterLink, Unreachable
from asyncmr.wire.workers import Complaint, Heartbeat, LeaseRequest, Orders, Report, Welcome
from asyncmr.worker import machine
from asyncmr.worker.attempts import HeldAttempt, WorkerJob
from asyncmr.worker.fetcher import Peers
from asyncmr.worker.job_store import ShuffleFiles
from asyncmr.worker.pool import SlotPool

log = logging.getLogger("asyncmr.worker")

_POLL_SECONDS = 20
_GIVEN_BACK = Outcome("withdrawn", "Its worker is leaving")


class Membership:
    def __init__(self, name: str, welcome: Welcome, link: MasterLink, pool: SlotPool, scratch: str) -> None:
        self._id, self._welcome, self._link, self._pool, self._scratch = name, welcome, link, pool, scratch
        self._peers = Peers(name, link.session, welcome.timeout_seconds, self._complain)
        self._seen, self._heartbeat_seconds = 0, welcome.heartbeat_seconds
        self._jobs: dict[str, WorkerJob] = {}
        self._held: dict[int, tuple[HeldAttempt, asyncio.Task[None]]] = {}
        self._draining = False
        self._serving = True
        self._changed = asyncio.Event()

    def shuffle_files_of(self, job: str) -> ShuffleFiles | None:
        return self._jobs[job].shuffle_files if job in self._jobs else None

    async def run(self) -> None:
        """Work until cancelled. If the master declares this worker lost, this raises `Gone` in a group."""
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._tasks.create_task(self._keep_beating())
                while True:
                    path, lease = (
                        f"/v1/lease?wait_ms={_POLL_SECONDS * 1000}",
                        LeaseRequest(self._id, self._seen),
                    )
                    self._obey(await self._link.call(path, lease, Orders, wait_seconds=_POLL_SECONDS))
        finally:
            for job in self._jobs:
                self._pool.forget(job)

    async def drain(self) -> None:
        """Prepare to leave: take no more attempts, and give back those that are not in a slot yet.

        Returns once the rest have ended, and no other worker needs shuffle files from here.
        """
        self._draining = True
        await self._beat()
        for attempt, (held, task) in list(self._held.items()):
            if not held.in_slot:
                task.cancel()
                await self._report(attempt, _GIVEN_BACK)
        while self._held or (self._serving and self._jobs):
            self._changed.clear()
            await self._changed.wait()

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(self._heartbeat_seconds)
            self._pool.retire_idle()
            await self._beat()

    async def _beat(self) -> None:
        beat = Heartbeat(
            self._id,
            self._seen,
            tuple(held.status() for held, _ in self._held.values()),
            self._draining,
            scratch_bytes=sum(job.shuffle_files.size_bytes for job in self._jobs.values()),
            scratch_free_bytes=machine.free_disk_bytes(self._scratch),
            memory_used_bytes=machine.used_memory_bytes(),
            installing=tuple(job.id for job in self._jobs.values() if job.is_installing),
        )
        # A lost heartbeat is not sent again: the next one is more recent, and must not wait behind it.
        with suppress(Unreachable):
            timeout = self._welcome.timeout_seconds / 3
            orders = await self._link.call(
                "/v1/heartbeat", beat, Orders, patience_seconds=0, timeout_seconds=timeout
            )
            self._heartbeat_seconds = orders.heartbeat_seconds or self._heartbeat_seconds
            self._serving = orders.serving or not beat.draining
            self._obey(orders)

    async def _report(self, attempt: int, outcome: Outcome) -> None:
        orders = await self._link.call("/v1/report", Report(self._id, self._seen, attempt, outcome), Orders)
        self._held.pop(attempt, None)
        self._obey(orders)

    async def _complain(self, job: str, attempts: list[int], error: str, unreachable: bool) -> None:
        log.warning("%s", error, extra={"job": job})
        complaint = Complaint(self._id, self._seen, job, tuple(attempts), error, unreachable)
        self._obey(await self._link.call("/v1/complain", complaint, Orders))

    def _obey(self, orders: Orders) -> None:
        """Make what this worker runs and keeps match the orders, unless it has seen newer ones."""
        self._changed.set()
        if orders.version <= self._seen:
            return
        seen, self._seen = self._seen, orders.version
        dropped = {attempt: self._held.pop(attempt) for attempt in self._held.keys() - orders.attempts}
        for held, task in dropped.values():
            if not held.reporting:
                task.cancel()
        for job, stages in orders.jobs.items():
            if job not in self._jobs:
                self._jobs[job] = WorkerJob(job, self._scratch, self._link, self._tasks)
            self._jobs[job].keep_only(stages)
        for job in self._jobs.keys() - orders.jobs.keys():
            self._tasks.create_task(self._forget(self._jobs.pop(job), [task for _, task in dropped.values()]))
        for assignment in orders.new:
            if assignment.id > seen:
                held = HeldAttempt(assignment, self._jobs[assignment.job])
                self._held[assignment.id] = held, self._tasks.create_task(self._work(held))

    async def _work(self, held: HeldAttempt) -> None:
        try:
            outcome = await held.run(self._pool, self._peers)
        except Gone:  # The job has ended, or this worker is lost, which the next request will find.
            self._held.pop(held.assignment.id, None)
            return
        if self._draining and outcome.verdict == "crash":  # Slurm and systemd kill the slots too.
            outcome = _GIVEN_BACK
        _log_outcome(held, outcome)
        held.reporting = True
        if held.job.is_installing:  # Unless the master knows that, it sends the task straight back.
            await self._beat()
        await self._report(held.assignment.id, outcome)

    async def _forget(self, job: WorkerJob, ending: list[asyncio.Task[None]]) -> None:
        job.stop()
        if ending:
            await asyncio.wait(ending, timeout=1)
        self._pool.forget(job.id)
        # Folders are renamed first, so that no dying slot or later job finds one half deleted.
        if job.code_dir and all(other.code_dir != job.code_dir for other in self._jobs.values()):
            with suppress(OSError):
                os.rename(job.code_dir, f"{job.folder}/old-code")
        with suppress(OSError):
            os.rename(job.folder, f"{job.folder}.old")
        for folder in (f"{job.folder}.old", job.folder):  # A full disk may refuse even the new name.
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _log_outcome(held: HeldAttempt, outcome: Outcome) -> None:
    assignment, job = held.assignment, held.job
    context = {
        "job": assignment.job,
        "task": f"{assignment.spec.name}-{assignment.number}",
        "attempt": assignment.attempt,
    }
    if outcome.verdict == "done":
        log.info("done in %.2f s", outcome.seconds, extra=context)
    elif not job.is_installing:
        is_repeat = outcome.verdict == "machine" and outcome.error == job.last_error
        error = outcome.error.partition("\n")[0] if is_repeat else outcome.error
        job.last_error = outcome.error
        log.warning("failed (%s): %s", outcome.verdict, error, extra=context)
