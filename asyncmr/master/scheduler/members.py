"""The workers and clients that the scheduler knows."""

from dataclasses import dataclass, field

from asyncmr.master.scheduler.tasks import Attempt
from asyncmr.wire.jobs import Presence
from asyncmr.wire.workers import Heartbeat, Join


@dataclass(slots=True, eq=False)
class KnownWorker:
    """`version` is that of its orders; `jobs` are those for which it may have files."""

    join: Join
    seen_at: float
    version: int
    draining: bool = False
    attempts: dict[int, Attempt] = field(default_factory=dict)
    jobs: set[str] = field(default_factory=set)
    heartbeat: Heartbeat | None = None

    @property
    def id(self) -> str:
        return self.join.id

    @property
    def slots(self) -> int:
        return self.join.slots


@dataclass(frozen=True, slots=True)
class LostWorker:
    """With the attempts that it ran, and the number of finished maps whose output it held."""

    join: Join
    at: float
    left: bool
    attempts: tuple[Attempt, ...]
    map_outputs: int
    why: str = ""


@dataclass(slots=True, eq=False)
class KnownClient:
    presence: Presence
    seen_at: float
    gone: bool = False
    sweeping: bool = False
