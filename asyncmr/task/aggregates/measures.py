"""Shrinks and finishes the columns of measures, for many keys at once.

A *group* is the rows of one key. `starts` always has the first row of each group, and no group is empty. None
is ignored, so it can pad a measure that needs fewer rows than the other measures of its group.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns import mixed
from asyncmr.columns.arrays import from_parts
from asyncmr.columns.kinds import kind_of
from asyncmr.columns.text import Numbers, is_text
from asyncmr.process import progress
from asyncmr.shuffle import fold, keys, reducers
from asyncmr.shuffle.ordering import changes, sort_order
from asyncmr.task.aggregates import sums
from asyncmr.task.combining import contenders, python_groups
from asyncmr.task.selectors import Selector

_EXTREMES = {"min": reducers.min, "max": reducers.max}

type Failed = Callable[[int, Exception], None]
"""Is told the number of a group whose values could not be added or compared, and why."""


@dataclass(frozen=True, slots=True)
class Measure:
    """What is kept of the selected value numbered `value`. A count with no `value` counts records.

    count     1, or 0 for None; these are added up
    distinct  the values, of which repeats may be dropped
    all       every value
    """

    kind: Literal["count", "sum", "min", "max", "distinct", "all"]
    value: int | None

    @property
    def needs_sorting(self) -> bool:
        return self.kind in ("distinct", "all")


def members(values: pa.Array, count: int) -> list[pa.Array]:
    """The inverse of `as_one_column`."""
    if count == 1:
        return [values]
    return [Selector(fields=(place,)).values_of(values) for place in range(count)]


def as_one_column(given: Sequence[pa.Array]) -> pa.Array:
    return given[0] if len(given) == 1 else columns.tuples(given)


def is_present(values: pa.Array) -> Numbers:
    """For each row, whether it is not None."""
    if not mixed.is_mixed(values):
        return np.full(len(values), values.type != pa.null())
    has_value = np.array([field.type != pa.null() for field in values.type][1:])
    return np.asarray(has_value[values.field(0).to_numpy()])


@dataclass(frozen=True, slots=True)
class _Present:
    """A column without its None. `groups` has the numbers of those groups that still have a value."""

    values: pa.Array
    starts: Numbers
    groups: Numbers

    @staticmethod
    def of(values: pa.Array, starts: Numbers) -> _Present:
        if values.type != pa.null() and not mixed.is_mixed(values):
            return _Present(values, starts, np.arange(len(starts)))
        rows = np.flatnonzero(is_present(values))
        values, firsts = values.take(rows), rows.searchsorted(starts)
        if len(parts := list(mixed.parts_of(values))) == 1:
            values = parts[0][1]
        groups = np.flatnonzero(np.diff(firsts, append=len(rows)))
        return _Present(values, firsts[groups], groups)

    def each(self, function: Callable[[list[Any]], Any], failed: Failed) -> Iterator[tuple[bool, Any]]:
        """For each group: True and the function's result, or else False and the group's values."""
        ends = np.append(self.starts[1:], len(self.values))
        for group, values in zip(
            self.groups.tolist(), python_groups(self.values, self.starts, ends), strict=True
        ):
            try:
                outcome = True, function(values)
            except Exception as error:
                failed(group, error)
                outcome = False, values
            progress.current.steps += 1
            yield outcome


def finish(kind: str, values: pa.Array, starts: Numbers, failed: Failed) -> pa.Array:
    """The count, sum, min or max of each group. It is None for one that has no value, or that failed."""
    present = _Present.of(values, starts)
    if not len(present.groups):
        return pa.nulls(len(starts))
    if kind == "sum" and (terms := _float_terms(present)) is not None:
        results = pa.array(sums.rounded_by_group(terms))
    elif (results := _fold_exactly(kind, present)) is None:
        function: Callable[[Any], Any] = _EXTREMES[kind].function if kind in _EXTREMES else sums.sum_of
        results = columns.from_arrow(
            result if went_well else None for went_well, result in present.each(function, failed)
        )
    if len(present.groups) == len(starts):
        return results
    absent = np.delete(np.arange(len(starts)), present.groups)
    return from_parts([(present.groups, results), (absent, pa.nulls(len(absent)))])


def shrink(
    kinds: Sequence[str], given: Sequence[pa.Array], starts: Numbers, failed: Failed
) -> tuple[list[pa.Array], Numbers]:
    """Columns with fewer rows and the same results, and how many rows each group has in them.

    A group that fails stays as it is.
    """
    shrunk = []
    for kind, column in zip(kinds, given, strict=True):
        present, sizes = _Present.of(column, starts), np.zeros(len(starts), np.int64)
        values = pa.nulls(0)
        if len(present.groups):
            values, sizes[present.groups] = _shrink(kind, present, failed)
        shrunk.append((kind, values, sizes))
    rows = np.maximum(1, np.max([sizes for _, _, sizes in shrunk], axis=0))
    return [_filled(kind, values, sizes, rows) for kind, values, sizes in shrunk], rows


def carry(kind: str, earlier: list[Any], values: pa.Array) -> list[Any]:
    """A few values with the same result as all of one key's so far: the `earlier` ones, and then these."""

    def failed(group: int, error: Exception) -> None:
        raise error

    if len(values) > 1:
        (values,), _ = shrink([kind], [values], np.zeros(1, np.int64), failed)
    joined = earlier + [value for value in columns.to_python(values) if value is not None]
    if kind in _EXTREMES:
        return joined and [_EXTREMES[kind].function(iter(joined))]
    return joined and sums.terms_of(joined)


