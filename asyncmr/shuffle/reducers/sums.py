"""What `mr.sum` makes of values of each type, so that a sum is the same however its values are grouped.

NumPy's narrow types would wrap around or round early, so they are widened first. Tuples add member by
member. Anything else adds with its own `+`, which joins lists.
"""

import decimal
import sys
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

_NUMBERS = (int, float)
# The default context would round each partial sum to 28 digits.
add_decimals = decimal.Context(prec=10_000, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX).add


def total(values: Iterator[Any]) -> Any:
    """Adds from left to right, and changes none of the values."""
    result = widened(next(values))
    for value in values:
        if type(value) in _NUMBERS and type(result) in _NUMBERS:
            result += value
        else:
            result = _add(result, widened(value))
    return result


def widened(value: Any) -> Any:
    """The value in a type that can hold a sum. A list or a `Counter` is a copy, to be added to in place."""
    kind = type(value)
    if kind in _NUMBERS or kind is Decimal:
        return value
    if kind is bool:
        return int(value)
    if kind is list or kind is Counter:
        return value.copy()
    if _adds_by_member(value):
        return _tuple_like(value, [widened(member) for member in value])
    if value is None or isinstance(value, str | bytes | bytearray):
        raise TypeError(f"mr.sum cannot add {kind.__name__} values: yield numbers")
    return _widened_numpy(value) if _is_numpy(value) else value


def _add(left: Any, right: Any) -> Any:
    kinds = type(left), type(right)
    if kinds[0] in _NUMBERS and kinds[1] in _NUMBERS:
        return left + right
    if kinds in ((Decimal, Decimal), (Decimal, int), (int, Decimal)):
        return add_decimals(left, right)
    if kinds == (list, list):
        left += right
        return left
    if kinds == (Counter, Counter):
        left.update(right)  # Its `+` would drop each count that is not positive so far.
        return left
    if _adds_by_member(left) or _adds_by_member(right):
        if not (isinstance(left, tuple) and isinstance(right, tuple) and len(left) == len(right)):
            raise TypeError(
                f"mr.sum adds tuples member by member, so it cannot add {_kind_of(left)} and "
                f"{_kind_of(right)}: yield tuples of one length or, to join them, lists"
            )
        return _tuple_like(left, [_add(*members) for members in zip(left, right, strict=True)])
    return _add_numpy(left, right) if _is_numpy(left) or _is_numpy(right) else left + right


def _adds_by_member(value: Any) -> bool:
    return isinstance(value, tuple) and type(value).__add__ is tuple.__add__


def _tuple_like(model: Any, members: list[Any]) -> Any:
    return model._make(members) if hasattr(model, "_make") else tuple(members)


def _kind_of(value: Any) -> str:
    return (
        f"a tuple of {len(value)}" if isinstance(value, tuple) else f"a value of type {type(value).__name__}"
    )


def _is_numpy(value: Any) -> bool:
    numpy = sys.modules.get("numpy")  # The client loads this module, and has no need of NumPy.
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)


def _widened_numpy(value: Any) -> Any:
    """Scalars become Python's numbers, and arrays get 64 bits."""
    import numpy as np

    kind = value.dtype.kind
    if kind in "SUT":
        raise TypeError("mr.sum cannot add arrays of text: yield numbers")
    if kind not in "biufc":
        return value
    if not value.ndim:
        return int(value) if kind == "b" else value.item()
    if kind in "fc":
        return value.astype(np.promote_types(value.dtype, np.float64), copy=False)
    return _narrowed(value.astype(object)) if value.dtype == np.uint64 else value.astype(np.int64, copy=False)


def _add_numpy(left: Any, right: Any) -> Any:
    """An array whose integers outgrow 64 bits holds Python's instead."""
    import numpy as np

    try:
        result = left + right
    except OverflowError:
        if times := [each.dtype for each in (left, right) if _is_numpy(each) and each.dtype.kind == "m"]:
            raise OverflowError(
                f"the sum is too large for {np.result_type(*times)}: yield a coarser unit, or timedelta"
            ) from None
        # An `int` that is too large for the array.
        return _narrowed(np.asarray(left, object) + np.asarray(right, object))
    kind = result.dtype.kind if _is_numpy(result) else ""
    if kind == "i":
        first, second = (np.asarray(each, np.int64) for each in (left, right))
        if (((first ^ result) & (second ^ result)) < 0).any():
            return np.asarray(left, object) + np.asarray(right, object)
    return _narrowed(result) if kind == "O" else result


def _narrowed(objects: Any) -> Any:
    """An array of Python numbers as int64 or float64, if they all fit.

    Otherwise the type of a sum would depend on whether some partial sum had needed more than 64 bits.
    """
    if all(type(each) is int and -(2**63) <= each < 2**63 for each in objects.flat):
        return objects.astype("int64")
    return objects.astype("float64") if all(type(each) is float for each in objects.flat) else objects
