"""A worker's part in a job that brings packages: it has them installed in the background.

No attempt waits for that. It is given back, and the worker's heartbeats say that it is installing, so the
master sends the job's tasks to workers that are ready, and other jobs' tasks to this one.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from asyncmr.errors import MachineError
from asyncmr.units import counted
from asyncmr.wire.packages import JobPackages, Pin

if TYPE_CHECKING:
    from asyncmr.worker.environments.folders import Environment

log = logging.getLogger("asyncmr.worker")

# Until then, each attempt gets the same error at once. So a job that no worker can install fails quickly.
_RETRY_SECONDS = 60.0


class StillInstalling(Exception):
    pass


class Installation:
    def __init__(self, job: str, packages: JobPackages, tasks: asyncio.TaskGroup) -> None:
        self._job, self._packages, self._tasks = job, packages, tasks
        self._start()

    @property
    def is_under_way(self) -> bool:
        return self._is_known.is_set() and not self._task.done()

    async def environment(self) -> Environment | None:
        """None if the worker's own packages will do. Raises `StillInstalling` rather than wait."""
        if self._failure and asyncio.get_running_loop().time() > self._failed_at + _RETRY_SECONDS:
            self._start()
        await self._is_known.wait()
        if self._failure:
            raise self._failure
        if not self._task.done():
            raise StillInstalling
        return self._task.result()

    def stop(self) -> None:
        self._task.cancel()

    def _start(self) -> None:
        self._failure: MachineError | None = None
        self._failed_at = 0.0
        self._is_known = asyncio.Event()  # Set once it is ready, has failed, or is known to take time.
        self._task = self._tasks.create_task(self._install())

    async def _install(self) -> Environment | None:
        try:
            from asyncmr.worker.environments.building import environment_for

            return await environment_for(self._packages, self._on_wait)
        except Exception as error:  # In this task, it would end the worker.
            self._failure = error if isinstance(error, MachineError) else MachineError(repr(error))
            self._failed_at = asyncio.get_running_loop().time()
            return None
        finally:
            self._is_known.set()

    def _on_wait(self, pins: Sequence[Pin]) -> None:
        log.info("installing %s", counted(len(pins), "package"), extra={"job": self._job})
        self._is_known.set()
