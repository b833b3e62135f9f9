"""Between a client and the master: a job, and how it is going."""

import errno
import os
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta
from msgspec.structs import replace

from asyncmr.wire.messages import Message

MAX_REDUCERS = 100_000
MAX_MAPS = 1_000_000

Id: TypeAlias = Annotated[str, Meta(pattern=r"\A[0-9a-z][0-9a-z-]{0,63}\Z")]
Count: TypeAlias = Annotated[int, Meta(ge=0)]
Positive: TypeAlias = Annotated[int, Meta(ge=1)]
Counters: TypeAlias = dict[str, int | float]
Phase: TypeAlias = Literal["sample", "map", "reduce", "schema", "mend"]
JobState: TypeAlias = Literal["running", "committing", "aborting", "succeeded", "failed", "cancelled"]

ENDED: tuple[JobState, ...] = ("succeeded", "failed", "cancelled")
BUILT_IN_COUNTERS = (
    "map_input_records",
    "map_output_records",
    "reduce_input_groups",
    "output_records",
    "skipped_records",
)


class Settings(Message, frozen=True, omit_defaults=False):
    """`single_file` is the path of an output that is one file. The job's `output` is then beside it."""

    budget_bytes: Positive = 256 * 2**20
    max_attempts: Positive = 4
    task_timeout_seconds: Annotated[float, Meta(gt=0)] = 600.0
    backups: bool = True
    skip_bad_records: Count = 0
    overwrite: bool = False
    overwrite_partitions: bool = False
    single_file: str = ""


class MapInput(Message, frozen=True):
    """The input of one task. `splits` is a pickle, which only a slot opens; `path` is its largest file."""

    splits: bytes
    size_bytes: Count
    path: str
    files: Count = 1
    hosts: tuple[str, ...] = ()


class Code(Message, frozen=True):
    """A job's pickled functions, and the files that they need, by relative path.

    With `includes`, some of the files are data, so tasks run in the folder that holds them.
    `surroundings` is a pickle too, of what the client has changed in its process.
    `sizes` are those of the `contents` while these travel apart.
    """

    program: bytes
    files: dict[str, bytes]
    files_digest: Id
    python: str
    includes: bool = False
    surroundings: bytes = b""
    sets_variables: bool = False
    sizes: tuple[Count, ...] = ()

    @property
    def contents(self) -> list[bytes]:
        return [self.program, *self.files.values()]

    def emptied(self) -> "Code":
        sizes = tuple(map(len, self.contents))
        return replace(self, program=b"", files=dict.fromkeys(self.files, b""), sizes=sizes)

    def filled(self, contents: list[bytes]) -> "Code":
        return replace(
            self, program=contents[0], files=dict(zip(self.files, contents[1:], strict=True)), sizes=()
        )

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self.contents))

    def write_files(self, folder: str) -> None:
        os.mkdir(folder)
        for name, content in self.files.items():
            path = Path(folder, name)
            if not path.resolve().is_relative_to(Path(folder).resolve()):
                raise OSError(errno.EINVAL, "it is outside the job's folder", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o700)  # It may be a program.


class JobSpec(Message, frozen=True):
    """`reducers` is 0 for a map-only job. `notes` are what planning found worth telling the user."""

    id: Id
    name: str
    client: Id
    code: Code
    maps: Annotated[list[MapInput], Meta(max_length=MAX_MAPS)]
    reducers: Annotated[int, Meta(ge=0, le=MAX_REDUCERS)]
    output: str
    settings: Settings
    temporary: bool = False
    sample: MapInput | None = None
    notes: tuple[str, ...] = ()


class PhaseStatus(Message, frozen=True):
    tasks: int
    running: int
    done: int
    fraction: float


class JobStatus(Message, frozen=True):
    """`waiting_for` is set while a running job cannot go on. `printed` samples its tasks' output."""

    id: str
    name: str
    state: JobState
    maps: PhaseStatus
    reduces: PhaseStatus
    counters: Counters
    seconds: float
    input_bytes: int
    error: str = ""
    waiting_for: str = ""
    printed: str = ""


class Presence(Message, frozen=True):
    """A client is alive, and its temporary results are in folders of its name below `temp_dirs`."""

    client: Id
    temp_dirs: tuple[str, ...] = ()
    leaving: bool = False


class ClusterInfo(Message, frozen=True):
    slots: int
    presence_seconds: float


def surroundings_path(scratch: str) -> str:
    return f"{scratch}/surroundings"


def temp_folder(temp_dir: str, client: str) -> str:
    return f"{temp_dir.rstrip('/')}/_asyncmr-{client}"


def add_counters(total: Counters, more: Counters, sign: int = 1) -> None:
    for name, number in more.items():
        total[name] = counter_value(total.get(name, 0) + sign * number)


def counter_value(number: float) -> float:
    """A count past 64 bits goes on as a float."""
    return number if -(2**63) <= number < 2**63 else float(number)
