"""A dataset is a graph of nodes, one for each operator that the user has added.

A node does no work and holds no records. When an action runs, each node that the result depends on is
*lowered* once: it adds its operators, shuffles and stages to the plan that `plan.building` is making.

    reading    where records come from
    narrow     operators that need no other task's records
    grouping   operators on the records of each key
    joining    joins
    ordering   operators that depend on a record's position among all, or sort them

Those share `shuffling` (a shuffle by hash), `ranges` (a shuffle by sampled ranges) and `aggregates`.

To add an operator to datasets, follow `filter`, or `distinct` if it needs a shuffle:

1. In `task/operators/`, subclass `task.program.Operator` for what a task does. Call the user's function
   through a `task.call_site.CallSite`, which names and skips bad records, and list it in `user_parts`.
2. Here, write a function that checks the arguments and returns a node. `narrow.Narrow` and `grouping.ByKey`
   fit most operators. If a new class of node calls a user's function, add it to `cli/checking/pipeline.py`.
3. Call that function from a method of `api.dataset.Dataset`.
4. Test it in `tests/datasets/`, and describe it in `docs/datasets.md`.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from asyncmr.plan.building import Flow, PlanBuilder
from asyncmr.plan.declared import Declared, Reuse, declared
from asyncmr.task.origin import Origin


@dataclass(frozen=True, eq=False)
class Node(ABC):
    parents: tuple[Node, ...]
    origin: Origin
    declared: tuple[Declared, ...] = field(default=(), kw_only=True)

    def declaring(self, *keywords: Reuse) -> Self:
        """This node with what the user has said of it, for the cache."""
        more = tuple(one for each in keywords for one in declared(self.origin, **each))
        return replace(self, declared=self.declared + more) if more else self

    @abstractmethod
    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        """Add this node to the plan, given the flow of each parent. Returns the flow of its own records."""


def with_ancestors(nodes: Iterable[Node]) -> list[Node]:
    """Each once, after its parents. With no recursion, since a loop may make a chain of thousands."""
    ordered: dict[Node, None] = {}
    pending = list(nodes)[::-1]
    while pending:
        node = pending[-1]
        if missing := [parent for parent in node.parents if parent not in ordered]:
            pending += reversed(missing)
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def lower(nodes: Iterable[Node], builder: PlanBuilder) -> dict[Node, Flow]:
    flows: dict[Node, Flow] = {}
    wanted = list(nodes)
    ordered = with_ancestors(wanted)
    takers = Counter([*wanted, *(parent for node in ordered for parent in node.parents)])
    for node in ordered:
        inputs = [flows[parent] for parent in node.parents]
        if not builder.optimises:  # Nothing is fused, and nothing is known of the records.
            inputs = [Flow(tuple(map(builder.stored, flow.points))) for flow in inputs]
        flows[node] = node.lower(builder, *inputs)
        builder.declared += node.declared
        builder.note_takers(flows[node], takers[node])
    return flows
