"""Shrinks a block by combining each key's values: on columns for the built-ins, else in Python."""

import reprlib
from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any

from asyncmr.errors import ContractError
from asyncmr.job import function_name
from asyncmr.reducers import Fold
from asyncmr.shuffle import fold, key_rule, keys
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.groups import Grouped, Groups
from asyncmr.shuffle.hashing import hashes_of
from asyncmr.shuffle.ordering import order_by_high_bits
from asyncmr.task.attempt import Attempt
from asyncmr.task.key_cursor import KeyMark
from asyncmr.task.mapping import blocks_of
from asyncmr.task.plain_calls import results

_PIECE_BYTES = 2**20


def combine(attempt: Attempt, combiner: Callable[..., Any], block: Block) -> list[Block]:
    """Combine the values of keys that are anywhere in the block.

    Sorting by hash brings equal keys together for far less than a hash table or a true sort. Two keys
    with one hash may interleave, and are then only partly combined, which a combiner has to allow.
    """
    pieces = block.spelled_out().pieces(_PIECE_BYTES, order_by_high_bits(hashes_of(block.keys)))
    return [part for piece in pieces for part in combine_neighbours(attempt, combiner, piece)]


def combine_neighbours(attempt: Attempt, combiner: Callable[..., Any], block: Block) -> list[Block]:
    starts = keys.group_starts(block.keys)
    if isinstance(combiner, Fold) and (folded := fold.fold(combiner.name, block.values, starts)) is not None:
        return [Block(block.keys.take(starts), folded)]
    groups = Groups([Grouped(block, starts)])
    caller, attempt.function = attempt.function, f"combine function {function_name(combiner)}"
    try:
        blocks = list(blocks_of(_combined(attempt, combiner, groups)))
    except BaseException:
        attempt.blamed = KeyMark.of(groups, skippable=False)
        raise
    attempt.function = caller
    return blocks


def _combined(attempt: Attempt, combiner: Callable[..., Any], groups: Groups) -> Iterator[Any]:
    for key, values in groups:
        returned = combiner(key, values)
        for pair in returned if type(returned) is GeneratorType else results(returned):
            yield pair if type(pair) is tuple and len(pair) == 2 and pair[0] is key else _checked(key, pair)
        attempt.finished_calls += 1


def _checked(key: Any, pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ContractError(f"it gave {reprlib.repr(pair)}, which is not a pair: yield (key, value)")
    if key_rule.encode(key_rule.plain(pair[0])) != key_rule.encode(key):
        raise ContractError(
            f"it changed the key {reprlib.repr(key)} to {reprlib.repr(pair[0])}: "
            "a combiner yields the key that it was given, so change keys in map"
        )
    return key, pair[1]
