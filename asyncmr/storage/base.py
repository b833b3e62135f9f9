"""What asyncmr needs from a place that holds files.

Paths are absolute local paths or object-store URLs, joined with `/`. Every method blocks. A store
that is broken or out of reach raises `OSError`, and a missing file `FileNotFoundError`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Protocol


@dataclass(frozen=True, slots=True)
class File:
    """One state of a file. `version` is its modification time or ETag."""

    path: str
    size_bytes: int
    version: str


class Lock(Protocol):
    def release(self) -> None: ...


class Traffic:
    """Counts the bytes that this process reads through `Store.open`, which is a map's progress."""

    read_bytes = 0


class Store(ABC):
    @abstractmethod
    def stat(self, path: str) -> File | None:
        """The file at `path`; None for a folder or nothing."""

    @abstractmethod
    def walk(self, folder: str) -> list[File]:
        """Every file below `folder`, hidden ones too, in path order; none if it does not exist."""

    @abstractmethod
    def open(self, file: File) -> AbstractContextManager[BinaryIO]:
        """A seekable stream. Raises `InputError` if the file is or becomes another version."""

    @abstractmethod
    def create(self, path: str) -> AbstractContextManager[BinaryIO]:
        """A stream to a new file in an existing folder: durable on a clean exit, gone after an error."""

    @abstractmethod
    def get(self, path: str) -> bytes:
        """The whole of a small file."""

    @abstractmethod
    def put(self, path: str, data: bytes) -> None:
        """Write or replace a small file, atomically and durably."""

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
    def prune(self, folder: str) -> None:
        """Remove a folder if it is empty."""

    @abstractmethod
    def lock(self, path: str, owner: str) -> Lock | None:
        """Hold the file `path` until release or this process's death; None if another holds it.

        An owner that died and came back under the same name gets its lock again at once.
        """
