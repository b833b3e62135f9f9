"""The records that a cluster keeps for `persist()`.

Before an action runs, each persisted dataset that it needs is computed by a step of its own, unless it is
kept already. The action's plan then reads the kept records in place of all that made them.

Kept records are deleted once no dataset refers to their node. But a dataset refers to all its ancestors, to
be computed again on another cluster, so a loop such as `ranks = step(ranks).persist()` would keep every
round. A node that has been computed therefore swaps its ancestors for copies in which nothing is persisted.
"""

import asyncio
import copy
import os
import weakref
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from asyncmr.api.computable import Computable
from asyncmr.errors import AsyncmrError
from asyncmr.plan.building import Flow
from asyncmr.plan.nodes import Node, with_ancestors
from asyncmr.plan.nodes.reading import Persist, PersistKey, Reused
from asyncmr.plan.result import Result
from asyncmr.wire.jobs import BUILT_IN_COUNTERS, Counters, add_counters

Named = Mapping[str, Computable]
Compute = Callable[[Node], Awaitable[tuple[Result, Flow]]]
"""Runs a step that writes a node's records. It also gives what its plan knew of them."""

_OF_PLACEMENT = ("map_tasks", "local_map_tasks")


def delete_with(owner: object, result: Result) -> Callable[[], object]:
    """Delete a temporary result when `owner` is freed, or when the returned function is called."""
    deletion = weakref.finalize(owner, _delete, result, os.getpid())
    deletion.atexit = False  # Closing the cluster deletes all that is left.
    return deletion


def _delete(result: Result, pid: int) -> None:
    if pid == os.getpid():
        with suppress(OSError, AsyncmrError):  # Closing the cluster tries again.
            result.delete()


class KeptRecords:
    """Those of one cluster."""

    def __init__(self) -> None:
        self._kept = weakref.WeakKeyDictionary[PersistKey, Reused]()
        self._computing: dict[PersistKey, Future[None]] = {}

    def reusing(self, named: Named) -> dict[str, Computable]:
        """The same datasets, reading whatever is kept now."""
        nodes = self._reusing([each.node for each in named.values()])
        return {name: Computable(node, named[name].writer) for name, node in zip(named, nodes, strict=True)}

    def counters_of(self, named: Named) -> Counters:
        """Those of the steps that made the kept records which these datasets read, each step once."""
        total: Counters = {}
        for counters in _counters_of_reused([each.node for each in named.values()]).values():
            add_counters(total, counters)
        return total

    async def keep_all(self, named: Named, compute: Compute) -> None:
        """Compute each persisted dataset that these need, or wait for another action that is at it."""
        while node := self._first_missing([each.node for each in named.values()]):
            own = Future[None]()
            own.set_running_or_notify_cancel()  # So that a waiter cannot cancel it.
            if (running := self._computing.setdefault(node.key, own)) is not own:
                await asyncio.wrap_future(running)
                continue
            try:
                if node.key not in self._kept:
                    await self._keep(node, compute)
            finally:
                del self._computing[node.key]
                own.set_result(None)

    async def _keep(self, node: Persist, compute: Compute) -> None:
        (parent,) = self._reusing(list(node.parents))
        result, flow = await compute(parent)
        delete_with(node.key, result)
        own = {
            name: value
            for name, value in result.counters.items()
            if name not in (*BUILT_IN_COUNTERS, *_OF_PLACEMENT)
        }
        counters = _counters_of_reused([parent]) | {result.job: own}
        self._kept[node.key] = Reused((), node.origin, result, replace(flow, points=()), counters)
        plain = _rewritten(list(node.parents), _without_persist)
        object.__setattr__(node, "parents", tuple(plain))

    def _reusing(self, nodes: list[Node]) -> list[Node]:
        return _rewritten(
            nodes, lambda node: self._kept.get(node.key, node) if isinstance(node, Persist) else node
        )

    def _first_missing(self, nodes: list[Node]) -> Persist | None:
        missing = {node.key for node in with_ancestors(self._reusing(nodes)) if isinstance(node, Persist)}
        originals = (node for node in with_ancestors(nodes) if isinstance(node, Persist))
        return next((node for node in originals if node.key in missing), None)


def _counters_of_reused(nodes: list[Node]) -> dict[str, Counters]:
    """The user's counters of each step that made the kept records which these nodes read, by its id."""
    reused = (node for node in with_ancestors(nodes) if isinstance(node, Reused))
    return {job: counters for node in reused for job, counters in node.counters.items()}


def _without_persist(node: Node) -> Node:
    return node.parents[0] if isinstance(node, Persist) else node


def _rewritten(nodes: list[Node], change: Callable[[Node], Node]) -> list[Node]:
    """The graph with `change` applied to each node. A node is copied if one of its parents has changed."""
    new: dict[Node, Node] = {}
    for node in with_ancestors(nodes):
        same, parents = node, tuple(new[parent] for parent in node.parents)
        if parents != node.parents:
            object.__setattr__(same := copy.copy(node), "parents", parents)
        new[node] = change(same)
    return [new[node] for node in nodes]
