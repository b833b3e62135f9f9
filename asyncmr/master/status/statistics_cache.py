"""Keeps each job's statistics, and brings them up to date without holding the master up."""

import asyncio
import time
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.status.statistics import Statistics

# A few milliseconds of work, after which the master serves whoever waits.
_SLICE_ATTEMPTS = 500


class StatisticsCache:
    def __init__(self) -> None:
        self._statistics: WeakKeyDictionary[ScheduledJob, Statistics] = WeakKeyDictionary()

    def backlog(self, job: ScheduledJob) -> int:
        return self._of(job).backlog(job)

    async def read(self, job: ScheduledJob, patience_seconds: float = float("inf")) -> Statistics:
        """The job's statistics: up to date, unless that would take longer than `patience_seconds`."""
        statistics, deadline = self._of(job), time.monotonic() + patience_seconds
        while True:
            statistics.advance(job, _SLICE_ATTEMPTS)
            if not self.backlog(job) or time.monotonic() >= deadline:
                return statistics
            await asyncio.sleep(0)

    async def read_all(
        self, jobs: Iterable[ScheduledJob], patience_seconds: float = float("inf")
    ) -> dict[ScheduledJob, Statistics]:
        """As `read`, with one patience for all of them."""
        deadline, statistics = time.monotonic() + patience_seconds, {job: self._of(job) for job in jobs}
        for job, its in statistics.items():
            if its.backlog(job) and (seconds_left := deadline - time.monotonic()) > 0:
                await self.read(job, seconds_left)
                await asyncio.sleep(0)
        return statistics

    def _of(self, job: ScheduledJob) -> Statistics:
        if job not in self._statistics:
            self._statistics[job] = Statistics()
        return self._statistics[job]
