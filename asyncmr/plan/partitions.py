"""Finds an input's files: those that `where=` wants, their partition values, and which asyncmr wrote.

A folder named `column=value` gives its records a field if it is below what the input names, or inside an
output whose receipt lists the file. Any other folder in the path, such as `/scratch/run=5/`, gives none.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from asyncmr.errors import InputError, Reason, UsageError
from asyncmr.formats.base import Reader, brief
from asyncmr.formats.hive import where
from asyncmr.formats.hive.columns import Column, PartitionFile, column_of, fields_of
from asyncmr.formats.hive.reading import conversions_of, reads_tables
from asyncmr.output import receipt as receipts
from asyncmr.output.named import choose_one, incomplete_names
from asyncmr.output.staging import TEMPORARY
from asyncmr.storage import File, is_url, store_for
from asyncmr.storage.base import Entries
from asyncmr.storage.listing import Listing, is_partition_folder, refuse_unfinished

log = logging.getLogger("asyncmr.client")

type _Listed = Mapping[str, Entries | None]
"""The folders that have been listed already, which saves asking the store again."""
_OUR_PART = re.compile(r"part-\d{5,}(-\d{5,})?(\..*)?")
_NO_PARTITIONS = "It has no name=value folders below it: name the table's own folder, or quote the glob"


@dataclass(frozen=True, slots=True)
class Found:
    """The outcome of looking for one input's files.

    files: the files to read.
    own: the paths that asyncmr wrote, by their receipts. It is filled only if the reader needs to know.
    listed: every file that was seen, including those that `where=` then left out.
    passed_over: the partition folders that `where=` ruled out, and that were not listed.
    """

    files: list[File]
    own: set[str] = field(default_factory=set)
    listed: Sequence[File] = ()
    passed_over: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class _Output:
    """What one receipt says: each part's size by its path, and each partition column's type."""

    path: str
    sizes: dict[str, int]
    types: dict[str, str]
    reader: dict[str, Any] | None
    output_names: list[str]

    @staticmethod
    def of(path: str, receipt: receipts.Receipt) -> _Output:
        sizes = {f"{path}/{entry.name}": entry.bytes for entry in receipt.files}
        return _Output(path, sizes, dict(receipt.partition_by), receipt.reader, receipt.output_names)


class Outputs:
    """A cache of receipts and listings. A job's inputs share one: a shell's glob makes each part an input."""

    def __init__(self) -> None:
        self.listings: dict[str, tuple[Listing, list[File]]] = {}
        self._known: dict[str, _Output | None] = {}
        self._incomplete_names: dict[str, set[str]] = {}

    def at(self, path: str, listed: _Listed) -> _Output | None:
        """The output whose folder is `path`, if there is one."""
        if path not in self._known:
            self._known[path], entries = None, listed.get(path)
            with suppress(PermissionError):
                if (not entries or receipts.NAME in entries) and (receipt := receipts.read_receipt(path)):
                    self._known[path] = _Output.of(path, receipt)
        return self._known[path]

    def around(self, folder: str, listed: _Listed) -> Iterator[_Output]:
        """The outputs that are this folder or have it as a partition, the outermost first."""
        return filter(None, (self.at(path, listed) for path in _folders_around(folder)))

    def owner_of(self, path: str, listed: _Listed) -> _Output | None:
        """The output whose receipt lists the file at `path` as a part."""
        if not _is_named_like_a_part(path):
            return None
        return next((output for output in self.around(_parent(path), listed) if path in output.sizes), None)

    def refuse_incomplete(self, folder: str, listed: _Listed) -> None:
        """Refuse a named output, or a partition of one, until the commit of all of them has finished."""
        path = _folders_around(folder if is_url(folder) else os.path.realpath(folder))[0]
        whole, _, name = path.rpartition("/")
        if not whole or whole.endswith(":/"):
            return
        if whole not in self._incomplete_names:
            self._incomplete_names[whole], entries = set(), listed.get(whole)
            with suppress(PermissionError):
                if not entries or TEMPORARY in entries:
                    self._incomplete_names[whole] = incomplete_names(whole)
        if name in self._incomplete_names[whole]:
            raise UsageError(
                f"{path} is one of the outputs in {whole}, whose job has not finished: {whole} has no "
                f"_SUCCESS. Wait for that job, or if it failed in its commit, run `asyncmr commit {whole}`",
                reason=Reason.INPUT_MISSING,
            )
        # The commit may have finished since the folder was listed, and the list would then lack parts.
        lacked_receipt = (seen := listed.get(path)) and receipts.NAME not in seen
        if lacked_receipt and (output := self.at(whole, {})) and name in output.output_names:
            raise UsageError(
                f"{path} had no _SUCCESS when it was listed, so it was not complete. "
                f"If a job has just written {whole}, try again",
                reason=Reason.INPUT_MISSING,
            )


def list_input(
    source: str, outputs: Outputs, choose: Callable[[Listing, list[str]], list[str]] | None = None
) -> tuple[Listing, list[File]]:
    """An input's files. Refuses a whole folder of named outputs, and a named output that is incomplete.

    `choose` is given partition folders, and returns those that are worth listing.
    """
    if choose is None and source in outputs.listings:
        return outputs.listings[source]
    listing = Listing(source)
    files = listing.files(partial(choose, listing) if choose else None)
    for folder in sorted(listing.entered):
        entries = listing.listed[folder] or Entries()
        if receipts.NAME not in entries or all(map(is_partition_folder, entries.folders)):
            continue
        if (output := outputs.at(folder, listing.listed)) and (names := output.output_names):
            raise choose_one(folder, names, example=f"{folder}/{names[0]}")
    part_folders = {_parent(file.path) for file in files if _is_named_like_a_part(file.path)}
    # In the middle of a commit, a named output may have no parts at all.
    for folder in sorted(part_folders if files else listing.entered):
        outputs.refuse_incomplete(folder, listing.listed)
    if choose is None:
        outputs.listings[source] = listing, files
    return listing, files


@contextmanager
def listing_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot list the input {name}: {error.strerror or error}", reason=Reason.BAD_INPUT
        ) from error


def find_input(source: str, reader: Reader, outputs: Outputs) -> Found:
    """The files of a path or a glob, as `reader` is to get them."""
    table = _FoundTable(source, reader)

    def choose(listing: Listing, folders: list[str]) -> list[str]:
        for parent in {_parent(folder) for folder in folders}:
            for output in outputs.around(parent, listing.listed):
                table.note_types(output.types)
        return table.choose(folders)

    listing, files = list_input(source, outputs, choose if table.conditions else None)
    # Receipts cost requests, so they are read only where they can change how a file is read.
    needs_receipts = bool(table.conditions) or reader.for_own_output() is not reader
    owners: dict[str, _Output] = {}
    without_receipt: set[str] = set()
    for file in files:
        folder = _parent(file.path)
        is_partitioned = is_partition_folder(folder.rpartition("/")[2])
        if is_partitioned or needs_receipts:
            if owner := outputs.owner_of(file.path, listing.listed):
                owners[file.path] = owner
            elif is_partitioned and _is_named_like_a_part(file.path):
                without_receipt.add(folder)
    _refuse_unfinished_around(without_receipt, listing.listed)
    own = {file.path for file in files if file.path in owners and _is_unchanged(file, owners[file.path])}
    chosen = table.files(files, listing.root, owners) if reads_tables(reader) else files
    return Found(chosen, own, files, listing.passed_over)


def find_parts(path: str, receipt: receipts.Receipt, reader: Reader) -> Found:
    """The files of a result, as `reader` is to get them. Its receipt says which they are."""
    output = _Output.of(path, receipt)
    wanted = [File(part, size_bytes, "") for part, size_bytes in output.sizes.items()]
    if reads_tables(reader):
        table = _FoundTable(path, reader)
        table.note_types(output.types)
        wanted = table.files(wanted, path, dict.fromkeys(output.sizes, output))
    folders = [path] if len(wanted) == len(output.sizes) else {_parent(file.path) for file in wanted}
    present = {file.path: file for folder in folders for file in store_for(path).walk(folder)}
    for file in wanted:
        if file.path not in present or not _is_unchanged(present[file.path], output):
            raise InputError(f"{file.path} is missing or has changed since its job wrote it")
    return Found([replace(file, version=present[file.path].version) for file in wanted], set(output.sizes))


class _FoundTable:
    """Collects an input's partition columns and their values from folder names, and applies `where=`."""

    def __init__(self, name: str, reader: Reader) -> None:
        self._name, self._conversions = name, conversions_of(reader)
        self.conditions = where.checked(reader.where) if reads_tables(reader) else {}
        self._texts: defaultdict[str, set[str]] = defaultdict(set)
        self._known_types: defaultdict[str, set[str]] = defaultdict(set)
        self._has_passed_over = False

    def note_types(self, types: Mapping[str, str]) -> None:
        for name, kind in types.items():
            self._known_types[name].add(kind)

    def choose(self, folders: list[str]) -> list[str]:
        """Those of the partition folders that may hold wanted files."""
        fields = {folder: fields_of(folder.rpartition("/")[2]) for folder in folders}
        self._note_texts(fields.values())
        tests = self._tests()
        chosen = [
            folder
            for folder, own in fields.items()
            if all(tests[name](text) for name, text in own.items() if name in tests)
        ]
        self._has_passed_over |= len(chosen) < len(folders)
        return chosen

    def files(self, files: list[File], root: str, owners: Mapping[str, _Output]) -> list[File]:
        """The files that `where=` wants, each with the values that its folders' names give its records."""
        fields: dict[str, dict[str, str | None]] = {}
        for file in files:
            if (folder := _parent(file.path)) not in fields:
                top = min(root, owners[file.path].path, key=len) if file.path in owners else root
                fields[folder] = fields_of(folder[len(top) :])
        for output in {output.path: output for output in owners.values()}.values():
            self.note_types(output.types)
        self._note_texts(fields.values())
        self._check_names(has_files=bool(files))
        if not self._texts:
            return [] if self.conditions else files
        tests = self._tests()
        names = dict.fromkeys(name for own in fields.values() for name in own) | dict.fromkeys(self._texts)
        columns = tuple(map(self._column, names))
        wanted = {
            folder: tuple(map(own.get, names))
            for folder, own in fields.items()
            if all(test(own.get(name)) for name, test in tests.items())
        }
        if self.conditions and not wanted:
            seen = (
                f"{each.name} is like {brief(each.value(each.widest, self._conversions))}" for each in columns
            )
            log.warning("Note: where= matches no partition of %r, in which %s", self._name, ", ".join(seen))
        return [
            PartitionFile(
                file.path,
                file.size_bytes,
                file.version,
                columns,
                texts,
                tuple(owners[file.path].types) if file.path in owners else (),
            )
            for file in files
            if (texts := wanted.get(_parent(file.path))) is not None
        ]

    def _note_texts(self, fields: Iterable[Mapping[str, str | None]]) -> None:
        for own in fields:
            for name, text in own.items():
                self._texts[name].update(() if text is None else (text,))

    def _column(self, name: str) -> Column:
        return column_of(name, self._texts[name], self._known_types.get(name, set()), self._conversions)

    def _tests(self) -> dict[str, Callable[[str | None], bool]]:
        return {
            name: where.test_for(self._column(name), condition, self._conversions)
            for name, condition in self.conditions.items()
            if name in self._texts
        }

    def _check_names(self, has_files: bool) -> None:
        """Refuse a `where=` on an unknown column.

        If all folders were ruled out and there is no receipt, the column may yet be in a deeper folder.
        """
        names = list(self._texts | self._known_types)
        unknown = [name for name in self.conditions if name not in names]
        if unknown and (has_files or self._known_types or (names and not self._has_passed_over)):
            has = f"Its partition columns are {', '.join(names)}" if names else _NO_PARTITIONS
            raise UsageError(
                f"where= names {unknown[0]!r}, which is no partition column of {self._name}. {has}. "
                "To choose rows by any other column, test it in the map"
            )


def _is_named_like_a_part(path: str) -> bool:
    return _OUR_PART.fullmatch(path.rpartition("/")[2]) is not None


def _is_unchanged(file: File, output: _Output) -> bool:
    return output.sizes[file.path] == file.size_bytes


def _refuse_unfinished_around(folders: set[str], listed: _Listed) -> None:
    """Refuse partitions of an unfinished output. Listing a partition does not visit the output's folder."""
    around = sorted({path for folder in folders for path in _folders_around(folder)})
    unlisted = [f"{path}/{TEMPORARY}" for path in around if not listed.get(path)]
    staging = store_for(around[0]).folders_among(unlisted) if unlisted else set()
    for path in around:
        entries = store_for(path).entries(path) if f"{path}/{TEMPORARY}" in staging else listed.get(path)
        refuse_unfinished(path, entries or Entries())


def _folders_around(folder: str) -> list[str]:
    """For `t/a=1/b=2`: `t`, `t/a=1` and `t/a=1/b=2`. For a folder that is no partition, just itself."""
    around = [folder]
    while is_partition_folder(around[-1].rpartition("/")[2]):
        around.append(_parent(around[-1]))
    return around[::-1]


def _parent(path: str) -> str:
    return path.rpartition("/")[0]
