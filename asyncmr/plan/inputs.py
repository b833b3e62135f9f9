"""A job's inputs as files, each with its reader."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from asyncmr.errors import UsageError
from asyncmr.formats.base import Reader, Writer
from asyncmr.formats.hive.reading import reads_tables, with_folder_fields
from asyncmr.plan.partitions import Found, Outputs, find_input, listing_errors
from asyncmr.plan.result import Result
from asyncmr.storage import File, absolute, is_url
from asyncmr.storage.listing import is_hidden_folder


@dataclass(frozen=True)
class ListedInput:
    """An `origin` that is a `File` is on no disk: see `plan.items`. `schema` is that of such a table."""

    origin: str | Result | File
    reader: Reader
    outputs: Outputs
    schema: bytes | None = None

    @property
    def name(self) -> str:
        return self.origin if isinstance(self.origin, str) else self.origin.path

    @cached_property
    def readers(self) -> tuple[Reader, Reader]:
        """Two readers: the first for any file, and the second for a file that asyncmr itself wrote."""
        return with_folder_fields(self.reader), with_folder_fields(self.reader.for_own_output())

    @property
    def files(self) -> list[File]:
        return self.found.files

    @cached_property
    def found(self) -> Found:
        if isinstance(self.origin, File):
            return Found([self.origin])
        with listing_errors(self.name):
            if isinstance(self.origin, Result):
                return self.origin.find_files(self.reader)
            return find_input(self.origin, self.reader, self.outputs)


def listed_input(origin: object, given: Reader | None, default: Reader, outputs: Outputs) -> ListedInput:
    """`given` is the reader that was chosen for this input. A result's own reader comes before `default`."""
    if isinstance(origin, Result):
        return ListedInput(origin, _result_reader(origin, given, default), outputs, origin.input_schema)
    if isinstance(origin, str | os.PathLike):
        return ListedInput(os.fspath(origin), given or default, outputs)
    _refuse_data(origin)
    hint = ": is an `await` missing?" if hasattr(origin, "__await__") else ""
    raise UsageError(f"an input is a path, a result or an mr.Input, not {origin!r:.100}{hint}")


def reader_of(writer: Writer) -> Reader | None:
    """What reads all of a result back, even if the writer has also served as a reader with `where=`."""
    reader = writer.reader()
    return replace(reader, where=None) if reads_tables(reader) and reader.where else reader


def check_apart(output: str, name: str, files: Sequence[File] = ()) -> None:
    """Refuse an output that is inside an input, or holds one, by whatever name."""
    inside = {os.path.dirname(file.path) for file in files}
    inside |= {file.path for file in files if os.path.islink(file.path)}
    target = _real(output)
    if is_read_with(output, name) or any(_is_within(_real(path), target) for path in (name, *inside)):
        raise UsageError(f"the output {output} overlaps the input {name}: choose another output")


def is_read_with(path: str, name: str) -> bool:
    """Whether listing the input `name` would find what is at `path`. It passes over hidden folders."""
    target, origin = _real(path), _real(name)
    return _is_within(target, origin) and not any(map(is_hidden_folder, target[len(origin) :].split("/")))


def is_inside_output(path: str, output: str) -> bool:
    return _is_within(_real(path), _real(output))


def one_or_many(inputs: Any) -> list[Any]:
    _refuse_data(inputs)
    return list(inputs) if isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes) else [inputs]


def _refuse_data(given: Any) -> None:
    """These iterate as their column names, records, keys or lines, which would be taken for paths."""
    is_table = hasattr(type(given), "columns") or hasattr(type(given), "column_names")
    if is_table and not isinstance(given, str | os.PathLike | Result):
        cure = "save it first, as Parquet say, and give that file's path; or use mr.items"
    elif hasattr(type(given), "flat_map"):
        cure = "to run a job on a dataset, use dataset.apply(job)"
    elif isinstance(given, Mapping):
        cure = "give a list of paths, or save the data to a file and give its path"
    elif hasattr(given, "readline"):
        cure = "give the file's path. If its lines are paths, give a list of them"
    else:
        return
    raise UsageError(f"an input is a path, a result or an mr.Input, not a {type(given).__name__}: {cure}")


def _result_reader(result: Result, given: Reader | None, job_reader: Reader) -> Reader:
    """A result brings its own reader, but the job or the input still chooses among a table's partitions."""
    if given and not (reads_tables(given) and given.where and replace(given, where=None) == type(given)()):
        return given
    chooser = given or job_reader
    if reads_tables(result.reader) and reads_tables(chooser) and chooser.where:
        return replace(result.reader, where=chooser.where)
    return given or result.reader or job_reader


def _real(path: str) -> str:
    return absolute(path) if is_url(path) else os.path.realpath(absolute(path))


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
