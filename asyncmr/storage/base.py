"""What asyncmr needs from a place that holds files.

Paths are absolute local paths or object-store URLs, joined with `/`. Every method blocks. A store
that is broken or out of reach raises `OSError`, and a missing file `FileNotFoundError`.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import BinaryIO, Protocol

from asyncmr.errors import InputError

# Larger reads bypass a stream's buffer, so its size is only what a header or a line costs after a seek.
# With Python's default of 128 KB, planning and sampling read many times what they use.
READ_BUFFER_BYTES = 8 << 10


@dataclass(frozen=True, slots=True)
class File:
    """One version of a file. `version` is its ETag, or on a disk `MTIME:CTIME` in nanoseconds."""

    path: str
    size_bytes: int
    version: str

    @property
    def content_mark(self) -> tuple[int, str]:
        """The size, and the ETag or modification time. Unlike `version`, a rename does not change it."""
        return self.size_bytes, self.version.partition(":")[0]


@dataclass(frozen=True, slots=True)
class Entries:
    """What is directly in a folder, by name. `others` are pipes, devices and broken links.

    `folder_links` names the links to folders. They are in `folders` too, unless they point to a parent.
    """

    files: dict[str, File] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    others: set[str] = field(default_factory=set)
    folder_links: set[str] = field(default_factory=set)

    def __contains__(self, name: str) -> bool:
        return name in self.files or name in self.folders or name in self.others


class Unavailable(OSError):
    """The store is overloaded or out of reach, so the same request may succeed later."""


class Conflict(OSError):
    """An object is not in the state that a conditional request required."""


def changed(file: File) -> InputError:
    return InputError(f"{file.path} changed while the job ran. Run the job again once the file is complete.")


def join(folder: str, name: str) -> str:
    return f"/{name}" if folder == "/" else f"{folder}/{name}"


class Lock(Protocol):
    def is_held(self) -> bool:
        """False once the lock's file is deleted or, after a long pause of this process, taken over."""

    def release(self) -> None:
        """Give up the lock, and delete its file unless another holder has taken it over."""


class Store(ABC):
    @abstractmethod
    def stat(self, path: str) -> File | None:
        """The file at `path`; None for a folder or nothing."""

    def find(self, path: str) -> File | None:
        """`stat` for a path that a user gave. An empty object that only marks a folder gives None."""
        return self.stat(path)

    def exists(self, path: str) -> bool:
        """Whether anything is at `path`: a file, a folder or a device."""
        return self.stat(path) is not None or self.entries(path) is not None

    def is_writable(self, folder: str) -> bool:
        """False if the folder exists, and its permissions keep this process from writing in it."""
        return True

    def folders_among(self, paths: Sequence[str]) -> set[str]:
        """Those of the paths that are folders. One that this process may not look at is left out.

        This default looks at the local disk, so any other store has to override it.
        """
        return set(filter(os.path.isdir, paths))

    @abstractmethod
    def walk(self, folder: str) -> list[File]:
        """Every file below `folder`, hidden ones too, in path order; none if it does not exist."""

    @abstractmethod
    def entries(self, folder: str) -> Entries | None:
        """What is directly in `folder`; None if there is no such folder."""

    def tree(self, folder: str) -> Callable[[str], Entries | None]:
        """A function like `entries`, for `folder` and all below it. A store may list them all at once."""
        return self.entries

    @abstractmethod
    def open(self, file: File) -> AbstractContextManager[BinaryIO]:
        """A seekable stream. Raises `InputError` if the file is or becomes another version."""

    @abstractmethod
    def create(self, path: str) -> AbstractContextManager[BinaryIO]:
        """A stream to a new file in an existing folder: whole on a clean exit, gone after an error."""

    @abstractmethod
    def sync(self, paths: Sequence[str]) -> None:
        """Make created files durable. Any process on the machine that created them may do it."""

    @abstractmethod
    def get(self, path: str) -> bytes:
        """The whole of a small file."""

    @abstractmethod
    def put(self, path: str, data: bytes) -> None:
        """Write or replace a small file, atomically and durably."""

    def put_unsynced(self, path: str, data: bytes) -> None:
        """`put`, for a file that a power cut may lose or damage."""
        self.put(path, data)

    def touch(self, path: str) -> None:  # noqa: B027
        """Set a file's modification time to now, if the store can do so without copying it."""

    def dated_files(self, folder: str) -> list[tuple[File, float]]:
        """The files below `folder`, each with its modification time. This default is for a disk's."""
        return [(file, int(file.content_mark[1]) / 1e9) for file in self.walk(folder)]

    @abstractmethod
    def make_folder(self, folder: str) -> None:
        """Make a folder with its parents, where the store has folders."""

    @abstractmethod
    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        """Durably move each source over its target, making the target's folder.

        A missing source whose target exists was moved before, so the call can be repeated.
        """

    @abstractmethod
    def delete(self, paths: Iterable[str]) -> None:
        """Durably delete those of the files that exist."""

    @abstractmethod
    def delete_tree(self, folder: str) -> None:
        """Delete a folder with all in it, if it exists."""

    @abstractmethod
    def remove_if_empty(self, folder: str) -> None:
        """Remove a folder if it is empty."""

    @abstractmethod
    def lock(self, path: str, owner: str) -> Lock | None:
        """Hold the file `path` until release or this process's death; None if another holds it.

        A process that restarts with the same `owner` gets its lock back without waiting for it to expire.
        """
