"""The messages between a worker and the master, and between two workers.

The master answers a worker's requests with `Orders`. These list all that the worker should have, and not what
has changed, so a lost or repeated message does no harm. Orders have a rising version. `seen`, in each
request, is the version of the last that the worker has carried out.
"""

import struct
from typing import Annotated

from msgspec import Meta

from asyncmr.wire.attempts import Assignment, AttemptStatus, Outcome
from asyncmr.wire.jobs import Code, Count, Id, ServedFiles, Settings
from asyncmr.wire.messages import Message

# An entry in the log of where shuffle files are: the stage, the task, the attempt that wrote them (0 if they
# are lost), their digest, and the index of the worker that holds them.
LOCATION = struct.Struct("<IIQQI")


class Join(Message, frozen=True):
    """A worker asks to join. `id` is new at each start, and `address` is the URL of its shuffle server.

    Tasks whose input is on one of its `hosts`, or below one of its `local_paths`, prefer this worker.
    """

    id: Id
    name: str
    address: str
    slots: Annotated[int, Meta(ge=1, le=4096)]
    python: str
    hosts: tuple[str, ...] = ()
    local_paths: tuple[str, ...] = ()
    memory_bytes: Count = 0
    gpus: Count = 0


class Welcome(Message, frozen=True):
    """The answer to `Join`: how often to send heartbeats, and after what silence a worker counts as lost."""

    heartbeat_seconds: float
    timeout_seconds: float


class LeaseRequest(Message, frozen=True):
    """A long-poll: the master answers as soon as it has orders that are newer than `seen`."""

    worker: str
    seen: int


class Heartbeat(Message, frozen=True):
    """`held` has each attempt whose report the master has not yet acknowledged.

    A worker that is `draining` is about to leave, and takes no more tasks. It takes none of the jobs
    whose packages it is `installing`.
    """

    worker: str
    seen: int
    held: tuple[AttemptStatus, ...] = ()
    draining: bool = False
    scratch_bytes: Count = 0
    scratch_free_bytes: Count = 0
    memory_used_bytes: Count = 0
    installing: tuple[str, ...] = ()


class Report(Message, frozen=True):
    worker: str
    seen: int
    attempt: int
    outcome: Outcome


class Complaint(Message, frozen=True):
    """The shuffle files of these attempts could not be fetched.

    If `unreachable`, the worker that holds them did not answer. Otherwise it answered that it lacks them.
    """

    worker: str
    seen: int
    job: str
    attempts: tuple[int, ...]
    error: str
    unreachable: bool


class Leave(Message, frozen=True):
    worker: str


class Orders(Message, frozen=True):
    """All that a worker should be running and keeping. It drops whatever is not listed.

    attempts           the ids of those that it should be running
    new                the assignments of those that were added since `seen`
    jobs               for each job, the stages whose shuffle files it should keep
    serving            for a draining worker: tasks elsewhere still need those files
    heartbeat_seconds  how often to send heartbeats, which is less often in a large cluster
    """

    version: int
    new: tuple[Assignment, ...] = ()
    attempts: tuple[int, ...] = ()
    jobs: dict[str, tuple[int, ...]] = {}
    serving: bool = False
    heartbeat_seconds: float = 0.0


class JobBrief(Message, frozen=True):
    """What a worker needs of a job, fetched once."""

    id: str
    client: str
    code: Code
    output: str
    settings: Settings
    served: ServedFiles | None = None


class Summaries(Message, frozen=True):
    """The summary of each of a stage's tasks, in order, and the stage's digest. See `wire.stages`."""

    digest: int
    summaries: tuple[bytes, ...]


class Locations(Message, frozen=True):
    """The next piece of a job's log of `LOCATION` entries. `cursor` asks for the piece after it.

    If `first` is set, the log starts afresh with this piece. `holders` continues the list that the entries
    index, with the id and the address of each worker that is new in it.
    """

    cursor: int
    first: bool
    entries: bytes
    holders: tuple[tuple[str, str], ...]


class Fetch(Message, frozen=True):
    """Asks a worker for one partition of the shuffle files that these attempts wrote."""

    job: str
    partition: int
    attempts: tuple[int, ...]
    compress: bool = False


class Delivery(Message, frozen=True):
    """The start of the reply to a `Fetch`.

    `segments` has the attempt, the length and the checksum of each segment that follows. `missing` are the
    attempts whose files the worker does not have.
    """

    segments: tuple[tuple[int, int, int], ...]
    missing: tuple[int, ...]
