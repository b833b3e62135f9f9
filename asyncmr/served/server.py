"""Answers the requests of `ServedStore`s. Threads suffice, as TLS and the disk both work without the GIL."""

import errno
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from asyncmr.served.grants import GrantedFiles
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
from asyncmr.wire.http.identity import Identity

_GREETING_SECONDS = 30
_RETRY_SECONDS = 0.1


class _CallerGone(Exception):
    """Not an `OSError`, which would be taken for the disk's."""


class Responder:
    """A caller has to know the `certificate` and the `secret`."""

    def __init__(self, files: GrantedFiles) -> None:
        identity = Identity.random()
        self.certificate, self.secret = identity.certificate, secrets.token_hex(24)
        self._files, self._tls = files, identity.presented()

    def serve(self, listener: socket.socket) -> None:
        """Take connections until the listener is closed, or the process ends."""
        while listener.fileno() >= 0:
            try:
                threading.Thread(target=self._converse, args=[listener.accept()[0]], daemon=True).start()
            except OSError, RuntimeError:  # Out of descriptors or threads, until some connections end.
                time.sleep(_RETRY_SECONDS)

    def _converse(self, plain: socket.socket) -> None:
        with suppress(OSError, _CallerGone), plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            plain.settimeout(_GREETING_SECONDS)
            connection = self._tls.wrap_socket(plain, server_side=True)
            with closing(Channel(connection)) as channel:
                if secrets.compare_digest(channel.receive_bytes(len(self.secret)), self.secret.encode()):
                    connection.settimeout(None)
                    while True:
                        self._answer(channel, channel.receive(FileRequest))

    def _answer(self, channel: Channel, request: FileRequest) -> None:
        incoming = _contents(channel, request)
        try:
            value, data = self._carry_out(request, incoming)
        except (OSError, ValueError) as error:  # A ValueError is a name that this system cannot encode.
            for _ in incoming:  # The caller reads no reply before it has sent them all.
                pass
            code = errno.errorcode.get(getattr(error, "errno", None) or errno.EIO, "EIO")
            channel.send((DiskFailure(code, getattr(error, "strerror", None) or str(error)), None))
            return
        channel.send((None, value))
        if data is not None:
            channel.send_bytes(data)

    def _carry_out(self, request: FileRequest, incoming: Iterator[bytes]) -> tuple[Any, bytes | None]:
        """The reply's value, and any contents to follow it."""
        files = self._files
        match request:
            case ReadRange(path, version, start, end):
                return files.read(path, version, start, end)
            case Get(path):
                return None, files.get(path)
            case OnPath(method, path):
                return getattr(files, method)(path), None
            case OnPaths(method, paths):
                return getattr(files, method)(paths), None
            case OnLock(method, path, owner):
                return getattr(files, method)(path, owner), None
            case Move(moves):
                files.move(moves)
            case Put(path):
                files.put(path, next(incoming))
            case Create(path):
                files.create(path, incoming)
        return None, None


def _contents(channel: Channel, request: FileRequest) -> Iterator[bytes]:
    """The frames that follow a request."""
    try:
        if isinstance(request, Put):
            yield channel.receive_bytes()
        elif isinstance(request, Create):
            yield from iter(channel.receive_bytes, b"")
    except OSError as error:
        raise _CallerGone from error
