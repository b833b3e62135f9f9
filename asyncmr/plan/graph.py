"""A plan: the stages of a job, before it is known how many tasks each will have.

The code in it can be pickled at once. `layout` then lists the input, and makes from the plan what the master
is given.
"""

from dataclasses import dataclass
from typing import Literal

from asyncmr.formats.base import Writer
from asyncmr.plan.inputs import ListedInput
from asyncmr.task.program import Program, Work


@dataclass(frozen=True, slots=True)
class FromFiles:
    """The input is cut into tasks. Each input has two feeds in the stage's source: see `ListedInput.readers`.

    Tasks that run none of the user's functions take `even` times.
    """

    inputs: tuple[ListedInput, ...]
    even: bool = False


@dataclass(frozen=True, slots=True)
class FromShuffle:
    """A task for each partition: as many as the data needs, or `reducers`. A combiner `shrinks` the data."""

    reducers: int | None = None
    shrinks: bool = False


@dataclass(frozen=True, slots=True)
class SameAs:
    """As many tasks as an earlier stage has."""

    stage: int


@dataclass(frozen=True, slots=True)
class SampleOf:
    """One task, which reads small pieces of the files of the stage `mapping`, for the stage `reducing`."""

    mapping: int
    reducing: int


@dataclass(frozen=True, slots=True)
class PlannedEdge:
    """From an earlier stage: its shuffle numbered `shuffle`, or its summaries."""

    source: int
    kind: Literal["partition", "broadcast", "summary"] = "partition"
    shuffle: int = 0


@dataclass(frozen=True, slots=True)
class PlannedStage:
    """`name`, `operators`, `counted`, `cpus` and `gpus` are as in `StageSpec`."""

    name: str
    work: Work
    tasks: FromFiles | FromShuffle | SameAs | SampleOf
    edges: tuple[PlannedEdge, ...] = ()
    operators: str = ""
    counted: bool = True
    cpus: int = 1
    gpus: int = 0


@dataclass(frozen=True, slots=True)
class PlannedOutput:
    """`sinks` are those that write it, in the order of its records: a stage, and the sink's place there."""

    name: str
    writer: Writer
    sinks: tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class Plan:
    name: str
    stages: tuple[PlannedStage, ...]
    outputs: tuple[PlannedOutput, ...]

    @property
    def program(self) -> Program:
        return Program(
            tuple(stage.work for stage in self.stages), tuple(each.writer for each in self.outputs)
        )

    @property
    def inputs(self) -> list[ListedInput]:
        cuts = (stage.tasks for stage in self.stages)
        return [each for tasks in cuts if isinstance(tasks, FromFiles) for each in tasks.inputs]
