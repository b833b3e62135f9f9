"""The one loop that runs for every record, generated for the *shape* of the records seen so far.

A shape is a scalar type, a tuple of shapes, a `Constant`, or `object` for anything else; a key may also
be `ShortKeys` or `AnyKey`. For the shape `(int, Constant(1))`, the loop is

    for item in items:
        if type(item) is not tuple: return (item,)
        key, value = item
        if not (type(key) is int and value is one): return (item,)
        keys.append(key)

Exact type checks keep `1`, `1.0` and `True` apart, which `pyarrow.array` does not, and they prove
that what is kept is immutable. An `object` is pickled on the spot, before its maker can change it.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from operator import length_hint
from types import NoneType
from typing import Any, TypeAlias

from asyncmr.columns.arrays import MAX_MEMBERS, SCALARS
from asyncmr.columns.pickles import PROTOCOL, snapshot
from asyncmr.columns.short_keys import ShortKeys

_ONE = 1
MAX_DEPTH = 3
# Text up to this length is bounded by the row limit alone, and costs the loop no arithmetic.
_SHORT = 200
_LONG_TEXT_BYTES = 512 * 1024

# What becomes of a leaf `@` that may be of any type: only scalars are kept as they are.
_ANY_VALUE = f"""\
if type(@) not in small:
 if type(@) is not str:
  try: @ = dumps(@, {PROTOCOL})
  except Exception: @ = snapshot(@)
 room -= len(@)"""
_ANY_KEY = """\
if type(@) is str: room -= len(@)
elif type(@) in small: pass
elif type(@) is tuple and all_scalars(map(type, @)): room -= sum(map(hint, @))
else: room -= weigh(@ := plain(@))"""
_SHORT_KEY = """\
try: add_length(write(@))
except (TypeError, ValueError): return (item,)"""


@dataclass(frozen=True, slots=True)
class Constant:
    """Always this value, of which Python has just one object, so it needs no list."""

    kind: type
    value: int | None


class AnyKey:
    """The shape of a key that has no column type. It is made plain, and encoded later."""


Leaf: TypeAlias = type | Constant
Shape: TypeAlias = "Leaf | tuple[Shape, ...]"
Fill: TypeAlias = Callable[..., tuple[object] | None]


def shape_of(value: Any, depth: int = 0) -> Shape:
    if type(value) is tuple and 0 < len(value) <= MAX_MEMBERS and depth < MAX_DEPTH:
        shape = tuple(shape_of(member, depth + 1) for member in value)
        return shape if len(leaves(shape)) <= MAX_MEMBERS else object
    if value is None or value is _ONE:
        return Constant(type(value), value)
    return type(value) if type(value) in SCALARS else object


def widen(old: "Shape | None", new: Shape) -> Shape:
    if isinstance(old, tuple) and isinstance(new, tuple) and len(old) == len(new):
        return tuple(map(widen, old, new))
    if old is None or old == new:
        return new
    kinds = {shape.kind if isinstance(shape, Constant) else shape for shape in (old, new)}
    return kinds.pop() if len(kinds) == 1 else object


def leaves(shape: Shape) -> list[Leaf]:
    return [leaf for member in shape for leaf in leaves(member)] if isinstance(shape, tuple) else [shape]


@lru_cache(maxsize=256)
def fill_loop(shape: Shape, of_pairs: bool) -> Fill:
    """`fill(items, plain, *lists)`, with a list for each leaf, of which the first has every row.

    It returns an item that does not fit, in a tuple; or None at the end, or after much long text.
    """
    scope: dict[str, Any] = {
        "dumps": pickle.dumps,
        "snapshot": snapshot,
        "weigh": _weigh,
        "hint": length_hint,
    }
    scope |= {"small": {int, float, bool, NoneType}, "all_scalars": frozenset(SCALARS).issuperset}
    scope |= {"len": len} | {kind.__name__: kind for kind in (type, tuple, *SCALARS)}
    setup = [f"room = {_LONG_TEXT_BYTES}"]
    body: list[str] = []
    tests: list[str] = []
    keeps: list[str] = []
    counts: list[str] = []
    lists: list[str] = []

    def visit(part: Shape, name: str) -> None:
        # `__class__` is quicker, but a proxy can fake it, which matters where the exact type is kept.
        kind = f"{name}.__class__" if of_pairs and name in ("item", "item_0") else f"type({name})"
        if isinstance(part, tuple):
            names = [f"{name}_{place}" for place in range(len(part))]
            unpack = [f"try: {', '.join(names)}, = {name}", "except ValueError: return (item,)"]
            body.extend([f"if {kind} is not tuple: return (item,)", *unpack])
            for member, inner in zip(part, names, strict=True):
                visit(member, inner)
            return
        lists.append(column := f"c{len(lists)}")
        if part is ShortKeys:
            setup.append(f"add_length, write = {column}.append, {column}.text.write")
            keeps.extend(_SHORT_KEY.replace("@", name).splitlines())
            return
        if isinstance(part, Constant):
            scope[f"constant_{name}"] = part.value
            tests.append(f"{name} is constant_{name}")
        elif part not in (object, AnyKey):
            tests.append(f"{kind} is {part.__name__}")
        if part in (object, AnyKey):
            keeps.extend((_ANY_VALUE if part is object else _ANY_KEY).replace("@", name).splitlines())
        if len(lists) == 1 or not isinstance(part, Constant):
            keeps.append(f"{column}.append({name})")
        if part in (str, bytes):
            counts.append(f"if len({name}) > {_SHORT} and (room := room - len({name})) < 0: return None")
        elif part in (object, AnyKey):
            counts.append("if room < 0: return None")

    visit(shape, "item")
    body += [f"if not ({' and '.join(tests) or True}): return (item,)", *keeps, *counts]
    # Local names are the quickest to look up.
    parameters = ", ".join([*lists, *(f"{name}={name}" for name in scope)])
    head = [f"def fill(items, plain, {parameters}):", *(f" {line}" for line in setup), " for item in items:"]
    exec(compile("\n".join([*head, *(f"  {line}" for line in body)]), __file__, "exec"), scope)
    fill: Fill = scope["fill"]
    return fill


def _weigh(key: object) -> int:
    if isinstance(key, tuple):
        return sum(map(_weigh, key))
    return len(key) if isinstance(key, str | bytes) else 8
