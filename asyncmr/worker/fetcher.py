"""Gathers an attempt's shuffle files from the tasks of earlier stages, as those finish."""

import asyncio
import os
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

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
# `--on ssh://` sets this to a proxy that reaches each worker through its host's sshd.
_DETOUR_VARIABLE = "ASYNCMR_SHUFFLE_DETOUR"
_TASKS_PER_REQUEST = 5000
_RETRY_SECONDS = (0.05, 0.25, 0.7)
# Below this rate, compressing takes less time than it saves.
_SLOW_BYTES_PER_SECOND = 60e6
_MEASURABLE_BYTES = 256 * 1024
# A generator of its own: an embedded worker shares its process with a driver that may have seeded `random`.
_RANDOM = random.Random()

Wanted = dict[int, Location]
"""For some tasks of one stage, by their numbers: where their shuffle files are."""
_Route = tuple[str, int]
"""What one request fetches for: the id of the worker that holds the files, and the index of an edge."""


@dataclass(slots=True)
class Peers:
    """How this worker, whose id is `me`, reaches the others.

    `complain` tells the master of files that cannot be fetched. It takes the job, the attempts that wrote
    them, the error, and whether their worker is unreachable. While `link_is_slow`, transfers are compressed.
    """

    me: str
    session: aiohttp.ClientSession
    timeout_seconds: float
    complain: Callable[[str, list[int], str, bool], Awaitable[None]]
    link_is_slow: bool = True
    detours: dict[str, str] = field(default_factory=dict)
    """The proxy for each address that has been reached only through one."""


