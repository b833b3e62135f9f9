"""Gathers what user code yields into columns, as it is yielded.

An item that does not fit the shape so far widens it for the rest of the stream.
"""

import reprlib
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.columns import arrays, containers, scalars, shapes
from asyncmr.columns.fill_loops import PACKED, counter_of, fill_loop
from asyncmr.columns.kinds import SCALARS, tagged, tuples
from asyncmr.columns.shapes import AnyKey, Array, Constant, Fields, Items, Maybe, Shape
from asyncmr.columns.short_keys import MAX_CHARACTERS, ShortKeys
from asyncmr.errors import ContractError
from asyncmr.process import progress

_ROWS = 8192
_ROOM_BYTES = 512 * 1024
# Each column costs some calls into Arrow for each batch, so wide rows get more room.
_ROOM_BYTES_PER_LEAF = 160 * 1024
_MAX_ROOM_BYTES = 4 * 2**20
# A value of this size gets a batch to itself, and so is not copied along with its neighbours.
_LARGE_BYTES = 4 * 2**20
# Each new shape costs a compilation, in proportion to its leaves. After so many leaves in all, the
# shape is loosened; and in the end the values are pickled.
_LEAVES_BEFORE_LOOSENING = shapes.MAX_FIELDS
_LEAVES_BEFORE_PICKLING = 16 * shapes.MAX_FIELDS


def _build(shape: Shape, lists: Iterator[Any], rows: int) -> Any:
    """The column of the next `rows` values, which it removes from the lists."""
    kept = next(lists)
    if isinstance(shape, tuple):
        return tuples([_build(member, lists, rows) for member in shape])
    if isinstance(shape, Fields):
        members = [_build(member, lists, rows) for member in shape.members]
        return tagged(shape.tag, pa.StructArray.from_arrays(members, shape.names))
    if shape is ShortKeys:
        return kept.take(rows)
    values = kept[:rows]
    del kept[:rows]
    if isinstance(shape, Items):
        return containers.lists(values, _build_items(shape, lists, rows, sum(values)))
    if isinstance(shape, Maybe):
        is_present = np.frombuffer(bytes(values), np.bool_)
        present, absent = np.flatnonzero(is_present), np.flatnonzero(~is_present)
        parts = (present, _build(shape.value, lists, len(present))), (absent, pa.nulls(len(absent)))
        return arrays.from_parts(parts) if len(present) and len(absent) else parts[not len(present)][1]
    return _build_leaf(shape, values, rows)


def _build_items(shape: Items, lists: Iterator[Any], rows: int, items: int) -> pa.Array:
    if shape.item is None:
        return pa.nulls(0)
    if shape not in PACKED:
        return _build(shape.item, lists, items)
    packed = next(lists)
    data = b"".join(packed[:rows])
    del packed[:rows]
    return pa.array(np.frombuffer(data, PACKED[shape]))


def _build_leaf(shape: "type | Constant | Array", values: list[Any], rows: int) -> Any:
    if not rows:
        return pa.nulls(0)
    if isinstance(shape, Constant):
        return pa.nulls(rows) if shape.value is None else pa.array(np.full(rows, shape.value, np.int64))
    if isinstance(shape, Array):
        return tagged(shape.tag, scalars.from_scalars(values, bytes))
    if shape is AnyKey:
        return values
    if shape is object:
        return arrays.from_immutables(values, bytes_are_pickles=True)
    return scalars.from_decimal_texts(values) if shape is Decimal else scalars.from_scalars(values, shape)


class _Widening:
    """The shape of a stream's values so far."""

    def __init__(self) -> None:
        self._shape: Shape | None = None
        self._leaves_compiled = 0

    def fit(self, value: Any, is_misfit: bool = True) -> Shape:
        """With `is_misfit`, the loop for the last shape is known to have refused this very value."""
        if self._shape is object:
            return object
        shape = shapes.widen(self._shape, shapes.shape_of(value))
        if is_misfit and shape == self._shape:  # The cause is one that `shape_of` does not see.
            shape = shapes.without_lists(shape)
            shape = object if shape == self._shape else shape
        leaves = len(shapes.leaves(shape))
        self._leaves_compiled += leaves
        if leaves > shapes.MAX_FIELDS or self._leaves_compiled > _LEAVES_BEFORE_PICKLING:
            shape = object
        elif self._leaves_compiled > _LEAVES_BEFORE_LOOSENING:
            shape = shapes.loosened(shape)
        self._shape = shape
        return shape


def _collect(
    items: Iterator[Any], fit: Callable[[Any], Shape], plain: Callable[[Any], Any] | None
) -> Iterator[tuple[Any, Iterator[Any], int]]:
    misfit = tuple(islice(items, 1))
    while misfit:
        shape = fit(misfit[0])
        fill, parts, counter = (
            fill_loop(shape, plain is not None),
            list(shapes.parts(shape)),
            counter_of(shape),
        )
        room_bytes = max(_ROOM_BYTES, min(_ROOM_BYTES_PER_LEAF * len(shapes.leaves(shape)), _MAX_ROOM_BYTES))
        source: Iterator[Any] = chain(iter(misfit), islice(items, _ROWS - 1))
        misfit = ()
        while not misfit:
            lists: list[Any] = [ShortKeys() if part is ShortKeys else [] for part in parts]
            progress.current.filling = lists[counter]
            room_left = fill(source, plain, room_bytes, *lists)
            progress.current.finish_loop()
            source, rows = islice(items, _ROWS), len(lists[counter])
            if isinstance(room_left, tuple):
                misfit = room_left
            elif not rows:
                return
            elif room_left < -_LARGE_BYTES and rows > 1:
                yield shape, iter(lists), rows - 1
                rows = 1
            del room_left
            if rows:
                yield shape, iter(lists), rows


def collect_records(records: Iterator[Any]) -> Iterator[pa.Array]:
    """The records as columns, a few thousand rows each."""
    for shape, lists, rows in _collect(records, _Widening().fit, None):
        yield _build(shape, lists, rows)


def collect_pairs(pairs: Iterator[Any], plain: Callable[[Any], Any]) -> Iterator[tuple[Any, pa.Array]]:
    """The keys and the values of pairs. Keys with no column type come as a list, through `plain`."""
    while True:
        try:
            for shape, lists, rows in _collect(pairs, _PairWidening().fit, plain):
                next(lists)  # The pair's own.
                yield _build(shape[0], lists, rows), _build(shape[1], lists, rows)
            return
        except _InexactPair as found:
            pairs = map(_as_pair, chain(found.args, pairs))


class _PairWidening:
    def __init__(self) -> None:
        self._key: Shape | None = None
        self._values = _Widening()

    def fit(self, pair: Any) -> Shape:
        if type(pair) is not tuple or len(pair) != 2:
            raise _InexactPair(pair)
        old, key = self._key, pair[0]
        if old in (None, ShortKeys) and type(key) is str and len(key) <= MAX_CHARACTERS:
            new: Shape = ShortKeys
        else:
            new = shapes.widen(str if old is ShortKeys else old, shapes.shape_of(key))
            if not all(isinstance(part, tuple | Constant) or part in SCALARS for part in shapes.parts(new)):
                new = AnyKey
        self._key = new
        return new, self._values.fit(pair[1], is_misfit=new == old)


class _InexactPair(Exception):
    """An item is not a plain tuple of two, so the rest of the stream needs converting."""


def _as_pair(item: object) -> tuple[Any, Any]:
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1]
    raise ContractError(f"it gave {reprlib.repr(item)}, which is not a pair: yield (key, value)")
