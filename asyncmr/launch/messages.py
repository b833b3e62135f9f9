"""What a command and its keeper tell each other, as a line of JSON each."""

import asyncio
from typing import Any

import msgspec

from asyncmr.launch.base import Wanted

# A command may name as many inputs as its command line holds.
MAX_LINE_BYTES = 2**26


class Line(msgspec.Struct, frozen=True, tag=True):
    def encode(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


class Begin(Line, frozen=True):
    """The first line from the command that started the keeper."""

    wanted: Wanted
    token: str


class Attach(Line, frozen=True):
    """Asks for a `Usable`. `paths` are the files of this machine that the run names."""

    client: str
    paths: list[bytes]


class Expose(Line, frozen=True):
    """The workers may reach the client's file server, for as long as this connection lasts."""

    address: str


class Stay(Line, frozen=True):
    """`asyncmr up` has succeeded, so the cluster outlasts it."""


class Dismantle(Line, frozen=True):
    """From `asyncmr down`."""


class Usable(Line, frozen=True):
    """The master answers."""

    url: str
    sees_files: bool


class Staffed(Line, frozen=True):
    """Follows `Usable` once a worker has joined. `slots` is what the cluster should have when all have."""

    slots: int
    joined_workers: int


class Remark(Line, frozen=True):
    text: str


class Broken(Line, frozen=True):
    text: str


class Removed(Line, frozen=True):
    """The keeper's last line, if nothing of the cluster is left."""


type FromCommand = Attach | Expose | Stay | Dismantle
type FromKeeper = Usable | Staffed | Remark | Broken | Removed


async def read_line(reader: asyncio.StreamReader, kind: Any) -> Any:
    """None once the other side has gone."""
    try:
        return msgspec.json.decode(await reader.readuntil(), type=kind)
    except asyncio.IncompleteReadError, ConnectionError:
        return None
