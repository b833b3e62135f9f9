"""The built-in reducers on whole columns, where that gives just what Python would."""

import numpy as np
import pyarrow as pa

from asyncmr.columns.text import Numbers
from asyncmr.shuffle import keys
from asyncmr.shuffle.block import Block

_UFUNCS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def number_keys(block: Block) -> tuple[Numbers, pa.Array]:
    """A number for each row's key, and the distinct keys in the order and form in which they first come."""
    coded = keys.comparable(block.keys).dictionary_encode()
    codes = coded.indices.to_numpy()
    if keys.is_native(block.keys):
        return codes, coded.dictionary
    highest = np.maximum.accumulate(codes)
    return codes, block.keys.take(np.flatnonzero(np.diff(highest, prepend=-1)))


def fold(name: str, values: pa.Array, codes: Numbers, groups: int) -> pa.Array | None:
    """The sum, min or max for each code; None for values that only Python folds exactly."""
    if values.type == pa.bool_() and name == "sum":
        values = values.cast(pa.int64())
    if values.type != pa.int64() and values.type != pa.float64():
        return None
    numbers = values.to_numpy()
    least, most = numbers.min(), numbers.max()
    if values.type == pa.int64():
        if name == "sum" and max(-int(least), int(most)) * len(numbers) >= 2**63:
            return None
    elif name != "sum" and (least != least or np.signbit(numbers[numbers == 0]).any()):
        return None  # Python keeps whichever of NaN and a number, or of two zeros, comes first.
    result = np.full(groups, {"sum": 0, "min": most, "max": least}[name], numbers.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        _UFUNCS[name].at(result, codes, numbers)
    return pa.array(result)
