"""`_SUCCESS`: the JSON receipt whose presence means that an output is complete.

A receipt is written with the lowest version number that can describe the output, so that older releases can
still read plain outputs. Version 2 is needed for partition folders, and for other outputs in subfolders.
"""

import json
from typing import Any

import msgspec

from asyncmr.errors import UsageError
from asyncmr.storage import store_for
from asyncmr.wire.attempts import TableSchema
from asyncmr.wire.jobs import Counters, RunMark

FORMAT_VERSION = 2
NAME = "_SUCCESS"


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One file. `checksum` is `xxh3:` and the file's XXH3-64 in hexadecimal.

    `job` is set only if an earlier job wrote the file, and `--overwrite-partitions` has kept it.
    """

    name: str
    bytes: int
    records: int
    checksum: str
    job: str = ""


class Member(msgspec.Struct, frozen=True, omit_defaults=True):
    """An output in the subfolder `name`, with a receipt of its own that `job` wrote.

    It is `named` if it was committed together with this folder. Otherwise one of a driver's steps wrote it.
    """

    name: str
    job: str
    named: bool = False


class _Versioned(msgspec.Struct, frozen=True):
    format_version: int


class Receipt(_Versioned, frozen=True):
    """What an output holds.

    files: the parts, in order.
    extra_files: the side files, and the list of skipped records.
    outputs: the outputs in subfolders.
    other_files: in a driver's folder, the files that are in none of those outputs.
    reader: the format and the options that read the parts back, if they are known.
    run: the run that `job` was a step of. Readers that do not know this field lose nothing by that.
    """

    files: tuple[Entry, ...]
    counters: Counters
    job: str = ""
    extra_files: tuple[Entry, ...] = ()
    table: TableSchema | None = None
    outputs: tuple[Member, ...] = ()
    other_files: tuple[Entry, ...] = ()
    reader: dict[str, Any] | None = None
    run: RunMark | None = None

    @property
    def partition_by(self) -> tuple[tuple[str, str], ...]:
        return self.table.partition_by if self.table else ()

    @property
    def names(self) -> list[str]:
        """The parts and the extra files. Those of the outputs in subfolders are in their own receipts."""
        return [entry.name for entry in self.files + self.extra_files]

    @property
    def output_names(self) -> list[str]:
        """The job's named outputs."""
        return [member.name for member in self.outputs if member.named]

    @property
    def own_entries(self) -> list[Entry]:
        """The files that this receipt's job wrote itself, and did not keep from an earlier job."""
        return [entry for entry in self.files + self.extra_files if not entry.job]

    def to_json(self) -> bytes:
        version = 2 if self.partition_by or self.outputs or self.other_files else 1
        plain = msgspec.to_builtins(self) | {"format_version": version}
        for name in ("table", "outputs", "other_files", "reader", "run"):
            if not plain[name]:
                del plain[name]
        return json.dumps(plain, indent=2).encode() + b"\n"


def read_receipt(output: str) -> Receipt | None:
    """The receipt of a complete output; None if there is none, or if asyncmr did not write it."""
    try:
        plain = json.loads(store_for(output).get(f"{output}/{NAME}"))
        if (version := msgspec.convert(plain, _Versioned).format_version) > FORMAT_VERSION:
            raise UsageError(f"{output}/{NAME} has format version {version}: upgrade asyncmr")
        receipt = msgspec.convert(plain, Receipt)
    except FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, msgspec.ValidationError:
        return None
    below: tuple[Member | Entry, ...] = (*receipt.outputs, *receipt.other_files)
    return receipt if all(map(is_inside, [*receipt.names, *(each.name for each in below)])) else None


def is_inside(name: str) -> bool:
    """Whether a relative name stays inside its folder."""
    return not {"", ".", ".."} & set(name.split("/"))
