"""What the scheduler wants done. The journal's effects are carried out before any other, or any reply."""

from msgspec import Struct

from asyncmr.master.scheduler.facts import Fact
from asyncmr.wire.jobs import JobSpec, Presence
from asyncmr.wire.workers import Join


class SaveJob(Struct, frozen=True):
    spec: JobSpec
    at: float


class Record(Struct, frozen=True):
    job: str
    fact: Fact


class ForgetJob(Struct, frozen=True):
    job: str


class SaveMember(Struct, frozen=True):
    """Store a worker or a client under its `id`. With no `member`, delete it."""

    id: str
    member: Join | Presence | None


class Wake(Struct, frozen=True):
    """A worker has new orders."""

    worker: str


class Close(Struct, frozen=True):
    """Commit or clean up a job's output, then call `Scheduler.closed`."""

    job: str


class Sweep(Struct, frozen=True):
    """Delete a departed client's temporary results, then call `Scheduler.swept`."""

    client: str
    temp_dirs: tuple[str, ...]


type Effect = SaveJob | Record | ForgetJob | SaveMember | Wake | Close | Sweep
