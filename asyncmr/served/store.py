"""The client's disk, as the master and the workers see it."""

import errno
import io
import os
import socket
import ssl
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from http.client import HTTPException, HTTPSConnection
from typing import Any, BinaryIO

import msgspec

from asyncmr.served.protocol import (
    Channel,
    Create,
    DiskFailure,
    FileRequest,
    Get,
    Move,
    OnLock,
    OnPath,
    OnPaths,
    Put,
    ReadRange,
)
from asyncmr.storage.base import Conflict, Entries, File, Lock, Store, Unavailable
from asyncmr.storage.download import ObjectReader
from asyncmr.wire.http.identity import trusting_only
from asyncmr.wire.jobs import ServedFiles

TUNNEL_VARIABLE = "ASYNCMR_FILES_TUNNEL"
"""An HTTP proxy, as HOST:PORT, that this machine asks to CONNECT it to the client."""

_CONNECT_SECONDS = 10
_SILENCE_SECONDS = 120
_WRITE_BYTES = 256 * 1024
_KEPT_CONNECTIONS = 8
_KEPT_STORES = 16
_READ_AHEAD_THREADS = 4


@lru_cache(_KEPT_STORES)
def served_store(served: ServedFiles) -> ServedStore:
    return ServedStore(served)


# A child can use neither its parent's TLS connections nor its threads.
os.register_at_fork(after_in_child=served_store.cache_clear)


class _Connections:
    """Keeps connections open from one request to the next. Any thread may use it."""

    def __init__(self, served: ServedFiles) -> None:
        self._served, self._tls = served, trusting_only(served.certificate)
        self._idle: list[Channel] = []

    def __del__(self) -> None:
        self.close_idle()

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def take(self) -> Channel:
        with suppress(IndexError):
            return self._idle.pop()
        return self._connect()

    def give_back(self, channel: Channel) -> None:
        if len(self._idle) < _KEPT_CONNECTIONS:
            self._idle.append(channel)
        else:
            channel.close()

    @contextmanager
    def using(self, channel: Channel) -> Iterator[Channel]:
        """A channel that is interrupted may be in the middle of a frame, so it is closed."""
        try:
            yield channel
        except BaseException as error:
            channel.close()
            if not isinstance(error, OSError):
                raise
            self.close_idle()  # They have probably gone the same way.
            code = errno.ETIMEDOUT if isinstance(error, TimeoutError) else errno.ECONNRESET
            text = f"lost the connection to the client's files at {self._served.address}"
            raise Unavailable(code, f"{text} ({error.strerror or error})") from None

    def _connect(self) -> Channel:
        address, tunnel = self._served.address, os.environ.get(TUNNEL_VARIABLE)
        try:
            dialler = HTTPSConnection(tunnel or address, timeout=_CONNECT_SECONDS, context=self._tls)
            if tunnel:
                dialler.set_tunnel(address)
            dialler.connect()
            dialler.sock.settimeout(_SILENCE_SECONDS)
            channel = Channel(dialler.sock)
            channel.send_bytes(self._served.secret.encode())
        except (OSError, HTTPException) as error:
            why = getattr(error, "strerror", None) or error
            if isinstance(error, ssl.SSLCertVerificationError):
                why = "something else answers there"
            # A server never comes back, so only silence is worth waiting out.
            kind = Unavailable if isinstance(error, TimeoutError) else OSError
            raise kind(
                errno.EHOSTUNREACH,
                f"{socket.gethostname()} cannot reach the client's files at {address} ({why}). With "
                "--serve-files the client must keep running, and the master and every worker must be able to "
                "connect to it: set ASYNCMR_FILES_ADDRESS there to a HOST:PORT by which they can",
            ) from None
        return channel


