"""The messages between a worker and its slots, and between a worker and the template that forks them."""

import signal

from asyncmr.wire.attempts import BadRecord
from asyncmr.wire.jobs import Counters
from asyncmr.wire.messages import Message
from asyncmr.wire.profiles import Profile

DUMP_STACK = signal.SIGWINCH
"""Makes a slot write its stack to its pipe, even inside a call that holds the GIL.

A slot has no terminal to send it this signal, and it does no harm if a task has reset it.
"""


class Forget(Message, frozen=True, tag=True):
    """To a slot: the job is over, so drop what was loaded for it."""

    job: str


class Advance(Message, frozen=True, tag=True):
    """From a slot: its attempt has made progress. A slot that sends none for too long is killed."""

    fraction: float
    counters: Counters


class Observed(Message, frozen=True, tag=True):
    """From a slot, twice a second: its attempt's profile so far, its stack, and the file that it reads."""

    profile: Profile = ()
    stack: str = ""
    path: str = ""


class Fork(Message, frozen=True, tag=True):
    """To the template: start a slot.

    Its socket, stdout, stderr and the pipe for its stack are sent along as file descriptors.
    `control_groups` are the folders of the cgroups whose memory limits the template should watch.
    """

    slot: int
    control_groups: tuple[str, ...] = ()


class Signal(Message, frozen=True, tag=True):
    """To the template: send this signal to a slot."""

    slot: int
    number: int


class DeleteAtExit(Message, frozen=True, tag=True):
    """To the template: delete this folder when the worker is gone."""

    folder: str


class Exited(Message, frozen=True):
    """From the template: a slot's process has ended. `code` is negative for a signal.

    `announced` is the record, or the range of records, that the slot last noted as being in hand: see
    `task.crash_note`. `limit_bytes` is set if the template killed the slot to keep the worker within that
    much memory.
    """

    slot: int
    code: int
    peak_bytes: int = 0
    announced: BadRecord | None = None
    limit_bytes: int = 0
