"""The workers and clients that the scheduler knows."""

from dataclasses import dataclass, field

from msgspec import Struct

from asyncmr.master.scheduler.stage import Attempt, Stage
from asyncmr.wire.jobs import Presence
from asyncmr.wire.workers import Heartbeat, Join


@dataclass(slots=True, eq=False)
class KnownWorker:
    """`version` is that of its orders; `jobs` gives, for each job it knows, the stages it has files of.

    `placement` keeps the last two fields. `reserved_for` is the stage for which the worker's free slots or
    GPUs stay empty. `filling_with` is the stage that was last given a slot there, until an attempt ends.
    """

    join: Join
    seen_at: float
    version: int
    draining: bool = False
    attempts: dict[int, Attempt] = field(default_factory=dict)
    jobs: dict[str, set[int]] = field(default_factory=dict)
    heartbeat: Heartbeat | None = None
    reserved_for: Stage | None = None
    filling_with: Stage | None = None

    @property
    def id(self) -> str:
        return self.join.id

    @property
    def slots(self) -> int:
        return self.join.slots

    @property
    def gpus(self) -> int:
        return self.join.gpus


class LostWorker(Struct, frozen=True):
    """With the attempts that it ran, and the number of finished tasks whose shuffle files it held."""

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
