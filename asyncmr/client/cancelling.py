"""What happens when a caller cancels its wait for a job.

`CancelledError` promises that the output is as it was before the job. But a cancellation can come too late,
when the job is already committing. The caller then gets the job's real result, and is cancelled at its next
`await` instead. If the master cannot be reached, nothing can be promised, and the caller gets `JobFailed`.
"""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass

from asyncmr.errors import JobFailed, Reason
from asyncmr.wire.jobs import JobStatus


@dataclass(slots=True)
class JobEnd:
    """How a job ended, as the portal's thread saw it. A cancelled task returns nothing, so it writes here."""

    job: str
    status: JobStatus | None = None
    master_unreachable: bool = False


async def final_status(waiting: Awaitable[JobStatus], end: JobEnd, temporary: bool) -> JobStatus:
    """Await `waiting`, which fills in `end`, and apply the rules above if it is cancelled."""
    try:
        return await waiting
    except asyncio.CancelledError:
        if temporary:  # Nobody will see its output.
            raise
        if end.master_unreachable:
            raise JobFailed(
                f"the master cannot be reached to cancel job {end.job}, which may still write its "
                f"output: once it is back, run `asyncmr cancel {end.job}`",
                reason=Reason.MASTER_UNREACHABLE,
            ) from None
        # A failed job is reported too, since it may have failed halfway through its commit.
        if end.status is None or end.status.state == "cancelled":
            raise
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().call_soon(_cancel_again, task)
    return end.status


def _cancel_again(task: asyncio.Task[object]) -> None:
    """Deliver the cancellation again, unless it was withdrawn, as `asyncio.timeout` does on leaving."""
    if task.cancelling():
        task.uncancel()
        task.cancel()


def forget_cancellation() -> None:
    """Drop a cancellation that came too late, for a caller that has only its cluster left to close."""
    if task := asyncio.current_task():
        while task.uncancel():
            pass
