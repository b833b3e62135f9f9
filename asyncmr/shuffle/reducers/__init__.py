"""The built-in reducers. Each is an ordinary `reduce` function that the runtime also knows on columns."""

import builtins
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from asyncmr.shuffle.reducers.sums import total

K = TypeVar("K")


@dataclass(frozen=True, slots=True)
class Fold:
    """Folds a key's values into one, and is its own combiner."""

    name: str
    function: Callable[[Iterator[Any]], Any]

    def __call__(self, key: K, values: Iterator[Any]) -> Iterator[tuple[K, Any]]:
        yield key, self.function(iter(values))

    def __reduce__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"mr.{self.name}"


sum = Fold("sum", total)
min = Fold("min", builtins.min)
max = Fold("max", builtins.max)
count = Fold("count", lambda values: builtins.sum(1 for _ in values))


def values(key: Any, values: Iterator[Any]) -> Iterator[Any]:
    """Yields every value: with `mr.by_range`, a sort."""
    return values
