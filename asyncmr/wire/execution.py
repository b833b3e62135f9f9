"""What an attempt is given to run with, and what it leaves on its worker's disk."""

import struct

from asyncmr.wire.attempts import Assignment, Outcome
from asyncmr.wire.jobs import ServedFiles, Settings
from asyncmr.wire.messages import Message

# A segment of a task's shuffle files: its partition, offset, length and checksum.
SPILLED_ROW = struct.Struct("=QQQQ")


class Segment(Message, frozen=True, array_like=True):
    """Part of a spill file. `source` is the attempt that wrote it."""

    source: int
    path: str
    offset: int
    length: int
    checksum: int


class EdgeInput(Message, frozen=True):
    """What came over one edge, in the order of the source's tasks."""

    segments: tuple[Segment, ...] = ()
    summaries: tuple[bytes, ...] = ()


class RunAttempt(Message, frozen=True, tag=True):
    """Tells a slot to run an attempt.

    Its spill files go to the folder `scratch`, under names that begin with `prefix`. `inputs` has an entry
    for each edge of its stage. `gpus` are the devices that it may use, as CUDA names them.
    """

    assignment: Assignment
    settings: Settings
    output: str
    scratch: str
    prefix: str
    code_dir: str = ""
    work_dir: str = ""
    inputs: tuple[EdgeInput, ...] = ()
    gpus: tuple[str, ...] = ()
    served: ServedFiles | None = None


class Finished(Message, frozen=True, tag=True):
    """`spilled` has a `SPILLED_ROW` for each segment that the attempt wrote, by partition."""

    outcome: Outcome
    spilled: bytes = b""


def program_path(scratch: str) -> str:
    return f"{scratch}/program"


def spill_path(scratch: str, prefix: str, partition: int) -> str:
    return f"{scratch}/{prefix}-reduce-{partition}"


def stage_folder(stage: int) -> str:
    """Where a stage's shuffle files are, below its job's scratch folder."""
    return f"stage-{stage}"
