"""Which files in an output folder are asyncmr's own. It deletes and replaces no others.

A complete output's receipts list them. A commit deletes those receipts, so it first saves the names of both
the old and the new files in `_temporary/_written`, where they stay until there is a receipt again.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from asyncmr.output.receipt import NAME, is_inside, read_receipt
from asyncmr.output.staging import TEMPORARY
from asyncmr.storage import store_for

WRITTEN = f"{TEMPORARY}/_written"


class WrittenFiles(NamedTuple):
    """The contents of `_written`: the job whose commit has begun, and the files that it may leave."""

    job: str | None
    names: set[str]

    def to_json(self) -> bytes:
        return json.dumps([self.job, sorted(self.names)]).encode() + b"\n"


def read_written(output: str) -> WrittenFiles:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, msgspec.ValidationError):
        plain = json.loads(store_for(output).get(f"{output}/{WRITTEN}"))
        job, names = msgspec.convert(plain, tuple[str, list[str]])
        return WrittenFiles(job, set(filter(is_inside, names)))
    return WrittenFiles(None, set())


def own_files(output: str, new_names: Iterable[str] = ()) -> set[str]:
    """What a job may replace: the old output with its named outputs, and what a commit cut short has left.

    An output in a subfolder that the job is to write, one of `new_names`, counts too, whichever job wrote it.
    """
    files, subfolders = read_written(output).names, set(new_names)
    if receipt := read_receipt(output):
        files |= {*receipt.names, NAME}
        subfolders.update(receipt.output_names)
    for folder in subfolders:
        if receipt := read_receipt(f"{output}/{folder}"):
            files |= {f"{folder}/{name}" for name in (*receipt.names, NAME)}
    return files
