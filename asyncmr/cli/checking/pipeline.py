"""Checks the operators of datasets one at a time, each on what those before it made of the sample."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from asyncmr.api.job import Job
from asyncmr.api.job_nodes import JobReduce
from asyncmr.cli.checking.findings import Finding
from asyncmr.cli.checking.graphs import Subgraph, replaced, takers_of
from asyncmr.cli.checking.purity import CheckedFunction, Unit, check_purity
from asyncmr.cli.checking.sample import Item, Reading
from asyncmr.cli.checking.step import check_shuffle, every_pair
from asyncmr.cli.checking.trials import PAIRS, Answer, Failure, Lab, Trial
from asyncmr.errors import JobFailed
from asyncmr.plan.nodes import Node, with_ancestors
from asyncmr.plan.nodes.grouping import ByKey
from asyncmr.plan.nodes.joining import JoinNode
from asyncmr.plan.nodes.narrow import Narrow, OneSide
from asyncmr.plan.nodes.ordering import Repartition, Sort
from asyncmr.plan.nodes.reading import Persist
from asyncmr.shuffle import key_rule
from asyncmr.task.functions import function_name
from asyncmr.task.operators.batching import MapBatchesOfDataset, MapBatchesOfJob
from asyncmr.task.operators.grouping import ReduceGroups
from asyncmr.task.operators.keying import KeyBy
from asyncmr.task.operators.whole_split import MapSplitOfDataset
from asyncmr.task.selectors import Selector

_SEE_MANY_RECORDS = (MapSplitOfDataset, MapBatchesOfDataset, MapBatchesOfJob)


@dataclass(frozen=True, slots=True)
class NodeRecords:
    """A node's records on the sample. `feeds` tells how they were read, if they come straight from files."""

    items: Sequence[Item]
    feeds: Sequence[Reading] = PAIRS


def functions_of(node: Node) -> list[Any]:
    """The user's functions that the node itself calls."""
    functions: list[Any] = [selector.function for _, selector in _selectors(node)]
    if isinstance(node, Narrow):
        functions += [function for _, function in node.operator.user_parts()]
    elif isinstance(node, JobReduce):
        functions += [node.job.reduce, node.job.combine, node.job.partition]
    elif isinstance(node, ByKey) and isinstance(node.finishing, ReduceGroups):
        functions += [node.finishing.function, node.sink.combiner]
    return [function for function in functions if function is not None]


