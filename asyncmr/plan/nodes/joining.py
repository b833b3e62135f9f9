"""Joins."""

from asyncmr.plan.nodes import Node
from asyncmr.task.selectors import Selection


def join(left: Node, right: Node, on: Selection, right_on: Selection, how: str) -> Node:
    raise NotImplementedError
