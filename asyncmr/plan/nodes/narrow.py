"""Operators that need no other task's records, and so are fused into the stage that is there."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any

from asyncmr.errors import UsageError
from asyncmr.plan.building import Flow, Needs, PlanBuilder
from asyncmr.plan.nodes import Node
from asyncmr.plan.nodes.ordering import Repartition
from asyncmr.task.functions import check_arguments, function_name, is_async
from asyncmr.task.lasting import LastingInstance
from asyncmr.task.operators.batching import MapBatchesOfDataset, MapBatchesOfJob
from asyncmr.task.operators.mapping import MapBatches
from asyncmr.task.operators.narrow import Filter, FlatMap, MapEach, Side, SplitInTwo, TryMap
from asyncmr.task.operators.whole_split import MapSplitOfDataset
from asyncmr.task.origin import Origin
from asyncmr.task.program import Operator

_MAX_NEEDS = 4096
_MAX_SHARING_POINTS = 15


@dataclass(frozen=True, eq=False)
class Narrow(Node):
    """An operator that is fused into its parent's stage. Two flags say what stays known of the records.

    If it `only_drops` records, they stay partitioned as they were, provided that its function cannot change
    their key in place. Unless it `may_add` records, the size of their input files remains a guess at
    their size.
    """

    operator: Operator
    only_drops: bool = False
    may_add: bool = True
    needs: Needs = field(default_factory=Needs)

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        (flow,) = flows
        flow = replace(flow, points=tuple(map(builder.with_room, flow.points)))
        for stage in (point.stage for point in flow.points):
            stage.needs = Needs(
                max(stage.needs.cpus, self.needs.cpus), max(stage.needs.gpus, self.needs.gpus)
            )
        applied = builder.apply(flow, self.operator, self.origin.call)
        if self.only_drops and flow.has_fixed_key:
            return replace(flow, points=applied.points)
        return applied if self.may_add else replace(applied, input_bytes=flow.input_bytes)


@dataclass(frozen=True, eq=False)
class OneSide(Node):
    """One of the two datasets of `split` or `try_map`."""

    side: bool
    label: str

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        (flow,) = flows
        return replace(flow, points=builder.apply(flow, Side(self.side), self.label).points)


@dataclass(frozen=True, eq=False)
class Union(Node):
    """It moves no records: later operators are added at the points of all its parents.

    A loop that splits a dataset and unites its sides would double the points each time. So too many are
    gathered in a new stage.
    """

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        sizes = [flow.input_bytes for flow in flows if flow.input_bytes is not None]
        points = tuple(point for flow in flows for point in flow.points)
        united = Flow(points, input_bytes=sum(sizes) if len(sizes) == len(flows) else None)
        if len(points) - len({point.stage for point in points}) <= _MAX_SHARING_POINTS:
            return united
        gathering = replace(self.origin, call=f"gather the {len(points)} pieces of a union")
        return Repartition((), gathering, None).lower(builder, united)


def needs_of(cpus: int, gpus: int) -> Needs:
    return Needs(_check_number("cpus", cpus, 1, _MAX_NEEDS), _check_number("gpus", gpus, 0, _MAX_NEEDS))


def map_each(parent: Node, fn: Callable[..., Any], concurrency: int, needs: Needs) -> Node:
    origin = _origin_of_calls("map", fn, concurrency)
    return Narrow((parent,), origin, MapEach(fn, origin, concurrency), may_add=False, needs=needs)


def flat_map(
    parent: Node, fn: Callable[..., Any], concurrency: int, needs: Needs, of_job: Origin | None = None
) -> Node:
    """If `fn` is the map of an `mr.Job`, `of_job` is the user's call of `apply`."""
    origin = of_job or _origin_of_calls("flat_map", fn, concurrency, may_yield=True)
    return Narrow((parent,), origin, FlatMap(fn, origin, concurrency, of_job is not None), needs=needs)


def keep_if(parent: Node, fn: Callable[..., Any], concurrency: int) -> Node:
    origin = _origin_of_calls("filter", fn, concurrency)
    return Narrow((parent,), origin, Filter(fn, origin, concurrency), only_drops=True, may_add=False)


