"""Builds a plan from a dataset's nodes.

A stage under construction is a tree. Its root is the source, each other *point* is an operator on the records
of its parent, and sinks hang from any point. So an operator that is added at a point is fused with all before
it. If several operators or sinks hang from one point, its records are computed once for all of them.

A dataset's records are at one or more points, in order: that is its `Flow`. Each node turns the flows of its
parents into its own, with the methods of `PlanBuilder`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from typing import Literal

from msgspec import structs

from asyncmr.formats.base import Writer
from asyncmr.plan.declared import Declared
from asyncmr.plan.graph import (
    LaterWave,
    Plan,
    PlannedEdge,
    PlannedOutput,
    PlannedStage,
    SameAs,
    SampleOf,
    Tasks,
)
from asyncmr.task.operators.narrow import Filter, SplitInTwo
from asyncmr.task.program import Operator, Sink, Source, StageCode, Work
from asyncmr.task.selectors import Selector
from asyncmr.task.sinks.branches import Branch, Branches
from asyncmr.task.sinks.storing import StoreSink
from asyncmr.task.sinks.writing import OutputSink
from asyncmr.task.sources.stored import StoredSource
from asyncmr.wire.stages import FilterLabel

EdgeKind = Literal["partition", "broadcast", "summary"]

# Each fused operator, and each branch, takes a few frames of Python's stack to pickle and to run.
_MAX_FUSED = 64


@dataclass(frozen=True, slots=True)
class Needs:
    """How many of its worker's slots and GPUs a task holds."""

    cpus: int = 1
    gpus: int = 0


@dataclass(slots=True, eq=False)
class Point:
    """`label` says what happens here, for people."""

    stage: StageDraft
    operator: Operator | None
    label: str
    parent: Point | None = None
    children: list[Point] = field(default_factory=list)
    sinks: list[Exit] = field(default_factory=list)

    def path(self) -> list[Point]:
        """The points from the stage's root to this one."""
        points = [self]
        while parent := points[-1].parent:
            points.append(parent)
        return points[::-1]

    def operators(self) -> tuple[Operator, ...]:
        """All that the records here have passed through."""
        return tuple(point.operator for point in self.path() if point.operator)


@dataclass(frozen=True, slots=True)
class Exit:
    """A sink at a point. `label` is for `explain()`, and `to` is the stage that reads it, if one does."""

    sink: Sink
    label: str
    to: StageDraft | None = None


class StageDraft:
    """A stage under construction. `id` stands for it until the stages are put in order.

    `code` is its source. For a stage with no stream of records, such as a sample, it is all of its work.
    """

    def __init__(self, id: int, code: Source | Work, tasks: Tasks, label: str) -> None:
        self.id, self.code, self.tasks = id, code, tasks
        self.root = Point(self, None, label)
        self.edges: list[PlannedEdge] = []
        self.needs = Needs()
        self.counted = True
        self.shuffles = self.outputs = 0


@dataclass(frozen=True, slots=True)
class Flow:
    """Where in the plan a dataset's records are, and what is known of them.

    If they are `partitioned_by` a key, they are at one point, partitioned and sorted as a shuffle by that key
    would leave them. `input_bytes` is the size of the files that they come from, or None if an operator since
    could have added records. The flow `has_fixed_key` if no function can change that key in place, as in
    `(key, result)` tuples.
    """

    points: tuple[Point, ...]
    partitioned_by: Selector | None = None
    input_bytes: int | None = None
    has_fixed_key: bool = False


@dataclass(frozen=True, slots=True)
class SentSide:
    """The shuffles that carry one side of a join. A later join can read them too if its `form` is equal.

    `form` is all that decides their rows. `summary` is the number of the summary with the types of the keys.
    """

    form: object
    shuffles: tuple[PlannedEdge, ...]
    summary: int


