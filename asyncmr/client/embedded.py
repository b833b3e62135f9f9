"""A master and a worker in this process: the same code as a cluster's, on loopback."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

from asyncmr.client.engine import Watcher
from asyncmr.client.remote import Remote
from asyncmr.client.step import Step
from asyncmr.errors import AsyncmrError, JobFailed, first_cause
from asyncmr.master.journal import JournalError
from asyncmr.master.server import MasterConfig, serve_master
from asyncmr.output.single_file import claim_for
from asyncmr.storage import is_url, store_for
from asyncmr.storage.scratch import Scratch, default_scratch_dir
from asyncmr.wire.http.access import Access, new_token
from asyncmr.wire.jobs import JobSpec, JobStatus, temp_folder
from asyncmr.worker import machine
from asyncmr.worker.launch import TemplateProcess
from asyncmr.worker.pool import SlotPool
from asyncmr.worker.resources import check_fits, find_gpus
from asyncmr.worker.server import Worker, WorkerConfig

# Master, worker and client are one process, so silence never means that one of them has died.
_TIMEOUT_SECONDS = 3600.0
_FULL_DISK_ADVICE = (
    "Make room on the disk of the scratch folder {}, or set ASYNCMR_SCRATCH_DIR to a larger one"
)

# A failed attempt reaches the user through the job's error and the dashboard, not the worker's log.
logging.getLogger("asyncmr.worker").addHandler(logging.NullHandler())


class Embedded(Remote):
    """With a `kept_folder`, a kill leaves the scratch files there, and the temporary results too."""

    def __init__(
        self,
        slots: int | None,
        template: TemplateProcess | None = None,
        gpus: int | None = None,
        kept_folder: str | None = None,
        client: str | None = None,
    ) -> None:
        super().__init__("", Access(new_token(), in_process=True), client)
        self._slots, self._template = slots or machine.default_slots(), template
        self._kept_folder = kept_folder
        self._gpus = find_gpus(gpus)

    async def slots(self) -> int:
        return self._slots

    async def run(self, spec: JobSpec, step: Step, watcher: Watcher | None) -> JobStatus:
        check_fits(spec.stages, self._slots, len(self._gpus))
        try:
            return await super().run(spec, step, watcher)
        except JobFailed as failure:
            if not self._serving.done():
                raise
            # The master has died, usually of a full disk. No other will start and remove the job's files.
            await asyncio.to_thread(self._abort_output, spec)
            if isinstance(first_cause(self._serving.exception() or failure), JournalError):
                failure.args = (f"{failure}\n{_FULL_DISK_ADVICE.format(default_scratch_dir())}",)
            raise

    def _abort_output(self, spec: JobSpec) -> None:
        with suppress(AsyncmrError, OSError):
            claim = claim_for(spec)
            claim.retake()
            claim.abort()

    async def stop(self) -> None:
        await super().stop()
        if self._is_failing:
            for folder in (temp_folder(temp_dir, self.client) for temp_dir in self._temp_dirs):
                with suppress(OSError):
                    await asyncio.to_thread(store_for(folder).delete_tree, folder)

    async def temp_folder(self, temp_dir: str | None) -> str:
        if temp_dir is None:
            return f"{self._scratch}/results"
        known = len(self._temp_dirs)
        folder = await super().temp_folder(temp_dir)
        if self._kept_folder is None and len(self._temp_dirs) > known and not is_url(folder):
            await self._call(lambda: self._delete_at_exit(folder))
        return folder

    async def _delete_at_exit(self, folder: str) -> None:
        """If this process is killed, its master dies with it, so the template deletes the folder."""
        self._pool.delete_at_exit(folder)

    @asynccontextmanager
    async def _cluster(self, tasks: asyncio.TaskGroup) -> AsyncIterator[None]:
        kept_folder, loop = self._kept_folder, asyncio.get_running_loop()
        with ExitStack() as cleanup:
            if kept_folder:
                self._scratch = kept_folder
            else:
                scratch = Scratch.fresh(default_scratch_dir())
                cleanup.callback(scratch.delete)
                self._scratch = scratch.path
            self._pool = SlotPool(self._slots, self._template or TemplateProcess(), self._gpus)
            cleanup.callback(self._pool.close)
            if not kept_folder:
                self._pool.delete_at_exit(self._scratch)
            os.mkdir(worker_folder := f"{self._scratch}/worker-{os.urandom(4).hex()}")
            listening: asyncio.Future[str] = loop.create_future()
            joined = asyncio.Event()
            config = MasterConfig(self.access, None, "127.0.0.1", 0, _TIMEOUT_SECONDS)
            servers = [tasks.create_task(serve_master(config, listening.set_result))]
            try:
                self.url = await listening
                work = WorkerConfig(self.url, self.access, worker_folder, self._slots, "local")
                servers.append(tasks.create_task(Worker(work, self._pool).serve(joined.set)))
                await joined.wait()
                yield
            finally:
                for server in reversed(servers):
                    server.cancel()
                    await asyncio.wait([server])
