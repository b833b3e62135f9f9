"""A whole worker: its shuffle server, its slots, and one membership of the cluster after another."""

import asyncio
import logging
import os
import shutil
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web
from yarl import URL

from asyncmr.net.access import Access
from asyncmr.net.calling import Gone, MasterLink, Unreachable, is_loopback, open_session, reason
from asyncmr.net.serving import application, listening, url_of
from asyncmr.protocol.wire import PYTHON_VERSION
from asyncmr.protocol.workers import Join, Leave, Welcome
from asyncmr.worker import machine
from asyncmr.worker.membership import Membership
from asyncmr.worker.pool import SlotPool
from asyncmr.worker.transfer import serve_fetch

log = logging.getLogger("asyncmr.worker")

_QUIET_SECONDS = 10
_LEAVE_SECONDS = 2


@dataclass(frozen=True, slots=True)
class WorkerConfig:
    """With an `identity`, the worker is the one that left its map output in `scratch` before a crash."""

    master: str
    access: Access
    scratch: str
    slots: int
    name: str = ""
    host: str | None = None
    port: int = 0
    advertise: str | None = None
    local_paths: tuple[str, ...] = ()
    identity: str | None = None


class Worker:
    def __init__(self, config: WorkerConfig, pool: SlotPool) -> None:
        self._config, self._pool = config, pool
        self._id = config.identity or _new_id()
        self._membership: Membership | None = None
        self._link: MasterLink | None = None
        self._leaving = False
        self._complained_at = float("-inf")

    async def serve(self, on_joined: Callable[[], None] = lambda: None) -> None:
        """Work until cancelled or gone after `leave`, however long the master is away."""
        config = self._config
        async with open_session(config.access) as session:
            link = self._link = MasterLink(config.master, session, self._note_trouble)
            app = application(config.access, identity=lambda: self._id)
            app.router.add_post("/v1/shuffle", self._serve_fetch)
            own = await self._own_address(URL(link.url))
            host = config.host or _host_to_bind(own, config.advertise)
            async with listening(app, host, config.port, config.access) as port:
                advertised = config.advertise or (own if host in ("0.0.0.0", "::") else host)
                while True:
                    try:
                        await self._be_member(link, advertised, port, on_joined)
                    except* Gone:
                        pass
                    if self._leaving:
                        return
                    log.warning("the master has given this worker up; joining again")
                    self._membership, self._id = None, _new_id()
                    for name in os.listdir(config.scratch) if os.path.isdir(config.scratch) else ():
                        await asyncio.to_thread(shutil.rmtree, f"{config.scratch}/{name}", ignore_errors=True)

    async def leave(self, grace_seconds: float) -> None:
        """Finish what fits in the grace period, and give the rest back. `serve` is to be cancelled next."""
        self._leaving = True
        if self._membership is None or self._link is None:
            return
        with suppress(TimeoutError, Gone):
            async with asyncio.timeout(grace_seconds):
                await self._membership.drain()
        with suppress(TimeoutError, Unreachable):
            async with asyncio.timeout(_LEAVE_SECONDS):
                await self._link.call("/v1/leave", Leave(self._id))

    async def _be_member(self, link: MasterLink, host: str, port: int, on_joined: Callable[[], None]) -> None:
        config, hostname = self._config, socket.gethostname()
        join = Join(
            self._id,
            config.name or f"{hostname}:{port}",
            url_of(config.access, host, port),
            config.slots,
            PYTHON_VERSION,
            hosts=tuple({hostname: 0, host: 0, config.name or hostname: 0}),
            local_paths=config.local_paths,
            memory_bytes=machine.memory_bytes(),
        )
        welcome = await link.call("/v1/join", join, Welcome, timeout_seconds=15)
        link.timeout_seconds = welcome.timeout_seconds
        log.info(
            "joined %s as %s, serving on %s with %d slots", link.url, join.name, join.address, join.slots
        )
        self._membership = Membership(self._id, welcome, link, self._pool, config.scratch)
        on_joined()
        await self._membership.run()

    async def _own_address(self, master: URL) -> str:
        while True:
            try:
                return await asyncio.to_thread(machine.address_towards, master.host or "", master.port or 0)
            except OSError as error:  # A container may start before its master's name exists.
                self._note_trouble(reason(error))
                await asyncio.sleep(0.5)

    async def _serve_fetch(self, request: web.Request) -> web.StreamResponse:
        return await serve_fetch(request, self._membership.outputs_of if self._membership else lambda _: None)

    def _note_trouble(self, why: str) -> None:
        now = asyncio.get_running_loop().time()
        if now - self._complained_at > _QUIET_SECONDS:
            self._complained_at = now
            log.warning("waiting for the master at %s (%s)", self._config.master, why)


def _host_to_bind(own: str, advertise: str | None) -> str:
    if advertise is None or is_loopback(advertise):
        return advertise or own
    return "0.0.0.0"  # The interface behind a name or a published port is not known.


def _new_id() -> str:
    return os.urandom(8).hex()