class PlanBuilder:
    """Unless it `optimises`, each node takes its plainest form, against which tests compare the others.

    If the plan `has_cache`, its stages are what can be reused.
    """

    def __init__(self, optimises: bool = True, has_cache: bool = False) -> None:
        self.optimises, self.has_cache = optimises, has_cache
        self.stages: list[StageDraft] = []
        self._outputs: list[tuple[str, Writer, list[tuple[int, int]]]] = []
        self._takers: dict[StageDraft, int] = {}
        self.sent: dict[tuple[Point, ...], list[SentSide]] = {}
        self._stored: dict[Point, PlannedEdge] = {}
        self._summaries = 0
        self.declared: list[Declared] = []

    def stage(self, code: Source | Work, tasks: Tasks, label: str) -> StageDraft:
        self.stages.append(StageDraft(len(self.stages), code, tasks, label))
        return self.stages[-1]

    def add(self, point: Point, operator: Operator, label: str) -> Point:
        point.children.append(Point(point.stage, operator, label, point))
        return point.children[-1]

    def apply(self, flow: Flow, operator: Operator, label: str) -> Flow:
        """The operator, fused in at each point. Nothing is known of the records that it gives."""
        return Flow(tuple(self.add(point, operator, label) for point in flow.points))

    def connect(
        self,
        point: Point,
        sink: Callable[[int], Sink],
        to: StageDraft,
        label: str,
        kind: EdgeKind = "partition",
    ) -> int:
        """Send the point's records to another stage. Returns the index of the new edge in `to.edges`.

        `sink` makes the sink, given the number of a new shuffle of the point's stage.
        """
        point.sinks.append(Exit(sink(self.new_shuffle(point.stage, to, kind)), label, to))
        return len(to.edges) - 1

    def new_shuffle(self, source: StageDraft, to: StageDraft, kind: EdgeKind) -> int:
        """Add a shuffle from `source` to `to`. Returns its number among the shuffles of `source`."""
        self.add_edge(to, PlannedEdge(source.id, kind, source.shuffles))
        source.shuffles += 1
        return source.shuffles - 1

    def new_summary(self) -> int:
        """An unused number for a summary. It is negative, since a sink's summary has its shuffle's number."""
        self._summaries += 1
        return -self._summaries

    def add_edge(self, to: StageDraft, edge: PlannedEdge) -> int:
        to.edges.append(edge)
        return len(to.edges) - 1

    def stored(self, point: Point, label: str = "keep") -> Point:
        """End the stage here, by writing the records to shuffle files. Returns the root of a new stage.

        Each task of that reads back what the task of the same number wrote, once all of those have finished.
        """
        stage = self.stage(StoredSource(), SameAs(point.stage.id), "what was kept")
        if point in self._stored:
            self.add_edge(stage, self._stored[point])
        else:
            self._stored[point] = stage.edges[self.connect(point, StoreSink, stage, label)]
        return stage.root

    def with_room(self, point: Point) -> Point:
        """The point itself or, if too many operators lead to it, its records in a new stage."""
        if len(point.path()) <= _MAX_FUSED:
            return point
        return self.stored(point, f"keep, after {_MAX_FUSED} fused operators")

    def note_takers(self, flow: Flow, takers: int) -> None:
        """Say how many nodes and outputs will read the flow, before any of them is lowered."""
        for point in flow.points:
            self._takers[point.stage] = max(takers, self._takers.get(point.stage, 0))

    def is_only_use(self, point: Point) -> bool:
        """Whether nothing but the caller reads the point's stage, so that the stage may stop early."""
        is_unforked = all(
            not each.sinks and len(each.children) == (each is not point) for each in point.path()
        )
        return is_unforked and self._takers.get(point.stage) == 1

    def copy(self, point: Point, tasks: Tasks) -> Point:
        """The same point in a new stage, which does the same up to there, but has other tasks.

        Whoever reads the summaries of the point's stage so far gets those of the new one too.
        """
        original, (root, *rest) = point.stage, point.path()
        stage = self.stage(original.code, tasks, root.label)
        stage.edges, stage.needs = list(original.edges), original.needs
        for reader in self.stages:
            if PlannedEdge(original.id, "summary") in reader.edges:
                self.add_edge(reader, PlannedEdge(stage.id, "summary"))
        copied = stage.root
        for each in rest:
            assert each.operator is not None
            copied = self.add(copied, each.operator, each.label)
        return copied

    def descends_from(self, stage: StageDraft, ancestor: StageDraft) -> bool:
        """Also if they are the same. An edge from `stage` to `ancestor` would then close a circle."""
        pending, seen = [stage.id], {stage.id}
        while pending:
            new = {edge.source for edge in self.stages[pending.pop()].edges} - seen
            seen |= new
            pending += new
        return ancestor.id in seen

    def write(self, flow: Flow, name: str, writer: Writer) -> None:
        sinks = []
        for point in flow.points:
            stage = point.stage
            label = f"write {name!r}" if name else "write"
            role = f"writer of {name!r}" if name else "writer"
            point.sinks.append(Exit(OutputSink(len(self._outputs), stage.outputs, role), label))
            sinks.append((stage.id, stage.outputs))
            stage.outputs += 1
        self._outputs.append((name, writer, sinks))

    def in_order(self) -> list[StageDraft]:
        """Each stage after those that it reads, and otherwise as they were made."""
        sorter = TopologicalSorter({each.id: [edge.source for edge in each.edges] for each in self.stages})
        sorter.prepare()
        ready, ordered = list[int](), []
        while sorter.is_active():
            ready = sorted([*ready, *sorter.get_ready()], reverse=True)
            sorter.done(first := ready.pop())
            ordered.append(self.stages[first])
        return ordered

    def plan(self, name: str, client: str = "") -> Plan:
        ordered = self.in_order()
        numbers = [0] * len(ordered)
        for number, stage in enumerate(ordered):
            numbers[stage.id] = number
        outputs = tuple(
            PlannedOutput(output, writer, tuple((numbers[stage], place) for stage, place in sinks))
            for output, writer, sinks in self._outputs
        )
        stages = tuple(_planned(stage, numbers) for stage in ordered)
        return Plan(name, stages, outputs, tuple(self.declared), client)


