"""The keeper's port for workers, beside the master's. It carries nothing secret, and knows two requests.

`CONNECT ADDRESS` is that of an HTTP proxy, for the file servers that clients have exposed and for the
cluster's own workers, and for nothing else. What passes is encrypted from end to end. `HOLD` asks for a
lifeline (`node`), which starts with the cluster's name.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress

from asyncmr.launch.node import BEAT_SECONDS

_REQUEST_SECONDS = 10
_PIECE_BYTES = 2**20

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
type Detour = Callable[[str, Streams], Awaitable[bool]]
"""Relays a connection to the worker at an address. False if it knows no way to one there."""


class Gateway:
    def __init__(self, cluster: str, detour: Detour) -> None:
        self._cluster, self._detour = cluster, detour
        self.exposed: set[str] = set()

    @asynccontextmanager
    async def listening(self, host: str) -> AsyncIterator[int]:
        server = await asyncio.start_server(self._answer, host, 0, limit=_PIECE_BYTES, backlog=4096)
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            server.close()
            server.abort_clients()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _REQUEST_SECONDS)
            match head.decode(errors="replace").split():
                case ["HOLD"]:
                    await self._hold(writer)
                case ["CONNECT", address, *_] if address in self.exposed:
                    host, _, port = address.rpartition(":")
                    await relay(
                        (reader, writer), await asyncio.open_connection(host, port, limit=_PIECE_BYTES)
                    )
                case ["CONNECT", address, *_] if await self._detour(address, (reader, writer)):
                    pass
                case _:
                    writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    async def _hold(self, writer: asyncio.StreamWriter) -> None:
        writer.write(f"{json.dumps(self._cluster)}\n".encode())
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            writer.write(b"[]\n")
            await writer.drain()


async def relay(caller: Streams, server: Streams, on_answer: Callable[[], None] = lambda: None) -> None:
    """Grant a `CONNECT`, and pass bytes both ways until it ends."""
    caller[1].write(b"HTTP/1.1 200 OK\r\n\r\n")
    await asyncio.gather(_copy(caller[0], server[1], lambda: None), _copy(server[0], caller[1], on_answer))


async def _copy(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, on_data: Callable[[], None]
) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(_PIECE_BYTES):
            on_data()
            writer.write(data)
            await writer.drain()
