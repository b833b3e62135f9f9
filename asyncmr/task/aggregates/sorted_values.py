"""Distinct counts and quantiles, from one pass over values that are sorted within each key."""

import math
import reprlib
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns.text import Numbers
from asyncmr.errors import ContractError
from asyncmr.shuffle import keys
from asyncmr.task.aggregates.measures import is_present
from asyncmr.task.aggregates.sums import text_refusal


class SortedValues:
    """`pieces` are columns of keys, in the sense of `shuffle.keys`. Within a group, None comes first.

    Each call takes the values of the next groups, given how many rows each has. It holds one piece at a time.
    """

    def __init__(self, pieces: Iterable[pa.Array]) -> None:
        self._pieces = iter(pieces)
        self._unread = pa.nulls(0)

    def count_distinct(self, sizes: Numbers) -> Numbers:
        ends, last = np.cumsum(sizes), None
        starts, counts = ends - sizes, np.zeros(len(sizes), np.int64)
        for first, piece in self._take(int(ends[-1])):
            is_new = np.zeros(len(piece), bool)
            is_new[keys.group_starts(piece)] = True
            is_new[0] = keys.encoded_at(piece, 0) != last
            is_new[starts[slice(*starts.searchsorted([first, first + len(piece)]))] - first] = True
            rows = first + np.flatnonzero(is_new & is_present(keys.to_column(piece)))
            np.add.at(counts, ends.searchsorted(rows, "right"), 1)
            last = keys.encoded_at(piece, len(piece) - 1)
        return counts

    def pick(self, sizes: Numbers, places: Numbers) -> list[list[Any]]:
        """For each group, its values at the indexes that the group's row of `places` has."""
        rows = (places + (np.cumsum(sizes) - sizes)[:, None]).reshape(-1)
        wanted, inverse = np.unique(rows, return_inverse=True)
        found: list[Any] = []
        for first, piece in self._take(int(sizes.sum())):
            here = wanted[slice(*wanted.searchsorted([first, first + len(piece)]))]
            found += columns.to_python(keys.to_column(piece).take(here - first))
        picked: list[list[Any]] = (
            np.fromiter(found, object, len(found))[inverse].reshape(places.shape).tolist()
        )
        return picked

    def _take(self, rows: int) -> Iterator[tuple[int, pa.Array]]:
        """The next rows in pieces, each with the number of rows before it."""
        first = 0
        while first < rows:
            if not len(self._unread):
                self._unread = next(self._pieces)
            piece = self._unread[: rows - first]
            self._unread = self._unread[len(piece) :]
            yield first, piece
            first += len(piece)


def quantile_places(sizes: Numbers, counts: Numbers, q: float) -> Numbers:
    """For each group, the indexes of the four values that `interpolate` needs.

    A group has `sizes` rows, of which `counts` are not None.
    """
    first, last = np.minimum(sizes - counts, sizes - 1), sizes - 1
    below = first + np.floor((last - first) * q).astype(np.int64)
    return np.stack([first, below, np.minimum(below + 1, last), last], axis=1)


def interpolate(q: float, count: int, least: Any, below: Any, above: Any, greatest: Any) -> Any:
    """The quantile as `numpy.quantile` gives it. Decimals, dates and times keep their type.

    Values sort by their type first, so the least and the greatest tell whether all are of one sort.
    """
    if not count:
        return None
    for value in (least, greatest):
        if isinstance(value, str | bytes):
            raise text_refusal(value)
    if not (_is_number(least) and _is_number(greatest)):
        try:
            least + (greatest - least) * 0.5
        except TypeError:
            raise ContractError(
                f"there is no interpolating between {reprlib.repr(least)} and {reprlib.repr(greatest)}: "
                "a quantile is of numbers, or else of dates or durations"
            ) from None
    if greatest != greatest:  # NaN sorts last.
        return greatest
    share: Any = (count - 1) * q - math.floor((count - 1) * q)
    if isinstance(below, Decimal) or isinstance(above, Decimal):
        share = (count - 1) * Decimal(repr(q)) - math.floor((count - 1) * q)
        below, above = Decimal(below), Decimal(above)
    if not share or below == above:
        return float(below) if isinstance(below, int) else below
    return below + (above - below) * share if share < 0.5 else above - (above - below) * (1 - share)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal)
