"""A whole worker: it serves shuffle files, joins the master, and runs tasks on its slots.

If the master declares it lost, or its machine's address changes, it deletes those files and joins again
under a new id. Each period under one id is a `Membership`.
"""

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

_WARNING_INTERVAL_SECONDS = 10
_LEAVE_SECONDS = 2
_WATCH_SECONDS = 0.5
_REJOIN_SECONDS = 60
_ALL_INTERFACES = ("0.0.0.0", "::")


class _AddressChanged(Exception):
    """The address that the worker joined with is no longer this machine's."""


@dataclass(frozen=True, slots=True)
class WorkerConfig:
    master: str
    access: Access
    scratch: str
    slots: int
    name: str = ""
    host: str | None = None
    port: int = 0
    advertise: str | None = None
    local_paths: tuple[str, ...] = ()


class Worker:
    def __init__(self, config: WorkerConfig, pool: SlotPool) -> None:
        self._config, self._pool = config, pool
        self._id = _new_id()
        self._former_id = ""
        self._membership: Membership | None = None
        self._link: MasterLink | None = None
        self._leaving = False
        self._warned_at = float("-inf")

    async def serve(self, on_joined: Callable[[], None] = lambda: None) -> None:
        """Work until cancelled, or until `leave` is done. An absent master is waited for without limit."""
        while not self._leaving:
            try:
                await self._serve_at_address(on_joined)
            except* _AddressChanged:
                log.warning("this machine's address has changed; joining again")
                await self._reset()

    async def leave(self, grace_seconds: float) -> None:
        """Finish what fits in the grace period, and give the rest back. `serve` is to be cancelled next."""
        self._leaving = True
        if self._membership:
            with suppress(TimeoutError, Gone):
                async with asyncio.timeout(grace_seconds):
                    await self._membership.drain()
        # Even with no membership, since the master may have taken a join whose answer is still on its way.
        await self._send_leave(self._id, _LEAVE_SECONDS if self._membership else 0)

    async def _serve_at_address(self, on_joined: Callable[[], None]) -> None:
        """Serve until the address changes. The HTTP session ends too, as its connections use that address."""
        config = self._config
        app = application(config.access, identity=lambda: self._id)
        app.router.add_post("/v1/shuffle", self._serve_fetch)
        async with open_session(config.access) as session, asyncio.TaskGroup() as tasks:
            link = self._link = MasterLink(config.master, session, self._warn_of_retry)
            advertise = config.advertise or await self._masters_own_name(link)
            host = config.host or _listening_host(advertise) or await self._own_address(link)
            async with listening(app, host, config.port, config.access) as port:
                advertised = advertise or (await self._own_address(link) if host in _ALL_INTERFACES else host)
                watching = None
                if not (advertise or is_loopback(advertised) or advertised == config.host):
                    watching = tasks.create_task(self._watch_address(link, advertised))
                await self._keep_joining(link, advertised, port, on_joined)
                if watching:
                    watching.cancel()

    async def _keep_joining(
        self, link: MasterLink, host: str, port: int, on_joined: Callable[[], None]
    ) -> None:
        while not self._leaving:
            with suppress(Gone):
                await self._join_and_work(link, host, port, on_joined)
            if not self._leaving:
                log.warning("the master has given this worker up; joining again")
                await self._reset()

    async def _reset(self) -> None:
        scratch = self._config.scratch
        if self._membership:
            self._former_id = self._id
        self._membership, self._id = None, _new_id()
        for name in os.listdir(scratch) if os.path.isdir(scratch) else ():
            await asyncio.to_thread(shutil.rmtree, f"{scratch}/{name}", ignore_errors=True)

    async def _send_leave(self, identity: str, patience_seconds: float) -> None:
        if self._link:
            with suppress(TimeoutError, UsageError, Gone):  # The master will miss our heartbeats.
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await self._link.call("/v1/leave", Leave(identity), patience_seconds=patience_seconds)

    async def _watch_address(self, link: MasterLink, address: str) -> None:
        """A container that is put back on its network may get another address."""
        while machine.has_address(address) or await self._own_address(link) == address:
            await asyncio.sleep(_WATCH_SECONDS)
        raise _AddressChanged

    async def _join_and_work(
        self, link: MasterLink, host: str, port: int, on_joined: Callable[[], None]
    ) -> None:
        config, hostname = self._config, socket.gethostname()
        join = Join(
            self._id,
            config.name or f"{hostname}:{port}",
            url_of(config.access, host, port),
            config.slots,
            PYTHON_VERSION,
            hosts=tuple(dict.fromkeys([hostname, host, config.name or hostname])),
            local_paths=config.local_paths,
            memory_bytes=machine.memory_bytes(),
            gpus=len(self._pool.gpus),
        )
        welcome = await self._join(link, join)
        link.timeout_seconds = welcome.timeout_seconds
        gpus = f" and the GPUs {', '.join(self._pool.gpus)}" if join.gpus else ""
        log.info(
            "joined %s as %s, serving on %s with %d slots%s",
            link.url,
            join.name,
            join.address,
            join.slots,
            gpus,
        )
        self._membership = Membership(self._id, welcome, link, self._pool, config.scratch)
        on_joined()
        await self._membership.run()

    async def _join(self, link: MasterLink, join: Join) -> Welcome:
        """A refused first join means wrong flags. A later one is retried, as the network may recover."""
        if self._former_id:
            await self._send_leave(self._former_id, 0)
        deadline = asyncio.get_running_loop().time() + _REJOIN_SECONDS
        while True:
            try:
                return await link.call("/v1/join", join, Welcome, timeout_seconds=15)
            except UsageError as refusal:
                if not self._former_id or asyncio.get_running_loop().time() > deadline:
                    raise
                self._warn_of_retry(str(refusal))
                await asyncio.sleep(_WATCH_SECONDS)

    async def _masters_own_name(self, link: MasterLink) -> str | None:
        """The master's name, if it is this machine's too and leads to loopback here, as on Debian.

        Other machines can do nothing with that address, but they know this one by the name.
        """
        name = URL(link.url).host or ""
        if is_loopback(name) or "localhost" in name or self._config.host not in (None, *_ALL_INTERFACES):
            return None
        return name if is_loopback(await self._own_address(link)) else None

    async def _own_address(self, link: MasterLink) -> str:
        master = URL(link.url)
        while True:
            try:
                return await asyncio.to_thread(machine.address_towards, master.host or "", master.port or 0)
            except OSError as error:  # A container may start before its master's name exists.
                self._warn_of_retry(reason(error))
                await asyncio.sleep(0.5)

    async def _serve_fetch(self, request: web.Request) -> web.StreamResponse:
        return await serve_fetch(
            request, self._membership.shuffle_files_of if self._membership else lambda _: None
        )

    def _warn_of_retry(self, why: str) -> None:
        now = asyncio.get_running_loop().time()
        if now - self._warned_at > _WARNING_INTERVAL_SECONDS:
            self._warned_at = now
            log.warning("waiting for the master at %s (%s)", master_url(self._config.master), why)


def _listening_host(advertise: str | None) -> str | None:
    """The address to listen on, so as to be reached at `advertise`."""
    if advertise is None or is_loopback(advertise):
        return advertise
    # The interface behind a name or a published port is not known.
    return "::" if ":" in advertise else "0.0.0.0"


def _new_id() -> str:
    return os.urandom(8).hex()
