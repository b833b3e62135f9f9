"""What is in an output folder before a commit, and what of it would be in the commit's way.

Links to folders are never followed, so nothing outside the output can be taken for a part of it.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from asyncmr.errors import Reason, UsageError
from asyncmr.output.staging import MARKER, TEMPORARY
from asyncmr.storage import store_for
from asyncmr.storage.base import Entries

UNFINISHED = f"{TEMPORARY}/_unfinished"
"""Marks a driver's folder until its run has succeeded."""

# The files that asyncmr may leave directly in `_temporary`: the lock, the object with which another job reads
# the store's clock, `_written`, `_unfinished` or its draft, and NFS's name for a deleted file still open.
_OWN_FILE = re.compile(r"_lock(\.[0-9a-f]+)?|_written|\.?_unfinished(\.\w+)?|\.nfs[0-9a-f]+")
_STAGED_FILE = re.compile(r"\d+-(part|extra)(-.+)?|\.?_(draft|plan|skipped|staging)(\.\w+)?|\.nfs[0-9a-f]+")
_JOB_ID = re.compile(r"[0-9a-f-]{16,}")


@dataclass(frozen=True, slots=True)
class Contents:
    """Names are relative to `output`. `others` are links to folders, broken links, pipes and devices."""

    output: str
    file_sizes: dict[str, int] = field(default_factory=dict)
    folders: dict[str, Entries] = field(default_factory=dict)
    others: set[str] = field(default_factory=set)

    @staticmethod
    def read(output: str) -> Contents:
        found, lister = Contents(output), store_for(output).tree(output)
        waiting = [""]
        while waiting:
            prefix = waiting.pop()
            folder = prefix.removesuffix("/")
            entries = lister(f"{output}/{folder}" if folder else output) or Entries()
            if folder:
                found.folders[folder] = entries
            found.file_sizes.update((prefix + name, file.size_bytes) for name, file in entries.files.items())
            found.others.update(prefix + name for name in entries.others | entries.folder_links)
            waiting += [f"{prefix}{name}/" for name in entries.folders - entries.folder_links]
        return found

    @property
    def names(self) -> list[str]:
        """Everything but folders, in order."""
        return sorted([*self.file_sizes, *self.others])

    def staging_folders(self) -> list[str]:
        """The jobs that have a folder in `_temporary`. Raises `UsageError` if anything else is there."""
        if TEMPORARY in self.file_sizes or TEMPORARY in self.others:
            raise self.not_ours(TEMPORARY)
        entries = self.folders.get(TEMPORARY, Entries())
        foreign = entries.others | entries.folder_links
        foreign |= {name for name in entries.files if not _OWN_FILE.fullmatch(name)}
        foreign |= {name for name in entries.folders - foreign if not self._is_staging_folder(name)}
        if foreign:
            raise self.not_ours(f"{TEMPORARY}/{min(foreign)}")
        return sorted(entries.folders)

    def _is_staging_folder(self, job: str) -> bool:
        entries = self.folders[f"{TEMPORARY}/{job}"]
        if MARKER in entries.files:
            return True
        # The marker is missing if a master died while making or deleting the folder, or if a late attempt
        # wrote there afterwards. Then the names have to show that the folder is asyncmr's.
        if entries.folders or entries.others:
            return False
        if entries.files:
            return all(map(_STAGED_FILE.fullmatch, entries.files))
        return _JOB_ID.fullmatch(job) is not None

    def check_room(self, new: Collection[str], old: Collection[str], new_folders: Iterable[str] = ()) -> None:
        """Raise `UsageError` unless the files `old` can be deleted, and the files `new` then put in place."""
        # First work out what would be left once `old` is deleted.
        kept = {name for name in self.names if name not in old or name in self.others}
        emptied = _folders_above(old) & self.folders.keys()
        kept_folders = self.folders.keys() - emptied
        kept_folders |= _folders_above([*kept, *kept_folders])
        needed_folders = _folders_above(new).union(new_folders)
        # Something is where a new file must go, or a file is where a folder must go.
        in_the_way = (kept | kept_folders).intersection(new) | (kept & needed_folders)
        # An old file is behind a link, or has been replaced by a folder.
        in_the_way |= self.others & _folders_above(old)
        in_the_way |= self.folders.keys() & old
        if in_the_way:
            raise self.not_ours(min(in_the_way))
        self._check_writable(emptied | (needed_folders & self.folders.keys()))

    def _check_writable(self, folders: set[str]) -> None:
        for path in (self.output, *(f"{self.output}/{name}" for name in sorted(folders))):
            if not store_for(path).is_writable(path):
                raise UsageError(
                    f"cannot write in {path}: change its permissions, or choose another output",
                    reason=Reason.OUTPUT_UNWRITABLE,
                )

    def not_ours(self, name: str) -> UsageError:
        """The error for something of the user's that is in the way."""
        return UsageError(
            f"asyncmr did not write {self.output}/{name} and will not replace it: "
            "move it, or choose another output",
            reason=Reason.OUTPUT_EXISTS,
        )


def delete_names(output: str, names: set[str]) -> None:
    """Delete files of an output, and the folders inside it that this empties."""
    store = store_for(output)
    store.delete(f"{output}/{name}" for name in names)
    for folder in sorted(_folders_above(names), reverse=True):
        store.remove_if_empty(f"{output}/{folder}")


def _folders_above(names: Iterable[str]) -> set[str]:
    return {folder for name in names for folder in _parents(name)}


def _parents(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name
