"""`mr.join`: inner, left and outer joins of two inputs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Literal, Unpack

from asyncmr.api.job import Input, Job
from asyncmr.errors import UsageError
from asyncmr.formats.base import Writer
from asyncmr.formats.tsv import Tsv
from asyncmr.task.functions import function_name, is_async
from asyncmr.task.plain_calls import results

if TYPE_CHECKING:  # Slots load this module too, and need none of the client.
    from asyncmr.api.cluster import Cluster
    from asyncmr.api.job_plan import Inputs
    from asyncmr.plan.options import Keywords, PathName
    from asyncmr.plan.result import Result

How = Literal["inner", "left", "outer"]


async def join(
    cluster: Cluster,
    left: Inputs,
    right: Inputs,
    output: PathName | None = None,
    *,
    how: How = "inner",
    write: Writer | None = None,
    **keywords: Unpack[Keywords],
) -> Result:
    """Join two inputs of `(key, value)` pairs into `(key, (left_value, right_value))` records.

    A side is an `mr.Input` whose map yields the pairs, or an input whose records are pairs. A side
    that lacks the key gives None. A key's right values are kept, on disk if they are many, and its
    left values stream past them: so put the smaller side on the right.
    """
    if how not in ("inner", "left", "outer"):
        raise UsageError(f"how= is 'inner', 'left' or 'outer', not {how!r}")
    job: Job[Any, Any] = Job(reduce=partial(_match, how), write=write or Tsv(), name=f"{how} join")
    # A key's values arrive in input order, so all the right ones come first.
    return await cluster.run(job, [*_tagged(right, False), *_tagged(left, True)], output, **keywords)


def _match(how: How, key: Any, values: Iterator[tuple[bool, Any]]) -> Iterator[Any]:
    return _matching(how)(key, values)


@cache
def _matching(how: How) -> Callable[..., Iterator[Any]]:
    from asyncmr.task.joining.one_key import (
        KINDS,
        pairs_of_key,
    )  # Loads Arrow, which the client does not need.

    return partial(pairs_of_key, KINDS[how])


def _tagged(side: Inputs, is_left: bool) -> Iterator[Input]:
    for each in side if isinstance(side, list | tuple) else [side]:
        given = each if isinstance(each, Input) else Input(each)
        if is_async(given.map):
            raise UsageError("a join's map cannot be async: run it as a step of its own, and join its result")
        yield replace(given, map=_Tagging(given.map, is_left))


class _Tagging:
    """A map whose values say which side they are from."""

    def __init__(self, function: Callable[[Any], Any] | None, is_left: bool) -> None:
        self._function, self._is_left = function, is_left
        self.__name__ = function_name(function) if function else "of the join"

    def __call__(self, record: Any) -> Iterator[Any]:
        pairs = [record] if self._function is None else self._function(record)
        for pair in pairs if type(pairs) is GeneratorType else results(pairs):
            # What is not a pair passes as it is, to be refused like any other map's.
            yield (
                (pair[0], (self._is_left, pair[1]))
                if isinstance(pair, tuple | list) and len(pair) == 2
                else pair
            )
