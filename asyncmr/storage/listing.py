"""Turns what the user names as input into files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from operator import attrgetter

from asyncmr.errors import Reason, UsageError
from asyncmr.storage import absolute, is_url, store_for
from asyncmr.storage.base import Entries, File, Store, join
from asyncmr.storage.braces import alternatives
from asyncmr.storage.versioned_tables import refuse_versioned_tables

type _Lister = Callable[[str], Entries | None]
_WILDCARD = re.compile(r"[*?[]")
_HIDDEN = ("_", ".")
_LISTING_THREADS = 16

OWN_UNFINISHED_FOLDERS: set[str] = set()
"""Output folders that a driver in this process is still filling. Its own steps may read them."""


def expand(source: str) -> list[File]:
    """The files of a file, a folder or a glob, in path order."""
    return Listing(source).files()


def is_partition_folder(name: str) -> bool:
    return name.find("=") > 0


def is_hidden_folder(name: str) -> bool:
    """Hive names a partition's folder `column=value`, and a column's name may start with `_`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def is_hidden(relative_path: str) -> bool:
    """Whether a job that reads a folder skips the file at this path inside it."""
    *folders, name = relative_path.split("/")
    return name.startswith(_HIDDEN) or any(map(is_hidden_folder, folders))


class Listing:
    """The search for one input's files. It lists no folder twice.

    root: what the input names, or for a glob the folder that holds its first wildcard.
    entered: the folders that are read with all in them, as opposed to those that a glob only searches.
    listed: what each folder that was looked at holds.
    """

    def __init__(self, source: str) -> None:
        self._prefers_folder = source.endswith("/")
        self._path = self.root = absolute(source)
        self._whole_folders: set[str] = set()
        self._is_wanted: dict[str, bool] | None = None
        self._undecided: set[str] = set()
        self.entered: set[str] = set()
        self.listed: dict[str, Entries | None] = {}

    @cached_property
    def _store(self) -> Store:
        return store_for(self._path)

    @property
    def passed_over(self) -> list[str]:
        """The partition folders that `choose` ruled out."""
        return sorted(folder for folder, is_wanted in (self._is_wanted or {}).items() if not is_wanted)

    def files(self, choose: Callable[[list[str]], Iterable[str]] | None = None) -> list[File]:
        """In path order. `choose` gets the partition folders a level at a time, and returns those to list."""
        path = self._path
        try:
            matches = self._search() if choose is None else self._search_among(choose)
            if not matches and not self.passed_over:
                if _WILDCARD.search(path) or "{" in path:
                    raise UsageError(f"No file matches the input {path}.", reason=Reason.INPUT_MISSING)
                raise UsageError(f"The input {path} does not exist.", reason=Reason.INPUT_MISSING)
            found = {file.path: file for match in matches for file in match}
            folders = {name.rpartition("/")[0] for name in found}
            refuse_versioned_tables(self._store, folders | self._whole_folders, self.listed)
        except OSError as error:
            raise UsageError(f"Cannot list the input {path}: {error}", reason=Reason.BAD_INPUT) from error
        return sorted(found.values(), key=attrgetter("path"))

    def _search(self) -> list[list[File]]:
        path = self._path
        found = self._folder(path) if self._prefers_folder and is_url(path) and "{" not in path else None
        return [found] if found is not None else self._with_braces(path)

    def _search_among(self, choose: Callable[[list[str]], Iterable[str]]) -> list[list[File]]:
        """Search again and again, each time stopping at the partition folders that are new to `choose`."""
        self._is_wanted = {}
        while True:
            matches = self._search()
            if not self._undecided:
                return matches
            folders, self._undecided = sorted(self._undecided), set()
            chosen = list(choose(folders))
            self._is_wanted |= dict.fromkeys(folders, False) | dict.fromkeys(chosen, True)
            if is_url(self._path):
                with ThreadPoolExecutor(_LISTING_THREADS) as threads:
                    self.listed.update(zip(chosen, threads.map(self._store.entries, chosen), strict=True))

    def _enters(self, folder: str) -> bool:
        """Whether to look inside a folder. A partition that `choose` has not seen yet is noted for it."""
        if self._is_wanted is None or not is_partition_folder(folder.rpartition("/")[2]):
            return True
        if folder not in self._is_wanted:
            self._undecided.add(folder)
        return self._is_wanted.get(folder, False)

    def _tree(self, folder: str) -> _Lister:
        """With `choose`, list folder by folder: a listing of the whole tree would include unwanted ones."""
        return self._store.tree(folder) if self._is_wanted is None else self._store.entries

    def _with_braces(self, path: str) -> list[list[File]]:
        """Braces are expanded only if the path names nothing as it stands."""
        if "{" not in path:
            return self._literal_or_glob(path)
        with suppress(PermissionError):  # A user who may read `a/*` and `b/*` may be denied `{a,b}`.
            if matches := self._literal_or_glob(path):
                return matches
        return [match for each in self._alternatives(path) for match in self._literal_or_glob(each)]

    def _alternatives(self, path: str) -> list[str]:
        """Braces in the name of a folder that exists, such as the current one, stand for themselves."""
        ends = [slash.start() for slash in re.finditer("/", path) if "}" in path[: slash.start()]]
        fixed = max(self._store.folders_among([path[:end] for end in ends]), key=len, default="")
        self.root = path[: path.rfind("/", 0, max(path.find("{", len(fixed)), 0))]
        return [absolute(fixed + rest) for rest in alternatives(path[len(fixed) :])]

    def _literal_or_glob(self, path: str) -> list[list[File]]:
        """The files of each file or folder that `path` names."""
        if file := self._store.find(path):
            return [[file]]
        if (found := self._folder(path)) is not None:
            return [found]
        parts = path.split("/")
        first_name = 3 if is_url(path) else 1
        for index in range(first_name, len(parts)):
            if _WILDCARD.search(parts[index]):
                self.root = min(self.root, "/".join(parts[:index]), key=len)
                return list(self._matches(self._store.entries, "/".join(parts[:index]) or "/", parts[index:]))
        return []

    def _entries(self, lister: _Lister, folder: str) -> Entries | None:
        if folder not in self.listed:
            self.listed[folder] = lister(folder)
        return self.listed[folder]

    def _folder(self, path: str, lister: _Lister | None = None) -> list[File] | None:
        lister = lister or self._tree(path)
        if self._entries(lister, path) is not None:
            self._whole_folders.add(path)
            return list(self._below(lister, path))
        if not is_url(path) and os.path.lexists(path):
            raise _not_a_file(path)
        return None

    def _below(self, lister: _Lister, folder: str) -> Iterator[File]:
        entries = self._entries(lister, folder) or Entries()
        refuse_unfinished(folder, entries)
        self.entered.add(folder)
        for name in entries.others:
            if not name.startswith(_HIDDEN):
                raise _not_a_file(join(folder, name))
        yield from (file for name, file in entries.files.items() if not name.startswith(_HIDDEN))
        for name in entries.folders:
            if not is_hidden_folder(name) and self._enters(join(folder, name)):
                yield from self._below(lister, join(folder, name))

    def _matches(self, lister: _Lister, folder: str, parts: list[str]) -> Iterator[list[File]]:
        """The files of each file or folder that `parts` names below `folder`."""
        part, rest = parts[0], parts[1:]
        has_tree = lister != self._store.entries
        if part == "**":
            lister = lister if has_tree else self._tree(folder)
            yield from self._matches(lister, folder, rest or ["*"])
            if not rest:
                return
            part, rest = "*", parts
        entries = self._entries(lister, folder) or Entries()
        for name in [part] if part in entries else _names(entries, part):
            path = join(folder, name)
            if name in entries.folders and self._enters(path):
                below = (
                    list(self._matches(lister, path, rest))
                    if rest
                    else [self._folder(path, lister if has_tree else None) or []]
                )
                # In an unfinished output, a wildcard could miss folders that are still to be written.
                if any(below) and name != part:
                    refuse_unfinished(folder, entries)
                yield from below
            if name in entries.files and not rest:
                refuse_unfinished(folder, entries)
                yield [entries.files[name]]
            if name in entries.others and not rest:
                raise _not_a_file(path)


