"""Files on a local or shared disk."""

import errno
import fcntl
import io
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, Literal

from asyncmr.process import progress
from asyncmr.process.forks import Descriptor
from asyncmr.storage.base import READ_BUFFER_BYTES, Entries, File, Lock, Store, changed, join

_WRITE_BACK_BYTES = 8 << 20
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class LocalStore(Store):
    def stat(self, path: str) -> File | None:
        try:
            status = _retrying_for_nfs(os.stat, path)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise
        return _file(path, status) if stat.S_ISREG(status.st_mode) else None

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def is_writable(self, folder: str) -> bool:
        return not os.path.isdir(folder) or os.access(folder, os.W_OK | os.X_OK)

    def entries(self, folder: str) -> Entries | None:
        try:
            names = _retrying_for_nfs(os.listdir, folder)
        except FileNotFoundError, NotADirectoryError:
            return None
        found = Entries()
        for name in names:
            path = join(folder, name)
            status = _status(path)
            if status and stat.S_ISREG(status.st_mode):
                found.files[name] = _file(path, status)
            elif status and stat.S_ISDIR(status.st_mode):
                if os.path.islink(path):
                    found.folder_links.add(name)
                if name not in found.folder_links or not _is_circular(path):
                    found.folders.add(name)
            elif os.path.lexists(path):
                found.others.add(name)
        return found

    def walk(self, folder: str) -> list[File]:
        found = self.entries(folder) or Entries()
        below = (file for name in found.folders for file in self.walk(join(folder, name)))
        return sorted((*found.files.values(), *below), key=attrgetter("path"))

    def open(self, file: File) -> BinaryIO:
        raw = _retrying_for_nfs(lambda _: _PinnedFile(file), file.path)
        stream = io.BufferedReader(raw, READ_BUFFER_BYTES)
        try:
            raw.check()
        except BaseException:
            stream.close()
            raise
        return stream

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        raw = _WriteBackFile(path, "w")
        try:
            with io.BufferedWriter(raw, 1 << 16) as stream:
                yield stream
        except BaseException:
            with suppress(OSError):
                os.unlink(path)
            raise

    def sync(self, paths: Sequence[str]) -> None:
        for path in paths:
            with open(path, "rb", 0) as file:
                os.fsync(file.fileno())
        _sync_folders(set(map(os.path.dirname, paths)))

    def get(self, path: str) -> bytes:
        with _retrying_for_nfs(io.FileIO, path) as file:
            return file.readall()

    def put(self, path: str, data: bytes) -> None:
        _replace(path, data, is_synced=True)
        _sync_folders([os.path.dirname(path)])

    def put_unsynced(self, path: str, data: bytes) -> None:
        _replace(path, data, is_synced=False)

    def touch(self, path: str) -> None:
        os.utime(path)

    def make_folder(self, folder: str) -> None:
        missing = [path for path in (Path(folder), *Path(folder).parents) if not path.is_dir()]
        os.makedirs(folder, exist_ok=True)
        _sync_folders(str(path.parent) for path in missing)

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        target_folders = {os.path.dirname(target) for _, target in moves}
        for folder in target_folders:
            self.make_folder(folder)
        for source, target in moves:
            try:
                os.replace(source, target)
            except FileNotFoundError:
                if not os.path.exists(target):
                    raise
        _sync_folders(target_folders.union(os.path.dirname(source) for source, _ in moves))

    def delete(self, paths: Iterable[str]) -> None:
        folders = set()
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(path)
                folders.add(os.path.dirname(path))
        _sync_folders(folders)

    def delete_tree(self, folder: str) -> None:
        # An attempt that is no longer needed may still be adding or removing its own file.
        for tries_left in reversed(range(100)):
            if not os.path.lexists(folder):
                return
            try:
                shutil.rmtree(folder)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY) or not tries_left:
                    raise

    def remove_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            os.rmdir(folder)

    def lock(self, path: str, owner: str) -> Lock | None:
        while True:
            self.make_folder(os.path.dirname(path))
            try:
                lock = _FileLock(path)
            except BlockingIOError:
                return None
            if lock.is_held():
                return lock
            lock.release()  # The last holder deleted the file as this one opened it.


def _replace(path: str, data: bytes, is_synced: bool) -> None:
    folder, name = os.path.split(path)
    draft = join(folder, f".{name}.{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as stream:
            stream.write(data)
            if is_synced:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


class _FileLock:
    """An flock, which the kernel drops when its process dies. Release removes the file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file = Descriptor(path, os.O_WRONLY | os.O_CREAT)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._file.close()
            raise

    def is_held(self) -> bool:
        status = None if self._file.closed else _status(self._path)
        return status is not None and os.path.samestat(status, os.fstat(self._file.fileno()))

    def release(self) -> None:
        try:
            if self.is_held():
                os.unlink(self._path)
        finally:
            self._file.close()


class _PinnedFile(io.FileIO):
    """A file that raises if it has changed. It checks after each read, so it never returns changed bytes.

    The change time is left out of this check. A chmod or a new hard link alters it, and it differs between
    the copies of a file that each machine has on its own disk.
    """

    def __init__(self, file: File) -> None:
        super().__init__(file.path)
        self._file = file
        self._modified = file.version.partition(":")[0]

    def check(self, read_bytes: int = 0) -> None:
        progress.current.read_bytes += read_bytes
        status = os.fstat(self.fileno())
        if status.st_size != self._file.size_bytes or str(status.st_mtime_ns) != self._modified:
            raise changed(self._file)

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer) or 0
        self.check(count)
        return count

    def readall(self) -> bytes:
        data = super().readall()
        self.check(len(data))
        return data


class _WriteBackFile(io.FileIO):
    """Has the kernel start writing a large file to disk as it grows, so that the final fsync is short."""

    _written_bytes = 0
    _started_bytes = 0

    def write(self, data: Any) -> int:
        count = super().write(data)
        self._written_bytes += count
        waiting_bytes = self._written_bytes - self._started_bytes
        if waiting_bytes >= _WRITE_BACK_BYTES:
            # On dirty pages this advice starts write-back and does not wait for it.
            advise(self, self._started_bytes, waiting_bytes, "DONTNEED")
            self._started_bytes = self._written_bytes
        return count


def advise(file: io.FileIO, offset: int, length: int, advice: Literal["WILLNEED", "DONTNEED"]) -> None:
    """`posix_fadvise`, on systems that have it."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), offset, length, getattr(os, f"POSIX_FADV_{advice}"))


def _retrying_for_nfs[Found, T](look: Callable[[str], T], path: str) -> T:
    """Call `look(path)`, and once more if the path seems to be missing.

    An NFS client caches that a name is missing, even after another machine has made it. Opening the folders
    above it makes the client ask the server again.
    """
    try:
        return look(path)
    except FileNotFoundError:
        for folder in reversed(Path(path).parents):
            with suppress(OSError):
                os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    return look(path)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise


def _file(path: str, status: os.stat_result) -> File:
    return File(path, status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}")


def _is_circular(link: str) -> bool:
    """Whether a link points to one of its own parents, so that following it would never end."""
    return any(parent.samefile(link) for parent in Path(link).parents)


def _sync_folders(folders: Iterable[str]) -> None:
    for folder in folders:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
        except FileNotFoundError, PermissionError:
            continue
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot sync a folder.
                raise
        finally:
            os.close(descriptor)
