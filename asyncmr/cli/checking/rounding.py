"""Tells a real difference between two answers from one that float rounding has made.

A sum differs in its last bits with the order of adding. A reduce that rounds, formats or compares the sum can
turn that into another digit, which no tolerance covers. So the reduce is run again with all its floats
slightly higher, and slightly lower. If that changes the same records in the same way, rounding is to blame.
"""

import pickle
from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np

from asyncmr.cli.checking.comparing import has_floats, unmatched
from asyncmr.cli.checking.trials import Answer, Failure

_NUDGE = 1e-11


def is_rounding(
    usual: Answer, other: Answer, given: list[Any], reduce: Callable[[list[Any]], Answer]
) -> bool:
    """`usual` is what `reduce` gives for the records in `given`."""
    if isinstance(usual, Failure) or isinstance(other, Failure):
        return False
    if not has_floats([record[1] if _is_pair(record) else record for record in given]):
        return False
    lost, gained = unmatched(usual, other)
    for direction in (1, -1):
        nudged = reduce([_nudged_record(record, direction * _NUDGE) for record in given])
        if isinstance(nudged, Failure):
            return False
        lost_too, gained_too = unmatched(usual, nudged)
        lost, gained = unmatched(lost, lost_too)[0], unmatched(gained, gained_too)[0]
    return not lost and not gained


def _is_pair(record: Any) -> bool:
    return isinstance(record, tuple) and len(record) == 2


def _nudged_record(record: Any, share: float) -> Any:
    """A pair's key stays as it is."""
    return (record[0], _nudged(record[1], share)) if _is_pair(record) else _nudged(record, share)


def _nudged(value: Any, share: float) -> Any:
    """A copy with each float raised by this share of itself. Pickle finds them, in any kind of object."""
    floats: list[Any] = []

    class Finder(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if isinstance(part, float) or (isinstance(part, np.ndarray) and part.dtype == np.float64):
                number: Any = part
                floats.append(number + share * abs(number))
                return len(floats)
            return None

    class Replacer(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return floats[number - 1]

    Finder(file := BytesIO()).dump(value)
    return Replacer(BytesIO(file.getvalue())).load()
