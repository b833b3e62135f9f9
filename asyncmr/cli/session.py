"""Opens the cluster that a command's flags ask for, and runs a driver on it."""

import argparse
import asyncio
import os
import re
import signal
import time
from bdb import BdbQuit
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from asyncmr.api.cluster import MAX_SLOTS, Cluster, CommandContext
from asyncmr.cli.answer import Answer
from asyncmr.cli.flags import given_options
from asyncmr.cli.place import Place, place_of
from asyncmr.cli.report import check_report_path, save_report
from asyncmr.client.cancelling import forget_cancellation
from asyncmr.client.progress import ProgressDisplay
from asyncmr.client.run import Run, new_id
from asyncmr.client.terminal import say
from asyncmr.errors import AsyncmrError, JobFailed, Reason, UsageError, first_cause
from asyncmr.output.commit import Claim
from asyncmr.output.group import Group
from asyncmr.output.receipt import Receipt, read_receipt
from asyncmr.output.refusals import InterruptedRun
from asyncmr.output.single_file import FileClaim, folder_beside
from asyncmr.plan.destination import output_path
from asyncmr.plan.options import Options, check_whole
from asyncmr.process.inherited.process_state import ProcessState
from asyncmr.process.tracebacks import format_user_frames
from asyncmr.storage import File, absolute, store_for
from asyncmr.units import counted, duration, size
from asyncmr.wire.jobs import RunSpec
from asyncmr.worker import machine
from asyncmr.worker.launch import TemplateProcess

if TYPE_CHECKING:
    from asyncmr.client.remote import Remote


@dataclass(frozen=True, slots=True)
class Driver:
    """What a command runs on its cluster: `main`, which may be a `single_job` or a user's driver.

    `resume_checks` has what must be unchanged for `--resume`, besides the inputs and options. Its keys are
    the words by which an error names them. `baseline` is the process's state before the job file ran.
    """

    name: str
    main: Callable[[Cluster], Awaitable[object]]
    single_job: bool
    job_module: str | None = None
    resume_checks: Mapping[str, str] = field(default_factory=dict)
    baseline: ProcessState | None = None


def run_driver(
    flags: argparse.Namespace, driver: Driver, template: TemplateProcess | None, answer: Answer
) -> int:
    started, output = time.monotonic(), output_path(flags.output)
    place = place_of(flags)
    _check_flags(flags, driver, place)
    options = Options(**given_options(flags))
    options = replace(options, temp_dir=absolute(options.temp_dir or _parent_folder(output)))
    progress = ProgressDisplay(bars=not flags.sequential)
    group = None if driver.single_job else Group(output)
    run = Run(RunSpec(new_id(), driver.name, output, is_driver=not driver.single_job))
    answer.id, answer.output = run.spec.id, output
    context = CommandContext(driver.name, driver.job_module, progress, driver.baseline, group, run)
    with ExitStack() as cleanup:
        cleanup.callback(progress.close)
        remote = None
        if place == "sequential":
            cluster = _sequential_cluster(flags, options, context)
        elif place != "embedded":
            if place == "launched":  # Before a cluster is started for nothing.
                _check_output(output, options, driver)
            cluster, remote = _remote_cluster(flags, options, context, place)
        else:
            cluster, remote = _embedded_cluster(flags, options, context, driver, template, cleanup)
        if not (driver.single_job or flags.resume):
            _check_output(output, options, driver)
        earlier = None if driver.single_job or flags.resume else _state_of(output)
        asyncio.run(_drive(cluster, driver, context, _dashboard_and_report(remote, flags, progress)))
    answer.outcome = run.outcome(None)
    closing = f"Done in {duration(time.monotonic() - started)}"
    state = _state_of(output)
    is_untouched = (state == earlier) if state else _is_vacant(output)
    if is_untouched:
        say(f"Note: {driver.name} wrote nothing to {flags.output}: is an `await` or an `output` missing?")
    elif state:
        closing += f": {_describe_output(state, output)} in {flags.output}"
    say(closing)
    return 0


def _state_of(output: str) -> Receipt | File | None:
    """The receipt of an output folder, the file that an output is, or None if there is neither."""
    return read_receipt(output) or store_for(output).find(output)


