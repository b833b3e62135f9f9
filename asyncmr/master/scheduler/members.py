"""The workers and clients that the scheduler knows."""

from dataclasses import dataclass, field

from asyncmr.master.scheduler.stage import Attempt, Stage
from asyncmr.wire.jobs import Presence
from asyncmr.wire.messages import Message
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

    def is_installing(self, job: str) -> bool:
        return self.heartbeat is not None and job in self.heartbeat.installing


class LostWorker(Message, frozen=True):
    """With the number of attempts that it ran, and of finished tasks whose shuffle files it held.

    `attempts` has the job and the name of the first few. The journal stores this.
    """

    join: Join
    at: float
    left: bool
    attempts: tuple[tuple[str, str], ...]
    attempt_count: int
    map_outputs: int
    why: str = ""


type Member = Join | Presence | LostWorker


@dataclass(slots=True, eq=False)
class KnownClient:
    presence: Presence
    seen_at: float
    gone: bool = False
    sweeping: bool = False
