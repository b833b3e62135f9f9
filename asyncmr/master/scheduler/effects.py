"""What the scheduler wants done. The journal's effects are carried out before any other, or any reply."""

from msgspec import Struct

from asyncmr.master.scheduler.facts import Fact, RunRecord
from asyncmr.master.scheduler.members import Member
from asyncmr.wire.jobs import JobSpec


class SaveJob(Struct, frozen=True):
    spec: JobSpec
    at: float


class Record(Struct, frozen=True):
    job: str
    fact: Fact


class ForgetJob(Struct, frozen=True):
    job: str


class SaveRun(Struct, frozen=True):
    record: RunRecord


class ForgetRun(Struct, frozen=True):
    run: str


class SaveMember(Struct, frozen=True):
    """Store a worker, a lost worker or a client under its `id`. With no `member`, delete it."""

    id: str
    member: Member | None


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


Stored = SaveJob | Record | ForgetJob | SaveRun | ForgetRun | SaveMember
type Effect = Stored | Wake | Close | Sweep
