"""The interface of readers and writers, the built-in ones and the user's own alike."""

import reprlib
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any, BinaryIO

from asyncmr.errors import ContractError, UsageError
from asyncmr.storage import File, store_for

type Batch = Any
"""A `pyarrow.Array` or `RecordBatch`. Not imported, so that planning a job does not load Arrow."""


@dataclass(frozen=True, slots=True)
class Split:
    """A part of a file that can be read on its own.

    - `start` and `end` are in whatever unit the reader likes: bytes, row groups, row ids.
    - `size_bytes` estimates the work in it. Splits are packed into map tasks by this.
    - `hosts` names machines that hold it locally.
    - `detail` is anything else that `Reader.split` wants to tell `Reader.read`.
    """

    file: File
    start: int
    end: int
    size_bytes: int
    hosts: tuple[str, ...] = ()
    detail: Any = None

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def stored_bytes(self) -> int:
        """What the split takes up in its file. For a compressed file, `size_bytes` is only an estimate."""
        return min(self.size_bytes, self.file.size_bytes)

    def open(self) -> AbstractContextManager[BinaryIO]:
        """The whole file as a seekable stream, checked to be as it was when the job was planned."""
        return store_for(self.path).open(self.file)


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A malformed record, from `Reader.skipping_bad_records`: its text, and what is wrong with it."""

    text: str
    problem: str


class Reader(ABC):
    """Turns files into records. Only `read` is required."""

    def split(self, file: File, target_bytes: int) -> Iterable[Split]:
        """Cut a file into splits of about `target_bytes`, in order. Runs in the client."""
        return [Split(file, 0, file.size_bytes, file.size_bytes)]

    def sample_splits(self, file: File, target_bytes: int) -> Iterable[Split]:
        """Like `split`, for sampling keys: cheap to read, though they need not add up to the file."""
        return self.split(file, target_bytes)

    @abstractmethod
    def read(self, split: Split) -> Iterable[Any]:
        """The records of a split, in order."""

    def chunks(self, split: Split) -> Iterator[list[Any]]:
        """The same records in lists of about 32 KB, which saves a call for each record."""
        return ([record] for record in self.read(split))

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        """The same records as Arrow data for `map_batches`, about `target_bytes` at a time."""
        raise ContractError(f"{type(self).__name__} has no batches(), which map_batches needs: use map")

    def position(self, split: Split, index: int) -> str:
        """Where a person finds the split's record number `index` (from 0). Called only for errors."""
        return f"record {index + 1}" + (f" of the split at {split.start}" if split.start else "")

    def skipping_bad_records(self) -> Reader:
        """The reader to use with `--skip-bad-records`.

        At a malformed record it does not raise an error. Its `chunks` and `batches` yield an `Unreadable`
        in place of a chunk or a batch, and go on. Its `position` counts that as one record.
        """
        return self

    def for_own_output(self) -> Reader:
        """The reader to use for a file that asyncmr wrote, as the `_SUCCESS` file beside it shows."""
        return self


class ChunkReader(Reader):
    """A reader that makes its records a chunk at a time."""

    @abstractmethod
    def chunks(self, split: Split) -> Iterator[list[Any]]: ...

    def read(self, split: Split) -> Iterable[Any]:
        return chain.from_iterable(self.chunks(split))


class Writer(ABC):
    """Turns records into one output file. Only `write` is required.

    With `max_file_bytes`, a task calls it for one file after another, each of about that size.
    """

    max_file_bytes: int | None = None

    @property
    def extension(self) -> str:
        """What follows `part-00000` in the file's name."""
        return ""

    @abstractmethod
    def write(self, records: Iterator[Any], file: BinaryIO) -> None:
        """Write all the records. Finish with each before taking the next, since user code may reuse it."""

    def write_batches(self, batches: Iterator[Batch], file: BinaryIO) -> int | None:
        """Like `write`, for records that come as columns (see `asyncmr.columns`) or record batches.

        Returns None, or the number of records written if that differs from the number received.
        """
        from asyncmr import columns

        self.write(chain.from_iterable(map(columns.records, batches)), file)
        return None

    def join(self, files: Sequence[Split], target: BinaryIO) -> None:
        """Make one file out of several that this writer wrote, for `--single-file`."""
        if (reader := self.reader()) is None:
            raise ContractError(f"{type(self).__name__} needs a reader() or a join() to write a single file")
        splits = (split for each in files for split in reader.split(each.file, each.size_bytes or 1))
        self.write(chain.from_iterable(map(reader.read, splits)), target)

    def reader(self) -> Reader | None:
        """What reads these files back, when a result is the input of another step."""
        return self if isinstance(self, Reader) else None


@dataclass(frozen=True, repr=False)
class BuiltInFormat:
    """A built-in format, shown as the call that makes it: `mr.csv(delimiter=';')`."""

    def __post_init__(self) -> None:
        """A subclass that adds options checks them here, and calls `super().__post_init__()`."""

    def __repr__(self) -> str:
        shown = (field for field in fields(self) if field.repr)
        given = (field.name for field in shown if getattr(self, field.name) != field.default)
        arguments = ", ".join(f"{name}={getattr(self, name)!r}" for name in given)
        return f"mr.{type(self).__name__.lower()}({arguments})"

    def require_choice(self, option: str, *choices: object) -> None:
        if (value := getattr(self, option)) not in choices:
            raise UsageError(f"{option}={value!r} is not one of {', '.join(map(repr, choices))}.")


def concatenate(files: Sequence[Split], target: BinaryIO) -> None:
    """`Writer.join` for formats whose files, compressed or not, can simply be put end to end."""
    for split in files:
        with split.open() as source:
            shutil.copyfileobj(source, target, 2**20)


def brief(value: object) -> str:
    """A value as an error message shows it."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    try:
        return shortener.repr(value)
    except ValueError:  # an int with more digits than Python will print
        return f"<{type(value).__name__}>"


def unwritable(writer: object, record: object, problem: str) -> ContractError:
    return ContractError(f"{writer!r} cannot write the record {brief(record)}: {problem}")
