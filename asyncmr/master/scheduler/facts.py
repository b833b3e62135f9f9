"""What has happened to a job. The journal stores these, so a change needs a new journal version."""

from typing import Literal, TypeAlias

from asyncmr.wire.attempts import Outcome
from asyncmr.wire.jobs import Phase
from asyncmr.wire.messages import Message

FinalState: TypeAlias = Literal["succeeded", "failed", "cancelled"]


class Started(Message, frozen=True, tag=True):
    at: float
    attempt: int
    phase: Phase
    number: int
    worker: str
    worker_name: str
    address: str
    backup: bool = False
    local: bool = False


class Ended(Message, frozen=True, tag=True):
    at: float
    attempt: int
    outcome: Outcome


class Dropped(Message, frozen=True, tag=True):
    """A finished map's output is gone. A `planned` loss costs the task nothing.

    If its holder is still there, it was `unreachable`, or the output was `damaged` or missing.
    """

    at: float
    number: int
    error: str
    planned: bool = False
    unreachable: bool = False
    damaged: bool = False


class Closing(Message, frozen=True, tag=True):
    """No more attempts will run: the output is to be committed, or cleaned up."""

    at: float
    result: FinalState
    error: str = ""


class Closed(Message, frozen=True, tag=True):
    at: float


Fact: TypeAlias = Started | Ended | Dropped | Closing | Closed
