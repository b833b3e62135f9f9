"""Turns what the user names as input into files."""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from operator import attrgetter
from typing import TypeAlias

from asyncmr.errors import UsageError
from asyncmr.storage import absolute, is_url, store_for
from asyncmr.storage.base import Entries, File, Store, join

_Lister: TypeAlias = Callable[[str], Entries | None]
_WILDCARD = re.compile(r"[*?[]")
_HIDDEN = ("_", ".")


def expand(source: str) -> list[File]:
    """The files of a file, a folder or a glob, in path order."""
    path = absolute(source)
    store = store_for(path)
    try:
        if file := store.stat(path):
            return [file]
        found = _folder(store, path)
        if found is None:
            found = _glob(store, path)
    except OSError as error:
        raise UsageError(f"Cannot list the input {path}: {error}") from error
    return sorted({file.path: file for file in found}.values(), key=attrgetter("path"))


def _folder(store: Store, path: str) -> list[File] | None:
    lister = store.tree(path)
    if (entries := lister(path)) is not None:
        return list(_below(lister, path, entries))
    if not is_url(path) and os.path.lexists(path):
        raise _not_a_file(path)
    return None


def _below(lister: _Lister, folder: str, entries: Entries) -> Iterator[File]:
    _refuse_unfinished(folder, entries)
    for name in entries.others:
        if not name.startswith(_HIDDEN):
            raise _not_a_file(join(folder, name))
    yield from (file for name, file in entries.files.items() if not name.startswith(_HIDDEN))
    for name in entries.folders:
        if not name.startswith(_HIDDEN):
            path = join(folder, name)
            yield from _below(lister, path, lister(path) or Entries())


def _glob(store: Store, pattern: str) -> list[File]:
    parts = pattern.split("/")
    first_name = 3 if is_url(pattern) else 1
    wild = [index for index in range(first_name, len(parts)) if _WILDCARD.search(parts[index])]
    if not wild:
        raise UsageError(f"The input {pattern} does not exist.")
    root = "/".join(parts[: wild[0]]) or "/"
    matches = list(_matches(store, store.entries, root, parts[wild[0] :]))
    if not matches:
        raise UsageError(f"No file matches the input {pattern}.")
    return [file for match in matches for file in match]


def _matches(store: Store, lister: _Lister, folder: str, parts: list[str]) -> Iterator[list[File]]:
    """The files of each file or folder that `parts` names below `folder`."""
    part, rest = parts[0], parts[1:]
    if part == "**":
        lister = store.tree(folder) if lister == store.entries else lister
        yield from _matches(store, lister, folder, rest or ["*"])
        if not rest:
            return
        part, rest = "*", parts
    entries = lister(folder) or Entries()
    names = [part] if part in entries else _names(entries, part)
    for name in names:
        path = join(folder, name)
        if name in entries.folders:
            yield from _matches(store, lister, path, rest) if rest else [_folder(store, path) or []]
        if name in entries.files and not rest:
            _refuse_unfinished(folder, entries)
            yield [entries.files[name]]
        if name in entries.others and not rest:
            raise _not_a_file(path)


def _names(entries: Entries, pattern: str) -> list[str]:
    return [
        name
        for name in {*entries.files, *entries.folders, *entries.others}
        if fnmatchcase(name, pattern) and (pattern.startswith(_HIDDEN) or not name.startswith(_HIDDEN))
    ]


def _refuse_unfinished(folder: str, entries: Entries) -> None:
    if "_temporary" in entries and "_SUCCESS" not in entries:
        raise UsageError(
            f"{folder} is the output of a job that has not finished: it has _temporary and no _SUCCESS. "
            "Wait for that job, or finish it by running it again with --resume."
        )


def _not_a_file(path: str) -> UsageError:
    if not os.path.exists(path):
        return UsageError(f"The input {path} is a link to something that does not exist.")
    return UsageError(
        f"The input {path} is a pipe or a device, which cannot be split or read again after a failure. "
        "Save its data to a file first."
    )
