"""What a command checks before it starts a cluster: its flags, and that it may write its output."""

import argparse
from typing import TYPE_CHECKING

from asyncmr.api.cluster import MAX_SLOTS
from asyncmr.cli.place import Place
from asyncmr.cli.report import check_report_path
from asyncmr.errors import Reason, UsageError
from asyncmr.output.commit import Claim, PlaceInRun
from asyncmr.output.refusals import InterruptedRun
from asyncmr.output.single_file import FileClaim, folder_beside
from asyncmr.plan.options import Options, check_whole
from asyncmr.storage import store_for
from asyncmr.wire.jobs import RunSpec

if TYPE_CHECKING:
    pass


def check_flags(flags: argparse.Namespace, single_job: bool, place: Place) -> None:
    if flags.slots is not None:
        check_whole("slots", flags.slots, 1, MAX_SLOTS)
    is_remote = place in ("master", "standing")
    for wrong, message in (
        (
            flags.detach and not is_remote,
            "--detach needs --master or `asyncmr up`, which goes on running the job",
        ),
        (
            flags.detach and not single_job,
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


def check_output(run: RunSpec, options: Options, is_resumed: bool) -> None:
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
