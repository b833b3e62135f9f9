"""What the scheduler wants done. The journal's effects are carried out before any other, or any reply."""

from dataclasses import dataclass
from typing import TypeAlias

from asyncmr.master.scheduler.facts import Fact
from asyncmr.wire.jobs import JobSpec, Presence
from asyncmr.wire.workers import Join


@dataclass(frozen=True, slots=True)
class SaveJob:
    spec: JobSpec
    at: float


@dataclass(frozen=True, slots=True)
class Record:
    job: str
    fact: Fact


@dataclass(frozen=True, slots=True)
class ForgetJob:
    job: str


@dataclass(frozen=True, slots=True)
class SaveMember:
    """Store a worker or a client under its `id`. With no `member`, delete it."""

    id: str
    member: Join | Presence | None


@dataclass(frozen=True, slots=True)
class Wake:
    """A worker has new orders."""

    worker: str


@dataclass(frozen=True, slots=True)
class Close:
    """Commit or clean up a job's output, then call `Scheduler.closed`."""

    job: str


@dataclass(frozen=True, slots=True)
class Sweep:
    """Delete a departed client's temporary results, then call `Scheduler.swept`."""

    client: str
    temp_dirs: tuple[str, ...]


Effect: TypeAlias = SaveJob | Record | ForgetJob | SaveMember | Wake | Close | Sweep
