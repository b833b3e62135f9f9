"""A plan: the stages of a job, before it is known how many tasks each will have.

The code in it can be pickled at once. `layout` then lists the input, and makes from the plan what the master
is given.
"""

from typing import Literal

from msgspec import Struct

from asyncmr.formats.base import Writer
from asyncmr.plan.declared import Declared
from asyncmr.plan.inputs import ListedInput
from asyncmr.task.job_stages import JobStage
from asyncmr.task.program import Program, Work
from asyncmr.wire.stages import FilterLabel


class FromFiles(Struct, frozen=True):
    """A stage whose tasks are cut from files.

    inputs   each has two feeds in the stage's source: see `ListedInput.readers`
    even     its tasks run none of the user's functions, so they take about equal times
    waves    for `limit`, the number of stages that read the files in turn. This one has the first tasks,
             and a `LaterWave` has each further share
    by_file  each file is one task, even an empty one
    records  for `mr.items`, the number of records; otherwise 0
    """

    inputs: tuple[ListedInput, ...]
    even: bool = False
    waves: int = 1
    by_file: bool = False
    records: int = 0

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes for each in self.inputs for file in each.files)


class LaterWave(Struct, frozen=True):
    """The tasks of the wave numbered `wave`, of the files that the stage `first` has begun to read."""

    first: int
    wave: int


class FromShuffle(Struct, frozen=True):
    """A task for each partition: as many as the data needs, or `reducers`. A combiner `shrinks` the data.

    `size_bytes` is a guess at what the stage gives, where that does not grow with the input.
    """

    reducers: int | None = None
    shrinks: bool = False
    size_bytes: int | None = None


class SameAs(Struct, frozen=True):
    """As many tasks as an earlier stage has."""

    stage: int


class SampleOf(Struct, frozen=True):
    """One task, which chooses the ranges of the stage `reducing`; or no task, if there is only one range.

    It reads small pieces of the files of the stage `mapping`, or else what comes over its edges.
    """

    mapping: int | None
    reducing: int


type Tasks = FromFiles | LaterWave | FromShuffle | SameAs | SampleOf
"""How a stage gets its tasks."""


class PlannedEdge(Struct, frozen=True):
    """From an earlier stage: its shuffle numbered `shuffle`, or its summaries."""

    source: int
    kind: Literal["partition", "broadcast", "summary"] = "partition"
    shuffle: int = 0


class PlannedStage(Struct, frozen=True):
    """All but `work`, `tasks` and `edges` are as in `StageSpec`."""

    name: str
    work: Work | JobStage
    tasks: Tasks
    edges: tuple[PlannedEdge, ...] = ()
    operators: str = ""
    counted: bool = True
    cpus: int = 1
    gpus: int = 0
    filters: tuple[FilterLabel, ...] = ()


class PlannedOutput(Struct, frozen=True):
    """`sinks` are those that write it, in the order of its records.

    Each is the number of a stage, and the sink's index among the output sinks of that stage.
    """

    name: str
    writer: Writer
    sinks: tuple[tuple[int, int], ...]


class Plan(Struct, frozen=True):
    """`client` is what the client calls itself, such as its job file. Unlike `name`, it outlasts edits."""

    name: str
    stages: tuple[PlannedStage, ...]
    outputs: tuple[PlannedOutput, ...]
    declared: tuple[Declared, ...] = ()
    client: str = ""

    @property
    def program(self) -> Program:
        return Program(
            tuple(stage.work for stage in self.stages), tuple(each.writer for each in self.outputs)
        )

    @property
    def inputs(self) -> list[ListedInput]:
        cuts = (stage.tasks for stage in self.stages)
        return [each for tasks in cuts if isinstance(tasks, FromFiles) for each in tasks.inputs]
