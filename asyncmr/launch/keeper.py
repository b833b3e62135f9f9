"""The keeper's process: it runs a launcher, answers commands, and removes the cluster at the end."""

import asyncio
import logging
import os
import signal
import socket
import sys
import traceback
from collections import deque
from contextlib import suppress

from asyncmr.errors import AsyncmrError, first_cause
from asyncmr.launch import messages, standing
from asyncmr.launch.choosing import launcher_for
from asyncmr.launch.messages import (
    Attach,
    Begin,
    Broken,
    Dismantle,
    Expose,
    Remark,
    Removed,
    Staffed,
    Stay,
    Usable,
)
from asyncmr.launch.oversight import joined_slots, wind_down
from asyncmr.wire.daemon import raise_file_limit

log = logging.getLogger("asyncmr.launch")

_UNHEARD_REMARKS = 20
# `asyncmr up` waits this long after the first worker for the others, so that it can name their troubles.
_SETTLING_SECONDS = 10


class Keeper:
    def __init__(self, begin: Begin) -> None:
        self._launcher = launcher_for(begin.wanted, begin.token, self._say)
        self._url: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._ending = asyncio.Event()
        self._stays = False
        self._commands: set[asyncio.StreamWriter] = set()
        self._clients: set[str] = set()
        self._unheard: deque[Remark] = deque(maxlen=_UNHEARD_REMARKS)

    async def keep(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """The streams are those of the command that started this process."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._ending.set)
        self._commands.add(writer)
        first = asyncio.create_task(self.answer(reader, writer))
        first.add_done_callback(lambda _: None if self._stays else self._ending.set())
        running = asyncio.create_task(self._launcher.run(self._url.set_result))
        running.add_done_callback(lambda _: self._ending.set())
        await self._ending.wait()
        if has_failed := running.done():  # A command should hear of the cause before its job is cancelled.
            await self._finish(running)
        if self._url.done():
            await wind_down(self._url.result(), self._launcher.access, self._clients)
        if not has_failed:
            await self._finish(running)
        try:
            await self._launcher.remove()
        except Exception as error:
            self._report(error)
        else:
            # Otherwise the record stays, or the next run would go to this machine without a word.
            if self._launcher.wanted.stays and not (has_failed and self._stays):
                standing.forget()
            self._tell(Removed())

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._commands.add(writer)
        exposed: list[str] = []
        replies: list[asyncio.Task[None]] = []
        while message := await messages.read_line(reader, messages.FromCommand):
            match message:
                case Attach():
                    replies.append(asyncio.create_task(self._attach(message, writer)))
                case Expose(address):
                    exposed.append(address)
                    self._launcher.expose(address)
                case Stay():
                    self._stays = True
                case Dismantle():
                    self._ending.set()
        for reply in replies:
            reply.cancel()
        # A command whose cluster is ending is still to hear how the removal went.
        if self._stays and not self._ending.is_set():
            for address in exposed:
                self._launcher.conceal(address)
            self._commands.remove(writer)
            writer.close()

    async def _finish(self, running: asyncio.Task[None]) -> None:
        running.cancel()
        try:
            await running
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self._report(error)

    async def _attach(self, attach: Attach, writer: asyncio.StreamWriter) -> None:
        launcher = self._launcher
        if not launcher.wanted.stays:
            self._clients.add(attach.client)
        while self._unheard:
            writer.write(self._unheard.popleft().encode())
        try:
            url = await asyncio.shield(self._url)
            await joined_slots(url, launcher.access, lambda: 0)
            sees_files = await launcher.sees(list(map(os.fsdecode, attach.paths)))
            writer.write(Usable(url, sees_files).encode())
            slots = await joined_slots(url, launcher.access, lambda: 1)
            if launcher.wanted.stays and not self._stays:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SETTLING_SECONDS):
                        await joined_slots(url, launcher.access, lambda: launcher.workers)
                slots = await joined_slots(url, launcher.access, lambda: 1)
        except Exception as error:
            self._report(error)
        else:
            expected = sum(slots) * max(launcher.workers, len(slots)) // len(slots)
            writer.write(Staffed(expected, len(slots)).encode())

    def _say(self, text: str) -> None:
        log.warning("%s", text)
        if not self._commands:
            self._unheard.append(Remark(text))
        self._tell(Remark(text))

    def _report(self, group: Exception) -> None:
        error = first_cause(group)
        text = str(error) if isinstance(error, AsyncmrError) else "".join(traceback.format_exception(error))
        log.error("%s", text)
        self._tell(Broken(text))

    def _tell(self, message: messages.Line) -> None:
        for writer in self._commands:
            if not writer.is_closing():
                writer.write(message.encode())


async def _main(first: socket.socket, listener: socket.socket | None = None) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=first, limit=messages.MAX_LINE_BYTES)
    if begin := await messages.read_line(reader, Begin):
        keeper = Keeper(begin)
        if listener:
            await asyncio.start_unix_server(keeper.answer, sock=listener, limit=messages.MAX_LINE_BYTES)
        await keeper.keep(reader, writer)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    raise_file_limit()
    asyncio.run(_main(*(socket.socket(fileno=int(word)) for word in sys.argv[1:])))
