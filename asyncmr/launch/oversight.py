"""What a keeper asks of its cluster's master."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from asyncmr.errors import AsyncmrError
from asyncmr.wire.http.access import Access
from asyncmr.wire.http.calling import MasterLink, open_session
from asyncmr.wire.jobs import ENDED, ClusterInfo, Presence

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 1.0
_WIND_DOWN_SECONDS = 60
_PATIENCE_SECONDS = 3


async def joined_slots(url: str, access: Access, enough: Callable[[], int]) -> list[int]:
    """The slots of each worker, once `enough()` workers have joined."""
    async with _linked(url, access) as link:
        pause_seconds = _FIRST_PAUSE_SECONDS
        while True:
            workers = await _workers(link)
            if len(workers) >= enough():
                return [worker["slots"] for worker in workers]
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(1.03 * pause_seconds, _LONGEST_PAUSE_SECONDS)


async def worker_at(url: str, access: Access, address: str) -> str | None:
    """The name of the worker at this `HOST:PORT`."""
    async with _linked(url, access) as link:
        return next((it["name"] for it in await _workers(link) if it["address"] == f"http://{address}"), None)


async def wind_down(url: str, access: Access, dead_clients: Iterable[str]) -> None:
    """Cancel the jobs, and wait until the master has deleted their staged files and temporary results."""
    with suppress(AsyncmrError, TimeoutError):
        async with asyncio.timeout(_WIND_DOWN_SECONDS), _linked(url, access) as link:
            while jobs := [job["id"] for job in await _jobs(link) if job["state"] not in ENDED]:
                for job in jobs:
                    await link.call(f"/v1/jobs/{job}/cancel", (), patience_seconds=_PATIENCE_SECONDS)
                await link.call(f"/v1/jobs/{jobs[0]}?wait_ms=1000", answer=bytes, wait_seconds=1)
            for client in dead_clients:
                path = f"/v1/presence?wait_ms={_WIND_DOWN_SECONDS * 1000}"
                leaving = Presence(client, (), leaving=True)
                await link.call(
                    path, leaving, ClusterInfo, wait_seconds=_WIND_DOWN_SECONDS, patience_seconds=0
                )


async def _workers(link: MasterLink) -> Any:
    return json.loads(await link.call("/api/workers", answer=bytes))["workers"]


async def _jobs(link: MasterLink) -> Any:
    return json.loads(await link.call("/api/jobs", answer=bytes, patience_seconds=_PATIENCE_SECONDS))["jobs"]


@asynccontextmanager
async def _linked(url: str, access: Access) -> AsyncIterator[MasterLink]:
    async with open_session(access) as session:
        yield MasterLink(url, session, lambda _: None)
