"""Gathers an attempt's shuffle files from the tasks of earlier stages, as those finish."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

import aiohttp
from yarl import URL

from asyncmr.wire.attempts import Assignment, sum_of_digests
from asyncmr.wire.execution import Segment
from asyncmr.wire.http.calling import NETWORK_ERRORS, is_loopback, reason
from asyncmr.wire.workers import Fetch
from asyncmr.worker.job_store import ShuffleFiles
from asyncmr.worker.locations import Location, LocationFollower
from asyncmr.worker.transfer import download

_PARALLEL_HOLDERS = 4
_TASKS_PER_REQUEST = 5000
_RETRY_SECONDS = (0.05, 0.25, 0.7)
# Below this rate, compressing takes less time than it saves.
_SLOW_BYTES_PER_SECOND = 60e6
_MEASURABLE_BYTES = 256 * 1024
# Its own, since an embedded worker shares its process with a driver that may have seeded `random`.
_CHANCE = random.Random()

Wanted = dict[int, Location]
"""Where the files of some tasks of one stage are."""
_Batch = tuple[str, int]
"""One request fetches from one holder, for one edge."""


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
        self, peers: Peers, order: Assignment, locations: LocationFollower, local: ShuffleFiles
    ) -> None:
        self._peers, self._order, self._locations, self._local = peers, order, locations, local
        self._edges = {place: edge for place, edge in enumerate(order.spec.edges) if edge.kind != "summary"}
        # For each edge and each task of its source: that task's digest, and its segments.
        self._have: dict[int, dict[int, tuple[int, list[Segment]]]] = {place: {} for place in self._edges}
        self._wanted: dict[_Batch, Wanted] = defaultdict(dict)
        self._changes_read: dict[int, int] = {}
        self.seconds = 0.0

    async def gather(self) -> dict[int, tuple[tuple[Segment, ...], int]]:
        """For each edge, the segments in the order of its source's tasks, and the digest of those tasks."""
        active: dict[_Batch, tuple[asyncio.Task[None], Wanted]] = {}
        clock = asyncio.get_running_loop().time
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._read_changes()
                for batch, (task, wanted) in list(active.items()):
                    where = self._where(batch[1])
                    if task.done():
                        del active[batch]
                    elif any(where.get(number) != at for number, at in wanted.items()):
                        task.cancel()  # The master has given these files up.
                        self._changes_read.clear()
                if self._has_all() and not self._wanted and not active:
                    break
                waiting = [batch for batch in self._wanted if batch not in active]
                for batch in _CHANCE.sample(waiting, min(len(waiting), _PARALLEL_HOLDERS - len(active))):
                    if wanted := self._take_wanted(batch):
                        active[batch] = tasks.create_task(self._fetch(batch[1], wanted)), wanted
                if waiting and not active:
                    continue
                started = clock()
                events = [self._locations.changed, *(task for task, _ in active.values())]
                timeout = self._peers.timeout_seconds
                if not (await asyncio.wait(events, timeout=timeout, return_when=asyncio.FIRST_COMPLETED))[0]:
                    self._changes_read.clear()  # Ask again for what a complaint has not replaced.
                self.seconds += (clock() - started) * bool(active)
        return {
            place: (
                tuple(segment for number in range(len(have)) for segment in have[number][1]),
                sum_of_digests((number, digest) for number, (digest, _) in have.items()),
            )
            for place, have in self._have.items()
        }

    def _where(self, place: int) -> Wanted:
        return self._locations.where[self._edges[place].source]

    def _has_all(self) -> bool:
        return all(len(self._have[place]) == edge.tasks for place, edge in self._edges.items())

    def _read_changes(self) -> None:
        for place, edge in self._edges.items():
            changes, where = self._locations.changes[edge.source], self._where(place)
            for number in changes[self._changes_read.get(place, 0) :]:
                if (at := where.get(number)) and self._lacks(place, number, at):
                    self._wanted[at.holder, place][number] = at
            self._changes_read[place] = len(changes)

    def _lacks(self, place: int, number: int, at: Location) -> bool:
        have = self._have[place]
        return number not in have or have[number][0] != at.digest

    def _take_wanted(self, batch: _Batch) -> Wanted:
        listed, wanted, where = self._wanted[batch], Wanted(), self._where(batch[1])
        while listed and len(wanted) < _TASKS_PER_REQUEST:
            number, at = listed.popitem()
            if where.get(number) == at and self._lacks(batch[1], number, at):
                wanted[number] = at
        if not listed:
            del self._wanted[batch]
        return wanted

    async def _fetch(self, place: int, wanted: Wanted) -> None:
        source, attempts = next(iter(wanted.values())), sorted(at.attempt for at in wanted.values())
        try:
            found = await self._segments(place, source, attempts)
        except NETWORK_ERRORS as error:
            why = f"cannot fetch map output from {source.address} ({reason(error)}): is that port open to it?"
            await self._peers.complain(self._order.job, attempts, why, True)
            return
        for number, at in wanted.items():
            if (segments := found.get(at.attempt)) is not None:
                self._have[place][number] = at.digest, segments
        if missing := [attempt for attempt in attempts if found.get(attempt) is None]:
            await self._peers.complain(
                self._order.job, missing, f"found map output missing at {source.address}", False
            )

    async def _segments(
        self, place: int, source: Location, attempts: list[int]
    ) -> Mapping[int, list[Segment] | None]:
        if source.holder == self._peers.me:
            partition = self._edges[place].partition_of(self._order.number)
            return {attempt: self._local.segments(attempt, partition) for attempt in attempts}
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._peers.timeout_seconds
        for pause in _RETRY_SECONDS:
            try:
                return await self._download(place, source, attempts)
            except NETWORK_ERRORS:
                if clock() >= deadline:
                    raise
            await asyncio.sleep(pause)
        return await self._download(place, source, attempts)

    async def _download(self, place: int, source: Location, attempts: list[int]) -> dict[int, list[Segment]]:
        peers, clock = self._peers, asyncio.get_running_loop().time
        path = f"{self._local.folder}/attempt-{self._order.id}-edge-{place}-from-{source.holder}"
        is_remote = not is_loopback(URL(source.address).host or "")
        partition = self._edges[place].partition_of(self._order.number)
        fetch = Fetch(self._order.job, partition, tuple(attempts), compress=is_remote and peers.link_is_slow)
        timeout = aiohttp.ClientTimeout(
            sock_connect=peers.timeout_seconds / 2, sock_read=peers.timeout_seconds
        )
        started = clock()
        found, wire_bytes = await download(peers.session, source.address, fetch, path, timeout)
        if is_remote and wire_bytes > _MEASURABLE_BYTES:
            peers.link_is_slow = wire_bytes < _SLOW_BYTES_PER_SECOND * (clock() - started)
        return found
