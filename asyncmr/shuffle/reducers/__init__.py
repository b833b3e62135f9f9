"""The built-in reducers: `mr.sum`, `mr.min`, `mr.max`, `mr.count` and `mr.values`.

Each is an ordinary `reduce` function. Tasks recognize them, and where possible compute the same result on
whole columns without calling them (see `asyncmr.shuffle.fold`).
"""

import builtins
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from asyncmr.shuffle.reducers.sums import total


@dataclass(frozen=True, slots=True)
class Fold:
    """A reducer that turns a key's values into one. A job that uses one is combined automatically."""

    name: str
    function: Callable[[Iterator[Any]], Any]

    def __call__[K](self, key: K, values: Iterator[Any]) -> Iterator[tuple[K, Any]]:
        yield key, self.function(iter(values))

    def __reduce__(self) -> str:
        return self.name  # Pickled by name, so that `reduce is mr.count` also holds on a worker.

    def __repr__(self) -> str:
        return f"mr.{self.name}"


sum = Fold("sum", total)
min = Fold("min", builtins.min)
max = Fold("max", builtins.max)
count = Fold("count", lambda values: builtins.sum(1 for _ in values))


def values(key: Any, values: Iterator[Any]) -> Iterator[Any]:
    """Yields each value unchanged. With `partition=mr.by_range`, that makes the job a sort."""
    return values
