"""`mr.Dataset`: a lazy chain of operators over plain Python records.

This file is the interface alone. What each operator does is in `plan/nodes/`, and each action in `actions`.
"""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from typing import Any, Literal, NoReturn, Unpack, overload

from asyncmr.api import actions
from asyncmr.api.computable import Computable
from asyncmr.api.job import Job, Yields, check_format
from asyncmr.api.job_nodes import apply_job
from asyncmr.errors import UsageError
from asyncmr.formats.base import Writer
from asyncmr.plan.declared import Reuse, declared
from asyncmr.plan.nodes import Node, grouping, joining, narrow, ordering, reading
from asyncmr.plan.nodes.aggregates import Aggregate
from asyncmr.plan.options import Keywords, PathName
from asyncmr.plan.result import Result
from asyncmr.task.origin import Origin
from asyncmr.task.selectors import Field, Selection

Fields = Field | list[str] | list[int] | list[Field] | tuple[Field, ...]
type Of[U] = Callable[[U], Any] | Fields | None
"""A key or a value of records of type `U`: a function, a field's name, an index, or a list of those two."""

_CONCURRENCY = 32


class Dataset[T](Computable):
    """Records of type `T`, in order. An operator gives a new dataset and runs nothing; an action runs it."""

    @overload
    def map[U](
        self,
        fn: Callable[[T], Awaitable[U]],
        *,
        concurrency: int = ...,
        cpus: int = 1,
        gpus: int = 0,
        **reuse: Unpack[Reuse],
    ) -> Dataset[U]: ...

    @overload
    def map[U](
        self,
        fn: Callable[[T], U],
        *,
        concurrency: int = ...,
        cpus: int = 1,
        gpus: int = 0,
        **reuse: Unpack[Reuse],
    ) -> Dataset[U]: ...

    def map(
        self,
        fn: Callable[[T], Any],
        *,
        concurrency: int = _CONCURRENCY,
        cpus: int = 1,
        gpus: int = 0,
        **reuse: Unpack[Reuse],
    ) -> Dataset[Any]:
        """`fn(record)` for each record. Of an `async def`, `concurrency` calls run at once in a slot."""
        return Dataset(
            narrow.map_each(self.node, fn, concurrency, narrow.needs_of(cpus, gpus)).declaring(reuse)
        )

    def flat_map[U](
        self,
        fn: Callable[[T], Iterable[U] | AsyncIterable[U] | Awaitable[Iterable[U] | None] | None],
        *,
        concurrency: int = _CONCURRENCY,
        cpus: int = 1,
        gpus: int = 0,
        **reuse: Unpack[Reuse],
    ) -> Dataset[U]:
        """All that `fn(record)` yields or returns in a list, for each record."""
        return Dataset(
            narrow.flat_map(self.node, fn, concurrency, narrow.needs_of(cpus, gpus)).declaring(reuse)
        )

    def filter(
        self, fn: Callable[[T], object], *, concurrency: int = _CONCURRENCY, **reuse: Unpack[Reuse]
    ) -> Dataset[T]:
        """The records for which `fn` is true."""
        return Dataset(narrow.keep_if(self.node, fn, concurrency).declaring(reuse))

    def split(
        self, fn: Callable[[T], object], *, concurrency: int = _CONCURRENCY, **reuse: Unpack[Reuse]
    ) -> tuple[Dataset[T], Dataset[T]]:
        """The records for which `fn` is true, and the rest."""
        true, false = narrow.split(self.node, fn, concurrency)
        return Dataset(true.declaring(reuse)), Dataset(false.declaring(reuse))

    @overload
    def try_map[U](
        self, fn: Callable[[T], Awaitable[U]], *, concurrency: int = ..., **reuse: Unpack[Reuse]
    ) -> tuple[Dataset[U], Dataset[dict[str, Any]]]: ...

    @overload
    def try_map[U](
        self, fn: Callable[[T], U], *, concurrency: int = ..., **reuse: Unpack[Reuse]
    ) -> tuple[Dataset[U], Dataset[dict[str, Any]]]: ...

    def try_map(
        self, fn: Callable[[T], Any], *, concurrency: int = _CONCURRENCY, **reuse: Unpack[Reuse]
    ) -> tuple[Dataset[Any], Dataset[dict[str, Any]]]:
        """The results of `fn`, and `{"record", "error"}` for each call that raised. Nothing is retried."""
        results, errors = narrow.try_map(self.node, fn, concurrency)
        return Dataset(results.declaring(reuse)), Dataset(errors.declaring(reuse))

    def map_batches(
        self,
        fn: Callable[..., Any],
        size: int | None = None,
        format: Literal["arrow", "numpy", "list"] = "arrow",
        *,
        cpus: int = 1,
        gpus: int = 0,
        **reuse: Unpack[Reuse],
    ) -> Dataset[Any]:
        """The records of `fn(batch)` for each batch. A class is built once a slot, and then called."""
        return Dataset(
            narrow.map_batches(self.node, fn, size, format, narrow.needs_of(cpus, gpus)).declaring(reuse)
        )

    def map_split[U](
        self, fn: Callable[[Iterator[T]], Iterable[U] | None], **reuse: Unpack[Reuse]
    ) -> Dataset[U]:
        """What `fn(records)` yields, called once for each task."""
        return Dataset(narrow.map_split(self.node, fn).declaring(reuse))

    def union[U](self, *others: Dataset[U]) -> Dataset[T | U]:
        """These records, and then those of each other dataset."""
        return Dataset(narrow.union([self.node, *(_node_of(other, "union") for other in others)]))

    def limit(self, n: int) -> Dataset[T]:
        """The first `n` records. Reading stops once there are enough."""
        return Dataset(ordering.limit(self.node, n))

    def sample(self, fraction: float, seed: int = 0) -> Dataset[T]:
        """Each record with this probability, drawn by its position: the same at any number of tasks."""
        return Dataset(ordering.sample(self.node, fraction, seed))

    def persist(self) -> Dataset[T]:
        """The same records, computed once and kept in `temp_dir` until nothing refers to them."""
        return Dataset(reading.persist(self.node))

    @overload
    def group_by[U](self, key: Callable[[T], U], **reuse: Unpack[Reuse]) -> Grouping[U, T]: ...

    @overload
    def group_by(self, key: None = None, **reuse: Unpack[Reuse]) -> Grouping[T, T]: ...

    @overload
    def group_by(self, key: Fields, **reuse: Unpack[Reuse]) -> Grouping[Any, T]: ...

    def group_by(self, key: Selection = None, **reuse: Unpack[Reuse]) -> Grouping[Any, T]:
        """The records of each key, to be counted, aggregated or reduced."""
        return Grouping(grouping.group_by(self.node, key), reuse)

    def aggregate(self, /, **aggregates: Aggregate) -> Dataset[dict[str, Any]]:
        """One dict, with each of `mr.agg.count()`, `.sum(value)` and the rest over all records."""
        return Dataset(grouping.aggregate_all(self.node, aggregates))

    def distinct(self, key: Of[T] = None, **reuse: Unpack[Reuse]) -> Dataset[T]:
        """The first record of each key."""
        return Dataset(grouping.distinct(self.node, key).declaring(reuse))

    @overload
    def join[U](
        self,
        other: Dataset[U],
        on: Of[T],
        right_on: Of[U] = None,
        how: Literal["inner"] = "inner",
        **reuse: Unpack[Reuse],
    ) -> Dataset[tuple[T, U]]: ...

    @overload
    def join[U](
        self,
        other: Dataset[U],
        on: Of[T],
        right_on: Of[U] = None,
        *,
        how: Literal["left"],
        **reuse: Unpack[Reuse],
    ) -> Dataset[tuple[T, U | None]]: ...

    @overload
    def join[U](
        self,
        other: Dataset[U],
        on: Of[T],
        right_on: Of[U] = None,
        *,
        how: Literal["right"],
        **reuse: Unpack[Reuse],
    ) -> Dataset[tuple[T | None, U]]: ...

    @overload
    def join[U](
        self,
        other: Dataset[U],
        on: Of[T],
        right_on: Of[U] = None,
        *,
        how: Literal["outer"],
        **reuse: Unpack[Reuse],
    ) -> Dataset[tuple[T | None, U | None]]: ...

    @overload
    def join[U](
        self,
        other: Dataset[U],
        on: Of[T],
        right_on: Of[U] = None,
        *,
        how: Literal["semi", "anti"],
        **reuse: Unpack[Reuse],
    ) -> Dataset[T]: ...

    def join(
        self,
        other: Dataset[Any],
        on: Selection,
        right_on: Selection = None,
        how: str = "inner",
        **reuse: Unpack[Reuse],
    ) -> Dataset[Any]:
        """`(left, right)` for each two records whose keys are equal. A key that has None matches nothing."""
        return Dataset(joining.join(self.node, _node_of(other, "join"), on, right_on, how).declaring(reuse))

    def sort(self, key: Of[T] = None, reverse: bool = False, **reuse: Unpack[Reuse]) -> Dataset[T]:
        """As `sorted`: records with equal keys keep their order."""
        return Dataset(ordering.sort(self.node, key, reverse).declaring(reuse))

    def top(self, n: int, key: Of[T] = None, **reuse: Unpack[Reuse]) -> Dataset[T]:
        """As `heapq.nlargest`."""
        return Dataset(ordering.top(self.node, n, key).declaring(reuse))

    def shuffle(self, seed: int = 0) -> Dataset[T]:
        """The records in a random order, which is the same at any number of tasks."""
        return Dataset(ordering.shuffle(self.node, seed))

    def repartition(self, n: int) -> Dataset[T]:
        """The same records in the same order, as `n` even parts."""
        return Dataset(ordering.repartition(self.node, n))

    def apply(self, job: Job[Any, Any]) -> Dataset[Any]:
        """What the job yields for these records. Its reader and its writer play no part."""
        return Dataset(apply_job(self.node, job))

    def to(self, writer: Writer) -> Computable:
        """These records with their writer, for a pipeline to return or for `mr.write`."""
        check_format(writer, Writer, "writer")
        return Computable(self.node, writer)

    def collect(self, **keywords: Unpack[Keywords]) -> list[T]:
        """All the records. If they would not fit in memory, this is refused: iterate instead."""
        return actions.collect(self, keywords)

    def head(self, n: int = 5, **keywords: Unpack[Keywords]) -> list[T]:
        return self.limit(n).collect(**keywords)

    def count(self, **keywords: Unpack[Keywords]) -> int:
        counts: list[int] = actions.collect(Computable(grouping.count_all(self.node)), keywords)
        return sum(counts)

    def __iter__(self) -> Iterator[T]:
        return actions.iterate(self)

    def to_arrow(self, **keywords: Unpack[Keywords]) -> Any:
        """A `pyarrow.Table`."""
        return actions.to_arrow(self, keywords)

    def to_pandas(self, **keywords: Unpack[Keywords]) -> Any:
        return actions.to_pandas(self, keywords)

    def write(self, path: PathName, writer: Writer | None = None, **keywords: Unpack[Keywords]) -> Result:
        return actions.write(path, self if writer is None else self.to(writer), **keywords)

    def explain(self) -> str:
        """The stages that would compute it: what is fused, shuffled, broadcast or reused."""
        return actions.explain(self)

    def __repr__(self) -> str:
        return actions.describe(self)

    def __bool__(self) -> NoReturn:
        raise UsageError(
            "a dataset is neither true nor false until it is computed: try bool(dataset.head(1))"
        )


