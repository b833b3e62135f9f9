"""What a cluster can compute: a dataset, a dataset with its writer, or several of those by name."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NoReturn

from asyncmr.errors import UsageError
from asyncmr.formats.base import Writer

if TYPE_CHECKING:  # A program that only runs jobs need not load the planner of datasets.
    from asyncmr.plan.nodes import Node

USED_IN_TASK = "a dataset cannot be used inside a task: join with it, or collect() it first and use that list"


class Computable:
    """`dataset.to(writer)` gives one of these, and a dataset is one that has no writer yet."""

    def __init__(self, node: Node, writer: Writer | None = None) -> None:
        self.node, self.writer = node, writer

    def __reduce__(self) -> NoReturn:
        raise UsageError(USED_IN_TASK)


type What = Computable | Mapping[str, Computable]