def _shrink(kind: str, present: _Present, failed: Failed) -> tuple[pa.Array, Any]:
    if kind == "distinct":
        return _without_repeats(present)
    if kind == "sum" and (terms := _float_terms(present)) is not None:
        kept = terms != 0
        kept[:, 0] |= ~kept.any(axis=1)
        return pa.array(terms[kept]), kept.sum(axis=1)
    if (folded := _fold_exactly(kind, present)) is not None:
        return folded, 1
    function = sums.terms_of if kind in ("sum", "count") else _extremes(kind, present.values)
    groups = [values for _, values in present.each(function, failed)]
    return columns.from_arrow(chain.from_iterable(groups)), list(map(len, groups))


def _float_terms(present: _Present) -> Numbers | None:
    if present.values.type != pa.float64():
        return None
    return sums.terms_by_group(present.values.to_numpy(), present.starts)


def fold_name(kind: str, values: pa.Array) -> str | None:
    """Which of `shuffle.fold`'s folds gives this measure of these values, if one does with no rounding."""
    if kind in ("min", "max"):
        return kind
    return "sum" if kind in ("count", "sum") and values.type in (pa.int64(), pa.bool_()) else None


def _fold_exactly(kind: str, present: _Present) -> pa.Array | None:
    if kind in _EXTREMES and len(present.starts) == len(present.values):
        return present.values
    name = fold_name(kind, present.values)
    if name is not None:
        return fold.fold(name, present.values, present.starts)
    if kind == "sum" and kind_of(present.values) == "decimal":
        return sums.of_decimals(present.values, present.starts)
    return None


def _extremes(kind: str, column: pa.Array) -> Callable[[list[Any]], list[Any]]:
    """A function that shrinks one group for `min` or `max`.

    For text and times it keeps one value. For types in which some values have no order, such as NaN, it may
    have to keep several: see `contenders`.
    """
    extreme = _EXTREMES[kind]
    if is_text(column) or kind_of(column) in ("date", "datetime", "timedelta"):
        return lambda values: [extreme.function(iter(values))]
    combiner = contenders(extreme)
    return lambda values: [value for _, value in combiner(None, iter(values))]


def _without_repeats(present: _Present) -> tuple[pa.Array, Numbers]:
    comparable = keys.comparable(keys.from_column(present.values))
    sizes = np.diff(present.starts, append=len(comparable))
    order = sort_order(comparable, within=np.repeat(np.arange(len(sizes)), sizes))
    is_new = np.zeros(len(order), np.int64)
    is_new[changes(comparable.take(order))] = is_new[present.starts] = 1
    return present.values.take(order[np.flatnonzero(is_new)]), np.add.reduceat(is_new, present.starts)


def _filled(kind: str, values: pa.Array, sizes: Numbers, rows: Numbers) -> pa.Array:
    """Pad each group from `sizes` values to `rows` values, without changing its result.

    Where possible the padding is a number and not None, so that a column of numbers stays one.
    """
    if np.array_equal(sizes, rows):
        return values
    if not len(values):
        return pa.nulls(int(rows.sum()))
    ends = np.cumsum(sizes)
    sources = np.arange(rows.sum()) + np.repeat(ends - sizes - (np.cumsum(rows) - rows), rows)
    last = np.repeat(ends - 1, rows)
    stays_numbers = values.type in (pa.int64(), pa.float64()) and sizes.all()
    if stays_numbers and kind not in ("count", "sum"):
        return values.take(np.minimum(sources, last))
    filler = mixed.blank(values.type) if stays_numbers else pa.nulls(1)  # A blank number is 0.
    return columns.concat([values, filler]).take(np.where(sources > last, len(values), sources))
