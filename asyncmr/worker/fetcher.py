"""Gathers one reducer's input: every map's segments of its partition, as the maps finish."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

import aiohttp
from yarl import URL

from asyncmr.wire.attempts import Assignment, add_digest
from asyncmr.wire.execution import Segment
from asyncmr.wire.http.calling import NETWORK_ERRORS, is_loopback, reason
from asyncmr.wire.workers import Fetch
from asyncmr.worker.job_store import MapOutputs
from asyncmr.worker.locations import Location, LocationFollower
from asyncmr.worker.transfer import download

_PARALLEL_HOLDERS = 4
_MAPS_PER_REQUEST = 5000
_RETRY_SECONDS = (0.05, 0.25, 0.7)
# Below this rate, compressing takes less time than it saves.
_SLOW_BYTES_PER_SECOND = 60e6
_MEASURABLE_BYTES = 256 * 1024
# Its own, since an embedded worker shares its process with a driver that may have seeded `random`.
_CHANCE = random.Random()

Wanted = dict[int, Location]


@dataclass(slots=True)
class Peers:
    """How this worker reaches the others. `complain` takes a job, attempts, why, and who is to blame."""

    me: str
    session: aiohttp.ClientSession
    timeout_seconds: float
    complain: Callable[[str, list[int], str, bool], Awaitable[None]]
    link_is_slow: bool = True


class Fetcher:
    def __init__(
        self, peers: Peers, order: Assignment, maps: int, locations: LocationFollower, local: MapOutputs
    ) -> None:
        self._peers, self._order, self._maps, self._locations, self._local = (
            peers,
            order,
            maps,
            locations,
            local,
        )
        self._have: dict[int, tuple[int, list[Segment]]] = {}
        self._wanted: dict[str, Wanted] = defaultdict(dict)
        self._changes_read = 0
        self.seconds = 0.0

    async def gather(self) -> tuple[tuple[Segment, ...], int]:
        """The segments in map order, and the digest of the maps' output that they come from."""
        active: dict[str, tuple[asyncio.Task[None], Wanted]] = {}
        clock = asyncio.get_running_loop().time
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._read_changes()
                for holder, (task, wanted) in list(active.items()):
                    if task.done():
                        del active[holder]
                    elif any(self._locations.where.get(number) != at for number, at in wanted.items()):
                        task.cancel()  # The master has given this output up.
                        self._changes_read = 0
                if len(self._have) == self._maps and not self._wanted and not active:
                    break
                waiting = [holder for holder in self._wanted if holder not in active]
                for holder in _CHANCE.sample(waiting, min(len(waiting), _PARALLEL_HOLDERS - len(active))):
                    if wanted := self._take_wanted(holder):
                        active[holder] = tasks.create_task(self._fetch(wanted)), wanted
                if waiting and not active:
                    continue
                started = clock()
                events = [self._locations.changed, *(task for task, _ in active.values())]
                timeout = self._peers.timeout_seconds
                if not (await asyncio.wait(events, timeout=timeout, return_when=asyncio.FIRST_COMPLETED))[0]:
                    self._changes_read = 0  # Ask again for what a complaint has not replaced.
                self.seconds += (clock() - started) * bool(active)
        digest = 0
        for number, (map_digest, _) in self._have.items():
            digest = add_digest(digest, number, map_digest)
        return tuple(segment for number in range(self._maps) for segment in self._have[number][1]), digest

    def _read_changes(self) -> None:
        changes = self._locations.changes
        for number in changes[self._changes_read :]:
            if (at := self._locations.where.get(number)) and self._lacks(number, at):
                self._wanted[at.holder][number] = at
        self._changes_read = len(changes)

    def _lacks(self, number: int, at: Location) -> bool:
        return number not in self._have or self._have[number][0] != at.digest

    def _take_wanted(self, holder: str) -> Wanted:
        listed, wanted = self._wanted[holder], Wanted()
        while listed and len(wanted) < _MAPS_PER_REQUEST:
            number, at = listed.popitem()
            if self._locations.where.get(number) == at and self._lacks(number, at):
                wanted[number] = at
        if not listed:
            del self._wanted[holder]
        return wanted

    async def _fetch(self, wanted: Wanted) -> None:
        source, attempts = next(iter(wanted.values())), sorted(at.attempt for at in wanted.values())
        try:
            found = await self._segments(source, attempts)
        except NETWORK_ERRORS as error:
            why = f"cannot fetch map output from {source.address} ({reason(error)}): is that port open to it?"
            await self._peers.complain(self._order.job, attempts, why, True)
            return
        for number, at in wanted.items():
            if (segments := found.get(at.attempt)) is not None:
                self._have[number] = at.digest, segments
        if missing := [attempt for attempt in attempts if found.get(attempt) is None]:
            await self._peers.complain(
                self._order.job, missing, f"found map output missing at {source.address}", False
            )

    async def _segments(self, source: Location, attempts: list[int]) -> Mapping[int, list[Segment] | None]:
        if source.holder == self._peers.me:
            return {attempt: self._local.segments(attempt, self._order.number) for attempt in attempts}
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._peers.timeout_seconds
        for pause in _RETRY_SECONDS:
            try:
                return await self._download(source, attempts)
            except NETWORK_ERRORS:
                if clock() >= deadline:
                    raise
            await asyncio.sleep(pause)
        return await self._download(source, attempts)

    async def _download(self, source: Location, attempts: list[int]) -> dict[int, list[Segment]]:
        peers, clock = self._peers, asyncio.get_running_loop().time
        path = f"{self._local.folder}/attempt-{self._order.id}-from-{source.holder}"
        is_remote = not is_loopback(URL(source.address).host or "")
        fetch = Fetch(
            self._order.job, self._order.number, tuple(attempts), compress=is_remote and peers.link_is_slow
        )
        timeout = aiohttp.ClientTimeout(
            sock_connect=peers.timeout_seconds / 2, sock_read=peers.timeout_seconds
        )
        started = clock()
        found, wire_bytes = await download(peers.session, source.address, fetch, path, timeout)
        if is_remote and wire_bytes > _MEASURABLE_BYTES:
            peers.link_is_slow = wire_bytes < _SLOW_BYTES_PER_SECOND * (clock() - started)
        return found
