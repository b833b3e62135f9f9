"""The one loop that runs for every record, generated for the shape of the records seen so far.

For the shape `(float, Constant(1))`, the loop is

    for item in items:
        if type(item) is not tuple: return (item,)
        key, value = item
        if type(key) is not float: return (item,)
        if value is not one: return (item,)
        keys.append(key)

Exact type checks keep `1`, `1.0` and `True` apart, which `pyarrow.array` does not, and they prove
that what is kept is immutable. Containers are taken apart, and an `object` is pickled, on the spot,
before their maker can change them.

The loop is given one list for each part of the shape, in the order of `shapes.parts`. A leaf appends its
value, `ListOf` the length of the list, and `Maybe` whether there is a value. An item may be rejected after
some of its members were appended, so only the list at `row_counter_of` tells the number of complete rows.

To bound memory, the loop subtracts each row's estimated size from `room`, and returns when that runs out.
"""

import pickle
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from itertools import count
from operator import countOf
from sys import getsizeof, intern
from types import NoneType
from typing import Any

import numpy as np

from asyncmr.columns import containers, shapes
from asyncmr.columns.kinds import SCALARS
from asyncmr.columns.pickles import PROTOCOL, snapshot
from asyncmr.columns.scalars import PACKING, PLAIN_ZONES
from asyncmr.columns.shapes import AnyKey, Array, Constant, Fields, ListOf, Maybe, Shape
from asyncmr.columns.short_keys import ShortKeys

type Fill = Callable[..., int | tuple[object]]

# A *small* shape has only scalars and tuples, and few texts. The limit on rows already bounds its memory,
# so its loop skips the arithmetic on `room` for any text up to this length.
_SHORT_TEXT = 200
_MAX_TEXTS_IN_SMALL_SHAPE = 2
_OBJECT_BYTES = 40
PACKED = {ListOf(kind): code for kind, code in PACKING.items()}
"""Lists of numbers are kept as their bytes, in this format of `struct`."""

_REJECT = "return (item,)"
# Code for a leaf of any type, whose variable replaces `@`. None, numbers and `str` are stored as they are,
# and anything else as a pickle.
_ANY_VALUE = f"""\
if type(@) is int:
 if @.bit_length() > 64: room -= @.bit_length() >> 3
elif type(@) not in small:
 if type(@) is not str:
  try: @ = dumps(@, {PROTOCOL})
  except Exception: @ = snapshot(@)
 room -= len(@)"""
# The same for a key of any type. One that is not made of scalars goes through `plain`.
_ANY_KEY = """\
if type(@) is str: room -= len(@)
elif type(@) in scalars: room -= size_of(@)
elif type(@) is tuple and all_scalars(map(type, @)): room -= sum(map(size_of, @))
else: room -= weigh(@ := plain(@))"""


def _key_bytes(key: object) -> int:
    if isinstance(key, tuple):
        return sum(map(_key_bytes, key))
    return getsizeof(key)


# The names that generated code can use.
_NAMES: dict[str, Any] = {
    "dumps": pickle.dumps,
    "snapshot": snapshot,
    "weigh": _key_bytes,
    "size_of": getsizeof,
    "scalars": frozenset(SCALARS),
    "count_of": countOf,
    "pack": struct.pack,
    "PackError": struct.error,
    "array_tag": containers.array_tag,
    "plain_zones": PLAIN_ZONES,
    "small": {float, bool, NoneType},
    "all_scalars": frozenset(SCALARS).issuperset,
    "len": len,
    "type": type,
    "int": int,
    "str": str,
}


@dataclass(slots=True)
class _Code:
    """The generated lines for one value. They run in this order."""

    tests: list[str] = field(default_factory=list)
    stores: list[str] = field(default_factory=list)
    size_updates: list[str] = field(default_factory=list)

    def indented(self) -> list[str]:
        return [f" {line}" for line in (*self.tests, *self.stores, *self.size_updates)]


