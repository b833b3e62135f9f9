"""Gives the scheduler a clock, and carries out its effects."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from asyncmr.errors import AsyncmrError, Reason, UsageError
from asyncmr.master.journal import Journal, JournalError
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.effects import Close, Effect, Record, SaveMember, SaveRun, Sweep, Wake
from asyncmr.master.scheduler.facts import Closed, Fact
from asyncmr.master.scheduler.finishing import files_to_commit
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.members import LostWorker
from asyncmr.output.commit import Claim, commit_failure
from asyncmr.output.single_file import claim_for
from asyncmr.served.choosing import disk_of
from asyncmr.storage import local_paths_in, store_for
from asyncmr.storage.base import Unavailable
from asyncmr.wire.jobs import JobSpec, ServedFiles, temp_folder
from asyncmr.wire.workers import Join

log = logging.getLogger("asyncmr.master")

_TICK_SECONDS = 0.25
# How long to go on trying a store that is unavailable. Any other error from a store gets three more tries.
PATIENCE_SECONDS = 15 * 60.0
_RETRY_PAUSES_SECONDS = (0.1, 0.5, 2.0)
_RETAKE_WAIT_SECONDS = 5.0
# A call to a store can block for minutes, so the event loop's few threads would soon all be taken.
_STORE_THREADS = 256


class Master:
    """`run` must be running while events come in."""

    def __init__(self, state_dir: str | None, worker_timeout_seconds: float) -> None:
        self._journal = Journal(state_dir)
        # Times are stored and shown, so they are dates; but they must not jump with the wall clock.
        self._epoch = time.time() - time.monotonic()
        self.scheduler = Scheduler(worker_timeout_seconds, self._journal.boot(), self.now())
        stored = self._journal.members(), self._journal.jobs(), self._journal.runs()
        self._restored = self.scheduler.restore(*stored, self.now())
        self._claims: dict[str, Claim] = {}
        self._submitting: dict[str, asyncio.Task[UsageError | None]] = {}
        self._retaking: dict[str, asyncio.Task[str]] = {}
        self._store_threads = ThreadPoolExecutor(_STORE_THREADS, "asyncmr-store")
        self._waiters: dict[Hashable, set[asyncio.Future[None]]] = defaultdict(set)
        self._announced: dict[str, int] = {}
        self._failure: JournalError | None = None
        self.ready = asyncio.Event()
        self._stopping = False

    def now(self) -> float:
        return self._epoch + time.monotonic()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as self._tasks:
                await self._retake_outputs()
                self.ready.set()
                while self._failure is None:
                    await asyncio.sleep(min(_TICK_SECONDS, self.scheduler.worker_timeout_seconds / 10))
                    self.decide(self.scheduler.tick)
                raise self._failure
        finally:
            self._stopping = True
            for topic in list(self._waiters):
                self.notify(topic)
            self._store_threads.shutdown()  # An output stays locked for as long as it is being changed.
            for claim in self._claims.values():
                claim.release()
            self._journal.close()

    def decide(self, event: Callable[..., list[Effect]], *arguments: Any, answering: str = "") -> None:
        """Give the scheduler an event. The worker `answering` is not woken: the reply has its orders."""
        self.check()
        self._carry_out(event(*arguments, self.now()), answering)

    def check(self) -> None:
        """Raise if the journal can take no more, since nobody may hear of a decision that is not in it."""
        if self._failure or self._stopping:
            raise self._failure or JournalError("the master is stopping")

    async def submit(self, spec: JobSpec) -> None:
        """Claim the job's output and start the job. A repeated call for the same job does nothing more."""
        self.check()
        if spec.id in self.scheduler.jobs:
            return
        if spec.id not in self._submitting:
            self._submitting[spec.id] = self._tasks.create_task(self._submit(spec))
        if refusal := await asyncio.shield(self._submitting[spec.id]):
            raise refusal

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        """Do something in the background, unless the master is stopping."""
        try:
            self._tasks.create_task(work)
        except RuntimeError:
            work.close()

    async def wait(self, topic: Hashable, seconds: float) -> None:
        """Until `notify(topic)`, or the time is up."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters[topic].add(future)
        timer = asyncio.get_running_loop().call_later(0 if self._stopping else seconds, _resolve, future)
        try:
            await future
        finally:
            timer.cancel()
            self._waiters[topic].discard(future)
            if not self._waiters[topic]:
                del self._waiters[topic]

    def notify(self, topic: Hashable) -> None:
        for future in self._waiters.pop(topic, ()):
            _resolve(future)

    def _carry_out(self, effects: list[Effect], answering: str = "") -> None:
        try:
            self._journal.write(effects)
        except JournalError as error:
            self._failure = error
            raise
        for effect in effects:
            match effect:
                case Wake(worker) if worker != answering:
                    self.notify(("orders", worker))
                case Record(job, fact):
                    self._announce(job, fact)
                case SaveRun(record) if record.ended_at is not None:
                    self.notify(("run", record.spec.id))
                case Close(job):
                    self.start(self._close(self.scheduler.jobs[job]))
                case Sweep():
                    self.start(self._sweep(effect))
                case SaveMember(_, Join() as join):
                    log.info("worker %s joined with %d slots", join.name, join.slots)
                case SaveMember(_, LostWorker() as lost):
                    log.warning(
                        "worker %s %s", lost.join.name, "left" if lost.left else f"is lost: it {lost.why}"
                    )

    def _announce(self, job_id: str, fact: Fact) -> None:
        """Wake the requests that wait for the job's end, or for news of its shuffle files."""
        if isinstance(fact, Closed):
            log.info("job ended", extra={"job": job_id})
            self._announced.pop(job_id, None)
            self.notify(("end", job_id))
            self.notify(("locations", job_id))
            return
        # Only if the log has grown. Every worker follows it, and would else be woken at each reducer's end.
        locations = self.scheduler.jobs[job_id].locations
        if locations.cursor != self._announced.get(job_id):
            self._announced[job_id] = locations.cursor
            self.notify(("locations", job_id))
            if locations.cursor == locations.awaited_cursor:
                self.notify(("awaited locations", job_id))

    # One job's store must not end the master, so the methods below catch every error that it raises.

    async def _submit(self, spec: JobSpec) -> UsageError | None:
        claim = claim_for(spec)
        try:
            try:
                await self._in_thread(spec.served, claim.take, spec.settings.overwrite)
            except Exception as error:
                await self._in_thread(spec.served, claim.release)
                if isinstance(error, AsyncmrError):
                    return UsageError(str(error), reason=error.reason)
                problem = f"cannot write the output {spec.output}: {error}"
                return UsageError(problem, reason=Reason.OUTPUT_UNWRITABLE)
            self._claims[spec.id] = claim
            self.decide(self.scheduler.submit, spec)
            log.info("job %s submitted", spec.name, extra={"job": spec.id})
        except JournalError:
            await self._abort(claim, spec)
            raise
        except ValueError as error:
            await self._abort(claim, spec)
            return UsageError(str(error))
        finally:
            del self._submitting[spec.id]
        return None

    async def _retake_outputs(self) -> None:
        """Lock the restored jobs' outputs before new jobs come in, without waiting long for a slow store."""
        for job in [job for job in self.scheduler.jobs.values() if not job.ended]:
            self._claims[job.id] = claim_for(job.spec)
            self._retaking[job.id] = self._tasks.create_task(self._retake(job))
        if self._retaking:
            await asyncio.wait(self._retaking.values(), timeout=_RETAKE_WAIT_SECONDS)
        self._carry_out(self._restored)
        for job_id, retaking in self._retaking.items():
            self.start(self._cancel_if_refused(job_id, retaking))

    async def _retake(self, job: ScheduledJob) -> str:
        try:
            await self._with_retries(job.spec, self._claims[job.id].retake)
        except Exception as error:
            return str(error)
        return ""

    async def _cancel_if_refused(self, job_id: str, retaking: asyncio.Task[str]) -> None:
        if refusal := await retaking:
            self.decide(self.scheduler.cancel, job_id, refusal)

    async def _close(self, job: ScheduledJob) -> None:
        claim, error = self._claims[job.id], ""
        refusal = await self._retaking.pop(job.id) if job.id in self._retaking else ""
        if job.state != "committing":
            await self._abort(claim, job.spec)
        elif refusal:
            error = f"cannot commit the output {job.spec.output}: {refusal}"
        else:
            contents = files_to_commit(job), job.final_counters(), job.skipped_records()
            try:
                await self._with_retries(job.spec, claim.commit, *contents)
            except Exception as failure:
                error = commit_failure(job.spec.output, failure, claim.has_plan)
        if error:
            log.error("%s", error, extra={"job": job.id})
        else:
            del self._claims[job.id]
        self.decide(self.scheduler.closed, job.id, error)

    async def _abort(self, claim: Claim, spec: JobSpec) -> None:
        try:
            await self._in_thread(spec.served, claim.abort)
        except Exception as error:
            log.error("cannot delete the staged files in %s: %s", spec.output, error, extra={"job": spec.id})

    async def _sweep(self, sweep: Sweep) -> None:
        for temp_dir in sweep.temp_dirs:
            folder = temp_folder(temp_dir, sweep.client)
            try:
                await self._in_thread(None, _delete_tree, folder)
            except Exception as error:
                log.error("cannot delete the temporary results in %s: %s", folder, error)
        self.decide(self.scheduler.swept, sweep.client)
        self.notify(("swept", sweep.client))

    async def _with_retries(self, spec: JobSpec, call: Callable[..., None], *arguments: Any) -> None:
        deadline, pauses = self.now() + PATIENCE_SECONDS, list(_RETRY_PAUSES_SECONDS)
        while True:
            try:
                return await self._in_thread(spec.served, call, *arguments)
            except OSError as error:
                if not pauses and not (isinstance(error, Unavailable) and self.now() < deadline):
                    raise
                log.info("trying the output's store again: %s", error, extra={"job": spec.id})
            await asyncio.sleep(pauses.pop(0) if pauses else _RETRY_PAUSES_SECONDS[-1])

    async def _in_thread(
        self, served: ServedFiles | None, call: Callable[..., None], *arguments: Any
    ) -> None:
        def work() -> None:
            with local_paths_in(disk_of(served)):
                call(*arguments)

        await asyncio.get_running_loop().run_in_executor(self._store_threads, work)


def _delete_tree(folder: str) -> None:
    store_for(folder).delete_tree(folder)


def _resolve(future: asyncio.Future[None]) -> None:
    with suppress(asyncio.InvalidStateError):
        future.set_result(None)