def stage_name(number: int) -> str:
    return f"stage-{number + 1}"


def _planned(stage: StageDraft, numbers: Sequence[int]) -> PlannedStage:
    tasks = stage.tasks
    if isinstance(tasks, SameAs):
        tasks = SameAs(numbers[tasks.stage])
    elif isinstance(tasks, SampleOf):
        tasks = SampleOf(None if tasks.mapping is None else numbers[tasks.mapping], numbers[tasks.reducing])
    elif isinstance(tasks, LaterWave):
        tasks = LaterWave(numbers[tasks.first], tasks.wave)
    work, points = stage.code, list(_points(stage.root))
    filters = {id(each.operator): each.operator for each in points if isinstance(each.operator, Filter)}
    if isinstance(work, Source):
        numbered = {key: replace(each, number=number) for number, (key, each) in enumerate(filters.items())}
        branch = _branch(stage.root, numbered)
        work = StageCode(work, branch.operators, branch.sink)
    return PlannedStage(
        stage_name(numbers[stage.id]),
        work,
        tasks,
        tuple(structs.replace(edge, source=numbers[edge.source]) for edge in stage.edges),
        " > ".join(point.label for point in points if point.label)[:300],
        stage.counted,
        stage.needs.cpus,
        stage.needs.gpus,
        tuple(
            FilterLabel(each.origin.call[:100], each.origin.place, isinstance(each, SplitInTwo))
            for each in filters.values()
        ),
    )


def _branch(point: Point, numbered: Mapping[int, Operator]) -> Branch:
    """`numbered` has what takes the place of each filter, by its `id`."""
    operators = [point.operator] if point.operator else []
    while len(point.children) == 1 and not point.sinks:
        point = point.children[0]
        operators += [point.operator] if point.operator else []
    takers = [Branch((), each.sink) for each in point.sinks]
    takers += [_branch(child, numbered) for child in point.children]
    sink = takers[0].sink if len(takers) == 1 else Branches(tuple(takers))
    return Branch(tuple(numbered.get(id(each), each) for each in operators), sink)


def _points(root: Point) -> Iterable[Point]:
    pending = [root]
    while pending:
        point = pending.pop()
        yield point
        pending += reversed(point.children)
