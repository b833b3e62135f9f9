"""Gathers what user code yields into columns, as it is yielded.

The first item decides the shape (see `shapes`). A loop generated for that shape (see `fill_loops`) takes
items apart into Python lists, and every few thousand rows the lists become a column. When the loop rejects
an item, the shape is widened to fit that one too, and a new loop takes over.
"""

import reprlib
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.columns import arrays, containers, scalars, shapes
from asyncmr.columns.fill_loops import PACKED, fill_loop, row_counter_of
from asyncmr.columns.kinds import SCALARS, tagged, tuples
from asyncmr.columns.shapes import AnyKey, Array, Constant, Fields, ListOf, Maybe, Shape
from asyncmr.columns.short_keys import MAX_CHARACTERS, ShortKeys
from asyncmr.errors import ContractError
from asyncmr.process import progress

_ROWS = 8192
_BATCH_BYTES = 512 * 1024
# Building a batch costs a few calls into Arrow for each leaf, so rows with many leaves get larger batches.
_BATCH_BYTES_PER_LEAF = 160 * 1024
_MAX_BATCH_BYTES = 4 * 2**20
# A value of this size gets a batch to itself, and so is not copied along with its neighbours.
_LARGE_BYTES = 4 * 2**20
# Each new shape means compiling a loop, at a cost that grows with its leaves. Once this many leaves have
# been compiled in all, the shape is made tolerant of None everywhere. After the second limit, values are
# pickled.
_LEAVES_BEFORE_LOOSENING = shapes.MAX_FIELDS
_LEAVES_BEFORE_PICKLING = 16 * shapes.MAX_FIELDS


def _build(shape: Shape, lists: Iterator[Any], rows: int) -> Any:
    """The column of the next `rows` values, which it removes from the lists.

    `lists` gives one list for each part of the shape, in the order of `shapes.parts`.
    """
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
    if isinstance(shape, ListOf):
        return containers.lists(values, _build_items(shape, lists, rows, sum(values)))
    if isinstance(shape, Maybe):
        is_present = np.frombuffer(bytes(values), np.bool_)
        present, absent = np.flatnonzero(is_present), np.flatnonzero(~is_present)
        values, nulls = _build(shape.value, lists, len(present)), pa.nulls(len(absent))
        if len(present) and len(absent):
            return arrays.from_parts([(present, values), (absent, nulls)])
        return values if len(present) else nulls
    return _build_leaf(shape, values, rows)


def _build_items(shape: ListOf, lists: Iterator[Any], rows: int, items: int) -> pa.Array:
    if shape.item is None:
        return pa.nulls(0)
    if shape not in PACKED:
        return _build(shape.item, lists, items)
    packed = next(lists)
    data = b"".join(packed[:rows])
    del packed[:rows]
    return pa.array(np.frombuffer(data, PACKED[shape]))


def _build_leaf(shape: type | Constant | Array, values: list[Any], rows: int) -> Any:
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


class _ShapeSoFar:
    """The shape of a stream's values so far."""

    def __init__(self) -> None:
        self._shape: Shape | None = None
        self._leaves_compiled = 0

    def fit(self, value: Any, was_rejected: bool = True) -> Shape:
        """Widen the shape so that it fits `value` too, and return it.

        `was_rejected` says that the current shape's loop rejected this value, so the shape has to change.
        """
        if self._shape is object:
            return object
        shape = shapes.widen(self._shape, shapes.shape_of(value))
        # `shape_of` missed the cause, perhaps an item far down a list. Pickle the lists, or else
        # everything.
        if was_rejected and shape == self._shape:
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
    """Yields `(shape, lists, rows)` for each batch. The caller must `_build` it before taking the next."""
    rejected = tuple(islice(items, 1))
    while rejected:
        shape = fit(rejected[0])
        fill = fill_loop(shape, plain is not None)
        parts, counter = list(shapes.parts(shape)), row_counter_of(shape)
        room_bytes = max(
            _BATCH_BYTES, min(_BATCH_BYTES_PER_LEAF * len(shapes.leaves(shape)), _MAX_BATCH_BYTES)
        )
        source: Iterator[Any] = chain(iter(rejected), islice(items, _ROWS - 1))
        rejected = ()
        while not rejected:
            lists: list[Any] = [ShortKeys() if part is ShortKeys else [] for part in parts]
            progress.current.filling = lists[counter]
            result = fill(source, plain, room_bytes, *lists)
            progress.current.finish_loop()
            source, rows = islice(items, _ROWS), len(lists[counter])
            if isinstance(result, tuple):
                rejected = result
            elif not rows:
                return
            elif result < -_LARGE_BYTES and rows > 1:
                yield shape, iter(lists), rows - 1  # The last row is very large, so it goes alone.
                rows = 1
            del result
            if rows:
                yield shape, iter(lists), rows


def collect_records(records: Iterator[Any]) -> Iterator[pa.Array]:
    """The records as columns, a few thousand rows each."""
    for shape, lists, rows in _collect(records, _ShapeSoFar().fit, None):
        yield _build(shape, lists, rows)


def collect_pairs(pairs: Iterator[Any], plain: Callable[[Any], Any]) -> Iterator[tuple[Any, pa.Array]]:
    """The keys and the values of pairs, as two columns for each batch.

    Keys that are not scalars, or tuples of scalars of fixed types, come as a Python list instead. Those
    that need it have been passed through `plain`, which checks a key and converts it to built-in types.
    """
    while True:
        try:
            for shape, lists, rows in _collect(pairs, _PairShapeSoFar().fit, plain):
                next(lists)  # Skip the list of the enclosing tuple, which is unused.
                yield _build(shape[0], lists, rows), _build(shape[1], lists, rows)
            return
        except _NotAPlainPair as found:
            pairs = map(_as_pair, chain(found.args, pairs))


class _PairShapeSoFar:
    def __init__(self) -> None:
        self._key: Shape | None = None
        self._values = _ShapeSoFar()

    def fit(self, pair: Any) -> Shape:
        if type(pair) is not tuple or len(pair) != 2:
            raise _NotAPlainPair(pair)
        old, key = self._key, pair[0]
        if old in (None, ShortKeys) and type(key) is str and len(key) <= MAX_CHARACTERS:
            new: Shape = ShortKeys
        else:
            new = shapes.widen(str if old is ShortKeys else old, shapes.shape_of(key))
            if not all(isinstance(part, tuple | Constant) or part in SCALARS for part in shapes.parts(new)):
                new = AnyKey
        self._key = new
        return new, self._values.fit(pair[1], was_rejected=new == old)


class _NotAPlainPair(Exception):
    """An item is not a plain tuple of two, so the rest of the stream needs converting."""


def _as_pair(item: object) -> tuple[Any, Any]:
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1]
    raise ContractError(f"it gave {reprlib.repr(item)}, which is not a pair: yield (key, value)")
