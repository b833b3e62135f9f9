"""Tells a real difference from one that only an error in the last bits of a float has made.

A reduce that rounds, formats or compares a sum can turn such an error into another digit, which no
tolerance covers. But then floats that are a hair higher, or lower, give that digit too.
"""

import pickle
from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np

from asyncmr.cli.checking.comparing import has_floats, unmatched
from asyncmr.cli.checking.trials import Answer, Failure

_HAIR = 1e-11


def is_rounding(
    usual: Answer, other: Answer, pairs: list[Any], reduce: Callable[[list[Any]], Answer]
) -> bool:
    """`usual` is what `reduce` gives for the pairs."""
    if isinstance(usual, Failure) or isinstance(other, Failure):
        return False
    if not has_floats([value for _, value in pairs]):
        return False
    lost, gained = unmatched(usual, other)
    for direction in (1, -1):
        nudged = reduce([(key, _nudged(value, direction * _HAIR)) for key, value in pairs])
        if isinstance(nudged, Failure):
            return False
        lost_too, gained_too = unmatched(usual, nudged)
        lost, gained = unmatched(lost, lost_too)[0], unmatched(gained, gained_too)[0]
    return not lost and not gained


def _nudged(value: Any, share: float) -> Any:
    """Pickle finds the floats, in whatever objects they are."""
    floats: list[Any] = []

    class Finder(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if isinstance(part, float) or (isinstance(part, np.ndarray) and part.dtype == np.float64):
                floats.append(part * (1 + share * (2 * (part > 0) - 1)))
                return len(floats)
            return None

    class Replacer(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return floats[number - 1]

    Finder(file := BytesIO()).dump(value)
    return Replacer(BytesIO(file.getvalue())).load()
