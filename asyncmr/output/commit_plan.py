"""A commit's plan: which staged files go where, and the receipt that they will get.

It is saved before the output changes, so a commit that was cut short can be finished from it alone.
"""

import json
from collections import Counter
from collections.abc import Sequence

import msgspec

from asyncmr.errors import MachineError, UsageError
from asyncmr.output import receipt as receipts
from asyncmr.output.contents import Contents
from asyncmr.output.receipt import Entry, Receipt, is_inside, read_receipt
from asyncmr.output.staging import EXTRA, TEMPORARY, staging_folder
from asyncmr.storage import File, store_for
from asyncmr.wire.attempts import StagedFile, TableSchema
from asyncmr.wire.jobs import BUILT_IN_COUNTERS, Counters

PLAN = "_plan"
SKIPPED = "_skipped.jsonl"


class CommitPlan(msgspec.Struct, frozen=True):
    """`moves` maps each file's name in the output to its name in the staging folder."""

    moves: dict[str, str]
    receipt: Receipt


def is_part(name: str) -> bool:
    """Parts may lie in subfolders. All else is a side file or the list of skipped records."""
    return name != SKIPPED and not name.startswith(f"{EXTRA}/")


def receipt_for(
    output: str, job: str, files: Sequence[StagedFile], counters: Counters, table: TableSchema | None
) -> Receipt:
    for name, uses in Counter(file.name for file in files).items():
        if not is_inside(name) or uses > 1:
            raise MachineError(f"{name!r} cannot be a file of the output {output}")
    entries = [Entry(file.name, file.size_bytes, file.records, file.checksum) for file in files]
    return Receipt(
        receipts.FORMAT_VERSION,
        files=tuple(entry for entry in entries if is_part(entry.name)),
        counters=dict.fromkeys(BUILT_IN_COUNTERS, 0) | dict(sorted(counters.items())),
        job=job,
        extra_files=tuple(entry for entry in entries if not is_part(entry.name)),
        table=table,
    )


def saved_plan(output: str, job: str) -> CommitPlan | None:
    path = f"{staging_folder(output, job)}/{PLAN}"
    try:
        plan = msgspec.convert(json.loads(store_for(output).get(path)), CommitPlan)
    except FileNotFoundError:
        return None
    except (ValueError, msgspec.ValidationError):
        raise UsageError(f"{path} is damaged: run the job again with --overwrite") from None
    if plan.moves.keys() != {entry.name for entry in plan.receipt.own_entries} or not all(
        map(is_inside, [*plan.receipt.names, *plan.moves.values()])
    ):
        raise UsageError(f"{path} names other files than the output's: run the job again with --overwrite")
    return plan


def planned_jobs(contents: Contents) -> list[str]:
    """One at most, since a job deletes all other staging folders."""
    return [job for job in contents.staging_folders() if f"{TEMPORARY}/{job}/{PLAN}" in contents.file_sizes]


def is_cut_short(contents: Contents) -> bool:
    return receipts.NAME not in contents.file_sizes and bool(planned_jobs(contents))


def table_so_far(output: str) -> tuple[Receipt | None, list[File]]:
    """What a job that keeps partitions will find, even after a crash: the receipt, and a part with rows."""
    store, receipt, staged = store_for(output), read_receipt(output), {}
    if receipt is None and is_cut_short(contents := Contents.read(output)):
        job = planned_jobs(contents)[0]
        if plan := saved_plan(output, job):
            receipt = plan.receipt
            staged = {name: f"{staging_folder(output, job)}/{path}" for name, path in plan.moves.items()}
    # A kept part comes first, since a master may be moving the others right now.
    for entry in sorted(receipt.files if receipt else (), key=lambda entry: not entry.job):
        paths = filter(None, [staged.get(entry.name), f"{output}/{entry.name}"])
        if entry.records and (file := next(filter(None, map(store.stat, paths)), None)):
            return receipt, [file]
    return receipt, []
