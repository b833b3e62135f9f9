"""A lock in an object store: a small object that its holder keeps rewriting.

Every write is conditional on the version last seen, so of two rivals only one succeeds. Age is
measured on the store's clock alone.
"""

import json
import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from asyncmr.storage.base import Conflict
from asyncmr.storage.bucket import Bucket

STALE_SECONDS = 30.0
REFRESH_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class _Holder:
    owner: str | None
    token: str | None
    written: datetime
    version: Any


class BucketLock:
    def __init__(self, bucket: Bucket, path: str, owner: str) -> None:
        self._bucket = bucket
        self._path = path
        self._owner = owner
        self._token = os.urandom(12).hex()
        self._writes = 0
        self._released = threading.Event()
        self._refresher = threading.Thread(target=self._keep_fresh, name="asyncmr-lease", daemon=True)

    def acquire(self) -> bool:
        holder = self._holder()
        if holder and holder.owner != self._owner and self._age_seconds(holder) < STALE_SECONDS:
            return False
        self._write(holder.version if holder else "create")
        # Only reading tells who won: a retried write can collide with its own first try.
        if not self.is_held():
            return False
        self._refresher.start()
        return True

    def is_held(self) -> bool:
        holder = self._holder()
        return holder is not None and holder.token == self._token

    def release(self) -> None:
        self._released.set()
        self._refresher.join()
        holder = self._holder(brief=True)  # A lease that stays behind soon goes stale.
        if holder and holder.token == self._token:
            with suppress(FileNotFoundError), self._bucket.request(self._path) as key:
                self._bucket.brief_client.delete(key)

    def _keep_fresh(self) -> None:
        while not self._released.wait(REFRESH_SECONDS):
            with suppress(OSError):  # the store may be back before the lease is stale
                holder = self._holder(brief=True)
                if holder is None or holder.token != self._token:
                    return
                self._write(holder.version, brief=True)

    def _write(self, mode: Any, brief: bool = False) -> None:
        self._writes += 1  # an ETag changes only with the content
        content = json.dumps({"owner": self._owner, "token": self._token, "writes": self._writes})
        with suppress(Conflict, FileNotFoundError), self._bucket.request(self._path) as key:
            client = self._bucket.brief_client if brief else self._bucket.client
            client.put(key, content.encode(), mode=mode)

    def _holder(self, brief: bool = False) -> _Holder | None:
        try:
            data, meta = self._bucket.get(self._path, brief)
        except FileNotFoundError:
            return None
        owner = token = None
        with suppress(ValueError, LookupError, TypeError):  # a foreign file is a lease that nobody refreshes
            content = json.loads(data)
            owner, token = content["owner"], content["token"]
        version = {name: value for name, value in meta.items() if name in ("e_tag", "version") and value}
        return _Holder(owner, token, meta["last_modified"], version)

    def _age_seconds(self, holder: _Holder) -> float:
        client = self._bucket.client
        with suppress(FileNotFoundError), self._bucket.request(f"{self._path}.{self._token}") as key:
            client.put(key, b"")
            now: datetime = client.head(key)["last_modified"]
            client.delete(key)
            return (now - holder.written).total_seconds()
        return 0.0  # the holder is alive: it has just cleared the folder
