"""Finds an input's files: which of them `where=` wants, their folders' fields, and which asyncmr wrote.

A folder named `column=value` counts if it is below what the input names, or inside an output whose
receipt lists the file. One that is merely on the way there, such as `/scratch/run=5/`, does not.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from asyncmr.errors import InputError, UsageError
from asyncmr.formats.base import Reader, brief
from asyncmr.formats.hive import where
from asyncmr.formats.hive.columns import Column, PartitionFile, column_of, fields_of
from asyncmr.formats.hive.reading import conversions_of, reads_tables
from asyncmr.output import receipt as receipts
from asyncmr.output.staging import TEMPORARY
from asyncmr.storage import File, store_for
from asyncmr.storage.base import Entries
from asyncmr.storage.listing import Listing, is_partition_folder, refuse_unfinished

log = logging.getLogger("asyncmr.client")

_OUR_PART = re.compile(r"part-\d{5,}(-\d{5,})?(\..*)?")
_NO_PARTITIONS = "It has no name=value folders below it: name the table's own folder, or quote the glob"


@dataclass(frozen=True, slots=True)
class Found:
    """`own` are the paths that a receipt lists, if that makes a difference to the reader.

    `listed` are the files of all but the `passed_over` folders, before `where=` has had its last word.
    """

    files: list[File]
    own: set[str] = field(default_factory=set)
    listed: Sequence[File] = ()
    passed_over: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class _Output:
    path: str
    sizes: dict[str, int]
    types: dict[str, str]

    @staticmethod
    def of(path: str, receipt: receipts.Receipt) -> "_Output":
        sizes = {f"{path}/{entry.name}": entry.bytes for entry in receipt.files}
        return _Output(path, sizes, dict(receipt.partition_by))


class Outputs:
    """The receipts met so far. A job's inputs share them, as a shell may have named every part."""

    def __init__(self) -> None:
        self._known: dict[str, _Output | None] = {}

    def around(self, folder: str, listed: Mapping[str, Entries | None]) -> Iterator[_Output]:
        """The outputs that are this folder or have it as a partition, the outermost first."""
        for path in _folders_around(folder):
            if path not in self._known:
                self._known[path], entries = None, listed.get(path)
                with suppress(PermissionError):
                    if (not entries or receipts.NAME in entries) and (receipt := receipts.read_receipt(path)):
                        self._known[path] = _Output.of(path, receipt)
            if output := self._known[path]:
                yield output


def find_input(source: str, reader: Reader, outputs: Outputs) -> Found:
    table, listing = _Table(source, reader), Listing(source)

    def choose(folders: list[str]) -> list[str]:
        for parent in {_parent(folder) for folder in folders}:
            for output in outputs.around(parent, listing.listed):
                table.note_types(output.types)
        return table.choose(folders)

    files = listing.files(choose if table.conditions else None)
    is_told_apart = reader.for_own_output() is not reader
    owners: dict[str, _Output] = {}
    strays: set[str] = set()
    for file in files:
        folder, _, name = file.path.rpartition("/")
        is_partitioned = is_partition_folder(folder.rpartition("/")[2])
        if (is_partitioned or is_told_apart or table.conditions) and _OUR_PART.fullmatch(name):
            around = outputs.around(folder, listing.listed)
            if owner := next((output for output in around if file.path in output.sizes), None):
                owners[file.path] = owner
            elif is_partitioned:
                strays.add(folder)
    _refuse_unfinished_around(strays, listing.listed)
    own = {file.path for file in files if file.path in owners and _is_unchanged(file, owners[file.path])}
    chosen = table.files(files, listing.root, owners) if reads_tables(reader) else files
    return Found(chosen, own, files, listing.passed_over)


def find_parts(path: str, receipt: receipts.Receipt, reader: Reader) -> Found:
    """The same for a result, whose receipt says which files it has."""
    output = _Output.of(path, receipt)
    wanted = [File(part, size_bytes, "") for part, size_bytes in output.sizes.items()]
    if reads_tables(reader):
        table = _Table(path, reader)
        table.note_types(output.types)
        wanted = table.files(wanted, path, dict.fromkeys(output.sizes, output))
    folders = [path] if len(wanted) == len(output.sizes) else {_parent(file.path) for file in wanted}
    present = {file.path: file for folder in folders for file in store_for(path).walk(folder)}
    for file in wanted:
        if file.path not in present or not _is_unchanged(present[file.path], output):
            raise InputError(f"{file.path} is missing or has changed since its job wrote it")
    return Found([replace(file, version=present[file.path].version) for file in wanted], set(output.sizes))


class _Table:
    """What has been seen of an input's partition columns, in folders that are read or passed over."""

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
        """The wanted ones, each with its fields if the table has any."""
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
        """With no file and no receipt, there is no telling which columns lie further down."""
        names = list(self._texts | self._known_types)
        unknown = [name for name in self.conditions if name not in names]
        if unknown and (has_files or self._known_types or (names and not self._has_passed_over)):
            has = f"Its partition columns are {', '.join(names)}" if names else _NO_PARTITIONS
            raise UsageError(
                f"where= names {unknown[0]!r}, which is no partition column of {self._name}. {has}. "
                "To choose rows by any other column, test it in the map"
            )


def _is_unchanged(file: File, output: _Output) -> bool:
    return output.sizes[file.path] == file.size_bytes


def _refuse_unfinished_around(folders: set[str], listed: Mapping[str, Entries | None]) -> None:
    """An input may name a partition, or a glob pass through the output, without a look at its top."""
    around = sorted({path for folder in folders for path in _folders_around(folder)})
    unlisted = [f"{path}/{TEMPORARY}" for path in around if not listed.get(path)]
    staging = store_for(around[0]).folders_among(unlisted) if unlisted else set()
    for path in around:
        entries = store_for(path).entries(path) if f"{path}/{TEMPORARY}" in staging else listed.get(path)
        refuse_unfinished(path, entries or Entries())


def _folders_around(folder: str) -> list[str]:
    around = [folder]
    while is_partition_folder(around[-1].rpartition("/")[2]):
        around.append(_parent(around[-1]))
    return around[::-1]


def _parent(path: str) -> str:
    return path.rpartition("/")[0]
