"""Opens the cluster that a command's flags ask for, and runs a driver on it."""

import argparse
import asyncio
import os
import re
import signal
import sys
import time
from bdb import BdbQuit
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from asyncmr.api.cluster import MAX_SLOTS, Cluster, CommandContext
from asyncmr.cli.answer import Answer
from asyncmr.cli.closing import say_done, state_of_output
from asyncmr.cli.flags import given_options
from asyncmr.cli.place import Place, place_of
from asyncmr.cli.report import check_report_path, save_report
from asyncmr.cli.resume import LeftToAnother, Try, digest
from asyncmr.client.cancelling import forget_cancellation
from asyncmr.client.kept_work import KeptWork
from asyncmr.client.progress import ProgressDisplay
from asyncmr.client.run import Run, failure, new_id
from asyncmr.client.terminal import say
from asyncmr.errors import AsyncmrError, JobFailed, Reason, UsageError, first_cause
from asyncmr.output.commit import Claim, PlaceInRun
from asyncmr.output.group import Group
from asyncmr.output.receipt import Receipt
from asyncmr.output.refusals import InterruptedRun
from asyncmr.output.run_marks import mark_done
from asyncmr.output.single_file import FileClaim, folder_beside
from asyncmr.plan.destination import output_path
from asyncmr.plan.options import Options, check_whole
from asyncmr.process.inherited.process_state import ProcessState
from asyncmr.process.tracebacks import format_user_frames
from asyncmr.storage import File, absolute, store_for
from asyncmr.wire.jobs import RunMark, RunSpec
from asyncmr.wire.runs import RunOutcome
from asyncmr.worker import machine
from asyncmr.worker.launch import TemplateProcess

if TYPE_CHECKING:
    from asyncmr.client.remote import Remote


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


def run_driver(
    flags: argparse.Namespace, driver: Driver, template: TemplateProcess | None, answer: Answer
) -> int:
    started, output = time.monotonic(), output_path(flags.output)
    place = place_of(flags)
    _check_flags(flags, driver, place)
    options = Options(**given_options(flags))
    options = replace(options, temp_dir=absolute(options.temp_dir or _parent_folder(output)))
    this_try = _try_of(flags, driver, output, options)
    answer.output = output
    try:
        earlier = _run(flags, driver, template, options, this_try, place)
    except LeftToAnother as left:
        answer.outcome = left.outcome
        return _report_other_try(this_try.run.spec.id, left.outcome)
    finally:
        answer.id = this_try.run.spec.id
    answer.outcome = this_try.run.outcome(None)
    say_done(driver.name, flags.output, time.monotonic() - started, earlier)
    return 0


def _try_of(flags: argparse.Namespace, driver: Driver, output: str, options: Options) -> Try:
    """The code and the size of a run are no part of its command, so a retry may mend those."""
    inputs = [absolute(each) if is_path(each) else each for each in flags.inputs]
    command = digest(
        (driver.name, driver.parameters, inputs, output, options.single_file, options.overwrite_partitions)
    )
    spec = RunSpec(
        flags.run_id or new_id(), driver.name, output, not driver.single_job, command if flags.run_id else ""
    )
    return Try(Run(spec), command, bool(flags.resume or flags.run_id), options.temp_dir, options.overwrite)


def _report_other_try(run: str, outcome: RunOutcome | None) -> int:
    if outcome is None:
        print(run)
    elif outcome.state == "succeeded":
        say(f"The run {run} is done")
    else:
        say(f"asyncmr: {outcome.error}")
    return outcome.exit_code if outcome else 0


def _run(
    flags: argparse.Namespace,
    driver: Driver,
    template: TemplateProcess | None,
    options: Options,
    this_try: Try,
    place: Place,
) -> Receipt | File | None:
    """Returns what a driver's output was before."""
    run, progress = this_try.run, ProgressDisplay(bars=not flags.sequential)
    output = run.spec.output
    group = None if driver.single_job else Group(output)
    context = CommandContext(driver.name, driver.job_module, progress, driver.baseline, group, run)
    check_output = partial(_check_output, run.spec, options, flags.resume)

    def begin() -> None:
        if context.kept_work:
            this_try.begin(context.kept_work, check_output)
        if run.spec.resumes:
            say("Resuming from the finished tasks")

    async def take_turn(remote: Remote) -> None:
        await this_try.take_turn(remote, None if flags.detach else progress)
        begin()

    with ExitStack() as cleanup:
        cleanup.callback(progress.close)
        remote, on_open = None, None
        if place == "sequential":
            cluster = _sequential_cluster(flags, options, context)
        elif place == "embedded":
            context = replace(context, kept_work=(kept := cleanup.enter_context(this_try.keeping_here())))
            begin()
            cluster, remote = _embedded_cluster(flags, options, context, kept, template)
        else:
            if place == "launched" and this_try.continues:  # Each try has its own master, so they meet here.
                this_try.begin(cleanup.enter_context(this_try.keeping_here()), lambda: None)
            if this_try.continues and not flags.detach:  # Nobody would be left to delete the kept work.
                context = replace(context, kept_work=cleanup.enter_context(this_try.keeping_on_cluster()))
            this_try.stop_if_done()
            if place == "launched" and not (context.kept_work and context.kept_work.note):
                check_output()  # Before a cluster is started for nothing.
            cluster, remote = _remote_cluster(flags, options, context, place)
            on_open = partial(take_turn, remote) if this_try.continues else None
        is_new_driver = not (driver.single_job or this_try.continues)
        if is_new_driver:
            check_output()
        earlier = state_of_output(output) if is_new_driver else None
        asyncio.run(
            _drive(cluster, driver, context, on_open, _dashboard_and_report(remote, run, flags, progress))
        )
    return earlier


