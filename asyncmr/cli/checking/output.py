"""Compares an output with its receipt."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from asyncmr.errors import AsyncmrError, InputError, UsageError
from asyncmr.output.receipt import NAME, Entry, Receipt, read_receipt
from asyncmr.output.staging import TEMPORARY, checksum_of
from asyncmr.storage import File, store_for
from asyncmr.storage.listing import is_hidden

_READERS = 4


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Literal["missing", "changed", "unread", "stray", "replaced"]
    name: str
    detail: str


def verify_output(output: str) -> tuple[list[Entry], list[Fault]]:
    """The output's parts, and each file that does not match the receipt.

    Raises `InputError` for an output without a receipt, and `UsageError` if there is no output.
    """
    try:
        files = {file.path[len(output) + 1 :]: file for file in store_for(output).walk(output)}
        receipt = read_receipt(output)
        if receipt is None:
            raise _no_receipt(output, files)
        entries, faults = _entries(output, receipt)
    except OSError as error:
        raise UsageError(f"cannot read {output}: {error.strerror or error}") from error
    with ThreadPoolExecutor(_READERS) as pool:
        faults += filter(None, pool.map(lambda entry: _compare(entry, files.get(entry.name)), entries))
    # A job that reads this folder passes over hidden names too.
    unknown = tuple(f"{fault.name}/" for fault in faults if fault.kind == "replaced")
    for name in sorted(files.keys() - {entry.name for entry in entries}):
        if not is_hidden(name) and not name.startswith(unknown):
            faults.append(Fault("stray", name, "the job did not write it, yet the next job would read it"))
    return [entry for entry in entries if not is_hidden(entry.name)], faults


def _entries(output: str, receipt: Receipt) -> tuple[list[Entry], list[Fault]]:
    """Every file that the receipt vouches for, those of the outputs below it included."""
    entries, faults = [*receipt.files, *receipt.extra_files, *receipt.other_files], []
    for member in receipt.outputs:
        own = read_receipt(f"{output}/{member.name}")
        if own is None or own.job != member.job:
            faults.append(Fault("replaced", member.name, "it no longer has the receipt that the run left"))
        else:
            entries += [
                replace(each, name=f"{member.name}/{each.name}") for each in own.files + own.extra_files
            ]
    return entries, faults


def _no_receipt(output: str, files: dict[str, File]) -> AsyncmrError:
    if not files and store_for(output).find(output):
        return UsageError(f"{output} is a single file, which has no receipt to compare it with")
    if not files:
        return UsageError(f"there is no output in {output}: give the folder that a job wrote")
    if NAME in files:
        return InputError(f"{output}/{NAME} is not a receipt: it is damaged, or asyncmr did not write it")
    if any(name.startswith(f"{TEMPORARY}/") for name in files):
        return InputError(f"{output} is half-written: its run is still going, has failed or was killed")
    return InputError(f"{output} has no {NAME}, so it is not a job's complete output")


def _compare(entry: Entry, file: File | None) -> Fault | None:
    if file is None:
        return Fault("missing", entry.name, f"it had {entry.bytes:,} bytes")
    if file.size_bytes != entry.bytes:
        return Fault("changed", entry.name, f"it has {file.size_bytes:,} bytes, and had {entry.bytes:,}")
    try:
        checksum = checksum_of(file)
    except InputError:
        return Fault("changed", entry.name, "it was written to while it was being read")
    except OSError as error:
        return Fault("unread", entry.name, str(error.strerror or error))
    if checksum != entry.checksum:
        return Fault("changed", entry.name, "it is as long as it was, but its checksum differs")
    return None
