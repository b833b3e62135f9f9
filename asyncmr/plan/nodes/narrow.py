"""Operators that need no other task's records, and so are fused into the stage that is there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from asyncmr.plan.building import Flow, Needs, PlanBuilder
from asyncmr.plan.nodes import Node
from asyncmr.task.program import Operator


@dataclass(frozen=True, eq=False)
class Narrow(Node):
    """One that `only_drops` gives some of its records, as they are. One that `may_add` can give more."""

    operator: Operator
    only_drops: bool = False
    may_add: bool = True
    needs: Needs = field(default_factory=Needs)

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        (flow,) = flows
        for stage in (point.stage for point in flow.points):
            stage.needs = Needs(
                max(stage.needs.cpus, self.needs.cpus), max(stage.needs.gpus, self.needs.gpus)
            )
        applied = builder.apply(flow, self.operator, self.origin.call)
        if self.only_drops:
            return replace(flow, points=applied.points)
        return applied if self.may_add else replace(applied, input_bytes=flow.input_bytes)


@dataclass(frozen=True, eq=False)
class Union(Node):
    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        sizes = [flow.input_bytes for flow in flows if flow.input_bytes is not None]
        points = tuple(point for flow in flows for point in flow.points)
        return Flow(points, input_bytes=sum(sizes) if len(sizes) == len(flows) else None)


def needs_of(cpus: int, gpus: int) -> Needs:
    raise NotImplementedError


def map_each(parent: Node, fn: Callable[..., Any], concurrency: int, needs: Needs) -> Node:
    raise NotImplementedError


def flat_map(parent: Node, fn: Callable[..., Any], concurrency: int, needs: Needs) -> Node:
    raise NotImplementedError


def keep_if(parent: Node, fn: Callable[..., Any], concurrency: int) -> Node:
    raise NotImplementedError


def split(parent: Node, fn: Callable[..., Any], concurrency: int) -> tuple[Node, Node]:
    raise NotImplementedError


def try_map(parent: Node, fn: Callable[..., Any], concurrency: int) -> tuple[Node, Node]:
    raise NotImplementedError


def map_batches(parent: Node, fn: Callable[..., Any], size: int | None, format: str, needs: Needs) -> Node:
    raise NotImplementedError


def map_split(parent: Node, fn: Callable[..., Any]) -> Node:
    raise NotImplementedError


def union(parents: Sequence[Node]) -> Node:
    raise NotImplementedError
