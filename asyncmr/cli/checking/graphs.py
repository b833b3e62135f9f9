"""Takes a graph of datasets apart: finds who reads a node's records, and copies a graph with new sources."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from asyncmr.plan.building import Flow, PlanBuilder
from asyncmr.plan.graph import FromFiles
from asyncmr.plan.inputs import ListedInput
from asyncmr.plan.nodes import Node, with_ancestors


@dataclass(frozen=True, eq=False)
class Placeholder(Node):
    """Stands for a source that is put in its place before the graph runs."""

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        raise AssertionError("a placeholder was left in a graph")


@dataclass(frozen=True, slots=True)
class Subgraph:
    """Operators that a trial runs in place of a job. Its items are the records of `start`."""

    start: Placeholder
    ends: Sequence[Node]

    @staticmethod
    def between(start: Node, ends: Sequence[Node], sources: Mapping[Node, Node]) -> Subgraph:
        """`sources` replace the other nodes that the ends depend on."""
        placeholder = Placeholder((), start.origin)
        return Subgraph(placeholder, replaced(ends, {**sources, start: placeholder}))


def replaced(ends: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The ends in a copy of their graph, in which some nodes are replaced, with all that led to them."""
    new: dict[Node, Node] = {}
    for node in with_ancestors(ends):
        new[node] = replacements.get(node, node)
        parents = tuple(new[parent] for parent in node.parents)
        if node not in replacements and parents != node.parents:
            new[node] = copy.copy(node)
            object.__setattr__(new[node], "parents", parents)
    return [new[end] for end in ends]


def takers_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """For each node, those that have it as a parent."""
    takers = defaultdict(list)
    for node in nodes:
        for parent in node.parents:
            takers[parent].append(node)
    return takers


def inputs_of_source(source: Node) -> Sequence[ListedInput]:
    builder = PlanBuilder()
    tasks = source.lower(builder).points[0].stage.tasks
    assert isinstance(tasks, FromFiles)
    return tasks.inputs
