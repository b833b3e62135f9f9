"""Follows the master's log of where a job's shuffle files are, once for all of this worker's attempts."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from msgspec import Struct

from asyncmr.wire.http.calling import Gone, MasterLink
from asyncmr.wire.workers import LOCATION, Locations

_WAIT_SECONDS = 10


class Location(Struct, frozen=True):
    """The attempt whose shuffle files count for a task, and the worker that holds them."""

    attempt: int
    digest: int
    holder: str
    address: str


class LocationFollower:
    """This worker's copy of the log.

    `where[stage][task]` is the present location of a task's files. `changes[stage]` lists the tasks whose
    location has changed, in order, so that a fetcher need only read on from where it was. `changed` is
    completed, and replaced, whenever there is news.
    """

    def __init__(self, link: MasterLink, job: str) -> None:
        self._link, self._job = link, job
        self.where: dict[int, dict[int, Location]] = defaultdict(dict)
        self.changes: dict[int, list[int]] = defaultdict(list)
        self.changed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def follow(self) -> None:
        cursor, holders = 0, list[tuple[str, str]]()
        with suppress(Gone):
            while True:
                path = f"/v1/jobs/{self._job}/locations?cursor={cursor}&wait_ms={_WAIT_SECONDS * 1000}"
                piece = await self._link.call(path, answer=Locations, wait_seconds=2 * _WAIT_SECONDS)
                if piece.first:
                    holders.clear()
                    self.where.clear()
                cursor = piece.cursor
                holders += piece.holders
                for stage, number, attempt, digest, holder in LOCATION.iter_unpack(piece.entries):
                    self.changes[stage].append(number)
                    if attempt:
                        self.where[stage][number] = Location(attempt, digest, *holders[holder])
                    else:
                        self.where[stage].pop(number, None)
                self.changed.set_result(None)
                self.changed = asyncio.get_running_loop().create_future()
