"""The reducer's part: from the sorted rows of measures to the aggregates of each key."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns.text import Numbers
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.groups import GroupedBlock
from asyncmr.task.aggregates import measures
from asyncmr.task.aggregates.measures import Failed, Measure
from asyncmr.task.aggregates.sorted_values import SortedValues, interpolate, quantile_places


@dataclass(frozen=True, slots=True)
class Recipe:
    """How the aggregate `name`, such as "mean", is computed from the measures with the indexes `places`.

    A mean takes a sum and a count, and a quantile all the values and their count.
    """

    name: str
    places: tuple[int, ...]
    q: float = 0.0


@dataclass(frozen=True, slots=True)
class Totals:
    """The `results` of some keys, as a column for each recipe. `errors` has those that failed, by row."""

    keys: pa.Array
    results: list[pa.Array]
    errors: dict[int, Exception]


@dataclass(frozen=True, slots=True)
class _Keys:
    """Neighbouring keys, with the rows of the measures that need no sorting.

    `sizes` counts each key's rows as they came, before any was shrunk.
    """

    names: pa.Array
    given: list[pa.Array]
    starts: Numbers
    sizes: Numbers
    errors: dict[int, Exception]

    def fail(self, group: int, error: Exception) -> None:
        self.errors.setdefault(group, error)


class _LastKey:
    """A block's last key, which may go on in the next block.

    Its measures so far are Python values, so a large one is not copied with each block that follows.
    """

    def __init__(self, name: pa.Array, kinds: list[str]) -> None:
        self._name, self._kinds = name, kinds
        self._values: list[list[Any]] = [[] for _ in kinds]
        self._rows = 0
        self._errors: dict[int, Exception] = {}

    def add(self, given: list[pa.Array], rows: int) -> None:
        self._rows += rows
        try:
            for kind, values, column in zip(self._kinds, self._values, given, strict=True):
                if not self._errors:
                    values[:] = measures.carry(kind, values, column)
        except Exception as error:
            self._errors[0], self._values = error, [[] for _ in self._kinds]

    def ended(self) -> _Keys:
        given = [
            columns.from_arrow(values or [0 if kind == "count" else None])
            for kind, values in zip(self._kinds, self._values, strict=True)
        ]
        self._values = []
        return _Keys(self._name, given, np.zeros(1, np.int64), np.array([self._rows]), self._errors)


class Finisher:
    """Computes the `recipes` from the `kept` measures.

    `sort` takes the index of a measure, and gives its values sorted within each key.
    """

    def __init__(
        self, kept: Sequence[Measure], recipes: Sequence[Recipe], sort: Callable[[int], Iterable[pa.Array]]
    ) -> None:
        self._count, self._recipes = len(kept), recipes
        self._kinds = {place: each.kind for place, each in enumerate(kept) if not each.needs_sorting}
        self._sorted = {
            place: SortedValues(sort(place)) for place, each in enumerate(kept) if each.needs_sorting
        }

    def totals(self, blocks: Iterable[GroupedBlock]) -> Iterator[Totals]:
        last = None
        for grouped in blocks:
            rows, starts = grouped.rows, grouped.starts
            if last is not None and (continued := int(starts[0]) if len(starts) else len(rows)):
                last.add(self._unsorted(grouped.block[:continued]), continued)
            if not len(starts):
                continue
            if last is not None:
                yield self._finish(last.ended())
            if len(starts) > 1:
                given = self._unsorted(grouped.block[starts[0] : starts[-1]])
                yield self._finish(
                    _Keys(rows.keys.take(starts[:-1]), given, starts[:-1] - starts[0], np.diff(starts), {})
                )
                del given
            last = _LastKey(rows.keys.take(starts[-1:]), list(self._kinds.values()))
            last.add(self._unsorted(grouped.block[starts[-1] :]), len(rows) - int(starts[-1]))
        if last is not None:
            yield self._finish(last.ended())

    def _unsorted(self, block: Block) -> list[pa.Array]:
        members = measures.members(block.values, self._count)
        return [members[place] for place in self._kinds]

    def _finish(self, ended: _Keys) -> Totals:
        folded = {
            place: measures.finish(kind, column, ended.starts, ended.fail)
            for (place, kind), column in zip(self._kinds.items(), ended.given, strict=True)
        }
        results: dict[Recipe, pa.Array] = {}
        for recipe in self._recipes:
            if recipe in results:
                continue
            first = recipe.places[0]
            if recipe.name == "mean":
                results[recipe] = _means(folded[first], folded[recipe.places[1]], ended.fail)
            elif recipe.name == "count_distinct":
                results[recipe] = pa.array(self._sorted[first].count_distinct(ended.sizes))
            elif recipe.name == "quantile":
                results |= self._quantiles(recipe.places, folded[recipe.places[1]].to_numpy(), ended)
            else:
                results[recipe] = folded[first]
        return Totals(ended.names, [results[recipe] for recipe in self._recipes], ended.errors)

    def _quantiles(self, places: tuple[int, ...], counts: Numbers, ended: _Keys) -> dict[Recipe, pa.Array]:
        """All the quantiles of one measure together, since its sorted values can be read only once."""
        recipes = [each for each in self._recipes if each.name == "quantile" and each.places == places]
        wanted = np.hstack([quantile_places(ended.sizes, counts, each.q) for each in recipes])
        picked = list(zip(*self._sorted[places[0]].pick(ended.sizes, wanted), strict=True))
        return {
            each: _for_each_group(
                partial(interpolate, each.q), [counts.tolist(), *picked[4 * n : 4 * n + 4]], ended.fail
            )
            for n, each in enumerate(recipes)
        }


def _means(sums: pa.Array, counts: pa.Array, failed: Failed) -> pa.Array:
    if sums.type == pa.float64() or (sums.type == pa.int64() and _fit_floats(sums.to_numpy())):
        return pa.array(sums.to_numpy() / counts.to_numpy())
    arguments = [columns.to_python(sums), columns.to_python(counts)]
    return _for_each_group(_mean, arguments, failed)


def _mean(total: Any, count: int) -> Any:
    if type(total) is tuple:
        return tuple(_mean(member, count) for member in total)
    return None if total is None else total / count


def _fit_floats(numbers: Numbers) -> bool:
    return bool(numbers.min() >= -(2**53) and numbers.max() <= 2**53)


def _for_each_group(
    function: Callable[..., Any], arguments: Sequence[Sequence[Any]], failed: Failed
) -> pa.Array:
    results = []
    for group, given in enumerate(zip(*arguments, strict=True)):
        try:
            results.append(function(*given))
        except Exception as error:
            failed(group, error)
            results.append(None)
    return columns.from_arrow(results)
