"""A cache's folder: its files, their checksums and versions, and trimming it.

    CACHE/v1/KEY.entry      what one task gave, and where its data is
    CACHE/v1/KEY-ID.data    that data
    CACHE/v1/KEY.memo       a client's notes, such as how it cut a stage's files into tasks

Any file may be deleted or damaged at any time, which only costs the work of making it again. So there are no
locks, and nothing is flushed to disk.
"""

import os
import re
import stat
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from xxhash import xxh3_128_digest

from asyncmr.errors import UsageError
from asyncmr.storage import File, is_url, store_for

FORMAT_VERSION = 1

type NoteKind = Literal["entry", "memo"]

_HEADER = f"asyncmr cache {FORMAT_VERSION}\n".encode()
_CHECKSUM_BYTES = 16
# With the dot and the ending of a file that was being written when its process died.
_OWN_NAME = re.compile(r"\.?(?P<key>[0-9a-f]{32})(-[0-9a-f-]+)?\.(?P<kind>entry|memo|data)(\.[0-9a-f]+)?")


class DamagedEntry(Exception):
    """A file of the cache is not as it was written."""


@dataclass(frozen=True, slots=True)
class KeptItem:
    """The files under one key. `used_at` is when they were last written or, on a disk, reused."""

    key: str
    is_entry: bool
    files: list[File]
    used_at: float

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes for file in self.files)


def own_folder(cache: str) -> str:
    """All of a cache's files are in this one. The folder that the user names may hold others."""
    return f"{cache}/v{FORMAT_VERSION}"


class CacheFolder:
    def __init__(self, path: str) -> None:
        self.path, self.store = path, store_for(path)
        self._folder = own_folder(path)

    def prepare(self) -> None:
        """Create it, for this user alone: whoever can write an entry can run code in the tasks."""
        if is_url(self.path):
            return
        try:
            os.makedirs(self.path, 0o700, exist_ok=True)
            os.makedirs(self._folder, 0o700, exist_ok=True)
            status = os.stat(self._folder)
        except OSError as error:
            raise UsageError(f"cannot make the cache {self.path}: {error.strerror}") from error
        if status.st_uid not in (os.getuid(), 0) or status.st_mode & stat.S_IWOTH:
            raise UsageError(
                f"other users can write to {self._folder}, and could make tasks run their code: "
                "choose a cache of your own"
            )

    def path_of(self, name: str) -> str:
        return f"{self._folder}/{name}"

    def read(self, key: str, kind: NoteKind) -> bytes | None:
        """None if there is no such note. Raises `DamagedEntry`, also if the store fails."""
        try:
            data = self.store.get(self.path_of(f"{key}.{kind}"))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise DamagedEntry from error
        note = data[len(_HEADER) + _CHECKSUM_BYTES :]
        if data != _sealed(key, note):
            raise DamagedEntry
        return note

    def write(self, key: str, kind: NoteKind, note: bytes) -> None:
        self.store.put_unsynced(self.path_of(f"{key}.{kind}"), _sealed(key, note))

    def note_use(self, key: str) -> None:
        with suppress(OSError):
            self.store.touch(self.path_of(f"{key}.entry"))

    def items(self) -> list[KeptItem]:
        """The most recently used first. Files that the cache did not write are left out."""
        by_key = defaultdict[str, list[tuple[File, float]]](list)
        for file, modified_at in self.store.dated_files(self._folder):
            if match := _OWN_NAME.fullmatch(file.path.rpartition("/")[2]):
                by_key[match["key"]].append((file, modified_at))
        items = []
        for key, dated in by_key.items():
            files, times = zip(*dated, strict=True)
            is_entry = any(file.path.endswith(".entry") for file in files)
            items.append(KeptItem(key, is_entry, list(files), max(times)))
        return sorted(items, key=lambda item: (-item.used_at, item.key))

    def prune(self, limit_bytes: int) -> list[KeptItem]:
        """Delete what was used least recently, until the rest is within the limit. Returns what went."""
        kept_bytes, surplus = 0, []
        for item in self.items():
            kept_bytes += item.size_bytes
            if kept_bytes > limit_bytes:
                surplus.append(item)
        self.store.delete(file.path for item in surplus for file in item.files)
        return surplus


def _sealed(key: str, note: bytes) -> bytes:
    """The checksum covers the key, so a file under another's name counts as damaged."""
    return _HEADER + xxh3_128_digest(key.encode() + note) + note
