"""Where a job's shuffle files are, as a log that each worker follows once for all its attempts."""

from asyncmr.master.scheduler.stage import Attempt, Task
from asyncmr.wire.workers import LOCATION, Locations

_PIECE_ENTRIES = 100_000


class LocationLog:
    """Cursors count from `base`, which is new at each start of the master.

    Workers hear of most entries in batches. `awaited_cursor` is the cursor after the last entry that cannot
    wait: one that completes a stage, so that tasks can run, or one that stops them from reading old files.
    """

    def __init__(self, base: int) -> None:
        self.base = self.awaited_cursor = base
        self._entries = bytearray()
        self._holder_numbers: dict[str, int] = {}
        self._holders: list[tuple[str, str]] = []
        self._holders_before: list[int] = [0]

    @property
    def cursor(self) -> int:
        return self.base + len(self._holders_before) - 1

    def add(self, attempt: Attempt, digest: int, completes_stage: bool) -> None:
        if attempt.worker not in self._holder_numbers:
            self._holder_numbers[attempt.worker] = len(self._holders)
            self._holders.append((attempt.worker, attempt.start.address))
        task = attempt.task
        self._append(task.stage.number, task.number, attempt.id, digest, self._holder_numbers[attempt.worker])
        if completes_stage:
            self.awaited_cursor = self.cursor

    def remove(self, task: Task) -> None:
        self._append(task.stage.number, task.number, 0, 0, 0)
        self.awaited_cursor = self.cursor

    def since(self, cursor: int) -> Locations:
        start = cursor - self.base if self.base <= cursor <= self.cursor else 0
        end = min(start + _PIECE_ENTRIES, self.cursor - self.base)
        return Locations(
            cursor=self.base + end,
            first=start == 0,
            entries=bytes(self._entries[start * LOCATION.size : end * LOCATION.size]),
            holders=tuple(self._holders[self._holders_before[start] : self._holders_before[end]]),
        )

    def _append(self, *entry: int) -> None:
        self._entries += LOCATION.pack(*entry)
        self._holders_before.append(len(self._holders))
