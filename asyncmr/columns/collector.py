"""Gathers what user code yields into columns, as it is yielded.

This is the one loop that runs for every record, so it is generated for the *shape* of the records
seen so far: a scalar type, a tuple of shapes, or `object` for anything else. For `(str, int)` it is

    for item in items:
        if (type(item) is tuple and len(item) == 2
                and type(v0 := item[0]) is str and type(v1 := item[1]) is int):
            c0.append(v0)
            c1.append(v1)
        else:
            return (item,)

Exact type checks keep `1`, `1.0` and `True` apart, which `pyarrow.array` does not, and they prove
that what is kept is immutable. An `object` is pickled on the spot, before its maker can change it.
An item that does not fit widens the shape for the rest of the stream.
"""

import reprlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, islice
from types import NoneType
from typing import Any, TypeAlias

import pyarrow as pa

from asyncmr.columns import arrays
from asyncmr.columns.pickles import snapshot
from asyncmr.errors import ContractError

Shape: TypeAlias = "type | tuple[Shape, ...]"

_MAX_DEPTH = 3
# Text up to this length is bounded by the row limit alone, and costs the loop no arithmetic.
_SHORT = 200
_LONG_TEXT_BYTES = 512 * 1024


class _Key:
    """The shape of a key that has no column type. It is made plain, and encoded later."""


def _shape_of(value: object, depth: int = 0) -> Shape:
    if type(value) is tuple and 0 < len(value) <= arrays.MAX_MEMBERS and depth < _MAX_DEPTH:
        return tuple(_shape_of(member, depth + 1) for member in value)
    return type(value) if type(value) in arrays.SCALARS else object


def _widen(old: "Shape | None", new: Shape) -> Shape:
    if isinstance(old, tuple) and isinstance(new, tuple) and len(old) == len(new):
        return tuple(map(_widen, old, new))
    return new if old in (None, new) else object


def _leaves(shape: Shape) -> list[type]:
    return [leaf for member in shape for leaf in _leaves(member)] if isinstance(shape, tuple) else [shape]


@lru_cache(maxsize=256)
def _compile(shape: Shape) -> Callable[..., tuple[object] | None]:
    """`fill(items, plain, *lists)` returns an item that does not fit, in a tuple, or else None."""
    tests: list[str] = []
    keeps: list[str] = []
    counts: list[str] = []

    def visit(part: Shape, source: str) -> None:
        if isinstance(part, tuple):
            name = source if source == "item" else f"t{len(tests)}"
            binding = source if source == "item" else f"{name} := {source}"
            tests.append(f"type({binding}) is tuple and len({name}) == {len(part)}")
            for place, member in enumerate(part):
                visit(member, f"{name}[{place}]")
            return
        name, column = f"v{len(keeps)}", f"c{len(keeps)}"
        if part is object:
            keeps.append(f"{column}.append({name} := snapshot({source}))")
        elif part is _Key:
            keeps.append(f"{column}.append({name} := plain({source}))")
            counts.append(f"if type({name}) not in small: room -= weigh({name})")
        else:
            tests.append(f"type({name} := {source}) is {part.__name__}")
            keeps.append(f"{column}.append({name})")
        if part in (str, bytes, object):
            counts.append(f"if len({name}) > {_SHORT}: room -= len({name})")

    visit(shape, "item")
    # Every list has its entry before the loop may stop, and only a long text is followed by the test.
    stops = [f"{line}; items_left = room > 0" for line in counts]
    lines = [
        f"def fill(items, plain, {', '.join(f'c{place}' for place in range(len(keeps)))}):",
        f"    room, items_left = {_LONG_TEXT_BYTES}, True",
        "    for item in items:",
        f"        if {' and '.join(tests) or True}:",
        *(f"            {line}" for line in keeps + stops),
        *(["            if not items_left: return None"] if stops else []),
        "        else:",
        "            return (item,)",
    ]
    scope: dict[str, Any] = {
        "snapshot": snapshot,
        "weigh": _weigh,
        "small": frozenset([int, float, bool, NoneType]),
        "NoneType": NoneType,
    }
    exec(compile("\n".join(lines), __file__, "exec"), scope)
    fill: Callable[..., tuple[object] | None] = scope["fill"]
    return fill


def _weigh(key: object) -> int:
    if isinstance(key, tuple):
        return sum(map(_weigh, key))
    return len(key) if isinstance(key, str | bytes) else 8


def _build(shape: Shape, lists: Iterator[list[Any]]) -> Any:
    if isinstance(shape, tuple):
        return arrays.tuples([_build(member, lists) for member in shape])
    if shape is _Key:
        return next(lists)
    if shape is object:
        return arrays.from_pickles(next(lists))
    return arrays.from_scalars(next(lists), shape)


def _collect(
    items: Iterator[Any], fit: Callable[[Any, Any], Shape], plain: Callable[[Any], Any] | None
) -> Iterator[tuple[Any, Iterator[list[Any]]]]:
    shape = None
    misfit = tuple(islice(items, 1))
    while misfit:
        shape = fit(shape, misfit[0])
        fill, width = _compile(shape), len(_leaves(shape))
        source: Iterator[Any] = chain(misfit, islice(items, arrays.PYTHON_ROWS - 1))
        misfit = ()
        while not misfit:
            lists: list[list[Any]] = [[] for _ in range(width)]
            misfit = fill(source, plain, *lists) or ()
            if not lists[0]:
                break
            yield shape, iter(lists)
            source = islice(items, arrays.PYTHON_ROWS)


def collect_records(records: Iterator[Any]) -> Iterator[pa.Array]:
    """The records as columns, a few thousand rows each."""
    for shape, lists in _collect(records, lambda old, record: _widen(old, _shape_of(record)), None):
        yield _build(shape, lists)


def collect_pairs(pairs: Iterator[Any], plain: Callable[[Any], Any]) -> Iterator[tuple[Any, pa.Array]]:
    """The keys and the values of pairs. Keys with no column type come as a list, through `plain`."""

    def fit(old: Any, pair: Any) -> Shape:
        key, value = map(_widen, old or (None, None), map(_shape_of, pair))
        return (_Key if object in _leaves(key) else key), value

    while True:
        try:
            for shape, lists in _collect(pairs, lambda old, pair: fit(old, _exact(pair)), plain):
                yield _build(shape[0], lists), _build(shape[1], lists)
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
