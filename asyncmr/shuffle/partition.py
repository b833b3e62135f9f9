"""Which reducer gets a key. Equal keys get the same one, whatever column type carries them."""

import operator
import reprlib
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns import frames
from asyncmr.columns.text import Numbers, is_text, offsets_and_data, words
from asyncmr.errors import ContractError
from asyncmr.process import progress
from asyncmr.shuffle import keys as key_columns
from asyncmr.shuffle.hashing import hashes_of
from asyncmr.shuffle.ordering import sort_order

Partitioner = Callable[[pa.Array], Numbers]
"""Takes a column of keys, and returns the number of the reducer for each."""

_HALF = np.uint64(32)
_TABLE_BITS = 16


def by_hash(reducers: int) -> Partitioner:
    def partition(keys: pa.Array) -> Numbers:
        return ((hashes_of(keys) >> _HALF) * np.uint64(reducers)) >> _HALF

    return partition


def by_function(
    function: Callable[[Any, int], int], reducers: int, blame: Callable[[Any], None] = lambda key: None
) -> Partitioner:
    """Calls the user's partition function for each key. If that raises, `blame` is called with the key."""

    def partition(keys: pa.Array) -> Numbers:
        numbers = progress.current.filling = array("q")
        for key in columns.records(key_columns.to_column(keys)):
            try:
                number = function(key, reducers)
            except BaseException:
                blame(key)
                raise
            if not (hasattr(number, "__index__") and 0 <= operator.index(number) < reducers):
                raise ContractError(
                    f"it returned {number!r} for the key {reprlib.repr(key)}: "
                    f"return an int from 0 to {reducers - 1}"
                )
            numbers.append(number)
        progress.current.finish_loop()
        return np.asarray(numbers)

    return partition


def by_column(function: Callable[[pa.Array, int], Any], reducers: int) -> Partitioner:
    """Calls a partition function that takes a whole column of keys."""

    def partition(keys: pa.Array) -> Numbers:
        numbers = np.asarray(function(key_columns.to_column(keys), reducers))
        if numbers.shape != (len(keys),) or numbers.min() < 0 or numbers.max() >= reducers:
            raise ContractError(f"it must return a number from 0 to {reducers - 1} for each key")
        return numbers

    return partition


def choose_boundaries(sample: pa.Array, weights: Numbers, reducers: int) -> bytes:
    """From a sample of keys, the smallest key of each partition but the first, serialized for `by_range`.

    Partitions get about the same total of `weights`. A key that is heavier than one share gets a partition
    to itself, and the rest is shared evenly among the others.
    """
    order = sort_order(key_columns.comparable(sample))
    starts = key_columns.group_starts(sample.take(order))
    before = np.concatenate([[0.0], np.cumsum(np.add.reduceat(weights[order], starts))])
    chosen, at = [], 0
    for left in range(reducers, 1, -1):
        goal = before[at] + (before[-1] - before[at]) / left
        after = int(before.searchsorted(goal))
        at = max(at + 1, after - int(after == len(before) or before[after] - goal > goal - before[after - 1]))
        if at >= len(starts):
            break
        chosen.append(at)
    return bytes(frames.dumps([sample.take(order[starts[np.array(chosen, np.int64)]])]))


def by_range(boundaries: bytes) -> Partitioner:
    """A key's partition is the number of boundaries that are not greater than it."""
    bounds = frames.loads(boundaries)[0] if boundaries else pa.array([], pa.int64())

    def partition(keys: pa.Array) -> Numbers:
        if not len(bounds):
            return np.zeros(len(keys), np.int64)
        alike = keys.type == bounds.type
        view = key_columns.comparable if alike else key_columns.encoded
        column, edges = view(keys), view(bounds)
        if not is_text(column):
            return np.asarray(edges.to_numpy().searchsorted(column.to_numpy(), "right"))
        # Three steps, each for the keys that the one before cannot decide: look up the first two bytes in a
        # table, search by the first eight bytes, and sort the whole keys together with the boundaries.
        prefixes, edge_prefixes = _prefixes(column), _prefixes(edges)
        shift = np.uint64(64 - _TABLE_BITS)
        counts = np.bincount((edge_prefixes >> shift).astype(np.int64), minlength=2**_TABLE_BITS)
        table = np.where(counts, -1, np.cumsum(counts)).astype(np.int32)
        numbers = table.take((prefixes >> shift).view(np.int64))
        rows = np.flatnonzero(numbers < 0)
        numbers[rows] = after = edge_prefixes.searchsorted(prefixes[rows], "right")
        rows = rows[edge_prefixes[after - 1] == prefixes[rows]]
        if len(rows):
            order = sort_order(pa.concat_arrays([edges, column.take(rows)]))
            is_key = order >= len(edges)
            numbers[rows[order[is_key] - len(edges)]] = np.cumsum(~is_key)[is_key]
        return numbers

    return partition


def _prefixes(column: pa.Array) -> Numbers:
    offsets, data = offsets_and_data(column)
    return words(data, offsets[:-1], np.diff(offsets)).byteswap(inplace=True)