class Fetcher:
    """Fetches for one attempt, from several workers at once. It asks again wherever files move to."""

    def __init__(
        self, peers: Peers, assignment: Assignment, locations: LocationFollower, local: ShuffleFiles
    ) -> None:
        self._peers, self._assignment, self._locations, self._local = peers, assignment, locations, local
        self._edges = {
            edge_index: edge
            for edge_index, edge in enumerate(assignment.spec.edges)
            if edge.kind != "summary"
        }
        # For each edge and each task of its source: that task's digest, and its segments.
        self._have: dict[int, dict[int, tuple[int, list[Segment]]]] = {
            edge_index: {} for edge_index in self._edges
        }
        self._wanted: dict[_Route, Wanted] = defaultdict(dict)
        self._changes_read: dict[int, int] = {}
        self.seconds = 0.0

    async def gather(self) -> dict[int, tuple[tuple[Segment, ...], int]]:
        """For each edge, the segments in the order of its source's tasks, and the digest of those tasks."""
        active: dict[_Route, tuple[asyncio.Task[None], Wanted]] = {}
        clock = asyncio.get_running_loop().time
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._read_changes()
                for route, (task, wanted) in list(active.items()):
                    where = self._where(route[1])
                    if task.done():
                        del active[route]
                    elif any(where.get(number) != at for number, at in wanted.items()):
                        task.cancel()  # The master has declared these files lost.
                        self._changes_read.clear()
                if self._has_all() and not self._wanted and not active:
                    break
                waiting = [route for route in self._wanted if route not in active]
                for route in _RANDOM.sample(waiting, min(len(waiting), _PARALLEL_HOLDERS - len(active))):
                    if wanted := self._take_wanted(route):
                        active[route] = tasks.create_task(self._fetch(route[1], wanted)), wanted
                if waiting and not active:
                    continue
                started = clock()
                events = [self._locations.changed, *(task for task, _ in active.values())]
                timeout = self._peers.timeout_seconds
                if not (await asyncio.wait(events, timeout=timeout, return_when=asyncio.FIRST_COMPLETED))[0]:
                    self._changes_read.clear()  # Nothing has changed: try the failed fetches again.
                if active:
                    self.seconds += clock() - started
        return {
            edge_index: (
                tuple(segment for number in range(len(have)) for segment in have[number][1]),
                sum_of_digests((number, digest) for number, (digest, _) in have.items()),
            )
            for edge_index, have in self._have.items()
        }

    def _where(self, edge_index: int) -> Wanted:
        return self._locations.where[self._edges[edge_index].source]

    def _has_all(self) -> bool:
        return all(len(self._have[edge_index]) == edge.tasks for edge_index, edge in self._edges.items())

    def _read_changes(self) -> None:
        for edge_index, edge in self._edges.items():
            changes, where = self._locations.changes[edge.source], self._where(edge_index)
            for number in changes[self._changes_read.get(edge_index, 0) :]:
                if (at := where.get(number)) and self._lacks(edge_index, number, at):
                    self._wanted[at.holder, edge_index][number] = at
            self._changes_read[edge_index] = len(changes)

    def _lacks(self, edge_index: int, number: int, at: Location) -> bool:
        have = self._have[edge_index]
        return number not in have or have[number][0] != at.digest

    def _take_wanted(self, route: _Route) -> Wanted:
        listed, wanted, where = self._wanted[route], Wanted(), self._where(route[1])
        while listed and len(wanted) < _TASKS_PER_REQUEST:
            number, at = listed.popitem()
            if where.get(number) == at and self._lacks(route[1], number, at):
                wanted[number] = at
        if not listed:
            del self._wanted[route]
        return wanted

    async def _fetch(self, edge_index: int, wanted: Wanted) -> None:
        source, attempts = next(iter(wanted.values())), sorted(at.attempt for at in wanted.values())
        try:
            found = await self._segments(edge_index, source, attempts)
        except NETWORK_ERRORS as error:
            why = f"cannot fetch map output from {source.address} ({reason(error)}): is that port open to it?"
            await self._peers.complain(self._assignment.job, attempts, why, True)
            return
        for number, at in wanted.items():
            if (segments := found.get(at.attempt)) is not None:
                self._have[edge_index][number] = at.digest, segments
        if missing := [attempt for attempt in attempts if found.get(attempt) is None]:
            await self._peers.complain(
                self._assignment.job, missing, f"found map output missing at {source.address}", False
            )

    async def _segments(
        self, edge_index: int, source: Location, attempts: list[int]
    ) -> Mapping[int, list[Segment] | None]:
        if source.holder == self._peers.me:
            partition = self._edges[edge_index].partition_of(self._assignment.number)
            return {attempt: self._local.segments(attempt, partition) for attempt in attempts}
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._peers.timeout_seconds
        for pause in _RETRY_SECONDS:
            try:
                return await self._download(edge_index, source, attempts)
            except NETWORK_ERRORS:
                if clock() >= deadline:
                    raise
            await asyncio.sleep(pause)
        return await self._download(edge_index, source, attempts)

    async def _download(
        self, edge_index: int, source: Location, attempts: list[int]
    ) -> dict[int, list[Segment]]:
        peers, clock = self._peers, asyncio.get_running_loop().time
        path = f"{self._local.folder}/attempt-{self._assignment.id}-edge-{edge_index}-from-{source.holder}"
        is_remote = not is_loopback(URL(source.address).host or "")
        partition = self._edges[edge_index].partition_of(self._assignment.number)
        fetch = Fetch(
            self._assignment.job, partition, tuple(attempts), compress=is_remote and peers.link_is_slow
        )
        timeout = aiohttp.ClientTimeout(
            sock_connect=peers.timeout_seconds / 2, sock_read=peers.timeout_seconds
        )
        started = clock()
        request = peers.session, source.address, fetch, path, timeout
        try:
            found, wire_bytes = await download(*request, peers.detours.get(source.address))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as direct_failure:
            if not (detour := os.environ.get(_DETOUR_VARIABLE)):
                raise
            try:
                found, wire_bytes = await download(*request, detour)
            except NETWORK_ERRORS:
                raise direct_failure from None
            peers.detours[source.address] = detour
        if is_remote and wire_bytes > _MEASURABLE_BYTES:
            peers.link_is_slow = wire_bytes < _SLOW_BYTES_PER_SECOND * (clock() - started)
        return found
