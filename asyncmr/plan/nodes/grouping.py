"""Operators on the records of each key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from asyncmr.errors import UsageError
from asyncmr.plan.building import Flow, PlanBuilder
from asyncmr.plan.nodes import Node
from asyncmr.plan.nodes.aggregates import Aggregate, aggregation_of
from asyncmr.plan.nodes.narrow import Narrow
from asyncmr.plan.nodes.shuffling import ONE_RECORD_BYTES, key_text, shuffle_by_key
from asyncmr.shuffle import reducers
from asyncmr.task.functions import check_arguments, function_name, is_async
from asyncmr.task.operators.aggregating import CountRecords, FinishAggregates, ShrinkMeasures, TakeMeasures
from asyncmr.task.operators.grouping import FirstOfEachKey, GroupInPlace, KeepFirst, ReduceGroups
from asyncmr.task.operators.keying import KeyBy
from asyncmr.task.origin import Origin
from asyncmr.task.program import Operator
from asyncmr.task.selectors import Selection, Selector
from asyncmr.task.sinks.shuffling import ShuffleSink
from asyncmr.task.sources.shuffled import ShuffleSource

_CONCURRENCY = 32


@dataclass(frozen=True, eq=False)
class ByKey(Node):
    """An operator on the records of each key. Its fields are the steps that the records go through:

    keying     turns each record into a `(key, value)` pair
    preparing  changes those pairs before the shuffle, if that is needed
    sink       writes the shuffle, and may combine
    source     reads and sorts it in the next stage
    finishing  turns each key's values into results

    `key_of_results` selects the key from a result, if it is still there. A later operator on the same key
    then needs no shuffle. The operator `gives_pairs` if its results are `(key, result)` tuples.
    """

    keying: KeyBy
    finishing: Operator
    preparing: Operator | None = None
    sink: ShuffleSink = field(default_factory=ShuffleSink)
    source: ShuffleSource = field(default_factory=ShuffleSource)
    key_of_results: Selector | None = None
    gives_pairs: bool = False

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        (flow,) = flows
        key = self.keying.key
        sorts_values = self.keying.rank is not None or self.source != ShuffleSource()
        if key is not None and flow.partitioned_by == key and not (sorts_values or self.sink.counts):
            for operator in filter(None, [self.keying, self.preparing]):
                flow = builder.apply(flow, operator, "")
            label = f"no shuffle: already partitioned by {key_text(key)}"
            (grouped,) = builder.apply(flow, GroupInPlace(self.origin), label).points
        else:
            grouped = shuffle_by_key(
                builder,
                [(flow, self.keying)],
                self.sink if builder.optimises else replace(self.sink, combiner=None),
                lambda edges: replace(self.source, edges=edges, in_hash_order=True),
                self.preparing,
            )
        input_bytes = None if isinstance(self.finishing, ReduceGroups) else flows[0].input_bytes
        finished = builder.add(grouped, self.finishing, self.origin.call)
        input_bytes = ONE_RECORD_BYTES if key is None else input_bytes
        return Flow((finished,), self.key_of_results, input_bytes, has_fixed_key=self.gives_pairs)


@dataclass(frozen=True, slots=True)
class GroupedBy:
    """A dataset and a key, until the user says what to do with each group."""

    parent: Node
    key: Selector

    def __str__(self) -> str:
        return f"group_by({self.key})"

    def fold(self, name: str, value: Selection) -> Node:
        aggregate = Aggregate.of(name, value)
        node = _aggregating(self.parent, Origin.of_caller(f"{self}.{aggregate}"), self.key, [aggregate])
        return replace(node, key_of_results=Selector(fields=(0,)), gives_pairs=True)

    def aggregate(self, aggregates: Mapping[str, Aggregate]) -> Node:
        _check_aggregates(aggregates)
        key, names = self.key, [name for name in self.key.fields if isinstance(name, str)]
        if not names or len(names) < len(key.fields):
            key_fields, key = {"key": Selector()}, Selector(fields=("key",))
        elif key.gives_tuple:
            key_fields = {name: Selector(fields=(place,)) for place, name in enumerate(names)}
        else:
            key_fields = {names[0]: Selector()}
        for name in filter(key_fields.__contains__, aggregates):
            raise UsageError(
                f"each group's key is given as {name!r}: call the aggregate {name}= something else"
            )
        origin = Origin.of_caller(f"{self}.aggregate({', '.join(aggregates)})")
        node = _aggregating(
            self.parent,
            origin,
            self.key,
            list(aggregates.values()),
            tuple(aggregates),
            tuple(key_fields.items()),
        )
        return replace(node, key_of_results=key)

    def reduce(
        self, fn: Callable[..., Any], value: Selection, sort_by: Selection, combine: Callable[..., Any] | None
    ) -> Node:
        _check_reduce(fn, combine)
        origin = Origin.of_caller(f"{self}.reduce({function_name(fn)})")
        selected = Selector.of(value, "the value of reduce")
        rank = None if sort_by is None else Selector.of(sort_by, "the sort_by of reduce")
        sink, source = ShuffleSink(combiner=combine), ShuffleSource()
        if fn is reducers.count:
            fn, sink, rank = reducers.sum, ShuffleSink(combiner=reducers.sum, counts=True), None
        elif isinstance(fn, reducers.Fold) and rank is None:
            sink = ShuffleSink(combiner=fn)
        elif combine is not None and rank is not None:
            if selected != Selector() and selected != rank:
                raise UsageError(
                    "sort_by is taken from a record, but combine yields only values: "
                    "map each record to what is needed of it, and leave value= out"
                )
            source, rank = ShuffleSource(rank.key_getter() if selected == Selector() else True), None
        finishing = ReduceGroups(origin, fn, _CONCURRENCY)
        return ByKey(
            (self.parent,), origin, KeyBy(origin, self.key, selected, rank), finishing, None, sink, source
        )


def group_by(parent: Node, key: Selection) -> GroupedBy:
    return GroupedBy(parent, Selector.of(key, "the key of group_by"))


def aggregate_all(parent: Node, aggregates: Mapping[str, Aggregate]) -> Node:
    _check_aggregates(aggregates)
    origin = Origin.of_caller(f"aggregate({', '.join(aggregates)})")
    return _aggregating(parent, origin, None, list(aggregates.values()), tuple(aggregates))


def count_all(parent: Node) -> Node:
    """A node with one record for each task: the number of the parent's records in that task."""
    return Narrow((parent,), Origin.of_caller("count()"), CountRecords())