class _LoopWriter:
    def __init__(self, shape: Shape, of_pairs: bool) -> None:
        self.scope = dict(_NAMES)
        self.setup: list[str] = []
        self._numbers = count()
        self._of_pairs = of_pairs
        self.counter = row_counter_of(shape)
        parts = list(shapes.parts(shape))
        self.is_small = sum(
            part in (str, bytes, ShortKeys) for part in parts
        ) <= _MAX_TEXTS_IN_SMALL_SHAPE and all(
            isinstance(part, tuple | Constant) or part is ShortKeys or part in SCALARS for part in parts
        )

    def _constant(self, value: object) -> str:
        """Make a value available to the generated code, and return its name there."""
        name = f"given{len(self.scope)}"
        self.scope[name] = value
        return name

    def _require_type(self, name: str, kind: type, code: _Code) -> None:
        # `__class__` is quicker than `type()`, but a proxy object can fake it. That is harmless for a pair
        # or a key, but a value must keep its exact type.
        is_key = self._of_pairs and name in ("item", "v0_0")
        found = f"{name}.__class__" if is_key else f"type({name})"
        code.tests.append(f"if {found} is not {self._constant(kind)}: {_REJECT}")

    def visit(self, shape: Shape, name: str, code: _Code) -> None:
        """Add to `code` the lines that take apart the variable `name`, which should have this shape."""
        number = next(self._numbers)
        target = f"c{number}"
        if isinstance(shape, tuple | Fields):
            self._members(shape, name, f"v{number}", code)
        elif isinstance(shape, ListOf):
            self._items(shape, name, target, code)
        elif isinstance(shape, Maybe):
            self.visit(shape.value, name, inner := _Code())
            code.tests += [f"if has{number} := {name} is not None:", *inner.indented()]
            code.stores.append(f"{target}.append(has{number})")
        elif shape is ShortKeys:
            self.setup.append(f"add_length, write = {target}.append, {target}.text.write")
            code.stores += [f"try: add_length(write({name}))", f"except (TypeError, ValueError): {_REJECT}"]
        else:
            self._leaf(shape, name, code)
            if number == self.counter or not isinstance(shape, Constant):
                code.stores.append(f"{target}.append({name})")

    def _members(self, shape: tuple[Shape, ...] | Fields, name: str, prefix: str, code: _Code) -> None:
        members = shape if isinstance(shape, tuple) else shape.members
        names = [f"{prefix}_{place}" for place in range(len(members))]
        targets = f"{', '.join(names)},"
        self._require_type(name, tuple if isinstance(shape, tuple) else shape.kind, code)
        if isinstance(shape, tuple):
            code.tests += [f"try: {targets} = {name}", f"except ValueError: {_REJECT}"]
        elif shape.kind is not dict and containers.slot_names(shape.kind):
            attributes = ", ".join(f"{name}.{attribute}" for attribute in shape.names)
            code.tests += [f"try: {targets} = {attributes},", f"except AttributeError: {_REJECT}"]
        else:
            holder = name if shape.kind is dict else f"{name}.__dict__"
            keys = list(zip(names, shape.names, strict=True))
            # Keys written in a program's source are interned, so the quick `is` test usually decides.
            identical = " and ".join(f"{each} is {self._constant(intern(key))}" for each, key in keys)
            same = " and ".join(f"type({each}) is str and {each} == {key!r}" for each, key in keys)
            code.tests += [f"try: {targets} = {holder}", f"except ValueError: {_REJECT}"]
            code.tests += [f"if not ({identical} or {same}): {_REJECT}", f"{targets} = {holder}.values()"]
        for member, each in zip(members, names, strict=True):
            self.visit(member, each, code)

    def _items(self, shape: ListOf, name: str, target: str, code: _Code) -> None:
        self._require_type(name, list, code)
        if shape.item is None:
            code.tests.append(f"if {name}: {_REJECT}")
        elif shape in PACKED or shape.item is str:  # With no Python step for each item.
            items = f"c{next(self._numbers)}"
            code.tests.append(
                f"if count_of(map(type, {name}), {self._constant(shape.item)}) < len({name}): {_REJECT}"
            )
            if shape.item is str:
                code.stores.append(f"{items} += {name}")
                code.size_updates.append(f"room -= sum(map(len, {name})) + {_OBJECT_BYTES} * len({name})")
            else:
                packed = f"pack(f'{{len({name})}}{PACKED[shape]}', *{name})"
                code.tests += [f"try: {items}.append({packed})", f"except PackError: {_REJECT}"]
                code.size_updates.append(f"room -= {_OBJECT_BYTES} * len({name})")
        else:
            self.visit(shape.item, f"{name}_item", inner := _Code())
            code.tests += [f"for {name}_item in {name}:", *inner.indented()]
            code.size_updates.append(f"room -= {_OBJECT_BYTES * len(shapes.leaves(shape))} * len({name})")
        code.stores.append(f"{target}.append(len({name}))")

    def _leaf(self, shape: type | Constant | Array, name: str, code: _Code) -> None:
        if isinstance(shape, Constant):
            code.tests.append(f"if {name} is not {self._constant(shape.value)}: {_REJECT}")
        elif isinstance(shape, Array):
            self._require_type(name, np.ndarray, code)
            code.tests.append(f"if array_tag({name}) != {shape.tag!r}: {_REJECT}")
            code.stores.append(f"{name} = {name}.tobytes()")
        elif shape is object or shape is AnyKey:
            code.stores += (_ANY_VALUE if shape is object else _ANY_KEY).replace("@", name).splitlines()
        else:
            self._require_type(name, shape, code)
        if shape is datetime:
            code.tests.append(f"if type({name}.tzinfo) not in plain_zones: {_REJECT}")
        elif shape is Decimal:
            code.stores.append(f"{name} = str({name})")
        elif shape is int:
            code.size_updates.append(
                self._subtract_if(f"{name}.bit_length() > 64", f"({name}.bit_length() >> 3)")
            )
        if shape in (str, bytes, Decimal) or isinstance(shape, Array):
            length = f"len({name})"
            rare = self._subtract_if(f"{length} > {_SHORT_TEXT}", length)
            code.size_updates.append(rare if self.is_small else f"room -= {length}")

    def _subtract_if(self, condition: str, size: str) -> str:
        if self.is_small:
            return f"if {condition} and (room := room - {size}) < 0: return room"
        return f"if {condition}: room -= {size}"


