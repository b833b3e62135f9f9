"""Shrinks a block by combining each key's values: on columns for the built-ins, else in Python."""

import reprlib
from collections.abc import Callable, Iterator
from itertools import chain
from types import GeneratorType
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns.activity import Activity
from asyncmr.columns.sizes import PYTHON_BYTES
from asyncmr.columns.text import Numbers
from asyncmr.errors import ContractError
from asyncmr.job import function_name
from asyncmr.reducers import Fold
from asyncmr.shuffle import fold, key_rule, keys
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.hashing import hashes_of
from asyncmr.shuffle.ordering import order_by_high_bits
from asyncmr.task.attempt import Attempt
from asyncmr.task.key_cursor import KeyMark
from asyncmr.task.mapping import blocks_of
from asyncmr.task.plain_calls import results

Combiner = Callable[..., Any]

_PIECE_BYTES = 2**20
# Below this, even a key with one value is combined, so that a small trial run shows a faulty combiner.
_MANY_ROWS = 10_000


def combine(attempt: Attempt, combiner: Combiner, block: Block) -> list[Block]:
    """Combine the values of keys that are anywhere in the block: mostly, which a combiner has to allow."""
    block = block.spelled_out()
    if isinstance(combiner, Fold) and fold.is_exact(combiner.name, block.values):
        # Sorting by hash brings equal keys together for far less than a hash table or a true sort.
        pieces = block.pieces(_PIECE_BYTES, order_by_high_bits(hashes_of(block.keys)))
        return [part for piece in pieces for part in combine_neighbours(attempt, combiner, piece)]
    if isinstance(combiner, Fold) and combiner.name != "sum":
        combiner = _past_nan(combiner)
    codes = keys.comparable(block.keys).dictionary_encode().indices.to_numpy()
    order, parts = order_by_high_bits(codes.astype(np.uint64) << np.uint64(32)), list[Block]()
    for start, end in columns.cuts(block.columns, 2 * PYTHON_BYTES, len(block), order):
        rows = order[start:end]
        edges = np.flatnonzero(np.diff(codes[rows], prepend=-1, append=-1))
        alone = (np.diff(edges) == 1) & (len(block) > _MANY_ROWS)
        starts, ends = edges[:-1][~alone], edges[1:][~alone]
        parts += filter(len, [block.take(rows[edges[:-1][alone]])])
        parts += _in_python(
            attempt, combiner, block.keys.take(rows[starts]), block.values.take(rows), starts, ends
        )
    return parts


def _past_nan(extreme: Fold) -> Combiner:
    """Python's `min` and `max` give a NaN that comes first, and pass over any other.

    Which comes first is not known on the map side, so such a NaN goes on with the best of the rest.
    """

    def combiner(key: Any, values: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
        first = next(values)
        if not isinstance(first, float | np.floating) or first == first:
            yield key, extreme.function(chain([first], values))
            return
        yield key, first
        if rest := [value for value in values if value == value]:
            yield key, extreme.function(iter(rest))

    combiner.__name__ = repr(extreme)
    return combiner


def combine_neighbours(attempt: Attempt, combiner: Fold, block: Block) -> list[Block]:
    """One row for each stretch of equal keys, in their order."""
    starts = keys.group_starts(block.keys)
    if (folded := fold.fold(combiner.name, block.values, starts)) is not None:
        return [Block(block.keys.take(starts), folded)]
    ends = np.append(starts[1:], len(block))
    return _in_python(attempt, combiner, block.keys.take(starts), block.values, starts, ends)


def _in_python(
    attempt: Attempt, combiner: Combiner, names: pa.Array, column: pa.Array, starts: Numbers, ends: Numbers
) -> list[Block]:
    if not len(names):
        return []
    values, key = columns.to_python(column), None

    def combined() -> Iterator[Any]:
        nonlocal key
        for key, start, end in zip(
            columns.to_python(keys.shown(names)), starts.tolist(), ends.tolist(), strict=True
        ):
            Activity.reading = unread = iter(values[start:end])
            returned = combiner(key, unread)
            for pair in returned if type(returned) is GeneratorType else results(returned):
                yield (
                    pair if type(pair) is tuple and len(pair) == 2 and pair[0] is key else _checked(key, pair)
                )
            Activity.steps += 1

    caller, attempt.function = attempt.function, f"combine function {function_name(combiner)}"
    try:
        blocks = list(blocks_of(combined()))
    except BaseException:
        attempt.blamed = KeyMark(-1, key)
        raise
    attempt.function = caller
    return blocks


def _checked(key: Any, pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ContractError(f"it gave {reprlib.repr(pair)}, which is not a pair: yield (key, value)")
    if key_rule.encode(key_rule.plain(pair[0])) != key_rule.encode(key):
        raise ContractError(
            f"it changed the key {reprlib.repr(key)} to {reprlib.repr(pair[0])}: "
            "a combiner yields the key that it was given, so change keys in map"
        )
    return key, pair[1]
