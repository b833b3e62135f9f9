"""A commit's plan: which staged files go where, and the receipts that will list them.

It is saved before the output changes, so a commit that was cut short can be finished from it alone.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import filterfalse

import msgspec
from msgspec.structs import replace

from asyncmr.errors import MachineError, UsageError
from asyncmr.output import receipt as receipts
from asyncmr.output.contents import Contents
from asyncmr.output.named import check_output_names
from asyncmr.output.receipt import Entry, Member, Receipt, is_inside, read_receipt
from asyncmr.output.staging import TEMPORARY, staging_folder
from asyncmr.storage import File, store_for
from asyncmr.wire.attempts import StagedFile
from asyncmr.wire.jobs import BUILT_IN_COUNTERS, Counters
from asyncmr.wire.tables import OutputFiles, is_part

PLAN = "_plan"
SKIPPED = "_skipped.jsonl"


class CommitPlan(msgspec.Struct, frozen=True):
    """All names in it are relative to the output folder, OUT.

    moves: for each new file, its name in the staging folder.
    receipt: the receipt of OUT.
    named: the receipt of each named output.
    """

    moves: dict[str, str]
    receipt: Receipt
    named: dict[str, Receipt] = {}

    @property
    def named_receipts(self) -> dict[str, Receipt]:
        """The same as `named`, by the name of the receipt's file."""
        return {f"{name}/{receipts.NAME}": receipt for name, receipt in self.named.items()}

    @property
    def names(self) -> set[str]:
        """Every file that OUT will hold, except for its own receipt."""
        listed = {_within(output, name) for output, receipt in self._receipts() for name in receipt.names}
        return listed | self.named_receipts.keys()

    @property
    def new_sizes(self) -> dict[str, int]:
        """The size in bytes of each file that is to be moved."""
        return {
            _within(output, entry.name): entry.bytes
            for output, receipt in self._receipts()
            for entry in receipt.own_entries
        }

    def _receipts(self) -> list[tuple[str, Receipt]]:
        return [("", self.receipt), *self.named.items()]


def _within(output_name: str, name: str) -> str:
    return f"{output_name}/{name}" if output_name else name


def new_plan(
    output: str,
    job: str,
    outputs: Sequence[OutputFiles],
    skipped: Sequence[StagedFile],
    counters: Counters,
    readers: Mapping[str, str],
) -> CommitPlan:
    """The plan that replaces all of `output`. `skipped` has the file of skipped records, if there is one."""
    check_output_names(each.name for each in outputs if each.name)
    unnamed = next((each for each in outputs if not each.name), OutputFiles("", (), None))
    moves = {file.name: file.staged for file in skipped}
    for each in outputs:
        for file in each.files:
            name = _within(each.name, file.name)
            if not is_inside(name) or name in moves:
                raise MachineError(f"{name!r} cannot be a file of the output {output}")
            moves[name] = file.staged

    def receipt_for(each: OutputFiles, more_files: Sequence[StagedFile] = ()) -> Receipt:
        return Receipt(
            receipts.FORMAT_VERSION,
            files=tuple(_entry(file) for file in each.files if is_part(file)),
            counters=dict.fromkeys(BUILT_IN_COUNTERS, 0) | dict(sorted(counters.items())),
            job=job,
            extra_files=tuple(map(_entry, [*filterfalse(is_part, each.files), *more_files])),
            table=each.table,
            reader=json.loads(readers[each.name]) if readers.get(each.name) else None,
        )

    named = {each.name: receipt_for(each) for each in outputs if each.name}
    return with_named(CommitPlan(moves, receipt_for(unnamed, skipped)), named)


def _entry(file: StagedFile) -> Entry:
    return Entry(file.name, file.size_bytes, file.records, file.checksum)


def with_named(plan: CommitPlan, named: dict[str, Receipt]) -> CommitPlan:
    """The plan with these named outputs, and with a receipt for OUT that lists them."""
    members = tuple(Member(name, receipt.job, named=True) for name, receipt in named.items())
    return CommitPlan(plan.moves, replace(plan.receipt, outputs=members), named)


def saved_plan(output: str, job: str) -> CommitPlan | None:
    path = f"{staging_folder(output, job)}/{PLAN}"
    try:
        plan = msgspec.convert(json.loads(store_for(output).get(path)), CommitPlan)
    except FileNotFoundError:
        return None
    except ValueError, msgspec.ValidationError:
        raise UsageError(f"{path} is damaged: run the job again with --overwrite") from None
    if plan.moves.keys() != plan.new_sizes.keys() or not all(
        map(is_inside, [*plan.names, *plan.moves.values()])
    ):
        raise UsageError(f"{path} names other files than the output's: run the job again with --overwrite")
    return plan


def planned_jobs(contents: Contents) -> list[str]:
    """The jobs that have saved a plan. There is at most one, since a job deletes other jobs' folders."""
    return [job for job in contents.staging_folders() if f"{TEMPORARY}/{job}/{PLAN}" in contents.file_sizes]


def is_cut_short(contents: Contents) -> bool:
    """Whether a commit has saved its plan, and the output has no receipt."""
    return receipts.NAME not in contents.file_sizes and bool(planned_jobs(contents))


def table_so_far(output: str, name: str = "") -> tuple[Receipt | None, list[File]]:
    """The table that `--overwrite-partitions` will add to: its receipt, and one part that has rows.

    `name` picks one of the named outputs. After a commit that was cut short, the answer is what that commit
    will leave, since the next job finishes it first.
    """
    store, staged = store_for(output), {}
    receipt = read_receipt(f"{output}/{name}" if name else output)
    if read_receipt(output) is None and is_cut_short(contents := Contents.read(output)):
        job = planned_jobs(contents)[0]
        if plan := saved_plan(output, job):
            receipt = plan.named.get(name) if name else plan.receipt
            staged = {target: f"{staging_folder(output, job)}/{path}" for target, path in plan.moves.items()}
    # A kept part comes first, since a master may be moving the others right now.
    for entry in sorted(receipt.files if receipt else (), key=lambda entry: not entry.job):
        target = _within(name, entry.name)
        paths = filter(None, [staged.get(target), f"{output}/{target}"])
        if entry.records and (file := next(filter(None, map(store.stat, paths)), None)):
            return receipt, [file]
    return receipt, []
