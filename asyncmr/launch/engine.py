"""The client's side of a keeper: a `Remote` whose master and workers the keeper provides."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from asyncmr.client.remote import Remote
from asyncmr.client.step import Step
from asyncmr.errors import UsageError
from asyncmr.launch.link import KeeperLink
from asyncmr.launch.messages import Attach, Expose, Staffed, Usable
from asyncmr.wire.http.access import Access
from asyncmr.wire.jobs import JobSpec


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

    async def specify(self, step: Step) -> JobSpec:
        """The inputs are listed first, so that a wrong one is not reported only after hours in a queue."""
        await asyncio.to_thread(lambda: [each.files for each in step.plan.inputs])
        return await super().specify(step)

    async def slots(self) -> int:
        """Work starts with the first worker, but is cut for all of them."""

        async def staffed() -> Staffed:
            return await asyncio.shield(self._staffed)

        return max((await self._call(staffed)).slots, await super().slots())

    @asynccontextmanager
    async def _cluster(self, tasks: asyncio.TaskGroup) -> AsyncIterator[None]:
        files = self._local_files
        async with KeeperLink.over(self._keeper) as link:
            listening = None
            try:
                link.send(Attach(self.client, [] if files.serve else list(map(os.fsencode, files.paths))))
                self.access.token_tls  # noqa: B018  Deriving it takes a moment, best spent while waiting.
                usable = await link.expect(Usable)
                self.url = usable.url
                if files.serve or not usable.sees_files:
                    link.send(Expose(self._start_serving()))
                self._staffed: asyncio.Future[Staffed] = asyncio.get_running_loop().create_future()
                listening = tasks.create_task(self._listen(link))
                yield
            finally:
                if listening:
                    listening.cancel()
                    await asyncio.wait([listening])
                if self._owns_cluster:
                    await link.hang_up()

    async def _listen(self, link: KeeperLink) -> None:
        self._staffed.set_result(await link.expect(Staffed))
        await link.listen()

    def _start_serving(self) -> str:
        from asyncmr.client.file_server import FileServer

        if not self._local_files.may_serve:
            raise UsageError(
                "--detach needs files that the workers see, since this process would serve these"
            )
        self._files = FileServer("127.0.0.1")
        self._files.start()
        return self._files.address
