"""Keeps each job's statistics, and brings them up to date without holding the master up."""

import asyncio
import time
from weakref import WeakKeyDictionary

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.status.statistics import Statistics

# A few milliseconds of work, after which the master serves whoever waits.
_SLICE_ATTEMPTS = 500


class StatisticsCache:
    def __init__(self) -> None:
        self._statistics: WeakKeyDictionary[ScheduledJob, Statistics] = WeakKeyDictionary()

    def backlog(self, job: ScheduledJob) -> int:
        return len(job.history) - (self._statistics[job].seen if job in self._statistics else 0)

    async def read(self, job: ScheduledJob, patience_seconds: float = float("inf")) -> Statistics:
        """The job's statistics: up to date, unless that would take longer than `patience_seconds`."""
        if job not in self._statistics:
            self._statistics[job] = Statistics()
        statistics, deadline = self._statistics[job], time.monotonic() + patience_seconds
        while True:
            statistics.advance(job, _SLICE_ATTEMPTS)
            if not self.backlog(job) or time.monotonic() >= deadline:
                return statistics
            await asyncio.sleep(0)