class SampledPipeline:
    """The graph that leads to `ends`. `known` has the records of its sources, and gains those of other nodes.

    Unless it `is_final`, a driver goes on to work with the records of the ends.
    """

    def __init__(
        self, lab: Lab, ends: Sequence[Node], known: dict[Node, NodeRecords], is_final: bool
    ) -> None:
        self._lab, self._ends, self._known, self._is_final = lab, ends, known, is_final
        self._takers = takers_of(with_ancestors(ends))

    def on_sample(self, ends: Sequence[Node]) -> list[Node]:
        """The same datasets, starting from the records that are known."""
        return replaced(ends, self._sources())

    def records(self, node: Node) -> NodeRecords:
        if node not in self._known:
            self._known[node] = NodeRecords(list(map(Item, self._lab.records(*self.on_sample([node])))))
        return self._known[node]

    def check(self, node: Node) -> Iterator[Finding | str | None]:
        """Findings, and notes on what was left out."""
        try:
            yield from self._check(node)
        except JobFailed as failure:  # The pipeline ran as a whole, so an earlier node is not deterministic.
            yield f"{node.origin} is not checked, since its input failed this time: {failure}"

    def _check(self, node: Node) -> Iterator[Finding | None]:
        where, is_sound = f" of {node.origin}", True
        for parent, selector in _selectors(node):
            if selector.function is not None:
                job: Job[Any, Any] = Job(map=partial(_selected, selector.function))
                role = f"function {function_name(selector.function)}{where}"
                yield (finding := self._check_calls(job, role, parent))
                is_sound = is_sound and not finding
        if isinstance(node, Narrow):
            yield self._check_narrow(node)
        elif isinstance(node, JobReduce):
            pairs = [item.record for item in self.records(node.parents[0]).items]
            yield from self._check_shuffle(node.job, pairs, where)
        elif is_sound and isinstance(node, ByKey) and isinstance(node.finishing, ReduceGroups):
            combine: Any = node.sink.combiner
            job = Job(
                reduce=node.finishing.function,
                combine=combine,
                sort_values=node.source.sort_values,
            )
            given = self.records(node.parents[0])
            keyed = self._lab.answer(
                Trial(Job(map_split=partial(_pairs, node.keying)), given.feeds, [given.items])
            )
            if not isinstance(keyed, Failure):
                yield from self._check_shuffle(job, keyed, where)

    def _check_narrow(self, node: Narrow) -> Finding | None:
        (parent,), role = node.parents, f"function of {node.origin}"
        alone = Subgraph.between(parent, [node], {})
        if _has_fixed_tasks(parent):
            return self._check_calls(alone, role, parent, divisible=False)
        if not isinstance(node.operator, _SEE_MANY_RECORDS):
            return self._check_calls(alone, role, parent)
        # It may give partial results, such as a sum for each batch. So compare the pipeline's final answers.
        divisible = self._is_final or self._is_brought_together(node)
        return self._check_calls(alone, role, parent, partial(self._finish, node), divisible)

    def _check_calls(
        self,
        work: Job[Any, Any] | Subgraph,
        role: str,
        parent: Node,
        finish: Callable[[list[Any]], Answer] | None = None,
        divisible: bool = True,
    ) -> Finding | None:
        given = self.records(parent)
        function = CheckedFunction(self._lab, role, "record", work, given.feeds, finish, divisible)
        units = [Unit(item.shown, [item]) for item in given.items]
        return check_purity(function, units, function.answer(units)) if units else None

    def _check_shuffle(self, job: Job[Any, Any], pairs: list[Any], where: str) -> Iterator[Finding | None]:
        grouping: Job[Any, Any] = Job(reduce=every_pair)
        if not isinstance(in_key_order := self._lab.reduced(grouping, pairs), Failure):
            yield from check_shuffle(self._lab, job, in_key_order, where)

    def _finish(self, node: Node, records: list[Any]) -> Answer:
        """What the whole pipeline gives if the node gives these records."""
        later = self._descendants(node)
        sources = {each: source for each, source in self._sources().items() if each not in later}
        rest = Subgraph.between(node, [end for end in self._ends if end in later], sources)
        return self._lab.answer(Trial(rest, PAIRS, [list(map(Item, records))]))

    def _is_brought_together(self, node: Node) -> bool:
        """Whether its records reach the ends only through a grouping."""
        return not self._descendants(node, (ByKey, JobReduce)).intersection(self._ends)

    def _descendants(self, node: Node, not_through: tuple[type[Node], ...] = ()) -> set[Node]:
        """With the node itself."""
        found, pending = {node}, [node]
        while pending:
            new = {each for each in self._takers[pending.pop()] if not isinstance(each, not_through)} - found
            found |= new
            pending += new
        return found

    def _sources(self) -> dict[Node, Node]:
        return {
            node: self._lab.source(its.items, its.feeds, node.origin) for node, its in self._known.items()
        }


def _has_fixed_tasks(node: Node) -> bool:
    """After `repartition`, which records share a task is the same on any cluster."""
    while isinstance(node, Narrow | OneSide | Persist):
        (node,) = node.parents
    return isinstance(node, Repartition)


def _selectors(node: Node) -> list[tuple[Node, Selector]]:
    """The node's keys and values, each with the parent from whose records it selects."""
    if isinstance(node, JoinNode):
        return list(zip(node.parents, (node.left_key, node.right_key), strict=True))
    if isinstance(node, Sort):
        return [(node.parents[0], node.key)]
    if isinstance(node, ByKey):
        keying = node.keying
        values = keying.value if isinstance(keying.value, tuple) else (keying.value,)
        return [(node.parents[0], each) for each in (keying.key, *values, keying.rank) if each]
    return []


def _selected(function: Callable[[Any], Any], record: Any) -> list[Any]:
    return [function(record)]


def _pairs(keying: KeyBy, records: Iterator[Any]) -> list[tuple[Any, Any]]:
    """The keys and values for a reduce, in the order in which it gets each key's values."""
    assert keying.key and isinstance(keying.value, Selector)
    key, value = keying.key.key_getter(), keying.value.value_getter()
    if keying.rank:
        rank = keying.rank.key_getter()
        records = iter(sorted(records, key=lambda record: key_rule.encode(rank(record))))
    return [(key(record), value(record)) for record in records]
