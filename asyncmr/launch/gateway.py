"""The keeper's port for workers, beside the master's. It carries nothing secret, and knows two requests.

`CONNECT ADDRESS` is that of an HTTP proxy, for the file servers that clients have exposed and for nothing
else. What passes is encrypted from end to end. `HOLD` asks for a lifeline (`node`), which starts with the
cluster's name.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from asyncmr.launch.node import BEAT_SECONDS

_REQUEST_SECONDS = 10
_PIECE_BYTES = 2**20


class Gateway:
    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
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
                    await _relay(address, reader, writer)
                case _:
                    writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    async def _hold(self, writer: asyncio.StreamWriter) -> None:
        writer.write(f"{json.dumps(self._cluster)}\n".encode())
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            writer.write(b"[]\n")
            await writer.drain()


async def _relay(address: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    host, _, port = address.rpartition(":")
    server_reader, server_writer = await asyncio.open_connection(host, int(port), limit=_PIECE_BYTES)
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    await asyncio.gather(_copy(reader, server_writer), _copy(server_reader, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(_PIECE_BYTES):
            writer.write(data)
            await writer.drain()
