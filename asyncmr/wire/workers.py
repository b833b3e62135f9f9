"""Between a worker and the master, and between two workers.

The master's `Orders` say what a worker should hold, not what has changed, and every reply carries
them. So any request may be lost, repeated or delayed.
"""

import struct
from typing import Annotated

from msgspec import Meta

from asyncmr.wire.attempts import Assignment, AttemptStatus, Outcome
from asyncmr.wire.jobs import Code, Count, Id, Settings
from asyncmr.wire.messages import Message

# A stage, one of its tasks, the attempt whose files count (0: they are gone), its digest, and its holder.
LOCATION = struct.Struct("<IIQQI")


class Join(Message, frozen=True):
    """`id` is new at each start. `address` is the URL of the worker's shuffle server."""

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
    heartbeat_seconds: float
    timeout_seconds: float


class LeaseRequest(Message, frozen=True):
    """The long-poll. `seen` is the version of the last orders that the worker followed."""

    worker: str
    seen: int


class Heartbeat(Message, frozen=True):
    """`held` lists every attempt whose report the master has not yet acknowledged."""

    worker: str
    seen: int
    held: tuple[AttemptStatus, ...] = ()
    draining: bool = False
    scratch_bytes: Count = 0
    scratch_free_bytes: Count = 0
    memory_used_bytes: Count = 0


class Report(Message, frozen=True):
    worker: str
    seen: int
    attempt: int
    outcome: Outcome


class Complaint(Message, frozen=True):
    """The shuffle files of these attempts could not be fetched; `unreachable` blames their holder."""

    worker: str
    seen: int
    job: str
    attempts: tuple[int, ...]
    error: str
    unreachable: bool


class Leave(Message, frozen=True):
    worker: str


class Orders(Message, frozen=True):
    """`new` has the attempts assigned since `seen`. Whatever is not in `attempts` or `jobs` is dropped.

    `jobs` gives, for each job, the stages whose shuffle files the worker is to keep.
    `serving` tells a draining worker that tasks elsewhere still want those files.
    `heartbeat_seconds` follows the size of the cluster.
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


class Summaries(Message, frozen=True):
    """Those of a stage's tasks, in order, and the digest of that stage."""

    digest: int
    summaries: tuple[bytes, ...]


class Locations(Message, frozen=True):
    """A piece of a job's log of `LOCATION` entries; it starts again if `first` is set.

    `holders` has the id and address of each holder that is new in this piece.
    """

    cursor: int
    first: bool
    entries: bytes
    holders: tuple[tuple[str, str], ...]


class Fetch(Message, frozen=True):
    job: str
    partition: int
    attempts: tuple[int, ...]
    compress: bool = False


class Delivery(Message, frozen=True):
    """Heads a fetch's reply: the attempt, length and checksum of each segment that follows."""

    segments: tuple[tuple[int, int, int], ...]
    missing: tuple[int, ...]
