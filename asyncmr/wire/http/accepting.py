"""Takes connections on one port for both TLS and plain HTTP. A connection's first byte says which it is."""

import asyncio
import errno
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from asyncmr.process.forks import no_forks, withhold

_TLS_HANDSHAKE = b"\x16"
_BACKLOG = 4096
_FIRST_BYTE_SECONDS = 60
_RETRY_SECONDS = 0.5
# `localhost` may name ::1 on a machine that has no IPv6.
_NO_SUCH_ADDRESS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)

log = logging.getLogger("asyncmr.net")


@dataclass(frozen=True, slots=True)
class Acceptor:
    """`protocol` makes the handler of one connection."""

    protocol: Callable[[], asyncio.Protocol]
    tls: ssl.SSLContext | None
    allows_plain: bool

    @asynccontextmanager
    async def accepting(self, listeners: list[socket.socket]) -> AsyncIterator[None]:
        """Take connections while the block runs, and close the listeners after it."""
        serving = asyncio.ensure_future(self._serve(listeners))
        try:
            yield
        finally:
            serving.cancel()
            try:
                await asyncio.wait([serving])
            finally:
                for listener in listeners:
                    listener.close()

    async def _serve(self, listeners: list[socket.socket]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for listener in listeners:
                tasks.create_task(self._accept(listener, tasks))

    async def _accept(self, listener: socket.socket, tasks: asyncio.TaskGroup) -> None:
        while True:
            await _readable(listener)
            try:
                for _ in range(_BACKLOG):
                    tasks.create_task(self._greet(listener.accept()[0]))
            except BlockingIOError, ConnectionAbortedError:
                pass
            except OSError as error:  # Out of descriptors or memory, until some connections end.
                log.warning("cannot take a connection: %s", error.strerror)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _greet(self, connection: socket.socket) -> None:
        # A caller that stays silent, leaves or does not trust us is no fault of this server's.
        with suppress(OSError):
            with ExitStack() as unless_handed_over:
                unless_handed_over.enter_context(connection).setblocking(False)
                tls = await self._tls_for(connection)
                unless_handed_over.pop_all()
            await asyncio.get_running_loop().connect_accepted_socket(self.protocol, connection, ssl=tls)

    async def _tls_for(self, connection: socket.socket) -> ssl.SSLContext | None:
        if self.tls and self.allows_plain:
            async with asyncio.timeout(_FIRST_BYTE_SECONDS):
                await _readable(connection)
            if connection.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
                return None
        return self.tls


def bind(host: str, port: int) -> list[socket.socket]:
    """Listen on one port at each address of `host`. If `port` is 0, the system picks it."""
    found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    listeners: list[socket.socket] = []
    absent: list[OSError] = []
    with ExitStack() as on_failure, no_forks:
        for family, _, _, _, address in dict.fromkeys(found):
            try:
                listener = socket.create_server(
                    (address[0], port, *address[2:]), family=family, backlog=_BACKLOG
                )
            except OSError as error:
                if error.errno not in _NO_SUCH_ADDRESS:
                    raise
                absent.append(error)
                continue
            on_failure.enter_context(listener).setblocking(False)
            withhold(listener)
            listeners.append(listener)
            port = listener.getsockname()[1]
        if not listeners:
            raise absent[0]
        on_failure.pop_all()
    return listeners


async def _readable(opened: socket.socket) -> None:
    loop, ready, number = asyncio.get_running_loop(), asyncio.Event(), opened.fileno()
    loop.add_reader(number, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(number)
