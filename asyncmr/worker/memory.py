"""Chooses a slot to kill when the worker nears its memory limit, before the kernel has to choose.

Under control groups v2, Kubernetes and systemd answer the kernel's killing of one process by killing
the whole worker, with its other tasks and all its shuffle files. Under v1 only that process dies, so
there the kernel is left to it.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asyncmr.worker.machine import process_tree, resident_bytes

_MB = 2**20
# The kernel frees these before it kills: the page cache, and its own caches of names and inodes.
_RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")
# A little faster than a process can touch new pages.
_GROWTH_BYTES_PER_SECOND = 4096 * _MB
_SHORTEST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.005, 0.5


@dataclass(frozen=True, slots=True)
class Room:
    """How much memory is still free under a limit."""

    free_bytes: int
    limit_bytes: int

    @property
    def reserve_bytes(self) -> int:
        """Kept free, for what the slots may allocate between two checks."""
        return min(self.limit_bytes // 16, 256 * _MB)

    @property
    def spare_bytes(self) -> int:
        return self.free_bytes - self.reserve_bytes

    def safe_seconds(self, slots: int) -> float:
        """How long the next check can wait: the least time in which the slots could use up what is spare."""
        seconds = self.spare_bytes / (slots * _GROWTH_BYTES_PER_SECOND)
        return max(_SHORTEST_WAIT_SECONDS, min(_LONGEST_WAIT_SECONDS, seconds))


@dataclass(frozen=True, slots=True)
class Victim:
    """`pids` are the slot's process and then all that it started."""

    pids: list[int]
    size_bytes: int


def least_room(groups: Sequence[str], meminfo: Path = Path("/proc/meminfo")) -> Room | None:
    """The room under the tightest limit of `groups`: the worker's control group and those above it."""
    rooms = []
    for group in groups:
        with suppress(OSError, ValueError):
            if (limit_bytes := _number(group, "memory.max")) is not None:
                free_bytes = limit_bytes - (_number(group, "memory.current") or 0)
                stat = _table(Path(group, "memory.stat"))
                rooms.append(Room(free_bytes + sum(stat.get(name, 0) for name in _RECLAIMABLE), limit_bytes))
    if not rooms:
        return None
    least = min(rooms, key=lambda room: room.spare_bytes)
    return Room(least.free_bytes + _free_swap_bytes(groups, meminfo), least.limit_bytes)


def victim(room: Room, slots: Iterable[int]) -> Victim | None:
    """The largest slot, if memory is short and the slots hold enough of it for a kill to help."""
    if room.spare_bytes >= 0:
        return None
    candidates = [
        Victim(pids, sum(resident_bytes(pid, shared=False) for pid in pids))
        for pids in map(process_tree, slots)
    ]
    if sum(each.size_bytes for each in candidates) < room.reserve_bytes:
        return None
    return max(candidates, key=lambda each: each.size_bytes, default=None)


def _free_swap_bytes(groups: Sequence[str], meminfo: Path) -> int:
    """At its limit a group swaps if it may, and nothing is killed until that runs out too."""
    amounts = [0]
    with suppress(OSError):
        amounts = [_table(meminfo).get("SwapFree:", 0) * 1024]
    for group in groups if amounts[0] else ():
        if (limit_bytes := _number(group, "memory.swap.max")) is not None:
            amounts.append(limit_bytes - (_number(group, "memory.swap.current") or 0))
    return max(0, min(amounts))


def _number(group: str, name: str) -> int | None:
    """None for `max`, and for a setting that the group does not have."""
    with suppress(OSError, ValueError):
        return int(Path(group, name).read_text())
    return None


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}