def _named_receipts(whole: Receipt, output: str) -> list[tuple[str, Receipt]]:
    return [(name, each) for name in whole.output_names if (each := read_receipt(f"{output}/{name}"))]


def _describe_output(state: Receipt | File, output: str) -> str:
    if isinstance(state, File):
        return size(state.size_bytes)
    if state.output_names:
        members = (f"{name} ({_describe_parts(each)})" for name, each in _named_receipts(state, output))
        return ", ".join(members)
    if not state.job:  # A driver's folder, over the outputs of its steps.
        return (
            counted(len(state.outputs), "output")
            if state.outputs
            else counted(len(state.other_files), "file")
        )
    return _describe_parts(state)


def _describe_parts(receipt: Receipt) -> str:
    # An entry names its job only if it was kept from an earlier run.
    written = [entry for entry in receipt.files if not entry.job]
    text = f"{counted(len(written), 'file')}, {size(sum(entry.bytes for entry in written))}"
    kept = len(receipt.files) - len(written)
    return f"{text}, and {counted(kept, 'file')} kept" if kept else text


async def _drive(
    cluster: Cluster, driver: Driver, context: CommandContext, reporting: AbstractAsyncContextManager[None]
) -> None:
    """The master hears of the run's end after the output is complete, and before the report is made."""
    assert context.run is not None
    async with cluster, reporting:
        try:
            with context.group or nullcontext():
                await _call_main(cluster, driver)
        except BaseException as error:
            await cluster.end_run(context.run, error)
            raise
        await cluster.end_run(context.run, None)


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
    remote: Remote | None, flags: argparse.Namespace, progress: ProgressDisplay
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
            await save_report(remote, flags.report)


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
        (
            flags.resume and is_remote,
            "--resume is for a run on this machine: a restarted master goes on by itself",
        ),
    ):
        if wrong:
            raise UsageError(message)
    if flags.report:
        check_report_path(flags.report)


def _parent_folder(output: str) -> str:
    """The folder that holds the output. A whole bucket has none, and stands for itself."""
    parent = output.rpartition("/")[0]
    return output if parent.endswith(":/") else parent or "/"


def _check_output(output: str, options: Options, driver: Driver) -> None:
    """Raise now if the output may not be written, which a driver would find out only at its last step.

    A driver's steps choose between a file and a folder themselves, so what is already there decides.
    """
    try:
        is_file = options.single_file if driver.single_job else store_for(output).find(output) is not None
        claim = (
            FileClaim(folder_beside(output), "", output, options.overwrite) if is_file else Claim(output, "")
        )
        claim.check_contents(options.overwrite or (options.overwrite_partitions and not is_file))
    except OSError as error:
        raise UsageError(
            f"cannot look at the output {output}: {error}", reason=Reason.OUTPUT_UNWRITABLE
        ) from error


def _is_vacant(output: str) -> bool:
    try:
        Claim(output, "").check_contents(overwrite=False)
    except UsageError, OSError:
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
    driver: Driver,
    template: TemplateProcess | None,
    cleanup: ExitStack,
) -> tuple[Cluster, Remote]:
    from asyncmr.cli.resume import ResumableCluster
    from asyncmr.cli.run_folder import RunFolder
    from asyncmr.client.embedded import Embedded

    output = absolute(flags.output)
    command = {**driver.resume_checks, "list of inputs": ascii([absolute(each) for each in flags.inputs])}
    command["settings"] = ascii(replace(options, overwrite=False))
    folder = RunFolder(output, command)
    cleanup.callback(folder.release)
    resuming = flags.resume and folder.can_resume
    if resuming:
        folder.check_unchanged()
        say("Resuming from the finished tasks")
    else:
        try:
            _check_output(output, options, driver)
        except InterruptedRun:
            if flags.resume:
                raise UsageError(
                    f"this machine has nothing to resume for {output}: use --overwrite"
                ) from None
            raise
        folder.start_anew(os.fspath(options.temp_dir or ""))
    cleanup.callback(folder.delete)
    engine = Embedded(flags.slots, template, folder.home, flags.gpus)
    return ResumableCluster(engine, options, context, folder, resuming), engine