class ServedStore(Store):
    def __init__(self, served: ServedFiles) -> None:
        self._connections = _Connections(served)
        self.threads = ThreadPoolExecutor(_READ_AHEAD_THREADS, "asyncmr-served")

    def stat(self, path: str) -> File | None:
        found = self.ask(OnPath("stat", path))
        return None if found is None else msgspec.convert(found, File)

    def exists(self, path: str) -> bool:
        return bool(self.ask(OnPath("exists", path)))

    def is_writable(self, folder: str) -> bool:
        return bool(self.ask(OnPath("is_writable", folder)))

    def folders_among(self, paths: Sequence[str]) -> set[str]:
        return set(self.ask(OnPaths("folders_among", list(paths))))

    def walk(self, folder: str) -> list[File]:
        return msgspec.convert(self.ask(OnPath("walk", folder)), list[File])

    def entries(self, folder: str) -> Entries | None:
        found = self.ask(OnPath("entries", folder))
        return None if found is None else msgspec.convert(found, Entries)

    def open(self, file: File) -> BinaryIO:
        return ObjectReader(self, file)

    def get_range(self, path: str, start: int, end: int, version: str) -> tuple[bytes, int]:
        size_bytes, data = self._exchange(ReadRange(path, version, start, end))
        return data, size_bytes

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        upload = _Upload(self._connections, path)
        stream = io.BufferedWriter(upload, _WRITE_BYTES)
        try:
            yield stream
            stream.close()
            upload.finish()
        except BaseException:
            if upload.abandon():  # The server deletes the file too, but perhaps not before we return.
                with suppress(OSError):
                    self.delete([path])
            raise

    def sync(self, paths: Sequence[str]) -> None:
        self.ask(OnPaths("sync", list(paths)))

    def get(self, path: str) -> bytes:
        return self._exchange(Get(path))[1]

    def put(self, path: str, data: bytes) -> None:
        self._exchange(Put(path), data)

    def touch(self, path: str) -> None:
        self.ask(OnPath("touch", path))

    def make_folder(self, folder: str) -> None:
        self.ask(OnPath("make_folder", folder))

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        self.ask(Move(list(moves)))

    def delete(self, paths: Iterable[str]) -> None:
        self.ask(OnPaths("delete", list(paths)))

    def delete_tree(self, folder: str) -> None:
        self.ask(OnPath("delete_tree", folder))

    def remove_if_empty(self, folder: str) -> None:
        self.ask(OnPath("remove_if_empty", folder))

    def lock(self, path: str, owner: str) -> Lock | None:
        """The server holds it for the job `owner`, at the longest until that job has ended."""
        return _ServedLock(self, path, owner) if self.ask(OnLock("lock", path, owner)) else None

    def ask(self, request: FileRequest) -> Any:
        return self._exchange(request)[0]

    def _exchange(self, request: FileRequest, contents: bytes | None = None) -> tuple[Any, bytes]:
        """The reply's value, and any contents after it. A kept connection may have died, hence two tries."""
        try:
            return self._exchange_once(request, contents)
        except Unavailable as error:
            if error.errno != errno.ECONNRESET:
                raise
        return self._exchange_once(request, contents)

    def _exchange_once(self, request: FileRequest, contents: bytes | None) -> tuple[Any, bytes]:
        with self._connections.using(self._connections.take()) as channel:
            channel.send(request)
            if contents is not None:
                channel.send_bytes(contents)
            failure, value = channel.receive(_REPLY)
            data = channel.receive_bytes() if isinstance(request, Get | ReadRange) and not failure else b""
        self._connections.give_back(channel)
        if failure:
            raise _error_of(failure)
        return value, data


_REPLY = tuple[DiskFailure | None, Any]


def _error_of(failure: DiskFailure) -> OSError:
    if failure.code == "ESTALE":
        return Conflict(failure.text)
    return OSError(getattr(errno, failure.code, errno.EIO), failure.text)


class _Upload(io.RawIOBase):
    """Sends without waiting for replies. It takes a connection only when it first has something to send."""

    def __init__(self, connections: _Connections, path: str) -> None:
        self._connections, self._path = connections, path
        self._channel: Channel | None = None
        self._sent_bytes = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._sent_bytes

    def write(self, data: Any) -> int:
        piece = memoryview(data).cast("B")[: 4 * _WRITE_BYTES]
        if piece:
            with self._connections.using(self._started()) as channel:
                channel.send_bytes(piece)
        self._sent_bytes += len(piece)
        return len(piece)

    def finish(self) -> None:
        with self._connections.using(self._started()) as channel:
            channel.send_bytes(b"")
            failure, _ = channel.receive(_REPLY)
        self._channel = None
        self._connections.give_back(channel)
        if failure:
            raise _error_of(failure)

    def abandon(self) -> bool:
        """Returns whether the server may have part of the file."""
        self.close()
        if self._channel:
            self._channel.close()
        return self._channel is not None

    def _started(self) -> Channel:
        if self._channel is None:
            with self._connections.using(self._connections.take()) as self._channel:
                self._channel.send(Create(self._path))
        return self._channel


@dataclass(frozen=True, slots=True)
class _ServedLock:
    store: ServedStore
    path: str
    owner: str

    def is_held(self) -> bool:
        return bool(self.store.ask(OnLock("is_held", self.path, self.owner)))

    def release(self) -> None:
        self.store.ask(OnLock("release", self.path, self.owner))
