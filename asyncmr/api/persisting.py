"""The records that a cluster keeps for `persist()`.

Before an action runs, each persisted dataset that it needs is computed by a step of its own, unless it is
kept already. The action's plan then reads the kept records in place of all that made them.

Kept records are deleted once no dataset refers to their node. But a dataset refers to all its ancestors, to
be computed again on another cluster, so a loop such as `ranks = step(ranks).persist()` would keep every
round. A node that has been computed therefore swaps its ancestors for copies in which nothing is persisted.
"""

import asyncio
import copy
import threading
import weakref
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace

from asyncmr.api.computable import Computable
from asyncmr.api.temporary import delete_with, skipped_in
from asyncmr.client.blocking import blocked_thread
from asyncmr.plan.building import Flow
from asyncmr.plan.nodes import Node, with_ancestors
from asyncmr.plan.nodes.reading import Persist, PersistKey, Reused
from asyncmr.plan.result import Result
from asyncmr.wire.jobs import BUILT_IN_COUNTERS, Counters, EarlierWork, add_counters

Named = Mapping[str, Computable]
Compute = Callable[[Node], Awaitable[tuple[Result, Flow]]]
"""Runs a step that writes a node's records. It also gives what its plan knew of them."""

_OF_ONE_STEP = {*BUILT_IN_COUNTERS, "map_tasks", "local_map_tasks"} - {"skipped_records"}


class KeptRecords:
    """Those of one cluster."""

    def __init__(self) -> None:
        self._kept = weakref.WeakKeyDictionary[PersistKey, Reused]()
        # Those being computed now, each with the id of the thread whose event loop is doing it.
        self._computing: dict[PersistKey, tuple[Future[None], int]] = {}

    def reusing(self, named: Named) -> dict[str, Computable]:
        """The same datasets, reading whatever is kept now."""
        nodes = self._reusing([each.node for each in named.values()])
        return {name: Computable(node, named[name].writer) for name, node in zip(named, nodes, strict=True)}

    def earlier_work(self, named: Named) -> EarlierWork:
        """The counters and skipped records of the steps whose kept records these datasets read."""
        steps = _work_reused_by([each.node for each in named.values()]).values()
        counters: Counters = {}
        for step in steps:
            add_counters(counters, step.counters)
        return EarlierWork(counters, tuple(record for step in steps for record in step.skipped))

    async def keep_all(self, named: Named, compute: Compute) -> None:
        """Compute each persisted dataset that these need, or wait for another action that is doing so."""
        while node := self._first_missing([each.node for each in named.values()]):
            own = Future[None]()
            own.set_running_or_notify_cancel()  # So that a waiter cannot cancel it.
            running, thread = self._computing.setdefault(node.key, (own, threading.get_ident()))
            if running is own:
                try:
                    await self._keep(node, compute)
                finally:
                    del self._computing[node.key]
                    own.set_result(None)
            elif thread == blocked_thread.get():  # The other cannot go on until this action has ended.
                await self._keep(node, compute)
            else:
                await asyncio.wrap_future(running)

    async def _keep(self, node: Persist, compute: Compute) -> None:
        if node.key in self._kept:
            return
        (parent,) = self._reusing(list(node.parents))
        result, flow = await compute(parent)
        delete_with(node.key, result.delete)
        counters = {name: value for name, value in result.counters.items() if name not in _OF_ONE_STEP}
        work = _work_reused_by([parent]) | {result.job: EarlierWork(counters, skipped_in(result))}
        self._kept.setdefault(node.key, Reused((), node.origin, result, replace(flow, points=()), work))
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


def _work_reused_by(nodes: list[Node]) -> dict[str, EarlierWork]:
    reused = (node for node in with_ancestors(nodes) if isinstance(node, Reused))
    return {job: work for node in reused for job, work in node.work.items()}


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
