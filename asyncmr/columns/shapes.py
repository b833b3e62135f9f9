"""The *shape* of a value: which containers it is made of, and which types are at their leaves.

The shape of `("a", [2.5, 3.5])` is `(str, ListOf(float))`. `fill_loops` generates code from a shape.

A container is a tuple of shapes, `Fields`, `ListOf` or `Maybe`. A leaf is a type in `scalars.TYPES`, a
`Constant`, an `Array`, or `object` for anything else. The key of a pair may also be `ShortKeys` or
`AnyKey`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from types import NoneType
from typing import Any

import numpy as np

from asyncmr.columns import containers, scalars
from asyncmr.columns.kinds import MAX_MEMBERS

MAX_FIELDS = 256
_MAX_DEPTH = 6
# How many of a list's items decide its shape. A later one that differs makes the list a pickle.
_SAMPLED_ITEMS = 64
_ONE = 1


@dataclass(frozen=True, slots=True)
class Constant:
    """A leaf that has always been None, or always 1, as in `yield word, 1`.

    Python has one object for each of those, so the loop checks it with `is` and stores nothing.
    """

    kind: type
    value: int | None


@dataclass(frozen=True, slots=True)
class Fields:
    """A dict with these keys in this order, or a dataclass with these attributes."""

    kind: type
    tag: str
    names: tuple[str, ...]
    members: tuple[Shape, ...]


@dataclass(frozen=True, slots=True)
class ListOf:
    """A list. While only empty ones have been seen, `item` is None."""

    item: Shape | None


@dataclass(frozen=True, slots=True)
class Maybe:
    """None, or a value."""

    value: Shape


@dataclass(frozen=True, slots=True)
class Array:
    """A NumPy array of one element type, with any length in its first dimension."""

    tag: str


class AnyKey:
    """The shape of keys that are not all alike, or not made of scalars. They are kept as Python objects."""


type Shape = type | Constant | Array | Fields | ListOf | Maybe | tuple[Shape, ...]
NONE = Constant(NoneType, None)


class _MustPickle(Exception):
    """A value is too large to look through, or contains itself, so it can only be pickled whole."""


def shape_of(value: Any) -> Shape:
    visits = 0

    def visit(value: Any, enclosing: tuple[int, ...]) -> Shape:
        nonlocal visits
        visits += 1
        if id(value) in enclosing or visits > MAX_FIELDS * _SAMPLED_ITEMS:
            raise _MustPickle
        kind, inside = type(value), (*enclosing, id(value))
        if kind in scalars.TYPES or kind is np.ndarray or len(enclosing) >= _MAX_DEPTH:
            return _leaf_of(value)
        if kind is tuple and 0 < len(value) <= MAX_MEMBERS:
            return tuple(visit(member, inside) for member in value)
        if kind is list:
            item = None
            for each in value[:_SAMPLED_ITEMS]:
                item = widen(item, _without_constant_one(visit(each, inside)))
            return object if item is object else ListOf(item)
        if (found := _fields_of(value)) is None:
            return object
        tag, members = found
        return Fields(
            kind,
            tag,
            tuple(members),
            tuple(_without_constant_one(visit(each, inside)) for each in members.values()),
        )

    try:
        shape = visit(value, ())
    except _MustPickle:
        return object
    return shape if len(leaves(shape)) <= MAX_FIELDS else object


def _leaf_of(value: Any) -> Shape:
    kind = type(value)
    if value is None or value is _ONE:
        return Constant(kind, value)
    if kind is np.ndarray:
        return Array(tag) if (tag := containers.array_tag(value)) else object
    if kind is datetime and type(value.tzinfo) not in scalars.PLAIN_ZONES:
        return object
    return kind if kind in scalars.TYPES else object


def _without_constant_one(shape: Shape) -> Shape:
    """A 1 inside a list, a dict or a dataclass is seldom always 1, so it counts as any `int`."""
    return int if shape == Constant(int, _ONE) else shape


def _fields_of(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The tag and the members of a dict or a dataclass, or None if the value cannot be stored by field."""
    kind = type(value)
    if kind is dict:
        tag, members = "dict", value
    elif not hasattr(kind, "__dataclass_fields__") or not (tag := containers.class_tag(kind) or ""):
        return None
    elif names := containers.slot_names(kind):
        if not all(hasattr(value, name) for name in names):
            return None
        members = {name: getattr(value, name) for name in names}
    else:
        members = getattr(value, "__dict__", {})
    return (tag, members) if 0 < len(members) <= MAX_FIELDS and all(map(_is_name, members)) else None


def _is_name(key: object) -> bool:
    """Whether the key can be the name of an Arrow field."""
    return type(key) is str and len(key) <= 200 and key.isprintable()


def widen(old: Shape | None, new: Shape) -> Shape:
    """A shape that the values of both fit."""
    if old is None or old == new:
        return new
    if NONE in (old, new) or isinstance(old, Maybe) or isinstance(new, Maybe):
        present = [each.value if isinstance(each, Maybe) else each for each in (old, new) if each != NONE]
        return _maybe(widen(present[0], present[-1]))
    if isinstance(old, tuple) and isinstance(new, tuple) and len(old) == len(new):
        return tuple(map(widen, old, new))
    if isinstance(old, Fields) and isinstance(new, Fields) and (old.kind, old.names) == (new.kind, new.names):
        return replace(old, members=tuple(map(widen, old.members, new.members)))
    if isinstance(old, ListOf) and isinstance(new, ListOf):
        item = old.item if new.item is None else widen(old.item, new.item)
        return object if item is object else ListOf(item)
    return int if {_without_constant_one(old), _without_constant_one(new)} == {int} else object


def _maybe(shape: Shape) -> Shape:
    return shape if shape is object or isinstance(shape, Maybe) else Maybe(_without_constant_one(shape))


def loosened(shape: Shape) -> Shape:
    """The shape with room for None in every field, and for anything where only None has been seen."""
    if isinstance(shape, tuple):
        return tuple(map(loosened, shape))
    if isinstance(shape, Fields):
        return replace(shape, members=tuple(_maybe(loosened(member)) for member in shape.members))
    if isinstance(shape, Maybe):
        return _maybe(loosened(shape.value))
    if isinstance(shape, ListOf) and shape.item is not None:
        return ListOf(loosened(shape.item))
    return object if shape == NONE else shape


def without_lists(shape: Shape) -> Shape:
    """The shape in which lists are pickled."""
    if isinstance(shape, tuple):
        return tuple(map(without_lists, shape))
    if isinstance(shape, Fields):
        return replace(shape, members=tuple(map(without_lists, shape.members)))
    if isinstance(shape, Maybe):
        return _maybe(without_lists(shape.value))
    return object if isinstance(shape, ListOf) else shape


def parts(shape: Shape) -> Iterator[Shape]:
    """The shape and all those inside it."""
    yield shape
    for member in _inside(shape):
        yield from parts(member)


def leaves(shape: Shape) -> list[Shape]:
    return [part for part in parts(shape) if not _inside(part)]


def _inside(shape: Shape) -> tuple[Shape, ...]:
    if isinstance(shape, Fields):
        return shape.members
    if isinstance(shape, ListOf):
        return () if shape.item is None else (shape.item,)
    if isinstance(shape, Maybe):
        return (shape.value,)
    return shape if isinstance(shape, tuple) else ()
