"""The reads whose results may still be in this process, by the objects that may hold those."""

from collections.abc import Collection, Hashable, Iterable

from asyncmr.task.observing.memory import Snapshot, users_modules
from asyncmr.wire.fingerprints import Observation

EVERYWHERE = "everywhere"
"""The key for reads that count for all later tasks."""

# Each later task would list them all again. Past this, such tasks are not cached.
_MAX_READS = 10_000
# A reader of more than this is taken to read for each record, and to keep nothing.
_MAX_UNSEEN_READS = 64


class Kept:
    """Keys are those of `Snapshot.held`. If it `is_lost`, it no longer knows all that may have been kept."""

    def __init__(self) -> None:
        self.is_lost = False
        self._reads: dict[Hashable, dict[Observation, None] | None] = {EVERYWHERE: {}}
        self._unseen: dict[Hashable, dict[Observation, None] | None] = {}
        self._jobs: dict[Hashable, str] = {}

    @property
    def has_holders(self) -> bool:
        return len(self._reads) > 1

    def add(self, key: Hashable, reads: Iterable[Observation], job: str = "") -> None:
        self._reads[key] = _extended(self._reads.get(key, {}), reads, _MAX_READS)
        self._jobs[key] = job if self._jobs.get(key, job) == job else ""
        self.is_lost |= self._reads[EVERYWHERE] is None

    def add_unseen(self, reader: Hashable, reads: Collection[Observation]) -> None:
        """For a `reader` that may keep them where no snapshot looks, as in a library's own cache."""
        self.add(EVERYWHERE, (each for each in reads if each.kind in ("variable", "environment")))
        paths = (each for each in reads if each.kind not in ("variable", "environment"))
        self._unseen[reader] = _extended(self._unseen.get(reader, {}), paths, _MAX_UNSEEN_READS)

    def reads_behind(self, snapshot: Snapshot | None) -> list[Observation] | None:
        """All that counts for a task which can reach what is in the snapshot. None if that is not known."""
        keys = snapshot.held if snapshot and snapshot.is_whole else self._reads
        groups = [reads for key, reads in self._reads.items() if key == EVERYWHERE or key in keys]
        if self.is_lost or None in groups:
            return None
        return [each for group in (*groups, *self._unseen.values()) for each in group or ()]

    def forget(self, job: str, lasting: Iterable[object]) -> None:
        """Drop the holders that ended with a job, whose ids others will get. Those in `lasting` stay."""
        if keys := [key for key, its_job in self._jobs.items() if its_job == job]:
            left = Snapshot([*lasting, *users_modules()], {}, "")
            for key in keys:
                if left.is_whole and key not in left.held:
                    del self._reads[key], self._jobs[key]


def _extended(
    reads: dict[Observation, None] | None, more: Iterable[Observation], limit: int
) -> dict[Observation, None] | None:
    if reads is not None:
        reads.update(dict.fromkeys(more))
    return reads if reads is not None and len(reads) <= limit else None
