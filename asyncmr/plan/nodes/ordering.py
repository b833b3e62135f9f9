"""Operators that sort the records, or depend on a record's position among them all."""

from asyncmr.plan.nodes import Node
from asyncmr.task.selectors import Selection


def limit(parent: Node, n: int) -> Node:
    raise NotImplementedError


def sample(parent: Node, fraction: float, seed: int) -> Node:
    raise NotImplementedError


def sort(parent: Node, key: Selection, reverse: bool) -> Node:
    raise NotImplementedError


def top(parent: Node, n: int, key: Selection) -> Node:
    raise NotImplementedError


def shuffle(parent: Node, seed: int) -> Node:
    raise NotImplementedError


def repartition(parent: Node, n: int) -> Node:
    raise NotImplementedError
