"""Between a client and the master: a job, and how it is going."""

import enum
import errno
import os
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from asyncmr.errors import Reason
from asyncmr.wire.caching import CachePlace
from asyncmr.wire.messages import Message
from asyncmr.wire.packages import JobPackages
from asyncmr.wire.stages import StageSpec, TaskInput, check_graph

MAX_REDUCERS = 100_000
MAX_MAPS = 1_000_000
MAX_STAGES = 10_000
MAX_TASKS = 2_000_000
# Wide enough for the names that schedulers give, such as daily.scheduled__2027-01-08T00:00:00+00:00.
RUN_ID_PATTERN = r"\A[0-9A-Za-z][0-9A-Za-z_.:+=@-]{0,199}\Z"

type Id = Annotated[str, Meta(pattern=r"\A[0-9a-z][0-9a-z-]{0,63}\Z")]
type RunId = Annotated[str, Meta(pattern=RUN_ID_PATTERN)]
type Count = Annotated[int, Meta(ge=0)]
type Positive = Annotated[int, Meta(ge=1)]
type Counters = dict[str, int | float]
type JobState = Literal["running", "committing", "aborting", "succeeded", "failed", "cancelled"]

ENDED: tuple[JobState, ...] = ("succeeded", "failed", "cancelled")
BUILT_IN_COUNTERS = (
    "map_input_records",
    "map_output_records",
    "reduce_input_groups",
    "output_records",
    "skipped_records",
)


class Settings(Message, frozen=True, omit_defaults=False):
    """`single_file` is the path of an output that is one file. The job's `output` is then a folder nearby."""

    budget_bytes: Positive = 256 * 2**20
    max_attempts: Positive = 4
    task_timeout_seconds: Annotated[float, Meta(gt=0)] = 600.0
    backups: bool = True
    skip_bad_records: Count = 0
    overwrite: bool = False
    overwrite_partitions: bool = False
    single_file: str = ""
    priority: int = 0
    cache: CachePlace | None = None


class Code(Message, frozen=True):
    """A job's pickled functions, and the files that they need, by relative path.

    includes        some files are data from `--include`, so tasks run in the folder that holds them
    surroundings    a pickle of what the client has changed in its process, such as environment variables
    sets_variables  whether there are such variables, which may be secrets
    sizes           the lengths of the `contents` while those are sent apart: see `wire.http.bodies`
    packages        what the job's requirements have resolved to
    """

    program: bytes
    files: dict[str, bytes]
    files_digest: Id
    python: str
    includes: bool = False
    surroundings: bytes = b""
    sets_variables: bool = False
    sizes: tuple[Count, ...] = ()
    packages: JobPackages | None = None

    def without_logins(self) -> Code:
        return replace(self, packages=self.packages.without_logins()) if self.packages else self

    @property
    def contents(self) -> list[bytes]:
        return [self.program, *self.files.values()]

    def emptied(self) -> Code:
        sizes = tuple(map(len, self.contents))
        return replace(self, program=b"", files=dict.fromkeys(self.files, b""), sizes=sizes)

    def filled(self, contents: list[bytes]) -> Code:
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


class Note(Message, frozen=True):
    """Something that planning found worth telling the user."""

    title: str
    advice: str


class EarlierWork(Message, frozen=True):
    """The counters and skipped records of the steps that computed what a job reads from `persist()`.

    They are added to the job's own, so that its receipt covers them too. Each record that was `skipped` is
    given as its place, its text, its file and the traceback.
    """

    counters: Counters = {}
    skipped: tuple[tuple[str, str, str, str], ...] = ()


class RunSpec(Message, frozen=True):
    """The run that a job is a step of: see `wire.runs`.

    `command` is set if the user chose the `id`. It is a digest of what the user typed, by which another
    command under the same id is told apart. The run `resumes` if it has the kept work of an earlier try.
    """

    id: RunId
    name: str
    output: str = ""
    is_driver: bool = False
    command: str = ""
    resumes: bool = False

    @property
    def may_have_written(self) -> bool:
        """Whether an output could hold what an earlier try of this run left."""
        return self.resumes or bool(self.command)


class RunMark(Message, frozen=True):
    """What a receipt says of the run that wrote it: see `output.run_marks`.

    `counters` are given if they are not the receipt's own, and `files` if the receipt is not in the output.
    """

    id: str
    command: str = ""
    done: bool = False
    counters: Counters | None = None
    files: str = ""


