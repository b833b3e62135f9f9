"""Runs a command's driver on its cluster, and tells the master and the output how the run ended."""

from bdb import BdbQuit
from collections.abc import Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass
from typing import TYPE_CHECKING

from asyncmr.api.cluster import Cluster, CommandContext
from asyncmr.cli.resume import LeftToAnother
from asyncmr.client.cancelling import forget_cancellation
from asyncmr.client.run import Run, failure
from asyncmr.errors import AsyncmrError, JobFailed, Reason, first_cause
from asyncmr.output.run_marks import mark_done
from asyncmr.process.inherited.process_state import ProcessState
from asyncmr.process.tracebacks import format_user_frames
from asyncmr.wire.jobs import RunMark

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, slots=True)
class Driver:
    """What a command runs on its cluster: `main`, which may be a `single_job` or a user's driver.

    `parameters` are what tells it from another command of that name, besides its inputs and output.
    `baseline` is the process's state before the job file ran.
    """

    name: str
    main: Callable[[Cluster], Awaitable[object]]
    single_job: bool
    job_module: str | None = None
    parameters: str = ""
    baseline: ProcessState | None = None


async def drive(
    cluster: Cluster,
    driver: Driver,
    context: CommandContext,
    on_open: Callable[[], Awaitable[None]] | None,
    reporting: AbstractAsyncContextManager[None],
) -> None:
    """The master hears of the run's end after the output is complete, and before the report is made."""
    run = context.run
    assert run is not None
    async with cluster, reporting:
        try:
            if on_open:
                await on_open()
            with _marking_done(run), context.group or nullcontext():
                await _call_main(cluster, driver)
        except LeftToAnother as left:
            run.counters = left.outcome.counters if left.outcome else {}
            await cluster.end_run(run, None)  # It is open only if the other try ended as this one began.
            raise
        except BaseException as error:
            await cluster.end_run(run, error)
            raise
        await cluster.end_run(run, None)


@contextmanager
def _marking_done(run: Run) -> Iterator[None]:
    """A job's commit marks its output itself, but only the client knows when a driver is done."""
    spec, error = run.spec, None
    try:
        yield
    except BaseException as raised:
        error = raised
        raise
    finally:
        if spec.is_driver and spec.command and failure(error) is None:
            try:
                mark_done(spec.output, RunMark(spec.id, spec.command), run.counters)
            except OSError as fault:
                problem = f"cannot write the receipt of {spec.output}: {fault.strerror or fault}"
                raise JobFailed(problem, reason=Reason.COMMIT_FAILED) from fault


async def _call_main(cluster: Cluster, driver: Driver) -> None:
    try:
        await driver.main(cluster)
        forget_cancellation()  # Ctrl-C came too late to stop the commit, so the run has succeeded.
    except BdbQuit:
        raise JobFailed("the debugger was quit, and nothing was written", reason=Reason.INTERRUPTED) from None
    except Exception as error:
        if isinstance(first_cause(error), AsyncmrError):
            raise
        problem = f"{driver.name} failed\n{format_user_frames(error)}"
        raise JobFailed(problem, reason=Reason.DRIVER_FAILED) from None
