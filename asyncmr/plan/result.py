"""A finished job's output."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from asyncmr.errors import UsageError
from asyncmr.formats.base import Reader
from asyncmr.formats.hive.reading import with_folder_fields
from asyncmr.output import receipt as receipts
from asyncmr.output.contents import delete_names
from asyncmr.output.single_file import folder_beside
from asyncmr.plan.partitions import Found, Outputs, find_input, find_parts
from asyncmr.storage import File, store_for

_WHOLE_FILES = 2**62


class CounterTotals(dict[str, Any]):
    """A job's counters. One that was never incremented reads as 0."""

    def __missing__(self, name: str) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class Result:
    """Can be the input of another job, and can be captured by a later job's functions."""

    path: str
    counters: CounterTotals = field(compare=False)
    job: str
    reader: Reader | None = field(repr=False, compare=False)
    _single_file: File | None = field(default=None, repr=False, compare=False)

    @property
    def files(self) -> list[str]:
        """The paths of the parts, in order."""
        if self._single_file:
            return [self._file().path]
        return [f"{self.path}/{entry.name}" for entry in self._receipt().files]

    def records(self) -> Iterator[Any]:
        """Every record, in the order of the files."""
        if self.reader is None:
            raise UsageError(f"the writer of {self.path} has no reader(): open result.files yourself")
        reader = with_folder_fields(self.reader)
        for file in self.find_files(self.reader).files:
            for split in reader.split(file, _WHOLE_FILES):
                yield from reader.read(split)

    def delete(self) -> None:
        """Delete the files that this job wrote, if they are still there, and no others."""
        if self._single_file and self._unchanged_file():
            store_for(self.path).delete([self.path])
        folder = folder_beside(self.path) if self._single_file else self.path
        receipt = receipts.read_receipt(folder)
        if receipt is None or receipt.job != self.job:
            return
        if kept := tuple(entry for entry in receipt.files if entry.job):
            rest = receipts.Receipt(receipt.format_version, kept, {}, kept[-1].job, table=receipt.table)
            store_for(folder).put(f"{folder}/{receipts.NAME}", rest.to_json())
        else:
            delete_names(folder, {receipts.NAME})
        delete_names(folder, {entry.name for entry in receipt.own_entries})
        store_for(folder).prune(folder)

    def find_files(self, reader: Reader) -> Found:
        if self._single_file:
            file = self._file()
            return replace(find_input(self.path, reader, Outputs()), files=[file], own={file.path})
        return find_parts(self.path, self._receipt(), reader)

    def _unchanged_file(self) -> File | None:
        """A single file has no receipt, so it is known by its size and its time or ETag."""
        now = store_for(self.path).stat(self.path)
        return (
            now if now and self._single_file and now.content_mark == self._single_file.content_mark else None
        )

    def _file(self) -> File:
        if file := self._unchanged_file():
            return file
        raise UsageError(f"the result {self.path} was deleted or replaced, or this machine cannot see it")

    def _receipt(self) -> receipts.Receipt:
        receipt = receipts.read_receipt(self.path)
        if receipt is None or receipt.job != self.job:
            raise UsageError(
                f"the result in {self.path} was deleted or replaced, or this machine cannot see it. "
                "A temporary result lasts as long as its cluster's `async with` block"
            )
        return receipt
