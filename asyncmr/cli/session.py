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
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING

from asyncmr.api.cluster import MAX_SLOTS, Cluster, CommandContext
from asyncmr.cli.progress import ProgressDisplay, say
from asyncmr.cli.report import check_report_path, save_report
from asyncmr.client.cancelling import forget_cancellation
from asyncmr.errors import AsyncmrError, JobFailed, UsageError, first_cause
from asyncmr.output.commit import Claim
from asyncmr.output.group import Group
from asyncmr.output.receipt import Receipt, read_receipt
from asyncmr.output.single_file import FileClaim, folder_beside
from asyncmr.plan.destination import output_path
from asyncmr.plan.options import Options, check_whole
from asyncmr.process.inherited.process_state import ProcessState
from asyncmr.process.tracebacks import format_user_frames
from asyncmr.storage import File, absolute, store_for
from asyncmr.units import counted, duration, size
from asyncmr.worker import machine
from asyncmr.worker.launch import TemplateProcess

if TYPE_CHECKING:
    from asyncmr.client.remote import Remote


@dataclass(frozen=True, slots=True)
class Driver:
    """`makings` names what else has to be the same for `--resume`. Only a `single_job` can be detached."""

    name: str
    main: Callable[[Cluster], Awaitable[object]]
    single_job: bool
    job_module: str | None = None
    makings: Mapping[str, str] = field(default_factory=dict)
    baseline: ProcessState | None = None


def run_driver(flags: argparse.Namespace, driver: Driver, template: TemplateProcess | None) -> int:
    started, output = time.monotonic(), output_path(flags.output)
    _check_flags(flags, driver)
    given = {spec.name: getattr(flags, spec.name) for spec in fields(Options)}
    options = Options(**{name: value for name, value in given.items() if value is not None})
    options = replace(options, temp_dir=absolute(options.temp_dir or _beside(output)))
    progress = ProgressDisplay(bars=not flags.sequential)
    group = None if driver.single_job else Group(output)
    host = CommandContext(driver.name, driver.job_module, progress, driver.baseline, group)
    with ExitStack() as cleanup:
        cleanup.enter_context(group or nullcontext())
        cleanup.callback(progress.close)
        remote = None
        if flags.sequential:
            cluster = _sequential(flags, options, host)
        elif flags.master:
            cluster, remote = _remote(flags, options, host)
        else:
            cluster, remote = _embedded(flags, options, host, driver, template, cleanup)
        if not (driver.single_job or flags.resume):
            _refuse_early(output, options, driver)
        earlier = None if driver.single_job or flags.resume else _state_of(output)
        asyncio.run(_drive(cluster, driver, _observed(remote, flags, progress)))
    closing = f"Done in {duration(time.monotonic() - started)}"
    state = _state_of(output)
    is_untouched = state == earlier if state else _is_vacant(output)
    if is_untouched:
        say(f"Note: {driver.name} wrote nothing to {flags.output}: is an `await` or an `output` missing?")
    elif state:
        closing += f": {_contents(state)} in {flags.output}"
    say(closing)
    return 0


def _state_of(output: str) -> Receipt | File | None:
    return read_receipt(output) or store_for(output).find(output)


def _contents(state: Receipt | File) -> str:
    if isinstance(state, File):
        return size(state.size_bytes)
    if not state.job:
        return (
            counted(len(state.outputs), "output")
            if state.outputs
            else counted(len(state.other_files), "file")
        )
    written = [entry for entry in state.files if not entry.job]
    text = f"{counted(len(written), 'file')}, {size(sum(entry.bytes for entry in written))}"
    kept = len(state.files) - len(written)
    return f"{text}, and {counted(kept, 'file')} kept," if kept else text


async def _drive(cluster: Cluster, driver: Driver, observed: AbstractAsyncContextManager[None]) -> None:
    async with cluster, observed:
        try:
            await driver.main(cluster)
            forget_cancellation()  # Ctrl-C came too late to stop the commit, so the run has succeeded.
        except BdbQuit:
            raise JobFailed("the debugger was quit, and nothing was written") from None
        except Exception as error:
            if isinstance(first_cause(error), AsyncmrError):
                raise
            raise JobFailed(f"{driver.name} failed\n{format_user_frames(error)}") from None


