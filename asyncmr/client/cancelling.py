"""What a caller hears when it cancels a job: `CancelledError` only if the output is as it was."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass

from asyncmr.errors import JobFailed
from asyncmr.wire.jobs import JobStatus


@dataclass(slots=True)
class Ending:
    """Filled in on the thread that follows the job. It `is_unknown` if the master could not be told."""

    job: str
    status: JobStatus | None = None
    is_unknown: bool = False

    async def outlasting(self, following: Awaitable[JobStatus], temporary: bool) -> JobStatus:
        """Await `following`, and give its status even when cancelled, if that came too late for the job."""
        try:
            return await following
        except asyncio.CancelledError:
            if temporary:  # Nobody will see its output.
                raise
            if self.is_unknown:
                raise JobFailed(
                    f"the master cannot be reached to cancel job {self.job}, which may still write its "
                    f"output: once it is back, run `asyncmr cancel {self.job}`"
                ) from None
            # A job that has failed may have done so halfway through its commit.
            if self.status is None or self.status.state == "cancelled":
                raise
        task = asyncio.current_task()
        assert task is not None
        asyncio.get_running_loop().call_soon(_cancel_again, task)
        return self.status


def _cancel_again(task: "asyncio.Task[object]") -> None:
    """The caller stops at its next `await`, unless it has ended, or a timeout has taken its request back."""
    if task.cancelling():
        task.uncancel()
        task.cancel()


def forget_cancellation() -> None:
    """For a caller that has nothing left to do but close its cluster."""
    if task := asyncio.current_task():
        while task.uncancel():
            pass
