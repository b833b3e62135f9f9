"""The client's side of a keeper: a `Remote` whose master and workers the keeper provides."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from asyncmr.client.remote import Remote
from asyncmr.errors import UsageError
from asyncmr.launch.link import KeeperLink
from asyncmr.launch.messages import Attach, Expose
from asyncmr.wire.http.access import Access


@dataclass(frozen=True, slots=True)
class LocalFiles:
    """The `paths` of this machine that a run names. They are served if asked for, or if workers lack them."""

    paths: list[str]
    serve: bool
    may_serve: bool


class Launched(Remote):
    """With `owns_cluster`, stopping this waits until the keeper has removed the cluster."""

    def __init__(self, keeper: socket.socket, token: str, files: LocalFiles, owns_cluster: bool) -> None:
        super().__init__("", Access(token))
        self._keeper, self._local_files, self._owns_cluster = keeper, files, owns_cluster
        self._expected_slots = 0

    async def slots(self) -> int:
        """Work starts with the first worker, but is cut for all of them."""
        return max(await super().slots(), self._expected_slots)

    @asynccontextmanager
    async def _cluster(self, tasks: asyncio.TaskGroup) -> AsyncIterator[None]:
        files = self._local_files
        async with KeeperLink.over(self._keeper) as link:
            listening = None
            try:
                link.send(Attach(self.client, [] if files.serve else list(map(os.fsencode, files.paths))))
                self.access.token_tls  # noqa: B018  Deriving it takes a moment, best spent while waiting.
                usable = await link.usable()
                self.url, self._expected_slots = usable.url, usable.slots
                if files.serve or not usable.sees_files:
                    link.send(Expose(self._start_serving()))
                listening = tasks.create_task(link.listen())
                yield
            finally:
                if listening:
                    listening.cancel()
                    await asyncio.wait([listening])
                if self._owns_cluster:
                    await link.hang_up()

    def _start_serving(self) -> str:
        from asyncmr.client.file_server import FileServer

        if not self._local_files.may_serve:
            raise UsageError(
                "--detach needs files that the workers see, since this process would serve these"
            )
        self._files = FileServer("127.0.0.1")
        self._files.start()
        return self._files.address
