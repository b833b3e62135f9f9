"""`_SUCCESS`: the JSON receipt whose presence means that an output is complete.

A receipt has the lowest version whose readers understand the output. Version 2 is for one that has partition
folders or other outputs below it.
"""

import json

import msgspec

from asyncmr.errors import UsageError
from asyncmr.storage import store_for
from asyncmr.wire.attempts import TableSchema
from asyncmr.wire.jobs import Counters

FORMAT_VERSION = 2
NAME = "_SUCCESS"


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """`checksum` is `xxh3:` and the file's XXH3-64 in hexadecimal. `job` is set if it was kept."""

    name: str
    bytes: int
    records: int
    checksum: str
    job: str = ""


class Member(msgspec.Struct, frozen=True):
    """An output in the subfolder `name`, whose own receipt is that of `job`."""

    name: str
    job: str


class _Versioned(msgspec.Struct, frozen=True):
    format_version: int


class Receipt(_Versioned, frozen=True):
    """`files` are the parts, in order; `extra_files` are side files and the skipped records.

    A driver's receipt has the `outputs` below it, and the `other_files` that none of those lists.
    """

    files: tuple[Entry, ...]
    counters: Counters
    job: str = ""
    extra_files: tuple[Entry, ...] = ()
    table: TableSchema | None = None
    outputs: tuple[Member, ...] = ()
    other_files: tuple[Entry, ...] = ()

    @property
    def partition_by(self) -> tuple[tuple[str, str], ...]:
        return self.table.partition_by if self.table else ()

    @property
    def names(self) -> list[str]:
        """The files that a job may delete as it replaces this output."""
        return [entry.name for entry in self.files + self.extra_files]

    @property
    def own_entries(self) -> list[Entry]:
        """Without the partitions that the job has kept."""
        return [entry for entry in self.files + self.extra_files if not entry.job]

    def to_json(self) -> bytes:
        version = 2 if self.partition_by or self.outputs or self.other_files else 1
        plain = msgspec.to_builtins(self) | {"format_version": version}
        for name in ("table", "outputs", "other_files"):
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
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, msgspec.ValidationError):
        return None
    below: tuple[Member | Entry, ...] = (*receipt.outputs, *receipt.other_files)
    return receipt if all(map(is_inside, [*receipt.names, *(each.name for each in below)])) else None


def is_inside(name: str) -> bool:
    """Whether a relative name stays inside its folder."""
    return not {"", ".", ".."} & set(name.split("/"))
