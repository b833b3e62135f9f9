"""Local disks and object stores behind one small interface, `Store`.

A path is a string: an absolute local path, or a URL such as `s3://bucket/key`. `absolute` turns what a user
gave into that form, and `store_for` gives the store that holds it. Inputs and outputs go through a store, so
formats and the commit work the same on all of them. Every method blocks, so async code calls it in a thread.

Under `--serve-files`, a local path is one on the client's machine: see `asyncmr.served`. So the master and
tasks never hand an input's or an output's path to `os` or `open`.

To add a store that obstore supports, add its scheme to `_SCHEMES` here and the prefix of its environment
variables to `bucket.py`. For any other, subclass `Store` (`base.py`) in a new module, add the scheme, and
return the store from `store_for`, importing the module only there. Either way, name the scheme in the error
that `absolute` raises, and in `docs/storage.md`. The rest of asyncmr relies on these rules:

- A missing file raises `FileNotFoundError`, a store that may recover `Unavailable`, and any other failure
  `OSError`. No message holds a credential.
- A `File` is one version of a file. `open` never gives bytes of another version, so a task that runs again
  reads what it read before.
- `put` is atomic: a reader sees the old file or the new one. `put`, `move` and `delete` are durable when they
  return, and the last two can be repeated after a crash. `move` need not be atomic.
- `lock` admits one holder, and a holder that dies loses it.

`tests/storage/test_stores.py` tests these rules on each store in its `root` fixture.

    base              the interface
    local             local and shared disks
    objects           S3, Google Cloud Storage and Azure, built from the next five
    bucket            requests, retries and errors, through obstore
    aws               the few things for which S3 needs boto3
    download, upload  an object as a stream
    lease             a lock made of an object, which expires unless it is renewed
    listing, braces   from an input's name or glob to its files
    versioned_tables  refuses Delta, Iceberg and Hudi tables as input
    cache             the files of a cache, on any store
    scratch           a process's private folder on local disk, which is not a store
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from asyncmr.errors import UsageError
from asyncmr.storage.base import File, Lock, Store
from asyncmr.storage.local import LocalStore

__all__ = [
    "File",
    "Lock",
    "Store",
    "absolute",
    "is_served",
    "is_url",
    "local_paths_in",
    "local_paths_in_process",
    "store_for",
]

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/]*)(.*)", re.DOTALL)
_SCHEMES = ("s3", "gs", "az")
_HADOOP_NAMES_FOR_S3 = ("s3a", "s3n")
_LOCAL = LocalStore()
_disk_of_thread = ContextVar[Store | None]("disk", default=None)
_disk_of_process: Callable[[], Store | None] = lambda: None  # noqa: E731


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def absolute(path: str | os.PathLike[str]) -> str:
    """A path in its canonical form, which does not depend on the current folder or the user's home."""
    text = os.fspath(path)
    if not text:
        raise UsageError("A path is empty. For the current folder, give `.`")
    url = _URL.match(text)
    if url is None:
        return _absolute_local(os.path.expanduser(text))
    scheme, bucket, key = url[1].lower(), url[2], url[3].rstrip("/")
    if scheme in _HADOOP_NAMES_FOR_S3:
        scheme = "s3"
    if scheme not in _SCHEMES:
        raise UsageError(f"{scheme}:// is not supported. Give a local path or an s3://, gs:// or az:// URL.")
    if "@" in bucket or ":" in bucket:
        raise UsageError(
            f"Give only the bucket's name after {scheme}://. "
            "Credentials and the endpoint come from each machine's environment."
        )
    if not bucket or {"", ".", ".."}.intersection(key.split("/")[1:]):
        raise UsageError(f"{text} is not of the form {scheme}://bucket/folder/name.")
    return f"{scheme}://{bucket}{key}"


def _absolute_local(path: str) -> str:
    """Links are not resolved, except before `..`: as for `open`, `link/..` is the parent of the target."""
    result = "/" if os.path.isabs(path) else os.getcwd()
    for name in path.split("/"):
        if name == "..":
            result = os.path.dirname(os.path.realpath(result) if os.path.islink(result) else result)
        elif name not in ("", "."):
            result = os.path.join(result, name)
    return result


def store_for(path: str) -> Store:
    """The store that holds a path given by `absolute`."""
    url = _URL.match(path)
    if url is None:
        return _disk_of_thread.get() or _disk_of_process() or _LOCAL
    from asyncmr.storage.objects import bucket_store

    return bucket_store(f"{url[1]}://{url[2]}")


def is_served(path: str) -> bool:
    """Whether a path is on the disk of a client elsewhere."""
    return not is_url(path) and store_for(path) is not _LOCAL


@contextmanager
def local_paths_in(disk: Store | None) -> Iterator[None]:
    """In this block, and in what it runs by `asyncio.to_thread`, `disk` holds the local paths."""
    with _disk_of_thread.set(disk):
        yield


def local_paths_in_process(disk: Callable[[], Store | None]) -> None:
    """The same from now on for all threads, such as a task's own, and for forked children."""
    global _disk_of_process
    _disk_of_process = disk
