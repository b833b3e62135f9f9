"""Hashes large plain data with no Python code for each member."""

import gc
import pickle
from collections.abc import Collection
from itertools import compress
from typing import Any

from xxhash import xxh3_128

NUMBERS = frozenset([int, float, bool, complex, type(None)])
ATOMS = NUMBERS | {str, bytes}
CONTAINERS = frozenset([list, tuple, dict])
_MAX_PLAIN_DEPTH = 8


class HashingFile:
    """A file that only hashes what it is given."""

    def __init__(self) -> None:
        self.hash = xxh3_128()

    def write(self, data: Any) -> None:
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


def in_order(members: Collection[Any]) -> list[Any]:
    is_sortable = set(map(type, members)) in ({str}, {int}, {bytes})
    return sorted(members, key=None if is_sortable else repr)


def is_plain(value: Any) -> bool:
    """Whether it is a tree of lists, tuples and dicts, with only numbers and text in them."""
    level = [value]
    for _ in range(_MAX_PLAIN_DEPTH):
        members = gc.get_referents(*level)
        kinds = list(map(type, members))
        if not ATOMS.issuperset(set(kinds) - CONTAINERS):
            return False
        level = list(filter(None, compress(members, map(CONTAINERS.__contains__, kinds))))
        if not level:
            return True
        if len(set(map(id, level))) < len(level):
            return False
    return False


def plain_digest(value: object) -> bytes:
    pickler = pickle.Pickler(sink := HashingFile(), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True
    pickler.dump(value)
    return sink.hash.digest()