def distinct(parent: Node, key: Selection) -> Node:
    selector = Selector.of(key, "the key of distinct")
    origin = Origin.of_caller(f"distinct({selector})")
    keying, sink = KeyBy(origin, selector, Selector()), ShuffleSink(combiner=KeepFirst())
    return ByKey((parent,), origin, keying, FirstOfEachKey(), sink=sink, key_of_results=selector)


def _aggregating(
    parent: Node,
    origin: Origin,
    key: Selector | None,
    aggregates: list[Aggregate],
    names: tuple[str, ...] = (),
    key_fields: tuple[tuple[str, Selector], ...] = (),
) -> ByKey:
    """A quantile needs every value, so with one, nothing is combined."""
    aggregation, selectors = aggregation_of(aggregates, origin, key is not None)
    can_shrink = all(each.kind != "all" for each in aggregation.measures)
    return ByKey(
        (parent,),
        origin,
        KeyBy(origin, key, selectors[0] if len(selectors) == 1 else selectors or None),
        FinishAggregates(aggregation, names, key_fields),
        TakeMeasures(aggregation),
        ShuffleSink(combiner=ShrinkMeasures(aggregation) if can_shrink else None),
        ShuffleSource(sorts=1 + sum(each.needs_sorting for each in aggregation.measures)),
    )


def _check_aggregates(aggregates: Mapping[str, object]) -> None:
    if not aggregates:
        raise UsageError("aggregate needs something to compute, as in aggregate(rows=mr.agg.count())")
    for name, given in aggregates.items():
        if not isinstance(given, Aggregate):
            raise UsageError(f"{name}= needs an aggregate, such as mr.agg.sum('price'), not {given!r:.100}")


def _check_reduce(fn: object, combine: object) -> None:
    for role, function in {"reduce": fn, **({} if combine is None else {"combine": combine})}.items():
        if not callable(function):
            raise UsageError(f"{role} needs a function of (key, values), not {function!r:.100}")
        if any(function is own for own in (sum, min, max, len)):
            ours = "count" if function is len else function_name(function)
            raise UsageError(
                f"{function_name(function)} is Python's own function: use group_by(key).{ours}()"
            )
        check_arguments(function, ("key", "values"), f"the {role} function {function_name(function)}")
    if is_async(combine):
        raise UsageError(f"combine={function_name(combine)} is async, which a combiner cannot be")
    if isinstance(fn, reducers.Fold) and combine not in (None, fn):
        raise UsageError(f"{fn!r} is its own combiner: leave combine= out")
    if combine is not fn and (combine is reducers.count or combine is reducers.values):
        raise UsageError(f"{function_name(combine)} cannot be a combiner, which may run any number of times")
