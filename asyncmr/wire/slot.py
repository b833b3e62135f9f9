"""Between a worker and its slots or their template, each message behind its length."""

import struct

from asyncmr.wire.attempts import BadRecord
from asyncmr.wire.jobs import Counters
from asyncmr.wire.messages import Message, pack

LENGTH = struct.Struct("<I")


class Forget(Message, frozen=True, tag=True):
    job: str


class Advance(Message, frozen=True, tag=True):
    """Sent only when the attempt has moved on."""

    fraction: float
    counters: Counters


class Fork(Message, frozen=True, tag=True):
    """To the template, with the new slot's socket, stdout and stderr as descriptors.

    `control_groups` are the folders of those whose memory limits the template is to watch.
    """

    slot: int
    control_groups: tuple[str, ...] = ()


class Signal(Message, frozen=True, tag=True):
    slot: int
    number: int


class DeleteAtExit(Message, frozen=True, tag=True):
    """To the template: delete this folder when the worker is gone."""

    folder: str


class Exited(Message, frozen=True):
    """From the template. `code` is negative for a signal; `announced` is the record that was in hand.

    With `limit_bytes`, the template killed the slot to keep the worker within that much memory.
    """

    slot: int
    code: int
    peak_bytes: int = 0
    announced: BadRecord | None = None
    limit_bytes: int = 0


def framed(message: Message) -> bytes:
    body = pack(message)
    return LENGTH.pack(len(body)) + body
