"""`mr.sum`, `mr.min` and `mr.max` computed by NumPy on whole columns.

To *fold* is to reduce a key's values to one. NumPy is used only where its result is exactly Python's.
"""

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns.text import Numbers

_UFUNCS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def is_exact(name: str, values: pa.Array) -> bool:
    """Whether NumPy folds these values as Python does."""
    if values.type == pa.int64():
        return name != "sum" or sum_bound(values) < 2**63
    if values.type != pa.float64():
        return False
    numbers = values.to_numpy()
    # Python keeps whichever of NaN and a number, or of two zeros, comes first.
    return name == "sum" or not (np.isnan(numbers).any() or np.signbit(numbers[numbers == 0]).any())


def sum_bound(values: pa.Array) -> int:
    """An upper bound on the absolute value of any sum of these integers; 0 for other types."""
    numbers = values.to_numpy()
    return max(-int(numbers.min()), int(numbers.max())) * len(numbers) if values.type == pa.int64() else 0


def fold(name: str, values: pa.Array, starts: Numbers) -> pa.Array | None:
    """The sum, min or max of each group of values. `starts` has the first row of each group.

    Returns None if NumPy might give another result than Python.
    """
    if name == "sum" and (members := columns.fields(values)):
        sums = [fold(name, member, starts) for member in members]
        return None if any(each is None for each in sums) else columns.tuples(sums)
    if values.type == pa.bool_() and name == "sum":
        values = values.cast(pa.int64())
    if not is_exact(name, values):
        return None
    if name != "sum" or values.type == pa.int64():
        return pa.array(_UFUNCS[name].reduceat(values.to_numpy(), starts))
    # `reduceat` adds floats in pairs, so its rounding would depend on where a block cuts a key's values.
    totals = np.full(len(starts), -0.0)
    places = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(values)))
    fold_into(name, totals, places, values.to_numpy())
    return pa.array(totals)


def fold_into(name: str, totals: Numbers, places: Numbers, numbers: Numbers) -> None:
    """Fold `numbers[i]` into `totals[places[i]]`, for each `i` in order."""
    with np.errstate(over="ignore", invalid="ignore"):
        _UFUNCS[name].at(totals, places, numbers)
