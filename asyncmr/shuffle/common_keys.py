"""Finds the keys that have a large share of a block's rows, from a sample of them. This is for diagnosis."""

from functools import cache
from random import Random

import numpy as np
import pyarrow as pa

from asyncmr.columns.text import Numbers
from asyncmr.shuffle.keys import comparable

# With more reducers, a smaller share is enough to overload one of them.
_LEAST_ROWS, _ROWS_PER_REDUCER, _MOST_ROWS = 512, 32, 4096
# A key that a whole sample holds fewer times may be there by chance.
_LEAST_HITS = 8
MOST_KEYS = 5


def common_keys(keys: pa.Array, reducers: int) -> list[tuple[int, float]]:
    """For each of a few keys: one of its rows, and about how many rows it has."""
    size = min(_MOST_ROWS, max(_LEAST_ROWS, _ROWS_PER_REDUCER * reducers))
    rows = np.arange(len(keys)) if len(keys) <= size else (_places(size) * len(keys)).astype(np.int64)
    numbers = comparable(keys).take(rows).dictionary_encode().indices.to_numpy()
    hits = np.bincount(numbers)
    common = np.flatnonzero(hits >= max(2, _LEAST_HITS * len(rows) / size))
    return [
        (int(rows[(numbers == number).argmax()]), int(hits[number]) * len(keys) / len(rows))
        for number in common[np.argsort(-hits[common], kind="stable")[:MOST_KEYS]]
    ]


@cache
def _places(count: int) -> Numbers:
    """A fraction in each of `count` equal stretches. Even steps could fall in step with the rows."""
    chance = Random(0)
    return np.array([(stretch + chance.random()) / count for stretch in range(count)])
