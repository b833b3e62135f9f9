"""Operators on the records of each key."""

from collections.abc import Callable, Mapping
from typing import Any

from asyncmr.plan.nodes import Node
from asyncmr.plan.nodes.aggregates import Aggregate
from asyncmr.task.selectors import Selection


class GroupedBy:
    def fold(self, name: str, value: Selection) -> Node:
        raise NotImplementedError

    def aggregate(self, aggregates: Mapping[str, Aggregate]) -> Node:
        raise NotImplementedError

    def reduce(
        self, fn: Callable[..., Any], value: Selection, sort_by: Selection, combine: Callable[..., Any] | None
    ) -> Node:
        raise NotImplementedError


def group_by(parent: Node, key: Selection) -> GroupedBy:
    raise NotImplementedError


def aggregate_all(parent: Node, aggregates: Mapping[str, Aggregate]) -> Node:
    raise NotImplementedError


def count_all(parent: Node) -> Node:
    raise NotImplementedError


def distinct(parent: Node, key: Selection) -> Node:
    raise NotImplementedError
