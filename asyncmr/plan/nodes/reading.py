"""The nodes that have no parent."""

from dataclasses import dataclass

from asyncmr.formats.base import Reader
from asyncmr.plan.building import Flow, PlanBuilder
from asyncmr.plan.default_reader import default_reader
from asyncmr.plan.graph import FromFiles
from asyncmr.plan.inputs import listed_input
from asyncmr.plan.nodes import Node
from asyncmr.plan.partitions import Outputs
from asyncmr.plan.result import Result
from asyncmr.task.sources.files import Feed, FileSource


@dataclass(frozen=True, eq=False)
class Read(Node):
    """The inputs are listed anew for each action."""

    inputs: tuple[str | Result, ...]
    reader: Reader | None

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        default, outputs = self.reader or default_reader(*self.inputs), Outputs()
        listed = tuple(listed_input(each, self.reader, default, outputs) for each in self.inputs)
        source = FileSource(tuple(Feed(reader) for each in listed for reader in each.readers))
        stage = builder.stage(source, FromFiles(listed), self.origin.call)
        return Flow((stage.root,), input_bytes=sum(file.size_bytes for each in listed for file in each.files))


def persist(parent: Node) -> Node:
    raise NotImplementedError
