"""A lock in an object store: a small object that its holder keeps rewriting.

A lock that has not been rewritten for `STALE_SECONDS` may be taken over. Every write is conditional on the
version last seen, so if two processes try at once only one succeeds. Age is measured on the store's clock,
since machines' clocks may differ.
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
        self._refresher = threading.Thread(target=self._keep_fresh, name="asyncmr-lock", daemon=True)

    def acquire(self) -> bool:
        holder = self._holder()
        if holder and holder.owner != self._owner and self._age_seconds(holder) < STALE_SECONDS:
            return False
        self._write(holder.version if holder else "create")
        # Read to see who won: a retried write can report a conflict with its own first try.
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
        holder = self._holder(quick=True)  # If this fails, the lock soon goes stale.
        if holder and holder.token == self._token:
            with suppress(FileNotFoundError), self._bucket.request(self._path) as key:
                self._bucket.quick_client.delete(key)

    def _keep_fresh(self) -> None:
        while not self._released.wait(REFRESH_SECONDS):
            with suppress(OSError):  # The store may be back before the lock goes stale.
                holder = self._holder(quick=True)
                if holder is None or holder.token != self._token:
                    return
                self._write(holder.version, quick=True)

    def _write(self, mode: Any, quick: bool = False) -> None:
        self._writes += 1  # The content must differ, or the ETag would not change.
        content = json.dumps({"owner": self._owner, "token": self._token, "writes": self._writes})
        with suppress(Conflict, FileNotFoundError), self._bucket.request(self._path) as key:
            client = self._bucket.quick_client if quick else self._bucket.client
            client.put(key, content.encode(), mode=mode)

    def _holder(self, quick: bool = False) -> _Holder | None:
        try:
            data, meta = self._bucket.get(self._path, quick)
        except FileNotFoundError:
            return None
        owner = token = None
        with suppress(ValueError, LookupError, TypeError):  # Any other file is a lock that nobody renews.
            content = json.loads(data)
            owner, token = content["owner"], content["token"]
        version = {name: value for name, value in meta.items() if name in ("e_tag", "version") and value}
        return _Holder(owner, token, meta["last_modified"], version)

    def _age_seconds(self, holder: _Holder) -> float:
        """Reads the store's clock, by writing an empty object and asking for its time."""
        client = self._bucket.client
        with suppress(FileNotFoundError), self._bucket.request(f"{self._path}.{self._token}") as key:
            client.put(key, b"")
            now: datetime = client.head(key)["last_modified"]
            client.delete(key)
            return (now - holder.written).total_seconds()
        return 0.0  # The holder has just deleted that object with its folder, so it is alive.
