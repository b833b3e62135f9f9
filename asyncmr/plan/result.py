"""A finished job's output."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, SupportsIndex

from asyncmr.errors import UsageError
from asyncmr.formats.base import Reader
from asyncmr.formats.hive.reading import with_folder_fields
from asyncmr.output import receipt as receipts
from asyncmr.output.deleting import delete_named_output, delete_output
from asyncmr.output.named import choose_one
from asyncmr.output.single_file import folder_beside
from asyncmr.plan.partitions import Found, Outputs, find_input, find_parts
from asyncmr.storage import File, store_for

_WHOLE_FILES = 2**62
_captured = ContextVar[set[str] | None]("captured", default=None)


@contextmanager
def noting_captured_results() -> Iterator[set[str]]:
    """Gives the paths of the results that are pickled in the block, which tasks may therefore read."""
    paths: set[str] = set()
    with _captured.set(paths):
        yield paths


class CounterTotals(dict[str, Any]):
    """A job's counters. One that was never incremented reads as 0."""

    def __missing__(self, name: str) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class Result:
    """Can be the input of another job, and can be captured by a later job's functions.

    If the job has named outputs, `result["kept"]` is the result for one of them, and `readers` has the reader
    of each by its name. A dataset's temporary result has the `input_schema` of the tables that it came from.
    """

    path: str
    counters: CounterTotals = field(compare=False)
    job: str
    reader: Reader | None = field(repr=False, compare=False)
    _single_file: File | None = field(default=None, repr=False, compare=False)
    readers: Mapping[str, Reader | None] = field(default_factory=dict, repr=False, compare=False)
    _is_named: bool = field(default=False, repr=False, compare=False)
    input_schema: bytes | None = field(default=None, repr=False, compare=False)

    __iter__ = None  # Without this, Python would iterate by calling `__getitem__` with 0, 1, 2...

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if (paths := _captured.get()) is not None:
            paths.add(self.path)
        return object.__reduce_ex__(self, protocol)

    @property
    def names(self) -> list[str]:
        """The job's named outputs, in the order in which they were given. Empty if it has a single output."""
        return list(self.readers)

    def __getitem__(self, name: str) -> Result:
        if name not in self.names:
            has = f"Its outputs are {', '.join(self.names)}" if self.names else "It is a single output"
            raise UsageError(f"the result {self.path} has no output named {name!r:.100}. {has}")
        return replace(
            self, path=f"{self.path}/{name}", reader=self.readers[name], readers={}, _is_named=True
        )

    def __contains__(self, name: object) -> bool:
        return name in self.names

    @property
    def files(self) -> list[str]:
        """The paths of the parts, in order. With named outputs, those of each in turn."""
        if self._single_file:
            return [self._file().path]
        if self.names:
            return [path for name in self.names for path in self[name].files]
        return [f"{self.path}/{entry.name}" for entry in self._receipt().files]

    def records(self) -> Iterator[Any]:
        """Every record, in the order of the files."""
        self._refuse_several()
        return self._records()

    def _records(self) -> Iterator[Any]:
        reader = with_folder_fields(self.own_reader())
        for file in self.find_files(self.own_reader()).files:
            for split in reader.split(file, _WHOLE_FILES):
                yield from reader.read(split)

    def delete(self) -> None:
        """Delete the files that this job wrote, if they are still there, and no others."""
        if self._single_file:
            if self._unchanged_file():
                store_for(self.path).delete([self.path])
            delete_output(folder_beside(self.path), self.job)
        elif self._is_named:
            whole, _, name = self.path.rpartition("/")
            delete_named_output(whole, name, self.job)
        else:
            delete_output(self.path, self.job)

    def own_reader(self) -> Reader:
        """The reader that the job's writer gave. Raises `UsageError` if there is not exactly one."""
        self._refuse_several()
        if self.reader is None:
            raise UsageError(f"the writer of {self.path} has no reader(): open result.files yourself")
        return self.reader

    def find_files(self, reader: Reader) -> Found:
        """The files for a job that has this result as an input."""
        self._refuse_several()
        if self._single_file:
            file = self._file()
            return replace(find_input(self.path, reader, Outputs()), files=[file], own={file.path})
        return find_parts(self.path, self._receipt(), reader)

    def _refuse_several(self) -> None:
        if self.names:
            raise choose_one(self.path, self.names, example=f"result[{self.names[0]!r}]")

    def _unchanged_file(self) -> File | None:
        """The single file, if it is as the job left it. It has no receipt, so its size and time must tell."""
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
                "A temporary result lasts as long as its cluster's `with` block"
            )
        return receipt
