"""One try of `run` or `stream`, in order: check it, find the earlier try, open a cluster, drive, report."""

import argparse
import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import (
    ExitStack,
    asynccontextmanager,
)
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from asyncmr.api.cluster import CommandContext
from asyncmr.cli import preconditions
from asyncmr.cli.answer import Answer
from asyncmr.cli.closing import say_done, state_of_output
from asyncmr.cli.clusters import embedded_cluster, remote_cluster, sequential_cluster
from asyncmr.cli.driving import Driver, drive
from asyncmr.cli.flags import given_options
from asyncmr.cli.place import Place, place_of
from asyncmr.cli.report import save_report
from asyncmr.cli.resume import LeftToAnother, Try, digest
from asyncmr.client.progress import ProgressDisplay
from asyncmr.client.run import Run, failure, new_id
from asyncmr.client.terminal import say
from asyncmr.errors import UsageError
from asyncmr.output.group import Group
from asyncmr.output.receipt import Receipt
from asyncmr.plan.destination import output_path
from asyncmr.plan.options import Options
from asyncmr.storage import File, absolute
from asyncmr.wire.jobs import RunSpec
from asyncmr.wire.runs import RunOutcome
from asyncmr.worker.launch import TemplateProcess

if TYPE_CHECKING:
    from asyncmr.client.remote import Remote


def run_driver(
    flags: argparse.Namespace, driver: Driver, template: TemplateProcess | None, answer: Answer
) -> int:
    started, output = time.monotonic(), output_path(flags.output)
    place = place_of(flags)
    preconditions.check_flags(flags, driver.single_job, place)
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
    return Try(
        Run(spec),
        command,
        bool(flags.resume or flags.run_id),
        options.temp_dir,
        options.overwrite,
        flags.detach,
    )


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
    check_output = partial(preconditions.check_output, run.spec, options, flags.resume)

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
            cluster = sequential_cluster(flags, options, context)
        elif place == "embedded":
            context = replace(context, kept_work=(kept := cleanup.enter_context(this_try.keeping_here())))
            begin()
            cluster, remote = embedded_cluster(flags, options, context, kept, template)
        else:
            if place == "launched" and this_try.continues:  # Each try has its own master, so they meet here.
                this_try.begin(cleanup.enter_context(this_try.keeping_here()), lambda: None)
            # A detached job starts no kept work, since nobody would be left to delete it.
            if this_try.continues and (not flags.detach or this_try.has_work_on_cluster()):
                context = replace(context, kept_work=cleanup.enter_context(this_try.keeping_on_cluster()))
            this_try.stop_if_done()
            if place == "launched" and not (context.kept_work and context.kept_work.note):
                check_output()  # Before a cluster is started for nothing.
            cluster, remote = remote_cluster(flags, options, context, place)
            on_open = partial(take_turn, remote) if this_try.continues else None
        is_new_driver = not (driver.single_job or this_try.continues)
        if is_new_driver:
            check_output()
        earlier = state_of_output(output) if is_new_driver else None
        asyncio.run(
            drive(cluster, driver, context, on_open, _dashboard_and_report(remote, run, flags, progress))
        )
    return earlier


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


def _parent_folder(output: str) -> str:
    """The folder that holds the output. A whole bucket has none, and stands for itself."""
    parent = output.rpartition("/")[0]
    return output if parent.endswith(":/") else parent or "/"


def is_path(given: str) -> bool:
    """A driver may take any text as an input."""
    try:
        absolute(given)
    except UsageError:
        return False
    return True
