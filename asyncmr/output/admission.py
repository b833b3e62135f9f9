"""Whether a new job may write an output, given what is there already."""

from collections.abc import Collection

from asyncmr.output import receipt as receipts
from asyncmr.output.commit_plan import SKIPPED, planned_jobs, saved_plan
from asyncmr.output.contents import UNFINISHED, Contents
from asyncmr.output.merging import check_same_shape
from asyncmr.output.receipt import read_receipt
from asyncmr.output.refusals import check_no_job_inside, check_partitions_known, occupied
from asyncmr.output.staging import EXTRA, TEMPORARY
from asyncmr.output.written import own_files
from asyncmr.wire.jobs import RunSpec


def check_admission(
    contents: Contents,
    job: str,
    outputs: Collection[str],
    run: RunSpec | None,
    overwrite: bool,
    keeps_partitions: bool,
) -> None:
    """Raise `UsageError` if the job may not. `outputs` has the names of its outputs, where they are known."""
    named = [name for name in outputs if name]
    contents.staging_folders()  # Raises if `_temporary` holds anything that is not asyncmr's.
    # This job's own staging folder is there already if the master died during an earlier `take`.
    own = (f"{TEMPORARY}/_lock", f"{TEMPORARY}/{job}/", UNFINISHED)
    names = [name for name in contents.names if not name.startswith(own)]
    if keeps_partitions:
        check_partitions_known(contents)
    elif names and not (overwrite or _is_of_own_run(contents, run)):
        raise occupied(contents, names)
    if keeps_partitions and outputs and (old := read_receipt(contents.output)):
        check_same_shape(contents.output, old, named)
    check_no_job_inside(contents, named)
    # The parts' names are not known yet, so every name that one could get must be free.
    part_prefixes = ("part-", *(f"{name}/part-" for name in named))
    reserved = [name for name in (*names, *contents.folders) if name.startswith(part_prefixes)]
    reserved += [receipts.NAME, SKIPPED, *(f"{name}/{receipts.NAME}" for name in named)]
    contents.check_room(reserved, own_files(contents.output, named), new_folders=[EXTRA])


def _is_of_own_run(contents: Contents, run: RunSpec | None) -> bool:
    """Whether an earlier try of the run wrote what is there. Staged files alone are nobody's output."""
    if not (run and run.may_have_written):
        return False
    plans = (saved_plan(contents.output, job) for job in planned_jobs(contents))
    receipt = read_receipt(contents.output) or next((plan.receipt for plan in plans if plan), None)
    if receipt:
        return receipt.run is not None and receipt.run.id == run.id
    is_begun = bool(contents.staging_folders()) or UNFINISHED in contents.file_sizes
    return is_begun and receipts.NAME not in contents.file_sizes