async def _drive(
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


@asynccontextmanager
async def _dashboard_and_report(
    remote: Remote | None, run: Run, flags: argparse.Namespace, progress: ProgressDisplay
) -> AsyncIterator[None]:
    """Print the address of an embedded cluster's dashboard, and save `--report` when the run ends."""
    if remote and (flags.on or not flags.master):
        from asyncmr.master.status.sign_in import link

        say(f"Dashboard: {link(remote.url, remote.access.token)}")
    try:
        yield
    finally:
        if remote and flags.report:
            progress.close()
            await save_report(remote, run.spec, failure(sys.exception()), flags.report)


def _check_flags(flags: argparse.Namespace, driver: Driver, place: Place) -> None:
    if flags.slots is not None:
        check_whole("slots", flags.slots, 1, MAX_SLOTS)
    is_remote = place in ("master", "standing")
    for wrong, message in (
        (
            flags.detach and not is_remote,
            "--detach needs --master or `asyncmr up`, which goes on running the job",
        ),
        (
            flags.detach and not driver.single_job,
            "--detach cannot run main(), which needs this process: use nohup",
        ),
        (
            flags.report and flags.sequential,
            "--report does not work with --sequential, which has no dashboard",
        ),
        (flags.report and flags.detach, "--report does not work with --detach: use Save on the job's page"),
        (
            flags.detach and flags.serve_files,
            "--detach does not work with --serve-files, which needs this process: use nohup",
        ),
        (flags.only_maps and not flags.sequential, "--only-maps needs --sequential"),
        (flags.gpus and is_remote, "--gpus is for a run on this machine: give it to each worker instead"),
        (flags.slots and is_remote, "--slots is for a run on this machine: give it to each worker instead"),
        (flags.resume and flags.sequential, "--resume does not work with --sequential"),
        (flags.run_id and flags.sequential, "--run-id does not work with --sequential"),
        (flags.resume and flags.detach, "--resume does not work with --detach: give a --run-id instead"),
    ):
        if wrong:
            raise UsageError(message)
    if flags.report:
        check_report_path(flags.report)


def _parent_folder(output: str) -> str:
    """The folder that holds the output. A whole bucket has none, and stands for itself."""
    parent = output.rpartition("/")[0]
    return output if parent.endswith(":/") else parent or "/"


def _check_output(run: RunSpec, options: Options, is_resumed: bool) -> None:
    """Raise now if the output may not be written, which a driver would find out only at its last step.

    A driver's steps choose between a file and a folder themselves, so what is already there decides.
    """
    output, claim = run.output, Claim(run.output, "", place=PlaceInRun(run))
    try:
        is_file = store_for(output).find(output) is not None if run.is_driver else options.single_file
        if is_file:
            claim = FileClaim(folder_beside(output), "", output, options.overwrite)
        claim.check_contents(options.overwrite or (options.overwrite_partitions and not is_file))
    except OSError as error:
        raise UsageError(
            f"cannot look at the output {output}: {error}", reason=Reason.OUTPUT_UNWRITABLE
        ) from error
    except InterruptedRun:
        if not is_resumed:
            raise
        raise InterruptedRun(
            f"this machine has nothing to resume for {output}: if no job is writing it, use --overwrite"
        ) from None


def is_path(given: str) -> bool:
    """A driver may take any text as an input."""
    try:
        absolute(given)
    except UsageError:
        return False
    return True


# Each kind of cluster is imported where it is built: importing all three makes a small run 25% slower.


def _sequential_cluster(flags: argparse.Namespace, options: Options, context: CommandContext) -> Cluster:
    from asyncmr.client.sequential import Sequential

    only = None
    if flags.only_maps:
        if not re.fullmatch(r"\d{1,7}(-\d{1,7})?(,\d{1,7}(-\d{1,7})?)*", flags.only_maps):
            raise UsageError(f"--only-maps takes task numbers such as 3,7-9, not {flags.only_maps!r}")
        spans = [[int(end) for end in span.split("-")] for span in flags.only_maps.split(",")]
        only = [number for span in spans for number in range(min(span), max(span) + 1)]
    # asyncio replaces the default handler with one that waits for an `await`, and this job has none.
    signal.signal(signal.SIGINT, lambda *frame: signal.default_int_handler(*frame))
    # Planned as an embedded run would be, so that a task's number means the same in both.
    return Cluster(Sequential(only, flags.slots or machine.default_slots()), options, context)


def _remote_cluster(
    flags: argparse.Namespace, options: Options, context: CommandContext, place: Place
) -> tuple[Cluster, Remote]:
    from asyncmr.cli.connection import DetachingCluster, remote_engine

    if place == "master":
        engine = remote_engine(flags)
    else:
        from asyncmr.cli.launching import launched_engine

        engine = launched_engine(flags, output_path(flags.output), os.fspath(options.temp_dir or ""))
    if flags.detach:
        return DetachingCluster(engine, options, context, output_path(flags.output)), engine
    return Cluster(engine, options, context), engine


def _embedded_cluster(
    flags: argparse.Namespace,
    options: Options,
    context: CommandContext,
    kept: KeptWork,
    template: TemplateProcess | None,
) -> tuple[Cluster, Remote]:
    from asyncmr.client.embedded import Embedded

    assert kept.note is not None
    engine = Embedded(flags.slots, template, flags.gpus, kept.folder, kept.note.client)
    return Cluster(engine, options, context), engine
