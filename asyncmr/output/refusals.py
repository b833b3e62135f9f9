"""The errors for an output that a job may not write. Each says what the user can do."""

from collections.abc import Iterable

from asyncmr.errors import Reason, UsageError
from asyncmr.output import receipt as receipts
from asyncmr.output.commit_plan import is_cut_short, planned_jobs
from asyncmr.output.contents import UNFINISHED, Contents
from asyncmr.output.staging import TEMPORARY
from asyncmr.storage.listing import is_hidden


class OutputExists(UsageError):
    """The output is there already, and `--overwrite` was not given."""

    reason = Reason.OUTPUT_EXISTS


class InterruptedRun(UsageError):
    """A run that was killed, or failed between its steps, left the output half-written."""

    reason = Reason.OUTPUT_UNFINISHED


class InterruptedCommit(UsageError):
    """All of a job's tasks are done, but its commit was cut short. `asyncmr commit` can finish it."""

    reason = Reason.OUTPUT_UNFINISHED


class OutputBusy(UsageError):
    """Another job holds the output's lock."""

    reason = Reason.OUTPUT_BUSY


def exists(output: str) -> OutputExists:
    return OutputExists(f"the output {output} exists: choose another, or pass --overwrite")


def check_no_job_inside(contents: Contents, names: Iterable[str]) -> None:
    """A job whose whole output is `OUT/kept` has its lock there, so the lock of OUT does not keep it out."""
    for name in names:
        if f"{name}/{TEMPORARY}" in contents.folders:
            folder = f"{contents.output}/{name}"
            raise OutputBusy(
                f"another job is writing {folder}, or was killed there: wait for it, "
                f"or delete {folder}/{TEMPORARY}"
            )


def check_partitions_known(contents: Contents) -> None:
    """To keep old partitions, a job needs a receipt or a saved plan that lists them."""
    output = contents.output
    if not (all(map(is_hidden, contents.names)) or is_cut_short(contents) or receipts.read_receipt(output)):
        raise UsageError(
            f"--overwrite-partitions needs a table that asyncmr has completed, but {output} has no "
            "receipt to say what it holds: write the whole table once, to a new folder"
        )


def occupied(contents: Contents, names: list[str]) -> UsageError:
    """The error for an output that is not empty. `names` are the files in it."""
    output = contents.output
    if UNFINISHED in contents.file_sizes and receipts.NAME not in names:
        return InterruptedRun(
            f"the output {output} is half-written, by a run that failed or was killed: "
            "start again with --overwrite, or after a kill go on with --resume"
        )
    if receipts.NAME in names or not any(name.startswith(f"{TEMPORARY}/") for name in names):
        return exists(output)
    if planned_jobs(contents):
        return InterruptedCommit(
            f"the output {output} is half-written, by a commit that was cut short: "
            f"finish it with `asyncmr commit {output}`, or start again with --overwrite"
        )
    return InterruptedRun(
        f"the output {output} is half-written, by a job that was killed: "
        "go on with --resume, or start again with --overwrite"
    )
