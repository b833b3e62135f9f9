"""A command's connection to a keeper."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import NoReturn

from asyncmr.client.terminal import say
from asyncmr.launch.base import LaunchError
from asyncmr.launch.messages import Broken, FromKeeper, Line, Remark, Removed, read_line


class KeeperLink:
    """Whichever method is waiting shows the keeper's remarks."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._is_removed = False

    @staticmethod
    @asynccontextmanager
    async def over(connection: socket.socket) -> AsyncIterator[KeeperLink]:
        reader, writer = await asyncio.open_unix_connection(sock=connection, limit=2**24)
        with closing(writer):
            yield KeeperLink(reader, writer)

    def send(self, message: Line) -> None:
        self._writer.write(message.encode())

    async def expect[T: Line](self, kind: type[T]) -> T:
        match await self._next():
            case Broken(text):
                raise LaunchError(text)
            case message if isinstance(message, kind):
                return message
        if self._is_removed:
            raise LaunchError("the cluster has been taken down")
        raise LaunchError("the process that kept the cluster has died")

    async def listen(self) -> NoReturn:
        """Raises when the cluster fails."""
        while True:
            await self.expect(Line)

    async def hang_up(self) -> bool:
        """Wait for the keeper's end. Returns whether it has removed the cluster."""
        with suppress(OSError):
            self._writer.write_eof()
        while message := await self._next():
            if isinstance(message, Broken):
                say(f"Note: while the cluster was being removed: {message.text}")
        return self._is_removed

    async def _next(self) -> Line | None:
        while not self._is_removed:
            match message := await read_line(self._reader, FromKeeper):
                case Remark(text):
                    say(text)
                case Removed():
                    self._is_removed = True
                case _:
                    return message if isinstance(message, Line) else None
        return None
