"""A job: the user's functions, and how their input and output are read and written."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, overload

from asyncmr.errors import UsageError
from asyncmr.formats.base import Reader, Writer
from asyncmr.formats.lines import Lines
from asyncmr.formats.tsv import Tsv
from asyncmr.plan.declared import declared
from asyncmr.shuffle import reducers as built_in
from asyncmr.task.batched import Partitioning
from asyncmr.task.functions import check_arguments, function_name, is_async

type Yields[T] = Iterable[T] | AsyncIterable[T] | Awaitable[Iterable[T] | None] | None

_ARGUMENTS = {
    "map": ("record",),
    "map_split": ("records",),
    "map_batches": ("batch",),
    "reduce": ("key", "values"),
    "combine": ("key", "values"),
    "partition": ("key", "reducers"),
    "sort_values": ("value",),
}


by_range = Partitioning.BY_RANGE
"""Partition at sampled boundaries, so that the output files in name order are one sorted sequence."""


@dataclass(frozen=True, kw_only=True, init=False)
class Job[K, V]:
    """One MapReduce step, with keys of type `K` and values of type `V`.

    map          `fn(record)` yields `(key, value)` pairs. Left out, the records are the pairs.
    map_split    in place of `map`: `fn(records)`, called once a task.
    map_batches  in place of `map`: `fn(arrow_batch)` returns `(keys, values)` arrays.
    reduce       `fn(key, values)` yields output records. Left out, the map's output is the job's.
    combine      like `reduce`, run on the map side any number of times; yields `(key, value)`.
    partition    `fn(key, reducers) -> int` or `mr.by_range`; by default a stable hash.
    sort_values  `True` or `fn(value) -> key`: each key's values arrive sorted.
    reducers     fixes the number of reduce tasks, and so of output files.
    concurrency  how many calls of an `async def` map or reduce run at once in a slot.
    name         what the dashboard calls the job; by default its functions' names.
    depends_on   paths, URLs or values that its functions depend on, where a cache cannot see that.
    cache        `False` if its work must never be reused.
    """

    map: Callable[[Any], Any] | None = None
    map_split: Callable[[Iterator[Any]], Any] | None = None
    map_batches: Callable[[Any], Any] | None = None
    reduce: Callable[[K, Iterator[V]], Any] | None = None
    combine: Callable[[K, Iterator[V]], Any] | None = None
    partition: Callable[[K, int], int] | Partitioning | None = None
    sort_values: bool | Callable[[V], Any] = False
    reducers: int | None = None
    concurrency: int = 32
    read: Reader = field(default_factory=Lines)
    write: Writer = field(default_factory=Tsv)
    name: str = ""
    depends_on: object = field(default=(), hash=False)
    cache: bool = True

    @overload
    def __init__(
        self,
        *,
        map: Callable[[Any], Yields[tuple[K, V]]] | None = None,
        map_split: Callable[[Iterator[Any]], Iterable[tuple[K, V]] | None] | None = None,
        map_batches: Callable[[Any], Any] | None = None,
        reduce: Callable[[K, Iterator[V]], Yields[Any]],
        combine: Callable[[K, Iterator[V]], Iterable[tuple[K, V]] | None] | None = None,
        partition: Callable[[K, int], int] | Partitioning | None = None,
        sort_values: bool | Callable[[V], Any] = False,
        reducers: int | None = None,
        concurrency: int = ...,
        read: Reader = ...,
        write: Writer = ...,
        name: str = "",
        depends_on: object = (),
        cache: bool = True,
    ) -> None: ...

    @overload
    def __init__(
        self: Job[Any, Any],
        *,
        map: Callable[[Any], Yields[Any]] | None = None,
        map_split: Callable[[Iterator[Any]], Iterable[Any] | None] | None = None,
        map_batches: Callable[[Any], Any] | None = None,
        concurrency: int = ...,
        read: Reader = ...,
        write: Writer = ...,
        name: str = "",
        depends_on: object = (),
        cache: bool = True,
    ) -> None: ...

    def __init__(self, **given: Any) -> None:
        for spec in fields(self):
            default = spec.default if spec.default_factory is MISSING else spec.default_factory()
            object.__setattr__(self, spec.name, given.pop(spec.name, default))
        if given:
            known = ", ".join(spec.name for spec in fields(self))
            raise UsageError(f"mr.Job has no argument {next(iter(given))}=; it takes {known}")
        self._check_functions()
        self._check_shuffle()
        for role in _ARGUMENTS:
            _check_arguments(getattr(self, role), role)
        check_format(self.read, Reader, "read")
        check_format(self.write, Writer, "write")
        declared(None, self.depends_on, self.cache)

    def _check_functions(self) -> None:
        for role in ("map", "map_split", "map_batches", "reduce", "combine"):
            function = getattr(self, role)
            if function is not None and not callable(function):
                raise UsageError(f"{role}= needs a function, not {function!r}")
            if role not in ("map", "reduce") and is_async(function):
                raise UsageError(f"{role}={function_name(function)} is async: only map and reduce may be")
            if role in ("reduce", "combine") and any(function is same for same in (sum, min, max, len)):
                ours = "count" if function is len else function.__name__
                raise UsageError(f"{role}={function.__name__} is Python's own function: use mr.{ours}")
        if sum(mapper is not None for mapper in (self.map, self.map_split, self.map_batches)) > 1:
            raise UsageError("give only one of map=, map_split= and map_batches=")
        for name in ("reducers", "concurrency"):
            number = getattr(self, name)
            if (number is not None or name == "concurrency") and (not isinstance(number, int) or number < 1):
                raise UsageError(f"{name}= must be a whole number of at least 1, not {number!r}")

    def _check_shuffle(self) -> None:
        for name in ("combine", "partition", "sort_values", "reducers"):
            if self.reduce is None and getattr(self, name):
                raise UsageError(f"{name}= needs a reduce; to keep every value, use reduce=mr.values")
        if not (self.partition is None or self.partition is by_range or callable(self.partition)):
            raise UsageError(f"partition= needs mr.by_range or fn(key, reducers), not {self.partition!r}")
        if not (isinstance(self.sort_values, bool) or callable(self.sort_values)):
            raise UsageError(f"sort_values= needs True or fn(value), not {self.sort_values!r}")
        if self.combine is None or (self.combine is self.reduce and isinstance(self.reduce, built_in.Fold)):
            return
        if isinstance(self.reduce, built_in.Fold):
            raise UsageError(f"{self.reduce!r} is its own combiner: leave combine= out")
        if self.combine is built_in.count or self.combine is built_in.values:
            raise UsageError(
                f"{function_name(self.combine)} cannot be a combiner, which may run any number of times: "
                "to count, yield 1 and use combine=mr.sum"
            )


@dataclass(frozen=True, slots=True)
class Input:
    """Paths or results, with a reader or a map of their own in place of the job's."""

    source: Any
    read: Reader | None = None
    map: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if self.read is not None:
            check_format(self.read, Reader, "read")
        if self.map is not None and not callable(self.map):
            raise UsageError(f"map= needs a function, not {self.map!r}")
        _check_arguments(self.map, "map")


def _check_arguments(function: Any, role: str) -> None:
    check_arguments(function, _ARGUMENTS[role], f"{role}={function_name(function)}")


def check_format(given: object, kind: type, role: str) -> None:
    if isinstance(given, type) and issubclass(given, kind):
        is_ours = given.__module__.startswith("asyncmr.")
        name = f"mr.{given.__name__.lower()}" if is_ours else given.__name__
        raise UsageError(f"{role}={name} is a class: call it, as in {role}={name}()")
    if not isinstance(given, kind):
        raise UsageError(f"{role}= needs an mr.{kind.__name__}, such as mr.lines(), not {given!r}")