def split(parent: Node, fn: Callable[..., Any], concurrency: int) -> tuple[Node, Node]:
    origin = _origin_of_calls("split", fn, concurrency)
    both = Narrow((parent,), origin, SplitInTwo(fn, origin, concurrency), only_drops=True, may_add=False)
    return OneSide((both,), origin, True, "where it is true"), OneSide((both,), origin, False, "the rest")


def try_map(parent: Node, fn: Callable[..., Any], concurrency: int) -> tuple[Node, Node]:
    origin = _origin_of_calls("try_map", fn, concurrency)
    both = Narrow((parent,), origin, TryMap(fn, origin, concurrency), may_add=False)
    return OneSide((both,), origin, True, "its results"), OneSide((both,), origin, False, "its errors")


def map_batches(parent: Node, fn: Callable[..., Any], size: int | None, format: str, needs: Needs) -> Node:
    if size is not None:
        size = _check_number("size", size, 1)
    if format not in ("arrow", "numpy", "list"):
        raise UsageError(f'format= is "arrow", "numpy" or "list", not {format!r:.100}')
    if _makes_callables(fn):
        origin = Origin.of_caller(f"map_batches({function_name(fn)})")
        _check_class(fn, origin)
        fn = LastingInstance(fn)
    else:
        origin = _origin("map_batches", fn, "batch")
        _refuse_async(fn, origin)
    return Narrow((parent,), origin, MapBatchesOfDataset(fn, origin, size, format), needs=needs)


def job_batches(parent: Node, of_job: MapBatches, origin: Origin) -> Node:
    """The `map_batches` of an `mr.Job` that was applied at `origin`."""
    return Narrow((parent,), origin, MapBatchesOfJob(of_job, origin))


def _class_of(fn: object) -> object:
    return fn.func if isinstance(fn, partial) else fn


def _makes_callables(fn: object) -> bool:
    """Any other class, such as `list`, is called on the batch like a function."""
    kind = _class_of(fn)
    return isinstance(kind, type) and any("__call__" in vars(base) for base in kind.__mro__)


def _check_class(fn: object, origin: Origin) -> None:
    try:
        check_arguments(fn, (), "")
    except UsageError:
        raise UsageError(
            f"{origin.call}: the class is built with no arguments: give its own with functools.partial"
        ) from None
    method = inspect.getattr_static(_class_of(fn), "__call__")
    if inspect.isfunction(method):
        check_arguments(method, ("self", "batch"), f"{origin.call}: its __call__")
        _refuse_async(method, origin)


def map_split(parent: Node, fn: Callable[..., Any], of_job: Origin | None = None) -> Node:
    """`of_job` is as in `flat_map`."""
    origin = of_job or _origin("map_split", fn, "records")
    _refuse_async(fn, origin)
    return Narrow((parent,), origin, MapSplitOfDataset(fn, origin, of_job is not None))


def union(parents: Sequence[Node]) -> Node:
    return Union(tuple(parents), Origin.of_caller("union"))


def _origin(operator: str, fn: object, argument: str) -> Origin:
    """Checks that `fn` can be called with one argument."""
    if not callable(fn):
        advice = f": for a field, give lambda record: record[{fn!r}]" if isinstance(fn, str | int) else ""
        raise UsageError(f"{operator} needs a function, not {fn!r:.100}{advice}")
    check_arguments(fn, (argument,), f"the function of {operator}, {function_name(fn)},")
    return Origin.of_caller(f"{operator}({function_name(fn)})")


def _origin_of_calls(operator: str, fn: object, concurrency: int, may_yield: bool = False) -> Origin:
    origin = _origin(operator, fn, "record")
    _check_number("concurrency", concurrency, 1)
    if not may_yield and (inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn)):
        raise UsageError(f"{origin.call}: the function yields: make it return one value, or use flat_map")
    return origin


def _refuse_async(fn: object, origin: Origin) -> None:
    if is_async(fn):
        raise UsageError(f"{origin.call}: the function cannot be an `async def`: use map or flat_map")


def _check_number(name: str, given: object, least: int, most: int = 2**31 - 1) -> int:
    if not isinstance(given, Integral) or isinstance(given, bool) or not least <= int(given) <= most:
        raise UsageError(f"{name}= is a whole number from {least} to {most:,}, not {given!r:.100}")
    return int(given)
