"""The nodes that have no parent, and `persist`, which becomes one once its records are kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from asyncmr.formats.base import Reader
from asyncmr.formats.pairs import Pairs
from asyncmr.plan.building import Flow, PlanBuilder
from asyncmr.plan.default_reader import default_reader
from asyncmr.plan.graph import FromFiles
from asyncmr.plan.inputs import ListedInput, listed_input
from asyncmr.plan.items import HeldItems
from asyncmr.plan.nodes import Node
from asyncmr.plan.partitions import Outputs
from asyncmr.plan.result import Result
from asyncmr.task.origin import Origin
from asyncmr.task.sources.files import Feed, FileSource
from asyncmr.wire.jobs import EarlierWork


@dataclass(frozen=True, eq=False)
class Read(Node):
    """The inputs are listed anew for each action."""

    inputs: tuple[str | Result, ...]
    reader: Reader | None

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        outputs = Outputs()
        default = self.reader or default_reader(*self.inputs, outputs=outputs)
        listed = tuple(listed_input(each, self.reader, default, outputs) for each in self.inputs)
        source = FileSource(tuple(Feed(reader) for each in listed for reader in each.readers))
        stage = builder.stage(source, FromFiles(listed), self.origin.call)
        return Flow((stage.root,), input_bytes=sum(file.size_bytes for each in listed for file in each.files))


@dataclass(frozen=True, eq=False)
class Items(Node):
    held: HeldItems

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        held = self.held
        listed = ListedInput(held.file, held, Outputs(), held.schema)
        source = FileSource((Feed(held.task_reader),) * len(listed.readers))
        stage = builder.stage(source, FromFiles((listed,), records=held.count), self.origin.call)
        return Flow((stage.root,), input_bytes=held.size_bytes)


class PersistKey:
    """One call of `persist()`. Copies of its node share this, and the records are kept while it lives."""


@dataclass(frozen=True, eq=False)
class Persist(Node):
    """A cluster that keeps the records replaces it with `Reused`. Otherwise it only ends a cached stage."""

    key: PersistKey = field(default_factory=PersistKey)

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        (flow,) = flows
        if not builder.has_cache:
            return flow
        return replace(flow, points=tuple(builder.stored(point, "persist") for point in flow.points))


@dataclass(frozen=True, eq=False)
class Reused(Node):
    """Records that an earlier step has kept for `persist()`.

    `known` is what that step's plan knew of them: their flow, without its points. `work` has the counters and
    skipped records of that step, and of the steps whose kept records it read, by job id.
    """

    result: Result
    known: Flow
    work: Mapping[str, EarlierWork]

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        listed = ListedInput(self.result, Pairs(), Outputs(), self.result.input_schema)
        source = FileSource(tuple(map(Feed, listed.readers)))
        stage = builder.stage(source, FromFiles((listed,), by_file=True), f"reused: {self.origin}")
        return replace(self.known, points=(stage.root,))


def persist(parent: Node) -> Node:
    return parent if isinstance(parent, Persist) else Persist((parent,), Origin.of_caller("persist()"))
