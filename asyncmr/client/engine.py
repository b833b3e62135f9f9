"""What a `Cluster` needs from whatever runs its jobs."""

from collections.abc import Callable
from typing import Protocol

from asyncmr.client.step import Step
from asyncmr.wire.jobs import JobSpec, JobStatus
from asyncmr.wire.runs import RunOutcome

Watcher = Callable[[JobStatus], None]
"""Hears how a job is going, several times a second and at its end, perhaps on another thread."""


class Engine(Protocol):
    client: str
    is_sequential: bool
    """Whether its coroutines run the tasks themselves, and never wait."""

    async def start(self) -> None: ...

    async def stop(self) -> None:
        """Delete the temporary results, and end whatever `start` began."""

    async def specify(self, step: Step) -> JobSpec:
        """Plan a step for as many slots as there are."""

    async def temp_folder(self, temp_dir: str | None) -> str:
        """A folder for temporary results that goes when this client does."""

    async def end_run(self, run: str, outcome: RunOutcome) -> None:
        """Tell the master, if there is one and it can be reached."""

    async def run(self, spec: JobSpec, step: Step, watcher: Watcher | None) -> JobStatus:
        """Run a job to its end. Cancelling this cancels the job.

        If the job is past cancelling, this returns its status after all.
        """
