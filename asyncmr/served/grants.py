"""The client's disk, as far as its jobs need it. Every path that a caller names is checked here.

A caller may read the very versions of the files that were listed as inputs, and nothing about their folders.
It may change a job's output and cache while that job runs, and read them afterwards if it has succeeded.

A path must be inside such a folder both as it is written and once its links are resolved. A caller can
neither make nor move a link or a folder, so it cannot change what a path means after the check.
"""

import errno
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from operator import attrgetter

from msgspec import Struct

from asyncmr.errors import InputError
from asyncmr.storage.base import Entries, File, Lock, join
from asyncmr.storage.local import LocalStore

_MAX_READ_BYTES = 16 * 2**20


class Grant(Struct, frozen=True):
    """What one job may touch. `inputs` are paths with their versions.

    It may change `folders`, put `single_file` in place, and read the `results` that its functions captured.
    """

    job: str
    inputs: list[tuple[str, str]]
    folders: list[str]
    single_file: str = ""
    results: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class _Folder:
    """`real` is the `path` with its links resolved."""

    path: str
    real: str


class GrantedFiles:
    """Like a `Store`, but raises `PermissionError` for what was not granted. Any thread may use it."""

    def __init__(self) -> None:
        self._disk = LocalStore()
        self._inputs: set[tuple[str, str]] = set()
        # Replaced and never changed, since other threads may be going through it.
        self._running: dict[str, tuple[list[_Folder], str]] = {}
        self._finished_folders: dict[str, _Folder] = {}
        self._finished_files: set[str] = set()
        self._locks: dict[tuple[str, str], Lock] = {}
        self._locking = threading.Lock()
        self._changes: set[threading.Event] = set()

    def grant(self, grant: Grant) -> None:
        self._inputs.update(grant.inputs)
        self._finished_folders |= {path: _Folder(path, os.path.realpath(path)) for path in grant.results}
        folders = [_Folder(path, os.path.realpath(path)) for path in grant.folders]
        self._running = self._running | {grant.job: (folders, grant.single_file)}

    def revoke(self, job: str, has_succeeded: bool) -> bool:
        """End the job's right to write, and release its locks. Returns whether it still had any."""
        if has_succeeded:
            folders, single_file = self._running[job]
            self._finished_folders |= {folder.path: folder for folder in folders}
            self._finished_files.add(single_file)
        self._running = {name: each for name, each in self._running.items() if name != job}
        for change in list(self._changes):
            change.wait()
        held = [path for path, owner in list(self._locks) if owner == job]
        for path in held:
            self.release(path, job)
        return bool(held)

    def stat(self, path: str) -> File | None:
        return self._disk.stat(path if self._is_single_file(path) else self._readable(path))

    def exists(self, path: str) -> bool:
        return self._disk.exists(path if self._is_single_file(path) else self._readable(path))

    def is_writable(self, folder: str) -> bool:
        return self._disk.is_writable(self._readable(folder))

    def folders_among(self, paths: Sequence[str]) -> set[str]:
        return self._disk.folders_among(list(filter(self._may_read, paths)))

    def entries(self, folder: str) -> Entries | None:
        """A link that leads out shows as a broken one."""
        found = self._disk.entries(self._readable(folder))
        if found is None:
            return None
        paths = {name: join(folder, name) for name in (*found.files, *found.folders)}
        out = {name for name, path in paths.items() if os.path.islink(path) and not self._may_read(path)}
        files = {name: file for name, file in found.files.items() if name not in out}
        return replace(found, files=files, folders=found.folders - out, others=found.others | out)

    def walk(self, folder: str) -> list[File]:
        found = self.entries(folder) or Entries()
        below = (file for name in found.folders for file in self.walk(join(folder, name)))
        return sorted((*found.files.values(), *below), key=attrgetter("path"))

    def get(self, path: str) -> bytes:
        return self._disk.get(self._readable(path))

    def read(self, path: str, version: str, start: int, end: int) -> tuple[int, bytes]:
        """The file's size, and a range of it. ESTALE means that it is not that version any more."""
        if not ((path, version) in self._inputs or (self._is_single_file(path) and not os.path.islink(path))):
            self._readable(path)
        if not 0 <= start <= end <= start + _MAX_READ_BYTES:
            raise OSError(errno.EINVAL, f"{start} to {end} is not a range of at most {_MAX_READ_BYTES} bytes")
        found = self._disk.stat(path)
        if found is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        try:
            with self._disk.open(replace(found, version=version)) as stream:
                stream.seek(min(start, found.size_bytes))
                return found.size_bytes, stream.read(end - start)
        except InputError as error:
            raise OSError(errno.ESTALE, str(error)) from None

    def create(self, path: str, pieces: Iterable[bytes]) -> None:
        """The job may end between two pieces. The file is then deleted, as after any other failure."""
        with ExitStack() as opened:
            with self._changing():
                self.delete([path])  # Writing over a link, soft or hard, would change another file.
                stream = opened.enter_context(self._disk.create(path))
            for piece in pieces:
                with self._changing():
                    self._writable(path)
                    stream.write(piece)
                    stream.flush()

    def touch(self, path: str) -> None:
        with self._changing():
            self._disk.touch(self._writable(path))

    def sync(self, paths: Sequence[str]) -> None:
        self._disk.sync(list(map(self._writable, paths)))

    def put(self, path: str, data: bytes) -> None:
        with self._changing():
            self._disk.put(self._replaceable(path), data)

    def make_folder(self, folder: str) -> None:
        with self._changing():
            self._disk.make_folder(self._writable(folder))

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        with self._changing():
            for source, target in moves:
                if os.path.islink(self._replaceable(source)) or os.path.isdir(source):
                    raise PermissionError(
                        errno.EACCES, f"{source} is a link or a folder, so it cannot be moved"
                    )
                if not self._is_single_file(target, to_write=True):
                    self._replaceable(target)
            self._disk.move(moves)

    def delete(self, paths: Iterable[str]) -> None:
        with self._changing():
            self._disk.delete(list(map(self._replaceable, paths)))

    def delete_tree(self, folder: str) -> None:
        with self._changing():
            self._disk.delete_tree(self._writable(folder))

    def remove_if_empty(self, folder: str) -> None:
        with self._changing():
            self._disk.remove_if_empty(self._writable(folder))

    def lock(self, path: str, owner: str) -> bool:
        with self._changing(), self._locking:
            self._replaceable(self._writable(path))
            if old := self._locks.pop((path, owner), None):
                if old.is_held():
                    self._locks[path, owner] = old
                    return True
                old.release()
            if lock := self._disk.lock(path, owner):
                self._locks[path, owner] = lock
            return lock is not None

    def is_held(self, path: str, owner: str) -> bool:
        with self._locking:
            return (path, owner) in self._locks and self._locks[path, owner].is_held()

    def release(self, path: str, owner: str) -> None:
        with self._locking:
            if lock := self._locks.pop((path, owner), None):
                lock.release()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """`revoke` waits for the block, so that nothing changes an output after its job has ended."""
        self._changes.add(change := threading.Event())
        try:
            yield
        finally:
            self._changes.remove(change)
            change.set()

    def _is_single_file(self, path: str, to_write: bool = False) -> bool:
        if any(path == single_file for _, single_file in self._running.values()):
            return bool(path)
        return bool(path) and not to_write and path in self._finished_files

    def _may_read(self, path: str) -> bool:
        finished = (self._finished_folders.get(each) for each in _itself_and_parents(path))
        return self._may_write(path) or any(_holds(folder, path) for folder in finished if folder)

    def _may_write(self, path: str) -> bool:
        return any(_holds(folder, path) for folders, _ in self._running.values() for folder in folders)

    def _readable(self, path: str) -> str:
        if not self._may_read(path):
            raise _refusal(path, "an input or an output of its jobs")
        return path

    def _writable(self, path: str) -> str:
        if not self._may_write(path):
            raise _refusal(path, "in the output of a running job")
        return path

    def _replaceable(self, path: str) -> str:
        """For a call that acts on a link itself, and not on where that leads."""
        if not (_is_plain(path) and self._may_write(os.path.dirname(path))):
            raise _refusal(path, "in the output of a running job")
        return path


def _refusal(path: str, what: str) -> PermissionError:
    return PermissionError(errno.EACCES, f"the client does not serve {path!r}, which is not {what}")


def _holds(folder: _Folder, path: str) -> bool:
    return (
        _is_plain(path) and _is_within(path, folder.path) and _is_within(os.path.realpath(path), folder.real)
    )


def _is_plain(path: str) -> bool:
    """Absolute, with no `..` or other detour."""
    return path.startswith("/") and "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/")[1:])


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _itself_and_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
