"""Files in S3, Google Cloud Storage or Azure Blob Storage. A folder is the files that share a prefix."""

import errno
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from operator import attrgetter
from typing import Any, BinaryIO, cast

from asyncmr.storage.base import Conflict, Entries, File, Lock, Store, Unavailable, join
from asyncmr.storage.bucket import Bucket
from asyncmr.storage.download import ObjectReader
from asyncmr.storage.lease import BucketLock
from asyncmr.storage.upload import PART_BYTES, Upload

MAX_COPY_BYTES = 5 << 30
"""S3 copies no more in one request."""
COPY_WAIT_SECONDS = 600.0
_HADOOP_MARKER = "_$folder$"
_FOLDER_MEMORY_SECONDS = 10.0


class ObjectStore(Store):
    def __init__(self, url: str) -> None:
        self._bucket = Bucket(url)
        self._known_folders: dict[str, bool] = {}
        self._known_since = 0.0

    def stat(self, path: str) -> File | None:
        if self._bucket.key(path):
            with suppress(FileNotFoundError):
                return self._file(self._bucket.head(path))
        return None

    def find(self, path: str) -> File | None:
        try:
            file = self.stat(path)
        except PermissionError:
            # A user who may read only `team/*` is denied the key `team`, which is then a folder or nothing.
            if self._bucket.has_keys_below(path) or not self._is_folder(_parent(path)):
                return None
            raise
        return None if file and not file.size_bytes and self._is_folder(path) else file

    def folders_among(self, paths: Sequence[str]) -> set[str]:
        """Answers are cached for a few seconds, since a job's inputs often share their parent folders."""
        if time.monotonic() - self._known_since > _FOLDER_MEMORY_SECONDS:
            self._known_folders, self._known_since = {}, time.monotonic()
        known = self._known_folders
        unknown = [path for path in paths if path not in known]
        known.update(zip(unknown, self._bucket.threads.map(self._is_folder, unknown), strict=True))
        return {path for path in paths if known[path]}

    def _is_folder(self, path: str) -> bool:
        with suppress(PermissionError):
            return self._bucket.has_keys_below(path)
        return False

    def walk(self, folder: str) -> list[File]:
        files = list(map(self._file, self._bucket.list(folder, recursive=True)["objects"]))
        folders = {folder}.union(*(_parents(path, folder) for path in {_parent(file.path) for file in files}))
        return sorted((file for file in files if not _is_marker(file, folders)), key=attrgetter("path"))

    def dated_files(self, folder: str) -> list[tuple[File, float]]:
        listed = self._bucket.list(folder, recursive=True)["objects"]
        return [(self._file(meta), meta["last_modified"].timestamp()) for meta in listed]

    def entries(self, folder: str) -> Entries | None:
        listing = self._bucket.list(folder, recursive=False)
        folders = {join(self._bucket.url, prefix) for prefix in listing["common_prefixes"]}
        marked = folders | {folder}
        files = [file for file in map(self._file, listing["objects"]) if not _is_marker(file, marked)]
        found = Entries({_name(file.path): file for file in files}, set(map(_name, folders)))
        return found if listing["objects"] or folders or not self._bucket.key(folder) else None

    def tree(self, folder: str) -> Callable[[str], Entries | None]:
        files = self.walk(folder)
        # obstore lists the marker `a/` of an empty folder as `a`, just like an empty file.
        empty = [file.path for file in files if not file.size_bytes and not _name(file.path).startswith("_")]
        states = zip(empty, self._bucket.threads.map(self.stat, empty), strict=True)
        markers = {path for path, file in states if file is None}
        files = [file for file in files if file.path not in markers]
        if not files:
            return self.entries
        tree: defaultdict[str, Entries] = defaultdict(Entries)
        for file in files:
            tree[_parent(file.path)].files[_name(file.path)] = file
        for holder in list(tree):
            for path in _parents(holder, folder):
                tree[_parent(path)].folders.add(_name(path))
        return tree.get

    def open(self, file: File) -> BinaryIO:
        return ObjectReader(self._bucket, file)

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        with Upload(self._bucket, path) as upload:
            yield cast(BinaryIO, upload)
            upload.finish()

    def sync(self, paths: Sequence[str]) -> None:
        pass

    def get(self, path: str) -> bytes:
        return self._bucket.get(path)[0]

    def put(self, path: str, data: bytes) -> None:
        with self._bucket.request(path) as key:
            self._bucket.client.put(key, data, use_multipart=False)

    def make_folder(self, folder: str) -> None:
        pass

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        copies = [self._bucket.threads.submit(self._copy, source, target) for source, target in moves]
        # No copy may still be running when a failure is reported.
        for error in [copy.exception() for copy in copies]:
            if error:
                raise error
        self.delete(source for source, _ in moves)

    def _copy(self, source: str, target: str) -> None:
        file = self.stat(source)
        if file is None and self.stat(target):
            return
        if file and file.size_bytes > MAX_COPY_BYTES:
            with ObjectReader(self._bucket, file, read_ahead=False) as stream, self.create(target) as copy:
                shutil.copyfileobj(stream, copy, PART_BYTES)
            return
        is_azure = self._bucket.url.startswith("az:")
        try:
            with self._bucket.request(source) as key:
                self._bucket.client.copy(key, self._bucket.key(target))
        except Conflict:
            raise Unavailable(
                errno.EBUSY, "An earlier copy or another write is in progress", target
            ) from None
        if file and is_azure:
            self._wait_for_copy(target, file.size_bytes)

    def _wait_for_copy(self, target: str, size_bytes: int) -> None:
        """Azure may answer before it has copied. The target is empty until then, and if the copy fails."""
        deadline, pause_seconds = time.monotonic() + COPY_WAIT_SECONDS, 0.05
        while (copy := self.stat(target)) is None or copy.size_bytes != size_bytes:
            if time.monotonic() > deadline:
                raise Unavailable(errno.ETIMEDOUT, "The store has not finished copying", target)
            time.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, 5.0)

    def delete(self, paths: Iterable[str]) -> None:
        paths = list(paths)
        try:
            self._delete(paths)
        except FileNotFoundError:  # GCS and Azure stop at an object that is already gone.
            list(self._bucket.threads.map(self._delete_if_there, paths))

    def _delete(self, paths: list[str]) -> None:
        if paths:
            with self._bucket.request(paths[0]):
                self._bucket.client.delete(list(map(self._bucket.key, paths)))

    def _delete_if_there(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._delete([path])

    def delete_tree(self, folder: str) -> None:
        self.delete(file.path for file in self.walk(folder))

    def remove_if_empty(self, folder: str) -> None:
        pass

    def lock(self, path: str, owner: str) -> Lock | None:
        lock = BucketLock(self._bucket, path, owner)
        return lock if lock.acquire() else None

    def _file(self, meta: Any) -> File:
        return File(join(self._bucket.url, meta["path"]), meta["size"], meta["e_tag"] or "")


@cache
def bucket_store(url: str) -> ObjectStore:
    return ObjectStore(url)


os.register_at_fork(after_in_child=bucket_store.cache_clear)


def _is_marker(file: File, folders: set[str]) -> bool:
    """Consoles and Hadoop mark a folder with an empty object."""
    return not file.size_bytes and (file.path in folders or file.path.endswith(_HADOOP_MARKER))


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _parents(path: str, root: str) -> Iterator[str]:
    """`path` and the folders above it, as far as they are below `root`."""
    while len(path) > len(root):
        yield path
        path = _parent(path)