class ServedFiles(Message, frozen=True):
    """How to reach the client's file server, which holds the job's local paths: see `asyncmr.served`."""

    address: str
    certificate: str
    secret: str

    def __repr__(self) -> str:
        return f"ServedFiles({self.address!r})"


class JobSpec(Message, frozen=True):
    """A whole plan. Its stages are in an order in which they could run.

    `inputs` has, for each stage, the input of each task; or nothing, if the stage reads only other stages.
    `outputs` has the folders below `output` that it writes, or "" for `output` itself, each with a
    description of the reader that suits it. The `run` ends with the job that `is_last`. The master sets
    `step`, the job's number in its run.
    """

    id: Id
    name: str
    client: Id
    code: Code
    stages: Annotated[list[StageSpec], Meta(min_length=1, max_length=MAX_STAGES)]
    inputs: list[list[TaskInput]]
    output: str
    settings: Settings
    outputs: dict[str, str] = field(default_factory=lambda: {"": ""})
    temporary: bool = False
    notes: tuple[Note, ...] = ()
    earlier: EarlierWork = EarlierWork()
    run: RunSpec | None = None
    is_last: bool = False
    step: int = 1
    served: ServedFiles | None = None

    def __post_init__(self) -> None:
        if sum(stage.tasks for stage in self.stages) > MAX_TASKS:
            raise ValueError(f"a job may have {MAX_TASKS:,} tasks")
        check_graph(self.stages, self.inputs)

    @property
    def run_id(self) -> str:
        return self.run.id if self.run else self.id


class StageStatus(Message, frozen=True):
    """`operators` says what the stage does, where its name does not."""

    name: str
    tasks: int
    running: int
    done: int
    fraction: float
    operators: str = ""


class Obstacle(enum.Enum):
    """Why a running job cannot go on."""

    NO_WORKER = "no worker"
    NO_SLOT = "no slot"
    NO_FIT_SLOT = "no fit slot"
    TOO_FEW_SLOTS = "too few slots"
    TOO_FEW_GPUS = "too few gpus"
    INSTALLING = "installing"

    @property
    def waiting_for(self) -> str:
        return _WAITING_FOR[self]

    @property
    def cure(self) -> str:
        """What the user can do about it, if anything."""
        return _CURES.get(self, "")

    def __str__(self) -> str:
        return f"{self.waiting_for}: {self.cure}" if self.cure else self.waiting_for


_WAITING_FOR = {
    Obstacle.NO_WORKER: "a worker",
    Obstacle.NO_SLOT: "a free slot",
    Obstacle.NO_FIT_SLOT: "a free slot on a worker where it has not failed",
    Obstacle.TOO_FEW_SLOTS: "a worker with as many slots as cpus= asks for",
    Obstacle.TOO_FEW_GPUS: "a worker with as many GPUs as gpus= asks for",
    Obstacle.INSTALLING: "its packages to be installed",
}
_CURES = {
    Obstacle.NO_WORKER: "start one with `python -m asyncmr.worker --master URL`",
    Obstacle.TOO_FEW_SLOTS: "start one with more --slots, or lower cpus=",
    Obstacle.TOO_FEW_GPUS: "start one with more --gpus, or lower gpus=",
    Obstacle.INSTALLING: "each worker installs them once, and keeps them",
}


class Printed(Message, frozen=True):
    """What an attempt has printed. Until it `is_final`, this is only the end of the text."""

    attempt: int
    text: str
    is_final: bool


class JobStatus(Message, frozen=True):
    """`stages` leaves out those that only sample or repair. `reuse` says what came from a cache, at the end.

    `filters` then says what the first few filters have dropped. `step` is the job's number in its run.

    A client that asks with `?prints=0` gets `prints`, and asks the next time with the `prints_cursor`. An
    attempt that has ended is then listed once, and one that is running every time.
    """

    id: str
    name: str
    state: JobState
    stages: tuple[StageStatus, ...]
    counters: Counters
    seconds: float
    input_bytes: int
    error: str = ""
    obstacle: Obstacle | None = None
    prints: tuple[Printed, ...] = ()
    prints_cursor: int = 0
    reason: Reason | None = None
    reuse: str = ""
    filters: tuple[str, ...] = ()
    step: int = 1


class Presence(Message, frozen=True):
    """A client's heartbeat. Its temporary results are in a folder of its own in each of `temp_dirs`."""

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
