"""Runs jobs on a master, over HTTP.

All requests are made on a `Portal`'s thread, so the master keeps hearing from this client even while the
user's code blocks its own loop. One task there, `_serve`, lives as long as the cluster is open. It owns the
HTTP session, the heartbeats and, for an embedded cluster, the servers. If it fails, so does every call.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from msgspec.structs import replace

from asyncmr.client.cancelling import JobEnd, final_status
from asyncmr.client.engine import Watcher
from asyncmr.client.outage import Outage
from asyncmr.client.portal import Portal
from asyncmr.client.step import Step
from asyncmr.errors import AsyncmrError, JobFailed, Reason, UsageError, first_cause
from asyncmr.storage import absolute, is_url
from asyncmr.wire.http.access import Access
from asyncmr.wire.http.calling import Gone, MasterLink, Unreachable, open_session
from asyncmr.wire.jobs import ENDED, ClusterInfo, JobSpec, JobStatus, Presence, RunSpec, temp_folder
from asyncmr.wire.runs import BeginRun, EndRun, RunOutcome, RunStatus

if TYPE_CHECKING:
    from asyncmr.client.file_server import FileServer

_FIRST_CONTACT_SECONDS = 3
# How long a master may be away before its clients give up; their jobs go on when it is back.
_PATIENCE_SECONDS = 600
_CANCEL_SECONDS = 20
_WATCH_SECONDS, _QUIET_WAIT_SECONDS = 0.25, 5
# A cluster that is still starting has fewer slots than it will.
_LEAST_PLANNED_SLOTS = 2


def files_for(master: str, serve_files: bool) -> FileServer | None:
    if not serve_files:
        return None
    from asyncmr.client.file_server import FileServer

    return FileServer.for_master(master)


class Remote:
    is_sequential = False

    def __init__(
        self, url: str, access: Access, client: str | None = None, files: FileServer | None = None
    ) -> None:
        """With `files`, local paths are those of this machine. It is started and stopped with this engine."""
        self.url, self.access, self._files = url, access, files
        self.client = client or os.urandom(6).hex()
        self._temp_dirs: set[str] = set()
        self._portal: Portal | None = None
        self._is_failing = self._is_master_away = False
        self._outage = Outage()
        self._calls: set[asyncio.Task[Any]] = set()

    async def start(self) -> None:
        self._portal = Portal()
        try:
            if self._files:
                self._files.start()
            await self._portal.call(self._open())
        except BaseException:
            self._portal.close()
            await self._stop_serving_files()
            raise

    async def stop(self) -> None:
        portal, self._portal = self._portal, None
        if portal:
            try:
                await portal.call(self._close())
            finally:
                portal.close()
                await self._stop_serving_files()

    async def _stop_serving_files(self) -> None:
        if self._files:
            await asyncio.to_thread(self._files.stop)

    async def specify(self, step: Step) -> JobSpec:
        return await asyncio.to_thread(step.specify, self.client, await self.slots())

    async def slots(self) -> int:
        return (await self._call(self._announce)).slots or _LEAST_PLANNED_SLOTS

    async def temp_folder(self, temp_dir: str | None) -> str:
        parent = absolute(temp_dir or ".")
        if self._files and not is_url(parent):
            await asyncio.to_thread(self._files.delete_at_exit, temp_folder(parent, self.client))
        elif parent not in self._temp_dirs:
            self._temp_dirs = self._temp_dirs | {parent}
            await self._call(self._announce)
        return temp_folder(parent, self.client)

    async def submit(self, spec: JobSpec) -> None:
        await self._call(lambda: self._submit(spec))

    async def run(self, spec: JobSpec, step: Step, watcher: Watcher | None) -> JobStatus:
        end = JobEnd(spec.id)
        try:
            if self._files:
                spec = replace(spec, served=await asyncio.to_thread(self._files.admit, spec, step))
            return await final_status(self._call(lambda: self._run(spec, watcher, end)), end, spec.temporary)
        finally:
            if self._files:
                has_succeeded = end.status is not None and end.status.state == "succeeded"
                await asyncio.to_thread(self._files.dismiss, spec.id, has_succeeded)

    async def begin_run(self, run: RunSpec) -> RunStatus:
        """The run is this client's if the status says so. Otherwise another client is busy with it."""
        begin = BeginRun(run, self.client)
        return await self._call(
            lambda: self._link.call("/v1/begin", begin, RunStatus, patience_seconds=_PATIENCE_SECONDS)
        )

    async def end_run(self, run: str, outcome: RunOutcome) -> None:
        if self._is_master_away:
            return
        end = EndRun(run, self.client, outcome)
        with suppress(AsyncmrError):  # The master will then take the run for stopped.
            await self._call(lambda: self._link.call("/v1/end", end, patience_seconds=_CANCEL_SECONDS))

    async def wait_for_run(self, run: str, watcher: Watcher | None) -> RunStatus:
        """Wait until a run has ended. Cancelling this leaves the run alone."""
        seconds = _WATCH_SECONDS if watcher else _QUIET_WAIT_SECONDS
        path = f"/v1/runs/{quote(run, safe='')}?wait_ms={int(seconds * 1000)}"
        while True:
            status = await self._call(
                lambda: self._link.call(
                    path, None, RunStatus, wait_seconds=seconds, patience_seconds=_PATIENCE_SECONDS
                )
            )
            self._outage.note_contact()
            if watcher and status.step:
                watcher(status.step)
            if status.outcome:
                return status

    async def cancel_run(self, run: str) -> RunStatus:
        path = f"/v1/runs/{quote(run, safe='')}/cancel"
        await self._call(lambda: self._link.call(path, (), patience_seconds=_FIRST_CONTACT_SECONDS))
        return await self.wait_for_run(run, None)

    async def get(self, path: str) -> bytes:
        """Fetch a page or a JSON document from the master."""
        return await self._call(
            lambda: self._link.call(path, answer=bytes, patience_seconds=_FIRST_CONTACT_SECONDS)
        )

    async def cancel(self, job: str) -> JobStatus:
        return await self._call(lambda: self._cancel(job))

    async def _call[T](self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run `work` on the portal's loop. If `_serve` fails meanwhile, raise its error as `JobFailed`."""
        if self._portal is None:
            raise UsageError("the cluster is not open: use it inside its `with` block")

        async def guarded() -> T:
            task = asyncio.ensure_future(work())
            self._calls.add(task)
            try:
                await asyncio.wait([task, self._serving], return_when=asyncio.FIRST_COMPLETED)
            finally:
                task.cancel()
                await asyncio.wait([task])
                self._calls.remove(task)
            if not task.cancelled() and task.exception() and self._is_failing:
                await asyncio.wait([self._serving])  # Its error is the cause of the task's.
            if self._serving.done() and (task.cancelled() or task.exception()):
                raise JobFailed(
                    str(first_cause(self._serving.exception() or AsyncmrError("the cluster closed"))),
                    reason=Reason.MACHINE_FAILED,
                )
            return task.result()

        return await self._portal.call(guarded())

    @asynccontextmanager
    async def _cluster(self, tasks: asyncio.TaskGroup) -> AsyncIterator[None]:
        """An embedded cluster runs its master and worker in this block. A remote one needs nothing."""
        yield

    async def _open(self) -> None:
        ready = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._serving = asyncio.ensure_future(self._serve(ready))
        async with self._stopping_if_cancelled():
            await asyncio.wait([ready, self._serving], return_when=asyncio.FIRST_COMPLETED)
        if self._serving.done() and (error := self._serving.exception()):
            raise first_cause(error)

    @asynccontextmanager
    async def _stopping_if_cancelled(self) -> AsyncIterator[None]:
        """If the block is cancelled, end `_serve` too, since the portal is about to close."""
        try:
            yield
        except asyncio.CancelledError:
            self._serving.cancel()
            await asyncio.wait([self._serving])
            raise

    async def _serve(self, ready: asyncio.Future[None]) -> None:
        async with asyncio.TaskGroup() as tasks, self._cluster(tasks), open_session(self.access) as session:
            self._link = MasterLink(self.url, session, self._outage.note_trouble)
            self.url = self._link.url
            info = await self._announce(_FIRST_CONTACT_SECONDS)
            self._link.timeout_seconds = max(2.0, 3 * info.presence_seconds)
            keep_alive = [
                tasks.create_task(self._send_heartbeats(info.presence_seconds)),
                tasks.create_task(self._hold_connection(info.presence_seconds)),
            ]
            self._outage.watch(self.url, _PATIENCE_SECONDS)
            ready.set_result(None)
            try:
                await self._closing.wait()
            except asyncio.CancelledError:
                self._is_failing = True
                raise
            for task in keep_alive:
                task.cancel()
            if not self._is_master_away:
                await self._leave()

    async def _leave(self) -> None:
        """The master answers once it has deleted this client's temporary results."""
        leaving = Presence(self.client, tuple(self._temp_dirs), leaving=True)
        path = f"/v1/presence?wait_ms={60_000 if self._temp_dirs else 0}"
        with suppress(AsyncmrError):  # The master will also notice that the heartbeats have stopped.
            await self._link.call(path, leaving, ClusterInfo, wait_seconds=60, patience_seconds=0)

    async def _close(self) -> None:
        for task in self._calls:
            task.cancel()
        async with self._stopping_if_cancelled():
            if self._calls:
                await asyncio.wait(self._calls)
            self._closing.set()
            await asyncio.wait([self._serving])
        self._serving.exception()  # Marks it as retrieved: `_call` has raised it to any caller.

    async def _announce(self, patience_seconds: float = _PATIENCE_SECONDS) -> ClusterInfo:
        """Tell the master that this client is alive, and where its temporary results are."""
        presence = Presence(self.client, tuple(self._temp_dirs))
        info = await self._link.call("/v1/presence", presence, ClusterInfo, patience_seconds=patience_seconds)
        self._is_master_away = False
        self._outage.note_contact()
        return info

    async def _send_heartbeats(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            with suppress(Unreachable):
                await self._announce(seconds)

    async def _hold_connection(self, seconds: float) -> None:
        """Keep a connection open, so that the master can tell a suspended client from a dead one."""
        while True:
            with suppress(AsyncmrError):
                await self._link.call(f"/v1/clients/{self.client}/hold", answer=bytes, patience_seconds=0)
            await asyncio.sleep(seconds / 5)

    async def _submit(self, spec: JobSpec) -> None:
        await self._link.call("/v1/jobs", spec, patience_seconds=_PATIENCE_SECONDS, timeout_seconds=60)

    async def _run(self, spec: JobSpec, watcher: Watcher | None, end: JobEnd) -> JobStatus:
        submission = asyncio.ensure_future(self._submit(spec))
        try:
            return await self._wait_or_cancel(end, watcher, submission)
        finally:
            submission.cancel()

    async def _wait_or_cancel(
        self, end: JobEnd, watcher: Watcher | None, submission: asyncio.Future[None]
    ) -> JobStatus:
        """Wait for the job. If this is cancelled, it cancels the job and notes the result in `end`."""
        try:
            await asyncio.shield(submission)
            end.status = await self._wait(end.job, watcher)
            return end.status
        except asyncio.CancelledError:
            if self._serving.done():
                raise
            try:
                async with asyncio.timeout(_CANCEL_SECONDS):
                    # A request to cancel must not overtake the job, which the master would then start.
                    await submission
                    await self._ask_to_cancel(end.job, _CANCEL_SECONDS)
                end.status = await self._wait(end.job, None)
                if watcher:
                    watcher(end.status)
            except TimeoutError, Unreachable:
                end.master_unreachable = self._is_master_away = True
            except AsyncmrError:  # The master has refused the job, or has never had it.
                pass
            raise

    async def _wait(self, job: str, watcher: Watcher | None) -> JobStatus:
        """Poll until the job ends. The master has accepted it, and so must have it."""
        seconds = _WATCH_SECONDS if watcher else _QUIET_WAIT_SECONDS
        prints_cursor = 0
        while True:
            path = f"/v1/jobs/{job}?wait_ms={int(seconds * 1000)}"
            if watcher:
                path += f"&prints={prints_cursor}"
            try:
                status = await self._link.call(
                    path, None, JobStatus, wait_seconds=seconds, patience_seconds=_PATIENCE_SECONDS
                )
            except Gone:
                raise JobFailed(
                    f"the master has forgotten job {job}: did it restart with another --state-dir?",
                    reason=Reason.UNKNOWN_RUN,
                ) from None
            self._outage.note_contact()
            if watcher:
                watcher(status)
            prints_cursor = status.prints_cursor
            if status.state in ENDED:
                return status

    async def _cancel(self, job: str) -> JobStatus:
        await self._ask_to_cancel(job, _FIRST_CONTACT_SECONDS)
        return await self._wait(job, None)

    async def _ask_to_cancel(self, job: str, patience_seconds: float) -> None:
        await self._link.call(f"/v1/jobs/{quote(job, safe='')}/cancel", (), patience_seconds=patience_seconds)
