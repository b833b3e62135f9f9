"""Gathers what user code yields into columns, as it is yielded.

An item that does not fit the shape so far widens it for the rest of the stream.
"""

import reprlib
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.columns import arrays
from asyncmr.columns.activity import Activity
from asyncmr.columns.fill_loops import MAX_DEPTH, AnyKey, Constant, Shape, fill_loop, leaves, shape_of, widen
from asyncmr.columns.short_keys import MAX_CHARACTERS, ShortKeys
from asyncmr.errors import ContractError

_ROWS = 8192
# Short text is bounded by the rows alone, so a record with more texts than this gets fewer rows.
_TEXTS = 2
_INT_BYTES = 2**20


def _build(shape: Shape, lists: Iterator[Any], rows: int) -> Any:
    if isinstance(shape, tuple):
        return arrays.tuples([_build(member, lists, rows) for member in shape])
    values = next(lists)
    if isinstance(shape, Constant):
        return pa.nulls(rows) if shape.value is None else pa.array(np.full(rows, shape.value, np.int64))
    if shape is ShortKeys:
        return values.column()
    if shape is AnyKey:
        return values
    if shape is object:
        return arrays.from_immutables(values, bytes_are_pickles=True)
    return arrays.from_scalars(values, shape)


def _collect(
    items: Iterator[Any], fit: Callable[[Any, Any], Shape], plain: Callable[[Any], Any] | None
) -> Iterator[tuple[Any, Iterator[Any], int]]:
    shape = None
    misfit = tuple(islice(items, 1))
    while misfit:
        shape = fit(shape, misfit[0])
        fill, kinds = fill_loop(shape, plain is not None), leaves(shape)
        source: Iterator[Any] = chain(misfit, islice(items, _rows_like(shape, misfit[0]) - 1))
        misfit = ()
        while not misfit:
            lists: list[Any] = [ShortKeys() if kind is ShortKeys else [] for kind in kinds]
            Activity.filling = lists[0]
            misfit = fill(source, plain, *lists) or ()
            Activity.step()
            if not lists[0]:
                break
            source = islice(items, _rows_like(shape, tuple(each[-1] for each in lists if each)))
            yield shape, iter(lists), len(lists[0])


def _rows_like(shape: Shape, example: object) -> int:
    """How many rows to take at once. The loop does not weigh integers, so one row stands for the next."""
    texts = sum(leaf in (str, bytes, ShortKeys) for leaf in leaves(shape))
    return min(_ROWS * _TEXTS // max(_TEXTS, texts), 1 + _INT_BYTES // (1 + _int_bytes(example)))


def _int_bytes(value: object, depth: int = MAX_DEPTH + 1) -> int:
    if type(value) is tuple and depth:
        return sum(_int_bytes(member, depth - 1) for member in value[: arrays.MAX_MEMBERS])
    return value.bit_length() // 8 if type(value) is int else 0


def collect_records(records: Iterator[Any]) -> Iterator[pa.Array]:
    """The records as columns, a few thousand rows each."""
    for shape, lists, rows in _collect(records, lambda old, record: widen(old, shape_of(record)), None):
        yield _build(shape, lists, rows)


def collect_pairs(pairs: Iterator[Any], plain: Callable[[Any], Any]) -> Iterator[tuple[Any, pa.Array]]:
    """The keys and the values of pairs. Keys with no column type come as a list, through `plain`."""

    def fit(old: Any, pair: Any) -> Shape:
        key, value = old or (None, None)
        if key in (None, ShortKeys) and type(pair[0]) is str and len(pair[0]) <= MAX_CHARACTERS:
            return ShortKeys, widen(value, shape_of(pair[1]))
        key, value = map(widen, (str if key is ShortKeys else key, value), map(shape_of, pair))
        return (AnyKey if object in leaves(key) else key), value

    while True:
        try:
            for shape, lists, rows in _collect(pairs, lambda old, pair: fit(old, _exact(pair)), plain):
                yield _build(shape[0], lists, rows), _build(shape[1], lists, rows)
            return
        except _InexactPair as found:
            pairs = map(_as_pair, chain(found.args, pairs))


class _InexactPair(Exception):
    """An item is not a plain tuple of two, so the rest of the stream needs converting."""


def _exact(pair: object) -> object:
    if type(pair) is not tuple or len(pair) != 2:
        raise _InexactPair(pair)
    return pair


def _as_pair(item: object) -> tuple[Any, Any]:
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1]
    raise ContractError(f"it gave {reprlib.repr(item)}, which is not a pair: yield (key, value)")
