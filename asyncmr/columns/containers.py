"""Dicts, dataclasses, lists and NumPy arrays, put together from the columns of their members."""

import copyreg
import dataclasses
import pickle
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, repeat
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.columns.kinds import tag_of, tagged
from asyncmr.columns.pickles import PROTOCOL, restore
from asyncmr.columns.scalars import too_large
from asyncmr.columns.text import Numbers, offsets_and_data

_PICKLING_HOOKS = (
    *("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"),
    *("__getnewargs__", "__getnewargs_ex__", "__new__", "__getattribute__"),
)


def dicts(names: Sequence[str], members: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    """A dict for each row. `members` has the values of each name."""
    made: list[dict[str, Any]] = _dict_maker(tuple(names))(members) if names else []
    return made


@lru_cache(maxsize=256)
def _dict_maker(names: tuple[str, ...]) -> Any:
    """Compiles a comprehension over a dict literal with these keys: twice as fast as `dict(zip())`."""
    display = ", ".join(f"{str.__repr__(name)}: v{place}" for place, name in enumerate(names))
    values = ", ".join(f"v{place}" for place in range(len(names)))
    return eval(f"lambda members: [{{{display}}} for {values}, in zip(*members)]")


def class_tag(kind: type) -> str | None:
    """The tag for a column of this class's instances, or None if they must be pickled one by one.

    Only a dataclass qualifies, if it can be imported by name and does not customize its pickling.
    """
    if not dataclasses.is_dataclass(kind) or kind in copyreg.dispatch_table:
        return None
    for name in _PICKLING_HOOKS:
        hook = getattr(kind, name, None)
        # A frozen class with slots gets hooks from `dataclasses` itself.
        if hook is not getattr(object, name, None) and getattr(hook, "__module__", "") != "dataclasses":
            return None
    slots = {name for base in kind.__mro__ for name in vars(base).get("__slots__", ())} - {"__weakref__"}
    if slots and (kind.__dictoffset__ or slots != set(slot_names(kind))):
        return None
    try:
        return f"object {pickle.dumps(kind, PROTOCOL).hex()}"
    except pickle.PicklingError, AttributeError:
        return None


def slot_names(kind: type) -> tuple[str, ...]:
    """The fields of a dataclass with slots; none for one whose instances have a `__dict__`."""
    return () if kind.__dictoffset__ else tuple(field.name for field in dataclasses.fields(kind))


def class_of(column: pa.Array) -> type:
    kind: type = restore([bytes.fromhex(tag_of(column).split()[1])])[0]
    return kind


def instances(kind: type, names: Sequence[str], members: Sequence[Sequence[Any]]) -> list[Any]:
    """An instance for each row.

    Like unpickling, this calls neither `__init__` nor the class's `__setattr__`.
    """
    made: list[Any] = list(map(object.__new__, repeat(kind, len(members[0]))))
    if kind.__dictoffset__:
        deque(map(object.__setattr__, made, repeat("__dict__"), dicts(names, members)), maxlen=0)
    else:
        for name, values in zip(names, members, strict=True):
            deque(map(object.__setattr__, made, repeat(name), values), maxlen=0)
    return made


def offsets_from(lengths: Sequence[int] | Numbers) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    if offsets[-1] >= 2**31:
        raise too_large()
    return pa.array(offsets.astype(np.int32))


def lists(lengths: Sequence[int] | Numbers, items: pa.Array) -> pa.Array:
    return tagged("list", pa.ListArray.from_arrays(offsets_from(lengths), items))


def offsets_and_items(array: pa.Array) -> tuple[Numbers, pa.Array]:
    """Row `i` of an Arrow list or map is `items[offsets[i]:offsets[i + 1]]`, and there are no other items."""
    if not len(array):
        return np.zeros(1, np.int32), array.values[:0]
    offsets = array.offsets.to_numpy()
    return offsets - offsets[0], array.values[offsets[0] : offsets[-1]]


def cut(items: list[Any], offsets: Numbers) -> list[list[Any]]:
    return [items[start:end] for start, end in pairwise(offsets.tolist())]


def array_tag(array: Numbers) -> str | None:
    """The tag for a column of arrays like this one: its dtype and all its dimensions but the first.

    None unless it holds plain numbers in C order. Other arrays are pickled.
    """
    return _array_tag(array.dtype, array.shape[1:]) if _is_usual(array) else None


def _is_usual(array: Numbers) -> bool:
    is_transposed = array.flags.f_contiguous and not array.flags.c_contiguous
    return array.ndim > 0 and not is_transposed and array.dtype.metadata is None


@lru_cache(maxsize=256)
def _array_tag(dtype: np.dtype[Any], dimensions: tuple[int, ...]) -> str | None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8 or not dtype.isnative or not prod(dimensions):
        return None
    return " ".join(["ndarray", dtype.name, *map(str, dimensions)])


def array_layout(tag: str) -> tuple[np.dtype[Any], tuple[int, ...]]:
    _, dtype, *dimensions = tag.split()
    return np.dtype(dtype), tuple(map(int, dimensions))


def to_arrays(column: pa.Array) -> list[Numbers]:
    """The NumPy array of each row. Each is a copy, so that keeping one does not keep the whole column."""
    dtype, dimensions = array_layout(tag_of(column))
    offsets, data = offsets_and_data(column.field(0))
    whole = data[offsets[0] : offsets[-1]].view(dtype).reshape(-1, *dimensions)
    edges = (offsets - offsets[0]) // (dtype.itemsize * prod(dimensions))
    return [whole[start:end].copy() for start, end in pairwise(edges.tolist())]
