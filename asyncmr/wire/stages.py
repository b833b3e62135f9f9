"""A plan as the master sees it: stages of tasks, and the edges between them.

The master does not know what a stage computes. It knows that a task may leave two things for later stages:

- *Shuffle files* on its worker's disk, cut into numbered partitions. They are lost with that worker.
- A *summary*: a few bytes, such as the boundaries of a sort, which the master keeps in its journal.

An edge says which of these a stage reads, from every task of an earlier stage.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from asyncmr.units import percent
from asyncmr.wire.caching import InputCaching, StageCaching
from asyncmr.wire.messages import Message

type _Number = Annotated[int, Meta(ge=0)]


class TaskInput(Message, frozen=True):
    """The input of one task. `splits` is a pickle, which only a slot opens; `path` is its largest file."""

    splits: bytes
    size_bytes: _Number
    path: str
    files: _Number = 1
    hosts: tuple[str, ...] = ()
    caching: InputCaching | None = None


class Edge(Message, frozen=True):
    """What a stage reads from the `tasks` tasks of the stage numbered `source`.

    partition  each task reads a partition of its own: `first_partition` plus the task's number
    broadcast  all tasks read the same one, `first_partition`
    summary    all tasks read the summaries
    """

    source: _Number
    tasks: _Number
    kind: Literal["partition", "broadcast", "summary"] = "partition"
    first_partition: _Number = 0

    def partition_of(self, task: int) -> int:
        return self.first_partition + task if self.kind == "partition" else self.first_partition


class FilterLabel(Message, frozen=True, array_like=True):
    """A `filter` or, if it `splits`, a `split`: as the user wrote it, and where."""

    call: str
    place: str = ""
    splits: bool = False

    def account(self, true: int, false: int) -> str:
        """What it has done, given how often its function gave each answer."""
        if self.splits:
            return f"was true of {true:,} and false of {false:,}"
        share = false / (true + false or 1)
        shown = "under 1%" if 0 < share < 0.01 else percent(share)
        return f"dropped {false:,} of {true + false:,}" + (f" ({shown})" if false else "")


class StageSpec(Message, frozen=True):
    """`name` is unique in its job, and `operators` tells people what the stage does.

    The stages of an `mr.Job` have `functions` in place of that. `filters` are those among its operators.

    A stage that only prepares or repairs, such as a sample, is not `counted`: its records and counters are
    left out of the job's. Each task holds `cpus` of its worker's slots, and `gpus` of its GPUs. The rest is
    passed on to the tasks, unread:

    shuffles     the number of partitions in each shuffle that it writes; they are numbered end to end
    first_parts  for each output that it writes, the number of its first task's part
    reducers     the number of tasks that its keys are divided among
    follows      the stage of files whose records it goes on with, task for task, if there is one
    """

    name: Annotated[str, Meta(pattern=r"\A[a-z][0-9a-z-]{0,63}\Z")]
    tasks: _Number
    edges: tuple[Edge, ...] = ()
    operators: str = ""
    counted: bool = True
    shuffles: tuple[_Number, ...] = ()
    first_parts: tuple[_Number, ...] = ()
    part_digits: int = 5
    reducers: _Number = 0
    cpus: Annotated[int, Meta(ge=1)] = 1
    gpus: _Number = 0
    follows: _Number | None = None
    caching: StageCaching | None = None
    functions: str = ""
    filters: tuple[FilterLabel, ...] = ()

    @property
    def reads_partitions(self) -> bool:
        return any(edge.kind == "partition" for edge in self.edges)

    @property
    def reduces(self) -> bool:
        """Whether its tasks are reducers, in the paper's sense."""
        return self.reads_partitions and self.follows is None

    @property
    def is_wide(self) -> bool:
        """Whether a task needs more than one slot, or any GPU."""
        return self.cpus > 1 or self.gpus > 0

    def fits(self, slots: int, gpus: int) -> bool:
        return self.cpus <= slots and self.gpus <= gpus

    @property
    def fetches(self) -> bool:
        return any(edge.kind != "summary" for edge in self.edges)


SCHEMA, MEND = "schema", "mend"
"""The names of the stages that the master adds to a plan, as `wire.tables` explains."""
LOOKUP = "cache"
"""The name of the stage that runs first in a job with a cache, though it is the last of the plan."""


def check_graph(stages: Sequence[StageSpec], inputs: Sequence[Sequence[TaskInput]]) -> None:
    """Raise `ValueError` for a plan that could not run."""
    if len({stage.name for stage in stages} - {SCHEMA, MEND}) < len(stages):
        raise ValueError("each stage needs a name of its own")
    for number, (stage, own_inputs) in enumerate(zip(stages, inputs, strict=True)):
        if own_inputs and len(own_inputs) != stage.tasks:
            raise ValueError(f"the stage {stage.name} needs an input for each task, or none")
        follows = stage.follows
        if follows is not None and not (follows < number and len(inputs[follows]) == stage.tasks):
            raise ValueError(f"the stage {stage.name} follows no earlier stage of files")
        for edge in stage.edges:
            if edge.source >= number or edge.tasks != stages[edge.source].tasks:
                raise ValueError(f"the stage {stage.name} has an edge that fits no earlier stage")
