"""What an attempt is given to run with, and what it leaves on its worker's disk."""

import struct

from asyncmr.wire.attempts import Assignment, Outcome
from asyncmr.wire.jobs import Settings
from asyncmr.wire.messages import Message

# A segment of a map's output: its partition, offset, length and checksum.
SPILLED_ROW = struct.Struct("=QQQQ")


class Segment(Message, frozen=True, array_like=True):
    """Part of a spill file. `source` is the map attempt that wrote it."""

    source: int
    path: str
    offset: int
    length: int
    checksum: int


class RunAttempt(Message, frozen=True, tag=True):
    """Spill files go to `scratch` under names that begin with `prefix`; `inputs` are a reducer's."""

    assignment: Assignment
    settings: Settings
    reducers: int
    output: str
    scratch: str
    prefix: str
    code_dir: str = ""
    work_dir: str = ""
    boundaries: bytes = b""
    inputs: tuple[Segment, ...] = ()
    part_digits: int = 5


class Finished(Message, frozen=True, tag=True):
    """`spilled` has a `SPILLED_ROW` for each segment that a map wrote, by partition."""

    outcome: Outcome
    spilled: bytes = b""


def program_path(scratch: str) -> str:
    return f"{scratch}/program"


def spill_path(scratch: str, prefix: str, partition: int) -> str:
    return f"{scratch}/{prefix}-reduce-{partition}"


def part_digits(maps: int, reducers: int) -> int:
    """How many digits the parts' numbers need for their names to sort in order."""
    return max(5, len(str((reducers or maps) - 1)))