def _names(entries: Entries, pattern: str) -> list[str]:
    """The names that match. A hidden one matches only a pattern that starts with `_` or `.` too."""
    names = {*entries.files, *entries.folders, *entries.others}
    if not pattern.startswith(_HIDDEN):
        partitions = {name for name in entries.folders if not is_hidden_folder(name)}
        names = {name for name in names if not name.startswith(_HIDDEN)} | partitions
    return [name for name in names if fnmatchcase(name, pattern)]


def refuse_unfinished(folder: str, entries: Entries) -> None:
    if "_temporary" in entries and "_SUCCESS" not in entries and folder not in OWN_UNFINISHED_FOLDERS:
        raise UsageError(
            f"{folder} is the output of a job that has not finished: it has _temporary and no _SUCCESS. "
            "Wait for that job, or finish it by running it again with --resume. "
            "If it failed in its commit, use `asyncmr commit`.",
            reason=Reason.INPUT_MISSING,
        )


def _not_a_file(path: str) -> UsageError:
    if not os.path.exists(path):
        return UsageError(
            f"The input {path} is a link to something that does not exist.", reason=Reason.INPUT_MISSING
        )
    return UsageError(
        f"The input {path} is a pipe or a device, which cannot be split or read again after a failure. "
        "Save its data to a file first."
    )
