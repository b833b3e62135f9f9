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

from asyncmr.errors import UsageError
from asyncmr.wire.http.access import Access
from asyncmr.wire.http.calling import Gone, MasterLink, is_loopback, master_url, open_session, reason
from asyncmr.wire.http.serving import application, listening, url_of
from asyncmr.wire.messages import PYTHON_VERSION
from asyncmr.wire.workers import Join, Leave, Welcome
from asyncmr.worker import machine
from asyncmr.worker.membership import Membership
from asyncmr.worker.pool import SlotPool
from asyncmr.worker.transfer import serve_fetch

log = logging.getLogger("asyncmr.worker")

_QUIET_SECONDS = 10
_LEAVE_SECONDS = 2
_WATCH_SECONDS = 0.5
_REJOIN_SECONDS = 60
_ANY = ("0.0.0.0", "::")


class _Moved(Exception):
    """The address that the worker joined with is no longer this machine's."""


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
        self._former_id = ""
        self._membership: Membership | None = None
        self._link: MasterLink | None = None
        self._leaving = False
        self._complained_at = float("-inf")

    async def serve(self, on_joined: Callable[[], None] = lambda: None) -> None:
        """Work until cancelled or gone after `leave`, however long the master is away."""
        while not self._leaving:
            try:
                await self._serve_here(on_joined)
            except* _Moved:
                log.warning("this machine's address has changed; joining again")
                await self._start_afresh()

    async def leave(self, grace_seconds: float) -> None:
        """Finish what fits in the grace period, and give the rest back. `serve` is to be cancelled next."""
        self._leaving = True
        if self._membership:
            with suppress(TimeoutError, Gone):
                async with asyncio.timeout(grace_seconds):
                    await self._membership.drain()
        # Also with no membership: the master may have taken a join whose answer is still on its way.
        await self._say_goodbye(self._id, _LEAVE_SECONDS if self._membership else 0)

    async def _serve_here(self, on_joined: Callable[[], None]) -> None:
        """Serve at one address. The session is as short-lived, since its connections start from there."""
        config = self._config
        app = application(config.access, identity=lambda: self._id)
        app.router.add_post("/v1/shuffle", self._serve_fetch)
        async with open_session(config.access) as session, asyncio.TaskGroup() as tasks:
            link = self._link = MasterLink(config.master, session, self._note_trouble)
            if link.url.startswith("https:") and not config.access.tls_cert:
                log.warning("the shuffle, and with it the token, is not encrypted: give --tls-cert")
            host = config.host or _host_behind(config.advertise) or await self._own_address(link)
            async with listening(app, host, config.port, config.access) as port:
                advertised = config.advertise or (await self._own_address(link) if host in _ANY else host)
                watching = None
                if not (config.advertise or is_loopback(advertised) or advertised == config.host):
                    watching = tasks.create_task(self._watch_address(link, advertised))
                await self._stay_member(link, advertised, port, on_joined)
                if watching:
                    watching.cancel()

    async def _stay_member(
        self, link: MasterLink, host: str, port: int, on_joined: Callable[[], None]
    ) -> None:
        task = asyncio.current_task()
        assert task
        while not self._leaving:
            cancellations = task.cancelling()
            try:
                await self._be_member(link, host, port, on_joined)
            except* Gone:
                pass
            # Before Python 3.13, a task group that fails as it is cancelled loses the cancellation.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError
            if not self._leaving:
                log.warning("the master has given this worker up; joining again")
                await self._start_afresh()

    async def _start_afresh(self) -> None:
        scratch = self._config.scratch
        if self._membership:
            self._former_id = self._id
        self._membership, self._id = None, _new_id()
        for name in os.listdir(scratch) if os.path.isdir(scratch) else ():
            await asyncio.to_thread(shutil.rmtree, f"{scratch}/{name}", ignore_errors=True)

    async def _say_goodbye(self, identity: str, patience_seconds: float) -> None:
        if self._link:
            with suppress(TimeoutError, UsageError, Gone):  # Then the master finds out by the silence.
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await self._link.call("/v1/leave", Leave(identity), patience_seconds=patience_seconds)

    async def _watch_address(self, link: MasterLink, address: str) -> None:
        """A container that is put back on its network may get another address."""
        while machine.has_address(address) or await self._own_address(link) == address:
            await asyncio.sleep(_WATCH_SECONDS)
        raise _Moved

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
        welcome = await self._join(link, join)
        link.timeout_seconds = welcome.timeout_seconds
        log.info(
            "joined %s as %s, serving on %s with %d slots", link.url, join.name, join.address, join.slots
        )
        self._membership = Membership(self._id, welcome, link, self._pool, config.scratch)
        on_joined()
        await self._membership.run()

    async def _join(self, link: MasterLink, join: Join) -> Welcome:
        """A first refusal is a mistake in the flags. A later one may be a network that is still healing."""
        if self._former_id:
            await self._say_goodbye(self._former_id, 0)
        deadline = asyncio.get_running_loop().time() + _REJOIN_SECONDS
        while True:
            try:
                return await link.call("/v1/join", join, Welcome, timeout_seconds=15)
            except UsageError as refusal:
                if not self._former_id or asyncio.get_running_loop().time() > deadline:
                    raise
                self._note_trouble(str(refusal))
                await asyncio.sleep(_WATCH_SECONDS)

    async def _own_address(self, link: MasterLink) -> str:
        master = URL(link.url)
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
            log.warning("waiting for the master at %s (%s)", master_url(self._config.master), why)


def _host_behind(advertise: str | None) -> str | None:
    if advertise is None or is_loopback(advertise):
        return advertise
    # The interface behind a name or a published port is not known.
    return "::" if ":" in advertise else "0.0.0.0"


def _new_id() -> str:
    return os.urandom(8).hex()
