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
from asyncmr.columns.text import Numbers
from asyncmr.errors import ContractError
from asyncmr.job import function_name
from asyncmr.reducers import Fold
from asyncmr.shuffle import fold, key_rule, keys
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.hashing import hashes_of
from asyncmr.shuffle.ordering import changes, order_by_high_bits
from asyncmr.task.attempt import Attempt
from asyncmr.task.key_cursor import KeyMark
from asyncmr.task.mapping import blocks_of
from asyncmr.task.plain_calls import results

Combiner = Callable[..., Any]

_PIECE_BYTES = 512 * 1024
# Below this, even a key with one value is combined, so that a small trial run shows a faulty combiner.
_MANY_ROWS = 10_000


def combine(attempt: Attempt, combiner: Combiner, block: Block) -> list[Block]:
    """Combine the values of keys that are anywhere in the block: mostly, which a combiner has to allow.

    Sorting by hash brings equal keys together for far less than a hash table or a true sort.
    """
    block, hashes, parts = block.spelled_out(), hashes_of(block.keys), list[Block]()
    order, comparable = order_by_high_bits(hashes), keys.comparable(block.keys)
    function = _past_nan(combiner) if isinstance(combiner, Fold) and combiner.name != "sum" else combiner
    for start, end in columns.cuts(block.columns, _PIECE_BYTES, len(block), order):
        rows = order[start:end]
        starts, values = changes(comparable.take(rows)), block.values.take(rows)
        if isinstance(combiner, Fold) and (folded := fold.fold(combiner.name, values, starts)) is not None:
            parts.append(Block(block.keys.take(rows[starts]), folded))
            continue
        ends = np.append(starts[1:], len(rows))
        # Keys whose hashes collide may interleave, and a value set apart would then lose its place.
        collide = not np.diff(hashes[rows[starts]] >> np.uint64(len(block).bit_length())).all()
        if len(block) > _MANY_ROWS and not collide:
            alone = ends - starts == 1
            parts += filter(len, [block.take(rows[starts[alone]])])
            starts, ends = starts[~alone], ends[~alone]
        parts += _in_python(attempt, function, block.keys.take(rows[starts]), values, starts, ends)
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
