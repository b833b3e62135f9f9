"""Local disks and object stores behind one small interface."""

import os
import re

from asyncmr.errors import UsageError
from asyncmr.storage.base import File, Lock, Store
from asyncmr.storage.local import LocalStore

__all__ = ["File", "Lock", "Store", "absolute", "is_url", "store_for"]

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/]*)(.*)", re.DOTALL)
_SCHEMES = ("s3", "gs", "az")
_HADOOP_NAMES_FOR_S3 = ("s3a", "s3n")
_LOCAL = LocalStore()


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def absolute(path: str | os.PathLike[str]) -> str:
    """The one spelling of a path that means the same in every process."""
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
    """Links stay as they are written, except before `..`, which leads up from where the link points."""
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
        return _LOCAL
    from asyncmr.storage.objects import bucket_store

    return bucket_store(f"{url[1]}://{url[2]}")