class Grouping[K, T]:
    """Records of type `T` by keys of type `K`. As in SQL, the aggregates pass over a value that is None."""

    def __init__(self, groups: grouping.GroupedBy, reuse: Reuse) -> None:
        declared(Origin.of_caller(str(groups)), **reuse)
        self._groups, self._reuse = groups, reuse

    def count(self) -> Dataset[tuple[K, int]]:
        return Dataset(self._groups.fold("count", None).declaring(self._reuse))

    def sum(self, value: Of[T] = None) -> Dataset[tuple[K, Any]]:
        return Dataset(self._groups.fold("sum", value).declaring(self._reuse))

    def min(self, value: Of[T] = None) -> Dataset[tuple[K, Any]]:
        return Dataset(self._groups.fold("min", value).declaring(self._reuse))

    def max(self, value: Of[T] = None) -> Dataset[tuple[K, Any]]:
        return Dataset(self._groups.fold("max", value).declaring(self._reuse))

    def mean(self, value: Of[T] = None) -> Dataset[tuple[K, Any]]:
        return Dataset(self._groups.fold("mean", value).declaring(self._reuse))

    def aggregate(self, /, **aggregates: Aggregate) -> Dataset[dict[str, Any]]:
        """A dict for each group: the key under its fields' names, or under "key", and each aggregate."""
        return Dataset(self._groups.aggregate(aggregates).declaring(self._reuse))

    @overload
    def reduce[U](
        self,
        fn: Callable[[K, Iterator[T]], Yields[U]],
        value: None = None,
        sort_by: Of[T] = None,
        combine: Callable[[K, Iterator[T]], Any] | None = None,
        **reuse: Unpack[Reuse],
    ) -> Dataset[U]: ...

    @overload
    def reduce[V, U](
        self,
        fn: Callable[[K, Iterator[V]], Yields[U]],
        value: Callable[[T], V] | Fields,
        sort_by: Of[T] = None,
        combine: Callable[[K, Iterator[V]], Any] | None = None,
        **reuse: Unpack[Reuse],
    ) -> Dataset[U]: ...

    def reduce(
        self,
        fn: Callable[..., Any],
        value: Selection = None,
        sort_by: Selection = None,
        combine: Callable[..., Any] | None = None,
        **reuse: Unpack[Reuse],
    ) -> Dataset[Any]:
        """What `fn(key, values)` yields for each group, as in `mr.Job`. `sort_by` orders its records."""
        return Dataset(self._groups.reduce(fn, value, sort_by, combine).declaring(self._reuse, reuse))

    def __repr__(self) -> str:
        return f"<{self._groups}: call count(), sum(), min(), max(), mean(), aggregate() or reduce()>"


def _node_of(other: object, operator: str) -> Node:
    if not isinstance(other, Dataset):
        raise UsageError(f"{operator} needs a dataset, not {other!r:.100}: make one with mr.read or mr.items")
    return other.node