@asynccontextmanager
async def _observed(
    remote: "Remote | None", flags: argparse.Namespace, progress: ProgressDisplay
) -> AsyncIterator[None]:
    """Say where an open cluster's dashboard is, and in the end keep its report."""
    if remote and not flags.master:
        from asyncmr.master.status.sign_in import link

        say(f"Dashboard: {link(remote.url, remote.access.token)}")
    try:
        yield
    finally:
        if remote and flags.report:
            progress.close()
            await save_report(remote, flags.report)


def _check_flags(flags: argparse.Namespace, driver: Driver) -> None:
    if flags.slots is not None:
        check_whole("slots", flags.slots, 1, MAX_SLOTS)
    is_remote = bool(flags.master) and not flags.sequential
    for wrong, message in (
        (flags.detach and not is_remote, "--detach needs --master, which goes on running the job"),
        (
            flags.detach and not driver.single_job,
            "--detach cannot run main(), which needs this process: use nohup",
        ),
        (
            flags.report and flags.sequential,
            "--report does not work with --sequential, which has no dashboard",
        ),
        (flags.report and flags.detach, "--report does not work with --detach: use Save on the job's page"),
        (flags.only_maps and not flags.sequential, "--only-maps needs --sequential"),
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


def _beside(output: str) -> str:
    parent = output.rpartition("/")[0]
    return output if parent.endswith(":/") else parent or "/"


def _refuse_early(output: str, options: Options, driver: Driver) -> None:
    """A driver would find out only at its last step. Its steps may each choose a file or a folder."""
    try:
        is_file = options.single_file if driver.single_job else store_for(output).find(output) is not None
        claim = (
            FileClaim(folder_beside(output), "", output, options.overwrite) if is_file else Claim(output, "")
        )
        claim.check_contents(options.overwrite or (options.overwrite_partitions and not is_file))
    except OSError as error:
        raise UsageError(f"cannot look at the output {output}: {error}") from error


def _is_vacant(output: str) -> bool:
    try:
        Claim(output, "").check_contents(overwrite=False)
    except (UsageError, OSError):
        return False
    return True


def _sequential(flags: argparse.Namespace, options: Options, host: CommandContext) -> Cluster:
    from asyncmr.client.sequential import Sequential

    only = None
    if flags.only_maps:
        if not re.fullmatch(r"\d{1,7}(-\d{1,7})?(,\d{1,7}(-\d{1,7})?)*", flags.only_maps):
            raise UsageError(f"--only-maps takes task numbers such as 3,7-9, not {flags.only_maps!r}")
        spans = [[int(end) for end in span.split("-")] for span in flags.only_maps.split(",")]
        only = [number for span in spans for number in range(min(span), max(span) + 1)]
    # With its own handler, asyncio would put Ctrl-C off until the job is over.
    signal.signal(signal.SIGINT, lambda *frame: signal.default_int_handler(*frame))
    # Planned as an embedded run would be, so that a task's number means the same in both.
    return Cluster(Sequential(only, flags.slots or machine.default_slots()), options, host)


def _remote(flags: argparse.Namespace, options: Options, host: CommandContext) -> "tuple[Cluster, Remote]":
    from asyncmr.cli.connection import DetachingCluster, remote_engine

    engine = remote_engine(flags)
    return (DetachingCluster if flags.detach else Cluster)(engine, options, host), engine


def _embedded(
    flags: argparse.Namespace,
    options: Options,
    host: CommandContext,
    driver: Driver,
    template: TemplateProcess | None,
    cleanup: ExitStack,
) -> "tuple[Cluster, Remote]":
    from asyncmr.cli.resume import ResumableCluster
    from asyncmr.cli.run_folder import RunFolder
    from asyncmr.client.embedded import Embedded

    output = absolute(flags.output)
    command = {**driver.makings, "list of inputs": ascii([absolute(each) for each in flags.inputs])}
    command["settings"] = ascii(replace(options, overwrite=False))
    folder = RunFolder(output, command)
    cleanup.callback(folder.release)
    resuming = flags.resume and folder.can_resume
    if resuming:
        folder.check_unchanged()
        say("Resuming from the finished tasks")
    else:
        try:
            _refuse_early(output, options, driver)
        except UsageError as error:
            if flags.resume and "--resume" in str(error):
                raise UsageError(
                    f"this machine has nothing to resume for {output}: use --overwrite"
                ) from None
            raise
        folder.start_anew(os.fspath(options.temp_dir or ""))
    cleanup.callback(folder.delete)
    engine = Embedded(flags.slots, template, folder.home)
    return ResumableCluster(engine, options, host, folder, resuming), engine
