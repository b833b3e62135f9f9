"""Compares two answers: are they the same records, apart from their order and from float rounding?"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any

import numpy as np

from asyncmr.cli.checking.trials import Answer, Failure

_RELATIVE, _ABSOLUTE = 1e-6, 1e-9
_SINGLE_RELATIVE = 1e-3
_DECIMAL = re.compile(r"(-?\d{1,300}\.\d+(?:e[-+]\d\d)?)")
_LOOK_AHEAD = 20
_MAX_DEPTH = 50
_EXACT = (NoneType, int, bytes, bytearray, date, time, timedelta, Decimal)

type _Floats = tuple[tuple[float, float], ...]
type _Signature = tuple[str, _Floats]
"""What a value is compared by: a text for all but its floats, and each float with its tolerance."""


def differ(one: Answer, other: Answer, exactly: bool = False) -> bool:
    """Two runs of the same work must agree `exactly`, or two readings of a clock would pass as equal."""
    if isinstance(one, Failure) or isinstance(other, Failure):
        return isinstance(one, Failure) != isinstance(other, Failure)
    return len(one) != len(other) or any(unmatched(one, other, exactly))


def unmatched(one: list[Any], other: list[Any], exactly: bool = False) -> tuple[list[Any], list[Any]]:
    """The records of each answer that the other lacks."""
    signatures = [[_signature(record) for record in answer] for answer in (one, other)]
    left, right = Counter(signatures[0]), Counter(signatures[1])
    left, right = left - right, right - left
    # What has no exact match is matched with a record whose floats are close. Sorting puts those near.
    waiting: dict[str, list[_Floats]] = defaultdict(list)
    for shape, floats in sorted(right.elements(), reverse=True):
        waiting[shape].append(floats)
    for shape, floats in () if exactly else sorted(left.elements()):
        candidates = waiting[shape]
        for place in range(len(candidates) - 1, max(len(candidates) - _LOOK_AHEAD, 0) - 1, -1):
            if _are_close(floats, candidates[place]):
                left[shape, floats] -= 1
                right[shape, candidates.pop(place)] -= 1
                break
    return _pick(one, signatures[0], left), _pick(other, signatures[1], right)


def has_floats(value: Any) -> bool:
    return bool(_signature(value)[1])


def _pick(records: list[Any], signatures: list[_Signature], wanted: Counter[_Signature]) -> list[Any]:
    picked = []
    for record, each in zip(records, signatures, strict=True):
        if wanted[each] > 0:
            wanted[each] -= 1
            picked.append(record)
    return picked


def _are_close(one: _Floats, other: _Floats) -> bool:
    return all(
        math.isclose(a, b, rel_tol=tolerance, abs_tol=_ABSOLUTE)
        for (a, tolerance), (b, _) in zip(one, other, strict=True)
    )


def _signature(value: Any, depth: int = 0) -> _Signature:
    if isinstance(value, str):
        parts = _DECIMAL.split(value)
        return repr(parts[::2]), tuple((float(number), _RELATIVE) for number in parts[1::2])
    if isinstance(value, _EXACT):
        return hex(value) if type(value) is int else repr(value), ()
    if isinstance(value, float | np.floating) and math.isfinite(value):
        return "float", ((float(value), _RELATIVE if isinstance(value, float) else _SINGLE_RELATIVE),)
    if isinstance(value, float | np.generic | type | FunctionType | BuiltinFunctionType):
        return getattr(value, "__qualname__", None) or repr(value), ()
    members = [] if depth == _MAX_DEPTH else [_signature(member, depth + 1) for member in _members(value)]
    if isinstance(value, Mapping | Set):
        members.sort()
    shape = f"{type(value).__qualname__}({','.join(shape for shape, _ in members)})"
    return shape, tuple(number for _, floats in members for number in floats)


def _members(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple | list | Set):
        return value
    if isinstance(value, np.ndarray):
        return [value.shape, *value.flat]
    # Any other object is compared by what pickle would save, since most classes define no `==`.
    recipe = value.__reduce_ex__(4)
    return (
        [recipe] if isinstance(recipe, str) else [*recipe[1:3], *(list(rest or ()) for rest in recipe[3:5])]
    )
