"""Files in S3, Google Cloud Storage or Azure Blob Storage. A folder is the files that share a prefix."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from operator import attrgetter
from typing import Any, BinaryIO, cast

from asyncmr.storage.base import Entries, File, Lock, Store, join
from asyncmr.storage.bucket import Bucket
from asyncmr.storage.download import ObjectReader
from asyncmr.storage.lease import Lease
from asyncmr.storage.upload import PART_BYTES, Upload

MAX_COPY_BYTES = 5 << 30
"""S3 copies no more in one request."""


class ObjectStore(Store):
    def __init__(self, url: str) -> None:
        self._bucket = Bucket(url)
        self._client = self._bucket.client

    def stat(self, path: str) -> File | None:
        with suppress(FileNotFoundError), self._bucket.request(path) as key:
            if key:
                return self._file(self._client.head(key))
        return None

    def walk(self, folder: str) -> list[File]:
        with self._bucket.request(folder) as key:
            files = [
                self._file(meta) for page in self._client.list(key or None, chunk_size=1000) for meta in page
            ]
        # Consoles mark a folder with an empty object, which is listed under the folder's own name.
        folders = {folder}.union(*(_parents(path, folder) for path in {_parent(file.path) for file in files}))
        return sorted(
            (file for file in files if file.size_bytes or file.path not in folders), key=attrgetter("path")
        )

    def entries(self, folder: str) -> Entries | None:
        with self._bucket.request(folder) as key:
            listing = self._client.list_with_delimiter(key or None)
        files = {_name(meta["path"]): self._file(meta) for meta in listing["objects"] if meta["path"] != key}
        found = Entries(files, set(map(_name, listing["common_prefixes"])))
        return found if listing["objects"] or found.folders or not key else None

    def tree(self, folder: str) -> Callable[[str], Entries | None]:
        files = self.walk(folder)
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
        with self._bucket.request(path) as key:
            return bytes(self._client.get(key).bytes())

    def put(self, path: str, data: bytes) -> None:
        with self._bucket.request(path) as key:
            self._client.put(key, data, use_multipart=False)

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
        with self._bucket.request(source) as key:
            self._client.copy(key, self._bucket.key(target))

    def delete(self, paths: Iterable[str]) -> None:
        paths = list(paths)
        try:
            self._delete(paths)
        except FileNotFoundError:  # GCS and Azure stop at an object that is already gone
            list(self._bucket.threads.map(self._delete_if_there, paths))

    def _delete(self, paths: list[str]) -> None:
        if paths:
            with self._bucket.request(paths[0]):
                self._client.delete(list(map(self._bucket.key, paths)))

    def _delete_if_there(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._delete([path])

    def delete_tree(self, folder: str) -> None:
        self.delete(file.path for file in self.walk(folder))

    def prune(self, folder: str) -> None:
        pass

    def lock(self, path: str, owner: str) -> Lock | None:
        lease = Lease(self._bucket, path, owner)
        return lease if lease.acquire() else None

    def _file(self, meta: Any) -> File:
        return File(join(self._bucket.url, meta["path"]), meta["size"], meta["e_tag"] or "")


@cache
def bucket_store(url: str) -> ObjectStore:
    return ObjectStore(url)


os.register_at_fork(after_in_child=bucket_store.cache_clear)


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _parents(path: str, root: str) -> Iterator[str]:
    """`path` and the folders above it, as far as they are below `root`."""
    while len(path) > len(root):
        yield path
        path = _parent(path)
