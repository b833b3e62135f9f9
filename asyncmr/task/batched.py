"""Forms of a job's functions that work on more than one batch or key at a time."""

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from asyncmr.formats.base import Batch, Split


@dataclass(frozen=True, slots=True)
class PerFile:
    """For `map_batches`: `function(splits, batches)` is called once for a task's share of each file.

    It yields what `map_batches` would return, as often as it likes, so it can hold a process or a
    buffer from the first batch to the last. Its records cannot be skipped one by one.
    """

    function: Callable[[Sequence[Split], Iterator[Batch]], Iterable[Any]]

    def __call__(self, splits: Any, batches: Any = ()) -> Iterable[Any]:
        return self.function(splits, iter(batches))


@dataclass(frozen=True, slots=True)
class PerColumn:
    """For `partition`: `function(keys, reducers)` takes an Arrow array and returns a NumPy array."""

    function: Callable[[Batch, int], Any]

    def __call__(self, keys: Batch, reducers: int) -> Any:
        return self.function(keys, reducers)


class Partitioning(enum.Enum):
    """For `partition`: by boundaries that are chosen from a sample of all the keys."""

    BY_RANGE = "mr.by_range"
