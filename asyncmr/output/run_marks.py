"""Where an output says that a run is done, so that `--run-id` need not ask a master.

That is in the output's receipt. A single file has none, and nor has a folder in which a driver has written
no job's output. Their mark is in a receipt in the hidden folder beside them, with a digest of what they held.
"""

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from asyncmr.errors import UsageError
from asyncmr.output import receipt as receipts
from asyncmr.output.contents import UNFINISHED
from asyncmr.output.receipt import Receipt, read_receipt
from asyncmr.storage import store_for
from asyncmr.wire.jobs import Counters, RunMark


def folder_beside(path: str) -> str:
    """The hidden folder in which the job for the file `path` works."""
    parent, _, name = path.rpartition("/")
    if not name or parent.endswith(":/"):
        raise UsageError(f"the output {path} has no file's name, which --single-file needs")
    return f"{parent}/.{name}.asyncmr"


def digest_of_files(output: str) -> str:
    """It changes if a file at or below `output` comes, goes or is written."""
    store = store_for(output)
    files = [file] if (file := store.find(output)) else store.walk(output)
    return xxh3_64_hexdigest(
        ascii([(each.path.removeprefix(output), each.content_mark) for each in files]).encode()
    )


def mark_done(output: str, mark: RunMark, counters: Counters) -> None:
    mark, folder = replace(mark, done=True, counters=counters), output
    receipt = None if store_for(output).find(output) else read_receipt(output)
    if receipt is None:
        mark, folder = replace(mark, files=digest_of_files(output)), folder_beside(output)
        receipt = read_receipt(folder) or Receipt(receipts.FORMAT_VERSION, (), {})
        store_for(folder).make_folder(folder)
    store_for(folder).put(f"{folder}/{receipts.NAME}", replace(receipt, run=mark).to_json())


def read_mark(output: str) -> RunMark | None:
    """Of the run that wrote the output as it is now. If that is `done`, the mark has its counters."""
    if receipt := read_receipt(output):
        if receipt.run is None:
            return None
        is_done = receipt.run.done and not store_for(output).stat(f"{output}/{UNFINISHED}")
        counters = receipt.counters if receipt.run.counters is None else receipt.run.counters
        return replace(receipt.run, done=is_done, counters=counters)
    try:
        receipt = read_receipt(folder_beside(output))
    except UsageError:  # Nothing is beside a whole bucket.
        return None
    return receipt.run if receipt and receipt.run and receipt.run.files == digest_of_files(output) else None