def row_counter_of(shape: Shape) -> int:
    """The index of the first list that gets exactly one entry for each row."""
    return next(
        place for place, part in enumerate(shapes.parts(shape)) if not isinstance(part, tuple | Fields)
    )


@lru_cache(maxsize=256)
def fill_loop(shape: Shape, of_pairs: bool) -> Fill:
    """Compile `fill(items, plain, room, *lists)` for a shape.

    `fill` returns `(item,)` at the first item that does not fit the shape. Otherwise it runs until the
    items end or have used up `room` bytes, and returns the room that is left, which may be negative.
    """
    generator = _LoopWriter(shape, of_pairs)
    generator.visit(shape, "item", code := _Code())
    if not generator.is_small:
        row_bytes = _OBJECT_BYTES * len(shapes.leaves(shape))
        code.size_updates.append(f"if (room := room - {row_bytes}) < 0: return room")
    lists = [f"c{number}" for number, _ in enumerate(shapes.parts(shape))]
    # Local names are the quickest to look up.
    parameters = ", ".join([*lists, *(f"{name}={name}" for name in generator.scope)])
    body = [*generator.setup, "for item in items:", *code.indented(), "return room"]
    source = "\n ".join([f"def fill(items, plain, room, {parameters}):", *body])
    exec(compile(source, __file__, "exec"), generator.scope)
    fill: Fill = generator.scope["fill"]
    return fill
